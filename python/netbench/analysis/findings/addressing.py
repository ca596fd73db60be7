"""Addresses, routes and names that send a job's traffic the wrong way."""

import ipaddress
from collections.abc import Iterator

from ... import units
from ...agent.faults import FaultKind
from ...grouping import grouped
from ...model.evidence import Reach
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Link, Series
from ..ceilings import line_rate, slowest_line_rate
from .entry import Diagnosis, finding, note, warning
from .wording import on, word


def _cards_on_its_subnet(run: IndexedRun, reach: Reach) -> list[Interface]:
    address = ipaddress.ip_address(reach.addresses[reach.sender])
    cards = (one for one in run.host(reach.sender).interfaces if one.carrier and one.kind != "wifi")
    return [card for card in cards if any(address in own.network for own in card.ips)]


def _is_link_local(reach: Reach) -> bool:
    return ipaddress.ip_address(reach.addresses[reach.sender]).is_link_local


@finding("shared-subnet", fix="A subnet for each link")
def shared_subnet(run: IndexedRun) -> Iterator[Diagnosis]:
    """Two cards of a host are in one subnet, so programs use only one. Never for 169.254/16, which
    is what cables with no set-up give.
    """
    for host in run.hosts:
        reaches = run.reaches_from[host.name]
        linked = {reach.interface_of(host.name) for reach in reaches}
        # Wi-Fi beside a cable is usual. If it takes the traffic, that is a wrong path.
        cards = (card for card in host.interfaces if card.kind != "wifi" and card.carrier)
        on_subnets = ((a.network, c.name) for c in cards for a in c.ips if not a.is_link_local)
        for subnet, names in grouped(dict.fromkeys(on_subnets)).items():
            if len(names) < 2 or not linked.intersection(names):
                continue
            routes = {reach.routed_by for reach in reaches} & set(names)
            used = routes.pop() if len(routes) == 1 else None
            idle = next(name for name in reversed(names) if name != used)
            yield warning(
                host=host.name,
                interface=idle,
                evidence=f"{host.name} has {' and '.join(names)} in one subnet, {subnet}. "
                "netbench binds to each card, but other programs send everything by "
                f"{used or 'one of them'}.",
                fix=f"Move {idle} to a subnet of its own on every host: sudo ip addr flush dev "
                f"{word(idle)} scope global && sudo ip addr add "
                f"192.168.101.{run.positions[host.name] % 254 + 1}/24 dev {word(idle)}",
            )


@finding("wrong-path", fix="`ip route replace`")
def wrong_path(run: IndexedRun) -> Iterator[Diagnosis]:
    """The route leads over another card, or both ends' counters show that the bytes took one."""
    for reach in run.reachability:
        (host, port), (peer, _) = run.ends(reach)
        address = reach.addresses[peer.name]
        is_astray = reach.routed_by != port.name and not (reach.error or reach.rdma_only)
        if is_astray and len(_cards_on_its_subnet(run, reach)) == 1 and not _is_link_local(reach):
            route = (
                f"routes it through {reach.routed_by}" if reach.routed_by else "has no route to it"
            )
            yield warning(
                evidence=f"{host.name} reaches {peer.name}'s {address} over {port.name}, but "
                f"{route}. netbench binds to the card; other programs will not use this link.",
                fix=on(host, f"sudo ip route replace {address} dev {word(port)}"),
            ).at(host, port)
    measured: list[Link | Series] = [*run.links, *run.series]
    for item in measured:
        if (fault := item.fault) and fault.host and fault.kind == FaultKind.WRONG_PATH:
            name = item.interfaces[fault.host][0]
            places = "ip rule", f"tc filter show dev {word(name)} egress", "sudo nft list ruleset"
            yield warning(
                host=fault.host,
                interface=name,
                evidence=f"On {fault.host}, {fault.message}. No figure is given for a path that "
                "the bytes did not take.",
                fix=f"Look for what redirects them. {on(fault.host, *places)}",
            )


@finding("duplicate-address", fix="Name or exclude the interface")
def duplicate_address(run: IndexedRun) -> Iterator[Diagnosis]:
    """Hosts share an address, usually `docker0`'s, and Open MPI hangs. Outside `doctor`, a bridge's
    is a note.
    """
    owners: dict[object, dict[str, str]] = {}
    for host in run.hosts:
        for interface in host.interfaces:
            for address in interface.configured_ips:
                if interface.up and interface.kind != "loopback":
                    owners.setdefault(address.ip, {})[host.name] = interface.name
    for shared, by_host in owners.items():
        if len(by_host) > 1:
            names = sorted(set(by_host.values()))
            is_card = any(run.host(h).interface(name).is_card for h, name in by_host.items())
            exclude = f"export OMPI_MCA_btl_tcp_if_exclude={word(','.join(['lo', *names]))}"
            yield Diagnosis(
                # Nearly every host with Docker has this, and it has no bearing on a link's rate.
                severity="warning" if run.kind == "doctor" or is_card else "note",
                interface=names[0],
                evidence=f"{', '.join(list(by_host)[:8])} all have the address {shared}, on "
                f"{'/'.join(names)}. Open MPI calls it, reaches itself, and hangs.",
                fix="Give each host an address of its own."
                if is_card
                else "Name the interface to use, as netbench doctor shows, or leave this one "
                f"out: {exclude}",
            )


@finding("name-is-loopback", fix="`/etc/hosts`, or `doctor`'s settings")
def name_is_loopback(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host's own name means 127.0.1.1 to it."""
    for host in run.hosts if len(run.hosts) > 1 else []:
        found = host.names.get(host.hostname)
        if found and _parse(found[0]).is_loopback:
            ways = _fastest_first(run, host)
            real = ways[0].addresses[host.name] if ways else "its real address"
            yield warning(
                evidence=f"On {host.name}, its own name {host.hostname} means {found[0]}. Gloo "
                "and torchrun then offer that address to the other hosts, which cannot reach it.",
                fix=f"Use the settings below, or in {host.name}'s /etc/hosts replace {found[0]} "
                f"with {real}.",
            ).at(host)


@finding("name-on-slower-link", fix="`doctor`'s settings")
def name_on_slower_link(run: IndexedRun) -> Iterator[Diagnosis]:
    """To its peer, a host's name leads over a slower link (a note)."""
    for host in run.hosts:
        for fastest in _fastest_first(run, host)[:1]:
            resolved = run.host(fastest.sender).names
            name = host.name if resolved.get(host.name) else host.hostname
            address = _parse(resolved[name][0]) if resolved.get(name) else None
            for port in host.interfaces:
                speed, best = line_rate(host, port), _speed(run, fastest)
                is_slower = (speed and speed < best) or port.kind == "wifi"
                if is_slower and any(own.ip == address for own in port.ips):
                    yield note(
                        evidence=f"The name {name} leads to {port.name}, and not to the faster "
                        f"{fastest.interface_of(host.name)}"
                        + (f" ({units.line_rate(best)})." if best else "."),
                        fix="Use the settings below, or give jobs the address "
                        f"{fastest.addresses[host.name]}.",
                    ).at(host, port)


def _parse(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(address.partition("%")[0])


def _speed(run: IndexedRun, reach: Reach) -> float:
    return slowest_line_rate(run.ends(reach))


def _fastest_first(run: IndexedRun, host: Host) -> list[Reach]:
    """The ways to a host that a job could use."""
    ways = [r for r in run.reaches_to[host.name] if not (r.error or r.rdma_only)]
    usable = [way for way in ways if not way.addresses[host.name].startswith("fe80:")]
    return sorted(usable, key=lambda way: -_speed(run, way))
