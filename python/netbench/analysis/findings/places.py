"""The hosts, ports and directions that a link or a reach is made of."""

from collections.abc import Callable, Iterator

from ...model.evidence import Reach
from ...model.index import index_of
from ...model.inventory import Host, Interface
from ...model.run import Link, Run


def ends(run: Run, way: Reach | Link) -> list[tuple[Host, Interface]]:
    """The sender's, and then the receiver's."""
    hosts = [run.host(way.sender), run.host(way.receiver)]
    return [(host, host.interface(way.interface_of(host.name))) for host in hosts]


def in_order(run: Run, way: Reach | Link) -> list[str]:
    """Its hosts, in the same order for both directions."""
    return sorted((way.sender, way.receiver), key=index_of(run).positions.__getitem__)


def linked_ports(run: Run) -> Iterator[tuple[Host, Interface, Host, Interface]]:
    """Each end of each link, with the other end."""
    for reach in run.reachability:
        (host, interface), (peer, peer_interface) = ends(run, reach)
        yield host, interface, peer, peer_interface


def reaches_of(run: Run, way: Reach | Link) -> list[Reach]:
    return index_of(run).reaches_of(way)


def directions_of(run: Run, way: Reach | Link) -> list[Link]:
    return index_of(run).links_of(way)


def reverse_of(run: Run, link: Link) -> Link | None:
    return next(
        (other for other in directions_of(run, link) if other.sender == link.receiver), None
    )


def cut_off_host(run: Run, reach: Reach, fails: Callable[[Reach], bool]) -> str | None:
    """The end whose port fails with all its partners, where the other end's works with some."""

    def outcomes(host: str) -> list[bool]:
        own = index_of(run).reaches_from[host]
        return [fails(other) for other in own if other.interfaces[host] == reach.interfaces[host]]

    pair = [(host, outcomes(host)) for host in (reach.sender, reach.receiver)]
    dead = [host for host, own in pair if all(own)]
    return dead[0] if len(dead) == 1 and len(outcomes(dead[0])) > 1 else None
