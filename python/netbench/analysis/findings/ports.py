"""Ports that are wanted, and are down or have no address."""

import ipaddress
from collections.abc import Iterator, Sequence

from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...plan.selection import lacks_its_card
from ..ceilings import line_rate
from .entry import Diagnosis, finding
from .wording import on, word


def _spark_without_cable(run: IndexedRun) -> Iterator[Diagnosis]:
    bare = list(filter(lacks_its_card, run.hosts)) if len(run.hosts) > 1 else []
    for host in bare:
        yield Diagnosis(
            severity="error" if len(bare) < len(run.hosts) and _has_twins(run) else "note",
            certainty="suspected",
            evidence=f"{host.name} shows no QSFP port. A DGX Spark hides its ConnectX card until "
            "a cable is in, so no driver is missing.",
            fix=f"Plug in the cable at {host.name}, and at its other end.",
        ).at(host)


def _has_twins(run: IndexedRun) -> bool:
    return any(host.twins_of(port) for host in run.hosts for port in host.interfaces)


@finding("link-down", "`ip link set … up`, or the cable", _spark_without_cable)
def link_down(run: IndexedRun) -> Iterator[Diagnosis]:
    """A port is off or has no carrier, and another host has a port that is meant to reach it; or a
    DGX Spark shows no card, for lack of a cable. An error if it would be the fastest link.
    """
    # An unused port is normal, so it takes a partner on another host to show one is wanted.
    untested, working = _untested(run), _fastest_link(run)
    addressed = [end for end in untested if end[1].configured_ips]
    for host, port in untested:
        if port.carrier or _has_tested_twin(run, host, port):
            continue
        if not (partner := _partner(addressed, host, port)):
            continue
        peer, far = partner
        speed = max(_speed(host, port), _speed(peer, far))
        # Of two ends without a carrier, the one that was switched off is the cause.
        if (not far.carrier and port.up and (speed <= working or not far.up)) or (
            speed < working and not _share_a_subnet(port, far)
        ):
            continue
        state = "has no carrier" if port.up else "is switched off"
        plug_in = f"Plug in the cable of {host.name}'s {port.name} at both ends, or try another."
        yield Diagnosis(
            severity="error" if speed >= working else "warning",
            evidence=f"{host.name}'s {port.name} {state}, so there is no link to {peer.name}'s "
            f"{far.name}.",
            fix=plug_in if port.up else on(host, f"sudo ip link set {word(port)} up"),
        ).at(host, port)


@finding("no-address", fix="`ip addr add`")
def no_address(run: IndexedRun) -> Iterator[Diagnosis]:
    """A fast Ethernet port has a carrier and no address, or only a link-local IPv6 one."""
    linked = {id(port): (host, port) for host, port, _, _ in run.linked_ports()}
    untested, working = _untested(run), _fastest_link(run)
    for host, port in [*untested, *linked.values()]:
        if port.kind != "ethernet" or not port.carrier or port.configured_ips:
            continue
        speed, is_tested = _speed(host, port), id(port) in linked
        if (speed < working and not is_tested) or _has_tested_twin(run, host, port):
            continue
        peer_is_ready = _partner(untested, host, port) is not None
        consequence = (
            "It was tested over link-local IPv6, which MPI and Gloo cannot use."
            if is_tested
            else "It could not be tested, and no job can use it."
        )
        yield Diagnosis(
            severity="error" if not is_tested and (speed > working or peer_is_ready) else "warning",
            evidence=f"{host.name}'s {port.name} has a carrier and no address. {consequence}",
            fix=on(host, f"sudo ip addr add {free_address(run, host, port)} dev {word(port)}"),
        ).at(host, port)


def _untested(run: IndexedRun) -> list[tuple[Host, Interface]]:
    return [run.port(port.host, port.interface) for port in run.untested]


def _speed(host: Host, port: Interface) -> float:
    return line_rate(host, port) or port.best_bits_per_s or 0


def _fastest_link(run: IndexedRun) -> float:
    return max((min(_speed(h, i), _speed(p, f)) for h, i, p, f in run.linked_ports()), default=0)


def _share_a_subnet(port: Interface, far: Interface) -> bool:
    return any(a.network == b.network for a in port.configured_ips for b in far.configured_ips)


def _has_tested_twin(run: IndexedRun, host: Host, port: Interface) -> bool:
    """Whether the port is missed is then for `twin-idle` to say."""
    twins = {twin.name for twin in host.twins_of(port)}
    reaches = run.reaches_from[host.name] if twins else []
    used = [set(link.interfaces[host.name]) for one in reaches for link in run.directions_of(one)]
    return any(twins & names and port.name not in names for names in used)


def _partner(
    untested: Sequence[tuple[Host, Interface]], host: Host, port: Interface
) -> tuple[Host, Interface] | None:
    """The untested port of another host that this one seems meant to reach."""
    others = ((peer, far) for peer, far in untested if peer is not host)
    if port.configured_ips:
        return next((end for end in others if _share_a_subnet(port, end[1])), None)
    return next((e for e in others if e[1].name == port.name and e[1].configured_ips), None)


def free_address(run: IndexedRun, host: Host, port: Interface) -> str:
    """One in the partner's subnet, or else in a private one that no host uses."""
    taken = {a.ip for other in run.hosts for i in other.interfaces for a in i.ips}
    reaches = run.reaches_from[host.name]
    partners = [run.ends(r)[1][1] for r in reaches if r.interface_of(host.name) == port.name]
    partners += [partner[1]] if (partner := _partner(_untested(run), host, port)) else []
    subnets = (address.network for far in partners for address in far.configured_ips)
    spares = (ipaddress.ip_network(f"192.168.{number}.0/24") for number in range(100, 256))
    subnet = next(subnets, None) or next(net for net in spares if taken.isdisjoint(net))
    start = min(run.positions[host.name] + 1, subnet.num_addresses - 1)
    free = (subnet[n] for n in range(start, subnet.num_addresses) if subnet[n] not in taken)
    return f"{next(free, subnet[0])}/{subnet.prefixlen}"
