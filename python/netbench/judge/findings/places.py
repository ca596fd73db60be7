"""The hosts, ports and directions that a link or a reach is made of."""

from collections.abc import Iterator

from ...results.evidence import Reach
from ...results.index import index_of
from ...results.inventory import Host, Interface
from ...results.model import Link, Run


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
