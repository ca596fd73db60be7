"""Physical ports. One may show as several interfaces, its twins, and need them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ..model.inventory import Host
from ..model.topology import Path
from .selection import Selector, configured_addresses, selected


@dataclass(frozen=True)
class PortPair:
    """What joins two physical ports: a rail for each pair of their interfaces."""

    rails: tuple[Path, ...]
    #: The host and name of each twin that was chosen and is on no rail.
    idle: tuple[tuple[str, str], ...] = ()

    @property
    def hosts(self) -> list[str]:
        return self.rails[0].hosts

    @property
    def ports(self) -> list[tuple[str, str]]:
        """The host and name of each interface in use."""
        return list(dict.fromkeys(end.port for rail in self.rails for end in rail.ends))

    @property
    def interfaces(self) -> dict[str, list[str]]:
        return by_host(self.ports)

    def reversed(self) -> "PortPair":
        return replace(self, rails=tuple(rail.reversed() for rail in self.rails))


def by_host(ports: Sequence[tuple[str, str]]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for host, name in ports:
        names.setdefault(host, []).append(name)
    return names


def group(
    hosts: Mapping[str, Host],
    selectors: Sequence[Selector],
    links: Sequence[Path],
    working: Collection[Path],
) -> list[PortPair]:
    def interfaces(rail: Path) -> list[tuple[Host, str]]:
        return [(hosts[end.host], end.interface) for end in rail.ends]

    def grade(rail: Path) -> tuple[bool, bool]:
        """A twin that has only the address which it gave itself is of no use to a job."""
        is_addressed = all(configured_addresses(h.interface(name)) for h, name in interfaces(rail))
        return rail in working, is_addressed

    by_ports: dict[object, list[Path]] = {}
    for rail in links:
        ports = tuple((h.name, h.interface(name).port_id or name) for h, name in interfaces(rail))
        by_ports.setdefault(ports, []).append(rail)
    port_pairs = []
    for rails in by_ports.values():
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
