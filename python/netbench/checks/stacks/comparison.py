"""Compares where the ranks of a stuck job are, and says which of them the others wait for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ...grouping import grouped
from ...model.stacks import Stack
from .activities import waits_for_process
from .locations import Location, locate

Kind = Literal[
    "elsewhere",  # Some ranks wait for others, which are not in that collective.
    "mismatch",  # Most ranks are in one collective, and the rest in another or on another line.
    "no-majority",  # All wait, in different places, and the stacks single out none of them.
    "same",  # All wait in the same place, so the stacks do not explain the hang.
    "none-waiting",  # No rank is seen to wait for another.
]


class Position(NamedTuple):
    """Where one process is."""

    pid: int | None
    stack: Stack
    location: Location
    #: Whether it is known to be making progress, as when its stack changes between samples.
    is_working: bool = False

    @classmethod
    def of(cls, stack: Stack, pid: int | None = None) -> "Position":
        return cls(pid, stack, locate(stack))


class RankPosition(NamedTuple):
    """Where a rank is. A log may not give its number or its host."""

    rank: int | None
    host: str | None
    main: Position
    #: Its child processes, the likeliest to be stuck first.
    children: Sequence[Position] = ()

    @property
    def worker(self) -> Position | None:
        """The child that the rank is waiting for, such as a DataLoader worker."""
        activity = self.main.location.activity
        if activity == "loading":
            return next((c for c in self.children if c.location.activity == "loading"), None)
        if activity == "idle" and waits_for_process(self.main.stack):
            return next((c for c in self.children if c.location.activity != "idle"), None)
        return None

    @property
    def innermost(self) -> Position:
        """The process that holds the rank up: its worker, or else itself."""
        return self.worker or self.main


class RankGroup(NamedTuple):
    """Ranks that are in the same place."""

    ranks: list[RankPosition]
    #: Whether they wait for other ranks.
    waits: bool

    @property
    def location(self) -> Location:
        return self.ranks[0].main.location


@dataclass(frozen=True)
class Comparison:
    kind: Kind
    #: The groups that stand out, the smallest first. Only `elsewhere` and `mismatch` have any.
    odd: list[RankGroup]
    others: list[RankGroup]

    @property
    def groups(self) -> list[RankGroup]:
        return self.odd + self.others

    @property
    def odd_ranks(self) -> list[RankPosition]:
        return [rank for group in self.odd for rank in group.ranks]

    @property
    def code(self) -> str:
        """The code of the finding, if the job is hung."""
        in_collectives = sum(group.location.activity == "collective" for group in self.groups)
        differ = self.kind == "mismatch" or (self.kind == "no-majority" and in_collectives > 1)
        return "collective-mismatch" if differ else "rank-divergence"


def compare_ranks(ranks: Sequence[RankPosition], uses_gpu: bool = False) -> Comparison:
    """Groups the ranks by where they are. No rank, not even rank 0, is assumed to be right.

    `uses_gpu` says that collectives return once they are queued, as NCCL's and MLX's do. A rank
    then waits for its peers at its next synchronisation.
    """
    groups = _group(ranks, uses_gpu)
    if uses_gpu:
        groups = _with_implicit_waits(groups, len(ranks))
    waiting = [group for group in groups if group.waits]
    if not waiting:
        return Comparison("none-waiting", [], groups)
    # However many they are, the ranks that wait for nobody are those that hold up the rest.
    if elsewhere := [group for group in groups if not group.waits]:
        return Comparison("elsewhere", elsewhere, waiting)
    if not groups[1:]:
        return Comparison("same", [], groups)
    # One line of the program can run several collectives, as a step of DDP does.
    on_one_line = grouped((group.location.chain, group) for group in groups).values()
    for usual in (groups[-1:], *on_one_line):
        odd = [group for group in groups if group not in usual]
        if not odd or 2 * sum(len(group.ranks) for group in usual) <= len(ranks):
            continue
        most, rest = ({group.location.activity for group in part} for part in (usual, odd))
        if "point-to-point" not in most and rest == {"collective"}:
            return Comparison("mismatch", odd, usual)
        # Ranks at different synchronisations may still be waiting for the same collective.
        if most == {"collective"} and rest <= {"collective", "point-to-point"}:
            return Comparison("elsewhere", odd, usual)
    return Comparison("no-majority", [], groups)


def _with_implicit_waits(groups: Sequence[RankGroup], rank_count: int) -> list[RankGroup]:
    """Marks the groups that seem to compute, but are more likely to be waiting for their GPUs.

    Any use of a tensor's value can synchronise, as in `if loss > 0`, and so can a kernel launch.
    """
    unclear = [
        group
        for group in groups
        if group.location.activity in ("computing", "unknown")
        and group.location.frame
        and not group.ranks[0].main.is_working
    ]
    rest = [group for group in groups if group not in unclear]
    has_suspect = any(not group.waits and not group.ranks[0].main.is_working for group in rest)
    return [
        group._replace(waits=True)
        if group in unclear and rest and (has_suspect or 2 * len(group.ranks) > rank_count)
        else group
        for group in groups
    ]


def _group(ranks: Sequence[RankPosition], uses_gpu: bool) -> list[RankGroup]:
    """Returns the groups, the smallest first."""
    # A line's source may be readable on only some of the hosts.
    locations = (rank.main.location for rank in ranks)
    known = {at.chain: at for at in locations if at.activity != "unknown"}

    def resolved(rank: RankPosition) -> RankPosition:
        at = rank.main.location
        if at.activity == "unknown" and at.chain in known:
            at = replace(known[at.chain], frame=at.frame)
        return rank._replace(main=rank.main._replace(location=at))

    in_order = sorted(map(resolved, ranks), key=lambda rank: (rank.rank is None, rank.rank or 0))
    places = grouped(
        ((rank.main.location, rank.innermost.location, rank.main.is_working), rank)
        for rank in in_order
    )
    groups = [
        RankGroup(members, not is_working and (at.may_wait if uses_gpu else at.communicates))
        for (at, _, is_working), members in places.items()
    ]
    return sorted(groups, key=lambda group: len(group.ranks))
