"""Works out the cabling from which interfaces reach which, and says what is wrong with it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ...checks import labels
from ...grouping import grouped
from ...model.inventory import Host
from ...model.targets import Selector
from ...plan import selection
from ...plan.networks import connected_components
from . import survey as surveys
from .probes import Edges
from .state import Nic, Remark, Survey

Shape = Literal["none", "pair", "switch", "ring", "mesh", "partial"]
#: Interfaces that are to share a subnet, one on each of their hosts.
Rail = tuple[Nic, ...]


@dataclass(frozen=True, eq=False)
class Segment:
    """The interfaces on one cable or switch. It has several rails if a host has several on it."""

    rails: tuple[Rail, ...]

    @property
    def nics(self) -> list[Nic]:
        return [nic for rail in self.rails for nic in rail]

    @property
    def hosts(self) -> list[str]:
        return [nic.host.name for nic in self.rails[0]]


@dataclass(frozen=True)
class Cabling:
    shape: Shape
    segments: list[Segment]
    #: The interfaces that are down, which `--apply` brings up to see where they lead.
    to_bring_up: list[Nic]
    #: For an interface that a cable was moved to, the one that still has that cable's settings.
    moved_from: dict[Nic, Nic]
    remarks: list[Remark]

    @property
    def rails(self) -> list[Rail]:
        return [rail for segment in self.segments for rail in segment.rails]

    @property
    def nics(self) -> list[Nic]:
        return [nic for rail in self.rails for nic in rail]


def describe(nics: Iterable[Nic]) -> str:
    """Lists interfaces, such as "qsfp0 on a, b and qsfp1 on c"."""
    hosts = grouped((nic.name, nic.host.name) for nic in nics)
    return " and ".join(f"{name} on {labels.all_host_names(on)}" for name, on in hosts.items())


def recognise(
    survey: Survey, edges: Edges, selectors: Sequence[Selector], may_bring_up: bool = True
) -> Cabling:
    candidates = surveys.candidates(survey, selectors)
    segments = []
    left: dict[Nic, str] = {}
    for component in connected_components(sorted(edges), lambda edge: edge):
        ports = {port for edge in component for port in edge}
        # A spare NIC on the management network is left alone, unless it is faster or was named.
        protected = (nic for nic in survey.nics if nic.key in ports and nic.protected_for)
        management_speed = -1 if selectors else max((nic.speed for nic in protected), default=-1)
        members = [nic for nic in candidates if nic.key in ports]
        if not selectors and _is_slower_network_in_use(survey, members):
            left |= dict.fromkeys(members, "it has an address, and ssh uses a faster network")
        elif rails := _rails([nic for nic in members if nic.speed > management_speed]):
            segments.append(Segment(rails))
        else:
            why = "it leads only to the network that ssh or the default route uses"
            left |= dict.fromkeys(members, why)
    segments.sort(key=lambda segment: survey.nics.index(segment.rails[0][0]))
    linked = [nic for segment in segments for nic in segment.nics]
    # Trying a host's unused interfaces on every run would be a change on every run.
    done = set() if selectors else {nic.host.name for nic in linked if nic.record}
    down = [nic for nic in candidates if may_bring_up and not nic.state.up]
    to_bring_up = [
        nic for nic in down if (nic.record or nic.host.name not in done) and not nic.host.is_mac
    ]
    unlinked = [nic for nic in candidates if nic not in (*linked, *to_bring_up, *left)]
    moved_from = _moved_cables(segments, unlinked)
    shape = _shape(survey.hosts, segments)
    remarks = [
        *_unlinked_interfaces([nic for nic in unlinked if nic not in moved_from.values()], linked),
        *_left_alone(survey, selectors, left),
    ]
    for new, old in moved_from.items():
        text = f"The cable of {old} is now in {new.name}, so its settings move there."
        remarks.append(Remark("warning", "cable-moved", text))
    if to_bring_up:
        text = (
            f"Administratively down: {describe(to_bring_up)}. The cabling there is unknown, so "
            "--apply first brings them up, and takes down again any that lead nowhere."
        )
        remarks.append(Remark("warning", "interface-down", text))
    elif uncabled := list(_uncabled_hosts(survey, linked)):
        remarks += uncabled
    else:
        remarks += [*_uncabled_pairs(survey.hosts, segments, shape), *_crossed(survey, segments)]
    return Cabling(shape, segments, to_bring_up, moved_from, remarks)


def _is_slower_network_in_use(survey: Survey, members: Sequence[Nic]) -> bool:
    """Recognises the management network of hosts that were named by their fast addresses."""
    ssh_speeds = grouped(
        (nic.host.name, nic.speed) for nic in survey.nics if nic.protected_for == "ssh"
    )
    return all(
        nic.ipv4 and not nic.record and 0 < nic.speed < max(ssh_speeds.get(nic.host.name, [0]))
        for nic in members
    )


def _moved_cables(segments: Sequence[Segment], unlinked: Sequence[Nic]) -> dict[Nic, Nic]:
    """Finds the empty interfaces that `setup` gave a subnet which another one now leads to."""
    empty = [
        nic
        for nic in unlinked
        if nic.record and not (nic.state.carrier or nic.state.other_file)
        # Removing its settings would bring back its earlier addresses, which may be the same.
        if all(":" in text for text in nic.original.addresses)
    ]
    moved: dict[Nic, Nic] = {}
    for rail in (rail for segment in segments for rail in segment.rails):
        subnets = {subnet for nic in rail for subnet in nic.subnets}
        for new, old in itertools.product(rail, empty):
            is_new = not (new.claimed or new.state.other_file or new in moved)
            if is_new and old.host is new.host and old.subnets & subnets:
                moved[new] = old
    return moved


def _rails(members: Sequence[Nic]) -> tuple[Rail, ...]:
    """Divides a segment's interfaces into rails: by the subnets that they have, or in PCI order."""
    by_host = grouped((nic.host.name, nic) for nic in members)
    waiting = [sorted(nics, key=lambda nic: nic.pci_order) for nics in by_host.values()]
    rails = []
    while len(waiting := [nics for nics in waiting if nics]) > 1:
        leader, *later = max(waiting, key=lambda nics: bool(nics[0].subnets))
        others = {subnet for nic in later for subnet in nic.subnets}
        rail = tuple(
            min(
                nics, key=lambda nic: (not nic.subnets & leader.subnets, bool(nic.subnets & others))
            )
            for nics in waiting
        )
        rails.append(rail)
        waiting = [[nic for nic in nics if nic not in rail] for nics in waiting]
    return tuple(rails)


