"""Lines up the collectives of all the ranks' Flight Recorder dumps."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....checks.stacks.locations import locate
from ....grouping import grouped
from ..formats.flight_recorder import Call, Group, RankDump

#: The hosts' clocks are taken to differ by less than this many seconds.
MAX_CLOCK_ERROR = 600
#: A rank can still run this many collectives after one has failed, as it shuts down.
MAX_CALLS_AFTER_FAILURE = 1
#: The difference between two ranks' clocks is estimated from at least this many collectives.
MIN_CLOCK_SAMPLES = 3


class Wait(NamedTuple):
    """A call that did not succeed, and the ranks that it needs."""

    calls: dict[int, Call]
    #: The ranks that have not made the matching call, or that must first finish another.
    blockers: list[int]
    #: The ranks of which that is unknown.
    unknown: list[int]


class Collectives:
    def __init__(self, dumps: Sequence[RankDump], has_failed: bool) -> None:
        """`has_failed` says that a log shows a failure, so the dumps are not of a running job."""
        newest = max(dumps, key=lambda dump: dump.calls[-1].time if dump.calls else 0)
        start = newest.calls[0].time - MAX_CLOCK_ERROR
        #: A new run overwrites only the dumps of the ranks that write one.
        self.stale = [dump for dump in dumps if dump.calls and dump.calls[-1].time < start]
        self.dumps = {
            dump.rank or 0: dump for dump in dumps if dump.calls and dump not in self.stale
        }
        self.world = range(
            max(max(self.dumps) + 1, *(d.min_world_size for d in self.dumps.values()))
        )
        self.missing = [rank for rank in self.world if rank not in self.dumps]
        self._has_failed = has_failed
        #: For each group and sequence number, the call of each rank.
        self.rounds: dict[Group, dict[int, dict[int, Call]]] = {}
        self._latest: dict[Group, dict[int, int]] = {}
        #: Before 2.6, a batch of sends and receives took a collective's number on its ranks only.
        self.misnumbered: set[Group] = set()
        for rank, dump in sorted(self.dumps.items()):
            self._add(rank, dump)
        #: For each rank that is waiting, the first call that it waits in.
        self.fronts = {
            rank: call for rank in sorted(self.dumps) if (call := self._first_stuck_call(rank))
        }

    def _add(self, rank: int, dump: RankDump) -> None:
        with_transfers = {call.group for call in dump.calls if call.peer is not None}
        for call in (call for call in dump.calls if call.peer is None):
            latest = self._latest.setdefault(call.group, {})
            previous = latest.get(rank, 0 if dump.is_whole else call.sequence)
            if call.group in with_transfers and call.sequence > previous + 1:
                self.misnumbered.add(call.group)
            latest[rank] = call.sequence
            rounds = self.rounds.setdefault(call.group, {})
            rounds.setdefault(call.sequence, {}).setdefault(rank, call)

    def members(self, group: Group) -> Sequence[int]:
        """Returns the group's ranks or, if the dumps do not list them, those that have used it."""
        return group.ranks or (self.world if group.is_default else list(self._latest[group]))

    def in_order(self) -> Iterator[dict[int, Call]]:
        """Yields each rank's call for each collective, in order within each group."""
        for group, rounds in self.rounds.items():
            if group not in self.misnumbered:
                yield from (rounds[sequence] for sequence in sorted(rounds))

    def late_ranks(self) -> Iterator[tuple[dict[int, Call], dict[int, float]]]:
        """Yields each collective that some ranks called after its timeout, and by how much."""
        offsets = self._clock_offsets()
        for calls in self.in_order():
            times = {rank: calls[rank].time - offsets[rank] for rank in calls if rank in offsets}
            first = min(times, key=times.__getitem__, default=None)
            if first is None or calls[first].has_succeeded or calls[first].timeout <= 0:
                continue
            delays = {rank: time - times[first] for rank, time in times.items()}
            if late := {rank: by for rank, by in delays.items() if by > calls[first].timeout}:
                yield calls, late

    def _clock_offsets(self) -> dict[int, float]:
        """Returns how far each rank's clock is ahead of one rank's, since most calls coincide."""
        reference = min(self.dumps)
        differences = grouped(
            (rank, call.time - calls[reference].time)
            for calls in self.in_order()
            if reference in calls
            for rank, call in calls.items()
        )
        return {
            rank: statistics.median(values)
            for rank, values in differences.items()
            if len(values) >= MIN_CLOCK_SAMPLES
        }

    def _first_stuck_call(self, rank: int) -> Call | None:
        calls = self.dumps[rank].calls
        slowest = {group: min(latest.values()) for group, latest in self._latest.items()}
        for index, call in enumerate(calls):
            if not call.is_finished:
                return call
            if call.has_succeeded or call.peer is not None or call.group in self.misnumbered:
                continue
            # Gloo does not say whether it failed, but it cannot have succeeded without a member.
            all_joined = len(self._latest[call.group]) >= len(self.members(call.group))
            if (all_joined and call.sequence <= slowest[call.group]) or not self._absent(call):
                continue
            went_on = len(calls) - 1 - index > MAX_CALLS_AFTER_FAILURE
            # If this rank went on, the absent rank's dump was only taken earlier. DDP, though,
            # starts many reductions before it waits for the first.
            if self._has_failed or not went_on or _may_be_asynchronous(call):
                return call
            return None
        return None

    def _absent(self, call: Call) -> list[int]:
        """Returns the members whose dumps show that they have not called this collective."""
        latest = self._latest[call.group]
        return [
            rank
            for rank in self.members(call.group)
            if (dump := self.dumps.get(rank)) and latest.get(rank, -1) < call.sequence
            if rank in latest or dump.is_whole or dump.calls[0].time < call.time - call.timeout
        ]

    def waits(self) -> Iterator[Wait]:
        """Yields each call that a rank is waiting in, once."""
        seen = set()
        for rank, call in self.fronts.items():
            if call.peer is not None:
                yield self._transfer_wait(rank, call)
            elif (key := (call.group, call.sequence)) not in seen:
                seen.add(key)
                yield self._collective_wait(call)

    def _collective_wait(self, call: Call) -> Wait:
        group, calls = call.group, self.rounds[call.group][call.sequence]
        absent = [] if group in self.misnumbered else self._absent(call)
        # NCCL returns once a collective is queued, perhaps behind one of another group.
        queued = [
            rank
            for rank, own in calls.items()
            if not own.is_finished and self.fronts[rank] is not own
        ]
        unknown = [rank for rank in self.members(group) if rank not in calls and rank not in absent]
        if not (group.ranks or group.is_default):
            # Any rank may be a member that has no dump, or that has yet to make its first call.
            may_be_new = call.sequence <= 1 or len(calls) == 1
            unknown += [r for r in self.world if r not in calls] if may_be_new else self.missing
        return Wait(calls, [*absent, *queued], sorted(set(unknown) - set(absent)))

    def _transfer_wait(self, rank: int, call: Call) -> Wait:
        peer = call.peer or 0
        if peer not in self.dumps:
            return Wait({rank: call}, [], [peer])
        front = self.fronts.get(peer)
        for other in self.dumps[peer].calls:
            is_match = other.peer == rank and other.operation != call.operation
            # The sends and receives of one batch run together.
            if is_match and not other.is_finished and front and other.batch == front.batch:
                return Wait({rank: call, peer: other}, [], [])
        return Wait({rank: call}, [peer], [])


def _may_be_asynchronous(call: Call) -> bool:
    return not (stack := call.stack) or locate(stack).operation == "backward"
