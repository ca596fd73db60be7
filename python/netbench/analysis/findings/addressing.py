"""Addresses, routes and names that send a job's traffic the wrong way."""

import ipaddress
from collections.abc import Iterator

from ... import units
from ...model.evidence import Reach
from ...model.index import index_of
from ...model.inventory import Host, Interface
from ...model.run import Finding, Run
from ...plan.selection import addresses_of, configured_addresses
from ..ceilings import line_rate, slowest_line_rate
from .places import ends
from .wording import on, word


def _cards_on_its_subnet(run: Run, reach: Reach) -> list[Interface]:
    address = ipaddress.ip_address(reach.addresses[reach.sender])
    cards = (
        card for card in run.host(reach.sender).interfaces if card.carrier and card.kind != "wifi"
    )
    return [card for card in cards if any(address in own.network for own in addresses_of(card))]


def _is_link_local(reach: Reach) -> bool:
    return ipaddress.ip_address(reach.addresses[reach.sender]).is_link_local


def shared_subnet(run: Run) -> Iterator[Finding]:
    """Several cards in 169.254/16 are what cables with no set-up give, and are left in peace."""
    for host in run.hosts:
        reaches = index_of(run).reaches_from[host.name]
        linked = {reach.interface_of(host.name) for reach in reaches}
        subnets: dict[ipaddress.IPv4Network | ipaddress.IPv6Network, list[str]] = {}
        # Wi-Fi beside a cable is usual. If it takes the traffic, that is a wrong path.
        for card in (card for card in host.interfaces if card.kind != "wifi"):
            for subnet in {
                a.network for a in addresses_of(card) if card.carrier and not a.is_link_local
            }:
                subnets.setdefault(subnet, []).append(card.name)
        for subnet, names in subnets.items():
            if len(names) < 2 or not linked.intersection(names):
                continue
            routes = {reach.routed_by for reach in reaches} & set(names)
            used = routes.pop() if len(routes) == 1 else None
            idle = next(name for name in reversed(names) if name != used)
            yield Finding(
                code="shared-subnet",
                severity="warning",
                certainty="proved",
                host=host.name,
                interface=idle,
                evidence=f"{host.name} has {' and '.join(names)} in one subnet, {subnet}. "
                "netbench binds to each card, but other programs send everything by "
                f"{used or 'one of them'}.",
                fix=f"Move {idle} to a subnet of its own on every host: sudo ip addr flush dev "
                f"{word(idle)} scope global && sudo ip addr add "
                f"192.168.101.{index_of(run).positions[host.name] % 254 + 1}/24 dev {word(idle)}",
            )


def wrong_path(run: Run) -> Iterator[Finding]:
    for reach in run.reachability:
        (host, port), (peer, _) = ends(run, reach)
        address = reach.addresses[peer.name]
        is_astray = reach.routed_by != port.name and not (reach.error or reach.rdma_only)
        if is_astray and len(_cards_on_its_subnet(run, reach)) == 1 and not _is_link_local(reach):
            route = (
                f"routes it through {reach.routed_by}" if reach.routed_by else "has no route to it"
            )
            yield Finding(
                code="wrong-path",
                severity="warning",
                certainty="proved",
                host=host.name,
                interface=port.name,
                evidence=f"{host.name} reaches {peer.name}'s {address} over {port.name}, but "
                f"{route}. netbench binds to the card; other programs will not use this link.",
                fix=on(host, f"sudo ip route replace {address} dev {word(port)}"),
            )
    faults = [(one.fault, one.interfaces) for one in run.links] + [
        (s.fault, s.interfaces) for s in run.series
    ]
    for fault, interfaces in faults:
        if fault and fault.host and fault.kind == "wrong-path":
            name = interfaces[fault.host][0]
            yield Finding(
                code="wrong-path",
                severity="warning",
                certainty="proved",
                host=fault.host,
                interface=name,
                evidence=f"On {fault.host}, {fault.message}. No figure is given for a path that "
                "the bytes did not take.",
                fix="Look for what redirects them. "
                + on(
                    fault.host,
                    "ip rule",
                    f"tc filter show dev {word(name)} egress",
                    "sudo nft list ruleset",
                ),
            )


def duplicate_address(run: Run) -> Iterator[Finding]:
    owners: dict[object, dict[str, str]] = {}
    for host in run.hosts:
        for interface in host.interfaces:
            for address in configured_addresses(interface):
                if interface.up and interface.kind != "loopback":
                    owners.setdefault(address.ip, {})[host.name] = interface.name
    for shared, by_host in owners.items():
        if len(by_host) > 1:
            names = sorted(set(by_host.values()))
            is_card = any(run.host(h).interface(name).is_card for h, name in by_host.items())
            exclude = f"export OMPI_MCA_btl_tcp_if_exclude={word(','.join(['lo', *names]))}"
            yield Finding(
                code="duplicate-address",
                # Nearly every host with Docker has this, and it has no bearing on a link's rate.
                severity="warning" if run.kind == "doctor" or is_card else "note",
                certainty="proved",
                interface=names[0],
                evidence=f"{', '.join(list(by_host)[:8])} all have the address {shared}, on "
                f"{'/'.join(names)}. Open MPI calls it, reaches itself, and hangs.",
                fix="Give each host an address of its own."
                if is_card
                else "Name the interface to use, as netbench doctor shows, or leave this one "
                f"out: {exclude}",
            )


def name_is_loopback(run: Run) -> Iterator[Finding]:
    for host in run.hosts if len(run.hosts) > 1 else []:
        found = host.names.get(host.hostname)
        if found and _parse(found[0]).is_loopback:
            ways = _fastest_first(run, host)
            real = ways[0].addresses[host.name] if ways else "its real address"
            yield Finding(
                code="name-is-loopback",
                severity="warning",
                certainty="proved",
                host=host.name,
                evidence=f"On {host.name}, its own name {host.hostname} means {found[0]}. Gloo "
                "and torchrun then offer that address to the other hosts, which cannot reach it.",
                fix=f"Use the settings below, or in {host.name}'s /etc/hosts replace {found[0]} "
                "with "
                f"{real}.",
            )


def name_on_slower_link(run: Run) -> Iterator[Finding]:
    for host in run.hosts:
        for fastest in _fastest_first(run, host)[:1]:
            resolved = run.host(fastest.sender).names
            name = host.name if resolved.get(host.name) else host.hostname
            address = _parse(resolved[name][0]) if resolved.get(name) else None
            for port in host.interfaces:
                speed, best = line_rate(host, port), _speed(run, fastest)
                is_slower = (speed and speed < best) or port.kind == "wifi"
                if is_slower and any(own.ip == address for own in addresses_of(port)):
                    yield Finding(
                        code="name-on-slower-link",
                        severity="note",
                        certainty="proved",
                        host=host.name,
                        interface=port.name,
                        evidence=f"The name {name} leads to {port.name}, and not to the faster "
                        f"{fastest.interface_of(host.name)}"
                        + (f" ({units.line_rate(best)})." if best else "."),
                        fix="Use the settings below, or give jobs the address "
                        f"{fastest.addresses[host.name]}.",
                    )


def _parse(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(address.partition("%")[0])


def _speed(run: Run, reach: Reach) -> float:
    return slowest_line_rate(ends(run, reach))


def _fastest_first(run: Run, host: Host) -> list[Reach]:
    """The ways to a host that a job could use."""
    ways = [r for r in index_of(run).reaches_to[host.name] if not (r.error or r.rdma_only)]
    usable = [way for way in ways if not way.addresses[host.name].startswith("fe80:")]
    return sorted(usable, key=lambda way: -_speed(run, way))
