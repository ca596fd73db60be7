"""Arranges the hosts in a ring, for a library that connects each rank only to its two neighbours.

Such a job needs no network that joins all the hosts, so it can use a ring of direct cables.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.topology import End, JobLinks, Path
from .links import Networks

# The search for a ring can take exponential time if there is none, so it ends after these steps.
MAX_SEARCH_STEPS = 20_000


def fastest_ring(run: IndexedRun) -> JobLinks | None:
    """Returns the IPv4 ring whose slowest hop is the fastest, or None if there is no ring.

    The ends of each path in `sockets` are in ring order, starting with the first host. Each is the
    end at which the link from the previous host arrives. There are several paths if every hop has
    several equally fast links.
    """
    networks, names = run.derived(Networks), [host.name for host in run.hosts]
    by_pair = grouped(
        (frozenset(link.hosts), link) for link in networks.routed_links if not link.is_ipv6
    )
    if ring := _ring_over(networks, names, by_pair):
        return ring
    # Close the gaps over the network that other jobs get, which may be untested, as Wi-Fi is.
    if (job := networks.for_job) and not job.sockets[0].is_ipv6:
        for ends in itertools.combinations(job.sockets[0].ends, 2):
            by_pair.setdefault(frozenset(end.host for end in ends), [Path(ends)])
        return _ring_over(networks, names, by_pair)
    return None


def _ring_over(
    networks: Networks, names: Sequence[str], by_pair: Mapping[frozenset[str], list[Path]]
) -> JobLinks | None:
    # Links of unknown speed may be the same link under two names, so only one is used.
    hops = {
        pair: networks.fastest(links) if networks.speed(links) else links[:1]
        for pair, links in by_pair.items()
    }
    capacities = {pair: (networks.speed(links), len(links)) for pair, links in hops.items()}
    # Every hop must use the same number of links, and the data is split evenly between them.
    choices = itertools.product(
        {speed for speed, _ in capacities.values()}, {count for _, count in capacities.values()}
    )
    for speed, count in sorted(choices, key=lambda choice: (-choice[0] * choice[1], choice[1])):
        pairs = {pair for pair, has in capacities.items() if has[0] >= speed and has[1] >= count}
        if order := _cycle(names, pairs):
            arrivals = [
                [_end_on(host, link) for link in hops[frozenset((previous, host))][:count]]
                for previous, host in zip([order[-1], *order], order, strict=False)
            ]
            return JobLinks(tuple(map(Path, zip(*arrivals, strict=True))))
    return None


def possibly_faster_cables(run: IndexedRun) -> list[Path]:
    """Returns the links of unknown speed that the ring avoids, and that not all hosts share."""
    networks, ring = run.derived(Networks), run.derived(fastest_ring)
    if not ring:
        return []
    known = {end for path in (*ring.sockets, *networks.by_ip) for end in path.ends}
    unused = [link for link in networks.routed_links if known.isdisjoint(link.ends)]
    return networks.possibly_faster(unused, networks.speed(ring.sockets))


def _end_on(host: str, link: Path) -> End:
    return next(end for end in link.ends if end.host == host)


def _cycle(names: Sequence[str], pairs: Collection[frozenset[str]]) -> list[str] | None:
    """Returns the hosts in an order in which all neighbours are in `pairs`, if one is found.

    The given order is kept as far as possible.
    """
    neighbours = {
        name: [other for other in names if frozenset((name, other)) in pairs] for name in names
    }
    if any(len(others) < min(2, len(names) - 1) for others in neighbours.values()):
        return None
    for order in itertools.islice(_walks(names[0], neighbours), MAX_SEARCH_STEPS):
        if len(order) == len(names) and order[0] in neighbours[order[-1]]:
            return order
    return None


def _walks(start: str, neighbours: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    """Yields each walk from `start` that visits no host twice, depth first."""
    walk, untried = [start], [iter(neighbours[start])]
    while walk:
        visited = set(walk)
        if following := next((name for name in untried[-1] if name not in visited), None):
            walk.append(following)
            untried.append(iter(neighbours[following]))
            yield walk.copy()
        else:
            del walk[-1], untried[-1]