def _joined_pairs(segments: Sequence[Segment]) -> set[tuple[str, str]]:
    return {pair for segment in segments for pair in itertools.combinations(segment.hosts, 2)}


def _shape(hosts: Sequence[Host], segments: Sequence[Segment]) -> Shape:
    if not segments:
        return "none"
    if any(len(segment.hosts) == len(hosts) for segment in segments):
        return "pair" if len(hosts) == 2 else "switch"
    pairs = _joined_pairs(segments)
    neighbours = Counter(host for pair in pairs for host in pair)
    counts = {neighbours[host.name] for host in hosts}
    if counts == {2} and len(connected_components(list(pairs), lambda pair: pair)) == 1:
        return "ring"
    return "mesh" if counts == {len(hosts) - 1} else "partial"


def _unlinked_interfaces(unlinked: Sequence[Nic], linked: Sequence[Nic]) -> Iterator[Remark]:
    """Names the interfaces that lead to no other host. Most hosts have some to spare."""
    counts = Counter(nic.host.name for nic in linked)
    most, linked_speeds = max(counts.values(), default=0), {nic.speed for nic in linked}
    linked_names = {nic.name for nic in linked}

    def is_missed(nic: Nic) -> bool:
        is_alike = nic.name in linked_names or nic.speed in linked_speeds
        count = counts[nic.host.name]
        return bool(nic.record) or not count or (count < most and is_alike)

    def reason(nic: Nic) -> tuple[str, str, str]:
        if nic.state.carrier:
            advice = (
                "If it leads to a host that you left out, add that to --hosts. Otherwise check "
                "where the cable leads, and that the switch has one VLAN for these ports."
            )
            if not nic.ipv4 and not any(text.startswith("fe80:") for text in nic.state.addresses):
                advice += (
                    " If all that is right, a firewall or rp_filter dropped the probes. Allow "
                    "incoming UDP there, and if IPv6 is disabled, give each end its own temporary "
                    "address, as in: sudo ip address add 169.254.0.1/16 dev INTERFACE"
                )
            return "no-peer", "Plugged in, but without a counterpart on another host", advice
        if not nic.state.up:
            return "interface-down", "Administratively down", "Name it with --iface to try it."
        advice = "Plug in the cable at both ends, or try another cable."
        return "unplugged", "No carrier, so no working cable", advice

    groups = grouped(((reason(nic), is_missed(nic)), nic) for nic in unlinked)
    for ((code, what, advice), missed), nics in groups.items():
        text = f"{what}: {describe(nics)}."
        yield Remark("warning", code, f"{text} {advice}") if missed else Remark("note", code, text)


