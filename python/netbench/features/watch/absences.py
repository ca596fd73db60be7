"""Decides whether a job has lost ranks, or whether it may only be starting or finishing."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...checks.stacks.locations import Location
from ...checks.stacks.samples import Profile
from ...model.index import IndexedRun
from ...model.roll_call import NcclFault, RollCall
from ...model.watch import Process, Watch
from .rank_states import POLLING_LIBRARIES, activity, is_silent, is_stopped
from .timeline import Timeline

# A job that sends within this time, or within two steps, is going on without the ranks that left.
MIN_HALT_SECONDS = 1.0
STARTING_OPERATIONS = ("init_process_group", "Init")
FINISHING_OPERATIONS = ("destroy_process_group", "Finalize")


@dataclass(frozen=True)
class Absence:
    """The evidence that ranks are missing. At least one of the first four is not empty."""

    #: The ranks that were seen to exit, and the numbers of those that were never found.
    exited: Sequence[Process]
    not_found: Sequence[int]
    #: The hosts that have closed connections which the other ranks still hold.
    closed_by: Sequence[str]
    #: The processes that NCCL cannot reach. They need not have exited.
    unreachable: Sequence[NcclFault]
    #: Whether a remaining rank is seen to wait for its peers.
    is_awaited: bool


def exited_ranks(watch: Watch) -> list[Process]:
    """Returns the ranks that have exited. A rank's child may share its number, and is left out."""
    gone = [rank for rank in watch.processes if _has_exited(rank)]
    alive = {(rank.host, rank.rank) for rank in watch.processes if not _has_exited(rank)}
    return [rank for rank in gone if rank.rank is None or (rank.host, rank.rank) not in alive]


def _has_exited(rank: Process) -> bool:
    return rank.exit is not None or any(usage.state == "gone" for usage in rank.usage[-1:])


def find_absence(run: IndexedRun) -> Absence | None:
    """Returns the evidence that the job has stopped, and lacks ranks that it still needs."""
    timeline = run.derived(Timeline)
    watch = timeline.watch
    remaining = [r for r in watch.processes if not _has_exited(r) and r.host not in watch.lost]
    min_idle = max(min(MIN_HALT_SECONDS, watch.seconds / 2), 2 * (timeline.step_seconds or 0))
    if not watch.is_marked or not remaining or timeline.idle_seconds < min_idle:
        return None
    locations = _last_locations(run, remaining)
    roll_call = watch.roll_call or RollCall(has_group=True)
    absence = Absence(
        exited=exited_ranks(watch),
        not_found=roll_call.absent if roll_call.is_complete else [],
        closed_by=_closed_by(run, roll_call) if is_silent(timeline) else [],
        unreachable=_unreachable(watch),
        is_awaited=any(_waits(timeline, rank, locations.get(rank.key)) for rank in remaining),
    )
    if not (absence.exited or absence.not_found or absence.closed_by or absence.unreachable):
        return None
    if absence.is_awaited:
        return absence
    has_group = roll_call.has_group or absence.closed_by or absence.unreachable
    is_finishing = (
        roll_call.has_all_launchers and bool(roll_call.absent),
        absence.exited and all(rank.exit and rank.exit.code == 0 for rank in absence.exited),
        any(at.activity == "saving" for at in locations.values()),
        any(at.operation in FINISHING_OPERATIONS for at in locations.values()),
        _is_rank_0_finishing(timeline, remaining, roll_call),
    )
    return absence if has_group and not any(is_finishing) else None


def _closed_by(run: IndexedRun, roll_call: RollCall) -> list[str]:
    timeline = run.derived(Timeline)
    nccl = timeline.watch.nccl
    # If every rank is accounted for, then the connection led to some other program.
    if not roll_call.absent and (roll_call.world_size or (nccl and not nccl.faults)):
        return []
    peers = (
        end.peer
        for end in timeline.watch.connections
        if end.state == "peer-closed" and not end.is_control
    )
    return list(dict.fromkeys(p for p in peers if p in run.positions or roll_call.is_complete))


def _unreachable(watch: Watch) -> list[NcclFault]:
    # A stopped process does not answer NCCL either, and has a finding of its own.
    if not watch.nccl or any(map(is_stopped, watch.processes)):
        return []
    return [fault for fault in watch.nccl.faults if fault.state != "error"]


def _last_locations(run: IndexedRun, ranks: Sequence[Process]) -> dict[object, Location]:
    if not run.stacks:
        return {}
    profile, keys = Profile(run.stacks), {rank.key for rank in ranks}
    sampled = (rank for rank in run.stacks.ranks if rank.key in keys)
    stays = ((rank.key, profile.stay(profile.working_thread(rank))) for rank in sampled)
    return {key: stay.location for key, stay in stays if stay}


def _waits(timeline: Timeline, rank: Process, location: Location | None) -> bool:
    if not location or location.activity == "unknown":
        # Other ranks block in the same way while they start, or upload a model.
        return rank.library in POLLING_LIBRARIES and activity(timeline, rank) == "waiting"
    if location.operation in STARTING_OPERATIONS + FINISHING_OPERATIONS:
        return False
    return location.may_wait if rank.library in ("nccl", "mlx") else location.communicates


def _is_rank_0_finishing(
    timeline: Timeline, remaining: Sequence[Process], roll_call: RollCall
) -> bool:
    """Returns whether rank 0 is left alone, as when it evaluates or saves at the end of a job.

    With two ranks any crash of rank 1 leaves it alone too, so it must then be seen to work.
    """
    if [rank.rank for rank in remaining] != [0] or timeline.watch.lost:
        return False
    return len(roll_call.absent) > 1 or activity(timeline, remaining[0]) == "computing"
