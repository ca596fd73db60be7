"""Finds the descendants of processes, in /proc."""

from __future__ import annotations

from collections.abc import Collection

from . import lineage


class ProcessTree:
    """Follows the descendants of the ranks. It reads each new process only once."""

    def __init__(self, ranks: Collection[int]) -> None:
        self._ranks = set(ranks)
        self._parents: dict[int, int] = {}

    def descendants(self) -> dict[int, list[int]]:
        """Returns each rank's descendants, apart from other ranks and theirs."""
        self._parents = {
            pid: self._parents[pid] if pid in self._parents else lineage.parent(pid)
            for pid in lineage.all_pids()
        }
        children: dict[int, list[int]] = {}
        for pid, parent in self._parents.items():
            if pid not in self._ranks:
                children.setdefault(parent, []).append(pid)
        families = {rank: children.pop(rank, []) for rank in self._ranks}
        for family in families.values():
            # The list grows while it is read, by one generation after another.
            for pid in family:
                family += children.pop(pid, [])
        return families
