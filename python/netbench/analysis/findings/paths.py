"""Links that both ends are ready for, and that do not carry every packet."""

from collections.abc import Callable, Iterator

from ...agent.faults import FaultKind
from ...model.evidence import Reach
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Link
from .entry import Diagnosis, error, finding, warning
from .wording import between, first_interface, on, on_each, word

# A switch at the standard MTU lets a few more bytes through, for tags.
STANDARD_MTU, TAGS = 1500, 26


def is_blocked(run: IndexedRun, reach: Reach) -> bool:
    """A link that carried traffic later was only down for a moment."""
    same = run.directions_of(reach) if reach.error else []
    return bool(reach.error) and not any(k.bits_per_s for k in same if k.sender == reach.sender)


def _refused_later(run: IndexedRun, link: Link) -> Diagnosis | None:
    if not link.fault or link.fault.kind != FaultKind.CONNECT:
        return None
    receiver, port = run.ends(link)[1]
    return error(
        certainty="suspected",
        evidence=f"{link.sender} reached {receiver.name} over {port.name} at first, and then "
        f"could not ({link.fault.headline}).",
        fix=f"Look for a limit on new connections. {on(receiver, 'sudo nft list ruleset')}",
    ).at(receiver, port)


@finding("blocked", fix="Open the firewall on that interface", on_link=_refused_later)
def blocked(run: IndexedRun) -> Iterator[Diagnosis]:
    """The peer is listening, and a call bound to both cards fails, one way or both."""
    for reach in (reach for reach in run.reachability if is_blocked(run, reach)):
        refused = [other for other in run.reaches_of(reach) if is_blocked(run, other)]
        both = len(refused) == 2
        (sender, near), (receiver, far) = run.ends(reach)
        rules = on_each(run.ends(reach) if both else [(receiver, far)], "sudo ufw allow in on {}")
        culprit = cut_off_host(run, reach, lambda one: bool(one.error)) if both else receiver.name
        if both:
            errors = sorted({str(r.error).lower() for r in refused})
            evidence = (
                f"{between(run, reach)} share a subnet, and neither can call the other "
                f"({', '.join(errors)}), though both were listening."
            )
            evidence += f" No other host reaches {culprit} either." if culprit else ""
        else:
            evidence = (
                f"{sender.name} cannot call {receiver.name} at {reach.addresses[receiver.name]} "
                f"over {near.name} ({str(reach.error).lower()}), though {receiver.name} was "
                "listening. The other way works."
            )
        yield error(
            host=culprit,
            interface=reach.interface_of(culprit) if culprit else first_interface(run, reach),
            evidence=evidence,
            fix="Look for a firewall (sudo nft list ruleset)"
            + (", and check that the cable joins these two ports" if both else "")
            + f". If it is ufw, {rules}"
            + _arp_advice(receiver, far),
        )


def _arp_advice(host: Host, port: Interface) -> str:
    """Twins hear each other's ARP requests, and by default the wrong one may answer."""
    if not host.twins_of(port) or not host.answers_arp_on_any_card:
        return ""
    return ". Twins also need this, on every host: sudo sysctl net.ipv4.conf.all.arp_ignore=1"


def is_blackhole(run: IndexedRun, reach: Reach) -> bool:
    """A router that refuses a large packet and says so does no harm."""
    sent = min(_mtu(run, reach), reach.known_mtu or 1 << 16)
    return reach.largest_packet is not None and reach.largest_packet < sent


@finding("mtu-blackhole", fix="Jumbo frames in the switch, or a lower MTU")
def mtu_blackhole(run: IndexedRun) -> Iterator[Diagnosis]:
    """Something between the ends drops large don't-fragment UDP probes, and does not say so."""
    for reach in run.reachability:
        if is_blackhole(run, reach):
            largest = min(r.largest_packet or 1 << 16 for r in run.reaches_of(reach))
            safe = STANDARD_MTU if 0 <= largest - STANDARD_MTU <= TAGS else largest
            lower = on_each(run.ends(reach), f"sudo ip link set {{}} mtu {safe}")
            yield error(
                interface=first_interface(run, reach),
                evidence=f"{between(run, reach)} send packets of {_mtu(run, reach)} bytes, and "
                f"something between them drops those over {largest}. Small messages work, and "
                "large ones hang.",
                fix=f"Turn on jumbo frames in the switch. Or else, {lower}",
            )


@finding("mtu-mismatch", fix="Set the same MTU")
def mtu_mismatch(run: IndexedRun) -> Iterator[Diagnosis]:
    """The ends' MTUs differ, which TCP hides. The host is the one with the smaller."""
    for host, port, peer, far in run.linked_ports():
        if port.mtu and far.mtu and port.mtu < far.mtu:
            yield warning(
                evidence=f"{host.name}'s {port.name} has MTU {port.mtu}, and {peer.name}'s "
                f"{far.name} has {far.mtu}. TCP settles on the smaller; RDMA and UDP may lose the "
                "larger packets.",
                fix=on(host, f"sudo ip link set {word(port)} mtu {far.mtu}"),
            ).at(host, port)


def _mtu(run: IndexedRun, reach: Reach) -> int:
    return min(min(port.mtu or STANDARD_MTU for _, port in run.ends(reach)), 65535)


def cut_off_host(run: IndexedRun, reach: Reach, fails: Callable[[Reach], bool]) -> str | None:
    """The end whose port fails with all its partners, where the other end's works with some."""

    def outcomes(host: str) -> list[bool]:
        own = run.reaches_from[host]
        return [fails(other) for other in own if other.interfaces[host] == reach.interfaces[host]]

    dead = [host for host in (reach.sender, reach.receiver) if all(outcomes(host))]
    return dead[0] if len(dead) == 1 and len(outcomes(dead[0])) > 1 else None
