"""Links that hang together: those of one switch, or one cable by itself."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from ..grouping import grouped
from ..model.topology import End, Path

Edge = TypeVar("Edge")


def connected(
    edges: Sequence[Edge], nodes_of: Callable[[Edge], Iterable[Hashable]]
) -> list[list[Edge]]:
    leaders: dict[Hashable, Hashable] = {}

    def leader(node: Hashable) -> Hashable:
        while (above := leaders.setdefault(node, node)) != node:
            leaders[node] = node = leaders[above]
        return node

    for edge in edges:
        first, second = map(leader, nodes_of(edge))
        leaders[second] = first
    return list(grouped((leader(next(iter(nodes_of(edge)))), edge) for edge in edges).values())


def by_network(links: Sequence[Path]) -> list[list[Path]]:
    return connected(links, lambda link: link.ends)


def spanning(network: Sequence[Path], order: Sequence[str]) -> Path:
    """One end on each of a network's hosts, for a collective."""
    ends: dict[str, End] = {end.host: end for link in reversed(network) for end in link.ends}
    return Path(tuple(ends[host] for host in order if host in ends), network[0].rdma_only)
