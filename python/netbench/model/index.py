"""Look-ups in a run that take no longer with a thousand hosts than with two."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from .evidence import Reach

if TYPE_CHECKING:
    from .run import Link, Run


def index_of(run: Run) -> Index:
    """A run's lists are replaced or grow while it is being made, and then the index is remade."""
    lists = (run.hosts, run.reachability, run.links)
    known: Index | None = vars(run).get("index")
    if not known or any(
        a is not b or len(a) != n for a, (b, n) in zip(lists, known.sources, strict=True)
    ):
        known = vars(run)["index"] = Index(run)
    return known


class Index:
    def __init__(self, run: Run) -> None:
        self.sources = [(items, len(items)) for items in (run.hosts, run.reachability, run.links)]
        self.positions = {host.name: position for position, host in enumerate(run.hosts)}
        self.reaches_from: dict[str, list[Reach]] = defaultdict(list)
        self.reaches_to: dict[str, list[Reach]] = defaultdict(list)
        self._reaches: dict[frozenset[str], list[Reach]] = defaultdict(list)
        self._links: dict[frozenset[str], list[Link]] = defaultdict(list)
        for reach in run.reachability:
            self.reaches_from[reach.sender].append(reach)
            self.reaches_to[reach.receiver].append(reach)
            self._reaches[_pair(reach)].append(reach)
        for link in run.links:
            self._links[_pair(link)].append(link)

    def reaches_of(self, way: Reach | Link) -> list[Reach]:
        """Both ways, over each of its pairs of interfaces."""
        return [reach for reach in self._reaches[_pair(way)] if is_within(reach, way)]

    def links_of(self, way: Reach | Link) -> list[Link]:
        """Both directions of the link that it is, or is part of."""
        return [link for link in self._links[_pair(way)] if is_within(way, link)]


def is_within(part: Reach | Link, whole: Reach | Link) -> bool:
    return all(
        set(names) <= set(whole.interfaces.get(h, ())) for h, names in part.interfaces.items()
    )


def _pair(way: Reach | Link) -> frozenset[str]:
    return frozenset((way.sender, way.receiver))
