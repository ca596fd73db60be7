"""Physical ports. One may show as several interfaces, its twins, and need them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..grouping import grouped
from ..model.inventory import Host
from ..model.targets import Selector
from ..model.topology import Path, PortPair
from .selection import selected


def by_port(
    hosts: Mapping[str, Host],
    selectors: Sequence[Selector],
    links: Sequence[Path],
    working: Collection[Path],
) -> list[PortPair]:
    def interfaces(rail: Path) -> list[tuple[Host, str]]:
        return [(hosts[end.host], end.interface) for end in rail.ends]

    def grade(rail: Path) -> tuple[bool, bool]:
        """A twin that has only the address which it gave itself is of no use to a job."""
        is_addressed = all(h.interface(name).configured_ips for h, name in interfaces(rail))
        return rail in working, is_addressed

    def ports(rail: Path) -> tuple[tuple[str, str], ...]:
        return tuple((h.name, h.interface(name).port_id or name) for h, name in interfaces(rail))

    port_pairs = []
    for rails in grouped((ports(rail), rail) for rail in links).values():
        best = max(map(grade, rails)) if rails[1:] else None
        pair = PortPair(tuple(rail for rail in rails if not best or grade(rail) == best))
        idle = [
            (host.name, twin.name)
            for host, name in interfaces(rails[0])
            for twin in (host.interface(name), *host.twins_of(host.interface(name)))
            if (host.name, twin.name) not in pair.ports and twin in selected(host, selectors)
        ]
        port_pairs.append(replace(pair, idle=tuple(idle)))
    return port_pairs