def _left_alone(
    survey: Survey, selectors: Sequence[Selector], left: Mapping[Nic, str]
) -> Iterator[Remark]:
    def reason(nic: Nic) -> str | None:
        if nic.protected_for:
            return f"{nic.protected_for} uses it"
        return left.get(nic) or surveys.why_unsupported(nic)

    reasons = grouped((reason(nic), nic) for nic in surveys.selected(survey, selectors))
    for why, nics in reasons.items():
        if why:
            yield Remark("note", "left-alone", f"Left alone, because {why}: {describe(nics)}.")


def _uncabled_hosts(survey: Survey, linked: Sequence[Nic]) -> Iterator[Remark]:
    cabled = {nic.host.name for nic in linked}
    if hosts := [host for host in survey.hosts if host.name not in cabled]:
        names = labels.all_host_names([host.name for host in hosts])
        text = f"No cable that setup can configure leads from {names} to another of the hosts."
        if any(map(selection.is_spark_nic_hidden, hosts)):
            text += " A DGX Spark hides its QSFP ports while they have no cable."
        if fast := [nic for host in hosts for nic in _fastest_if_used_by_ssh(survey, host)]:
            text += (
                f" ssh uses {describe(fast)}. If that is the cable that you mean, name the hosts "
                "by their addresses on another network."
            )
        advice = " Check the cabling, or leave out a host that is not meant to have one."
        yield Remark("error", "no-cable", text + (advice if cabled else ""))


def _fastest_if_used_by_ssh(survey: Survey, host: Host) -> list[Nic]:
    """Returns the interfaces of ssh, if the host has a slower way in."""
    addressed = [nic for nic in survey.nics if nic.host is host and nic.ipv4]
    others = [
        nic.speed
        for nic in addressed
        if nic.protected_for != "ssh"
        and (nic.protected_for or selection.is_wired(host, nic.interface))
    ]
    ssh = (nic for nic in addressed if nic.protected_for == "ssh")
    return [nic for nic in ssh if others and nic.speed > max(others)]


def _uncabled_pairs(
    hosts: Sequence[Host], segments: Sequence[Segment], shape: Shape
) -> Iterator[Remark]:
    joined = _joined_pairs(segments)
    pairs = itertools.combinations((host.name for host in hosts), 2)
    if missing := [pair for pair in pairs if pair not in joined]:
        listed = labels.between_pairs(missing)
        advice = "Add the missing cables, or connect the hosts to a switch."
        if shape == "ring":
            advice = f"A ring of {len(hosts)} hosts needs a switch, except for MLX's ring backend."
        text = f"There is no cable {listed}, and a job may connect any two of its hosts. {advice}"
        yield Remark("warning", "uncabled-pairs", text)


def _crossed(survey: Survey, segments: Sequence[Segment]) -> Iterator[Remark]:
    """Reports hosts whose cables are in another order than most hosts' cables."""
    rails = [rail for each in segments for rail in each.rails if len(rail) == len(survey.hosts)]
    by_host = list(zip(*rails, strict=True))
    has_rdma = all(nic.interface.rdma for rail in rails for nic in rail)
    # Without RDMA devices to put in order, only equal names show which ports correspond.
    if not has_rdma and len({frozenset(nic.name for nic in nics) for nics in by_host}) != 1:
        return

    def position(nic: Nic) -> tuple[str, ...]:
        return nic.pci_order if has_rdma else (nic.name,)

    # For each host, the rails in the order of its interfaces.
    orders = [tuple(map(nics.index, sorted(nics, key=position))) for nics in by_host]
    usual = max(orders, key=orders.count, default=())
    for nics, order in zip(by_host, orders, strict=True):
        if moved := [
            (wanted, had) for wanted, had in zip(usual, order, strict=True) if wanted != had
        ]:
            rail, expected = moved[0]
            peer, actual = by_host[orders.index(usual)][rail], nics[rail]
            text = (
                f"The cables are crossed: {peer} leads to {actual}, and not to "
                f"{nics[expected].name}. NCCL pairs RDMA devices in order, so a job that uses them "
                f"all hangs. Swap the cables on {actual.host.name}, and run setup again."
            )
            yield Remark("warning", "crossed-cables", text)
