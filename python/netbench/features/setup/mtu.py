"""Chooses each segment's MTU. Jumbo frames are used only where they are shown to arrive."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from .cabling import Segment, describe
from .probes import Edges, Prober
from .state import Nic, Remark

STANDARD_MTU, JUMBO_MTU = 1500, 9000
#: `untested` means that even small probes did not arrive everywhere.
Outcome = Literal["carried", "dropped", "untested"]


@dataclass(frozen=True)
class MtuChoice:
    mtu: int
    #: A larger MTU that `--apply` tries first, since a NIC cannot send such frames until it is set.
    trial: int | None = None
    remark: Remark | None = None

    def __str__(self) -> str:
        return f"{self.trial} or {self.mtu}" if self.trial else str(self.mtu)


def smallest(segment: Segment) -> int:
    return min(nic.state.mtu for nic in segment.nics)


def _is_complete(segment: Segment, edges: Edges) -> bool:
    ports = [nic.key for nic in segment.nics]
    return all((one, other) in edges for one in ports for other in ports if one[0] != other[0])


def testable(prober: Prober, segments: Sequence[Segment]) -> list[Segment]:
    """Returns the segments on which no firewall drops the probes."""
    edges = prober.announce([nic for segment in segments for nic in segment.nics])
    return [segment for segment in segments if _is_complete(segment, edges)]


def probe(prober: Prober, segment: Segment, packet_bytes: int) -> Outcome:
    """Returns whether packets of that size reach every interface from every other host's."""
    if _is_complete(segment, prober.announce(segment.nics, packet_bytes)):
        return "carried"
    if not testable(prober, [segment]):
        return "untested"
    # The link may have come up only since the first attempt.
    is_carried = _is_complete(segment, prober.announce(segment.nics, packet_bytes))
    return "carried" if is_carried else "dropped"


def _limits(nic: Nic) -> Iterator[tuple[int, str]]:
    """Yields each upper limit on the interface's MTU, with its reason."""
    if limit := nic.state.max_mtu:
        yield limit, f"{nic} supports at most {limit}"
    # A bond passes its MTU on to its members, but a bridge or a VLAN does not.
    if nic.interface.kind in ("bridge", "vlan"):
        for lower in nic.host.beneath(nic.interface):
            if lower.mtu:
                yield lower.mtu, f"{lower.name}, beneath {nic}, has MTU {lower.mtu}"


def choose(
    segment: Segment, requested: int | None, outcome: Outcome | None, fixed: Collection[Nic]
) -> MtuChoice:
    """`outcome` is that of a probe at the segment's smallest MTU, if that is above 1500."""
    nics, current = segment.nics, smallest(segment)
    limits = (each for nic in nics for each in _limits(nic))
    limit, why_limited = min(limits, default=(max(JUMBO_MTU, requested or 0), ""))
    if requested:
        if requested > limit:
            text = f"--mtu {requested} is too large: {why_limited}."
            return MtuChoice(requested, remark=Remark("error", "mtu-unsupported", text))
        if outcome == "dropped" and requested >= current:
            return MtuChoice(requested, remark=not_carried(segment, current, requested))
        return MtuChoice(requested)
    if outcome == "dropped":
        return fall_back(segment, MtuChoice(STANDARD_MTU, trial=current), outcome)
    # A Mac is configured by hand, and so cannot take part in a trial.
    fixed_mtus = [nic.state.mtu for nic in nics if nic in fixed or nic.host.is_mac]
    # An earlier choice holds after a reboot, and for a host that joins.
    fixed_mtus = fixed_mtus or [nic.record.settings.mtu for nic in nics if nic.record]
    if not fixed_mtus and current > STANDARD_MTU and all(nic.state.mtu == current for nic in nics):
        return MtuChoice(current)
    wanted = min(*(fixed_mtus or [JUMBO_MTU]), limit)
    if wanted <= max(current, STANDARD_MTU):
        text = f"The MTU for {describe(nics)} is {wanted}, because {why_limited}."
        remark = Remark("note", "no-jumbo-frames", text) if limit <= STANDARD_MTU else None
        return MtuChoice(wanted, remark=remark)
    return MtuChoice(current, trial=wanted)


def fall_back(segment: Segment, failed: MtuChoice, outcome: Outcome) -> MtuChoice:
    """Returns the choice for a segment that was not shown to carry the MTU on trial."""
    mtu, tried = failed.mtu, failed.trial
    why = (
        f"packets of {tried} bytes were dropped on the way, while small ones arrived. A switch "
        "there does not carry jumbo frames. After enabling them on its ports"
        if outcome == "dropped"
        else "jumbo frames could not be tested: even small UDP probes did not arrive, probably "
        "because of a firewall. If you know that the path carries them"
    )
    nics = describe(segment.nics)
    text = f"The MTU for {nics} is {mtu}, because {why}, run setup with --mtu {tried}."
    return MtuChoice(mtu, remark=Remark("note", "no-jumbo-frames", text))


def not_carried(segment: Segment, tried: int, requested: int) -> Remark:
    text = (
        f"Packets of {tried} bytes are dropped between {describe(segment.nics)}. With --mtu "
        f"{requested}, transfers will hang until the switch carries jumbo frames."
    )
    return Remark("warning", "no-jumbo-frames", text)
