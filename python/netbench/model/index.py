"""Look-ups in a run that take no longer with a thousand hosts than with two."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from .evidence import Reach
from .inventory import Host, Interface
from .run import Link, Run

Way = Reach | Link


class IndexedRun(Run, dict=True):
    """A run as it stands now, for one piece of analysis or one report. It is not to be kept."""

    def __post_init__(self) -> None:
        self.positions = {host.name: position for position, host in enumerate(self.hosts)}
        self.reaches_from: dict[str, list[Reach]] = defaultdict(list)
        self.reaches_to: dict[str, list[Reach]] = defaultdict(list)
        self._reaches: dict[frozenset[str], list[Reach]] = defaultdict(list)
        self._links: dict[frozenset[str], list[Link]] = defaultdict(list)
        for reach in self.reachability:
            self.reaches_from[reach.sender].append(reach)
            self.reaches_to[reach.receiver].append(reach)
            self._reaches[_pair(reach)].append(reach)
        for link in self.links:
            self._links[_pair(link)].append(link)

    def host(self, name: str) -> Host:
        return self.hosts[self.positions[name]]

    def ends(self, way: Way) -> list[tuple[Host, Interface]]:
        """The sender's, and then the receiver's."""
        hosts = [self.host(way.sender), self.host(way.receiver)]
        return [(host, host.interface(way.interface_of(host.name))) for host in hosts]

    def in_order(self, way: Way) -> list[str]:
        """Its hosts, in the same order for both directions."""
        return sorted((way.sender, way.receiver), key=self.positions.__getitem__)

    def linked_ports(self) -> Iterator[tuple[Host, Interface, Host, Interface]]:
        """Each end of each link, with the other end."""
        return ((*near, *far) for near, far in map(self.ends, self.reachability))

    def linked_interfaces(self, host: Host) -> list[Interface]:
        names = {reach.interface_of(host.name) for reach in self.reaches_from[host.name]}
        return list(map(host.interface, sorted(names)))

    def reaches_of(self, way: Way) -> list[Reach]:
        """Both ways, over each of its pairs of interfaces."""
        return [reach for reach in self._reaches[_pair(way)] if _is_within(reach, way)]

    def directions_of(self, way: Way) -> list[Link]:
        """Both directions of the link that it is, or is part of."""
        return [link for link in self._links[_pair(way)] if _is_within(way, link)]

    def reverse_of(self, link: Link) -> Link | None:
        return next((one for one in self.directions_of(link) if one.sender == link.receiver), None)


def indexed(run: Run) -> IndexedRun:
    return IndexedRun(**msgspec.structs.asdict(run))


def _is_within(part: Way, whole: Way) -> bool:
    return all(set(own) <= set(whole.interfaces.get(h, ())) for h, own in part.interfaces.items())


def _pair(way: Way) -> frozenset[str]:
    return frozenset((way.sender, way.receiver))
