"""Where each rank was when the watch ended, and whether it had stopped moving."""

from collections.abc import Sequence
from typing import NamedTuple

from ...checks.stacks.activities import function_name
from ...checks.stacks.comparison import Comparison, Position, RankPosition, compare_ranks
from ...checks.stacks.files import identify
from ...checks.stacks.locations import locate
from ...checks.stacks.samples import Profile
from ...model.index import IndexedRun
from ...model.stacks import Place, RankStacks, Stack, Thread
from ...model.watch import Process
from .rank_states import QUEUING_LIBRARIES, activity, has_run, is_silent, min_idle_seconds
from .timeline import RankKey, Timeline

# A thread is still if it has not moved for this share of the time that makes a job idle. The rest
# allows for ranks that worked on after the last traffic.
STILL_SHARE = 0.7
# Fewer samples than this may be on the same line by chance.
MIN_SAMPLES = 3
# A loop within one function is a spin, and not work, if it is seen on no more lines than this.
MAX_SPIN_LINES = 3


class FinalPositions(NamedTuple):
    comparison: Comparison
    #: For each compared rank, when it was last seen elsewhere. None if it never was.
    last_elsewhere: dict[RankKey, float | None]
    #: The ranks whose stacks could not be read.
    unread: list[Process]


def final_positions(run: IndexedRun) -> FinalPositions | None:
    """Compares the ranks' last stacks. Returns None if the job has traffic, or none was read."""
    timeline = run.derived(Timeline)
    if not run.stacks or not is_silent(timeline):
        return None
    profile, processes = Profile(run.stacks), timeline.watch.processes
    sampled = {rank.key: rank for rank in run.stacks.ranks}
    seconds = STILL_SHARE * min_idle_seconds(timeline)
    positions, last_elsewhere, unread = [], {}, []
    for process in processes:
        rank = sampled.get(process.key)
        thread = profile.working_thread(rank) if rank else None
        is_sampled = thread is not None and thread.samples >= MIN_SAMPLES
        main = _position(profile, thread, process.pid, seconds) if is_sampled else None
        if rank and not main and _has_left_python(timeline, process, rank):
            main = Position.of((), process.pid)
        if not rank or not main:
            unread.append(process)
            continue
        # Before a hang, the same line may have spent most of its samples computing.
        if rank.main is thread and not has_run(timeline, process):
            main = main._replace(location=locate(main.stack, is_running=False))
        if main.location.activity == "idle" and _directs_ranks(process, processes):
            continue
        # MLX computes and communicates in the same call, and only its CPU use tells which.
        is_mlx_call = process.library == "mlx" and main.location.may_wait
        if is_mlx_call and activity(timeline, process) == "computing":
            main = main._replace(is_working=True)
        children = (_position(profile, child.main, child.pid, seconds) for child in rank.children)
        still_first = sorted(filter(None, children), key=lambda child: child.is_working)
        positions.append(RankPosition(process.rank, process.host, main, still_first))
        stay = profile.stay(thread)
        last_elsewhere[process.key] = stay.last_elsewhere if stay else None
    if not any(position.main.stack for position in positions):
        return None
    uses_gpu = any(process.library in QUEUING_LIBRARIES for process in processes)
    return FinalPositions(compare_ranks(positions, uses_gpu), last_elsewhere, unread)


def _has_left_python(timeline: Timeline, process: Process, rank: RankStacks) -> bool:
    """Returns whether it sleeps and has no interpreter. mpi4py calls MPI_Finalize in that state."""
    has_no_interpreter = rank.obstacle == "failed" and rank.states is not None
    return (
        has_no_interpreter and process.library == "mpi" and activity(timeline, process) == "asleep"
    )


def _directs_ranks(process: Process, processes: Sequence[Process]) -> bool:
    """Returns whether it is not itself a rank, like vLLM's EngineCore or a Ray driver."""
    return process.rank is None and any(
        other.rank is not None or (other.library and not process.library) for other in processes
    )


def _position(
    profile: Profile, thread: Thread | None, pid: int | None, seconds: float
) -> Position | None:
    """Returns where a thread was at the end, and whether it moved in its last `seconds`."""
    if not thread or not (current := thread.current_place):
        return None
    since = current.last - seconds
    recent = [place for place in thread.places if place.last >= since]
    has_unlisted = thread.unlisted_last is not None and thread.unlisted_last >= since
    is_working = has_unlisted or not _is_still(profile, recent)
    return Position(pid, profile.stacks.stack(current.stack), profile.location(current), is_working)


def _is_still(profile: Profile, places: Sequence[Place]) -> bool:
    """Returns whether these stacks are a single one, or those of a loop that only waits."""
    if len(places) == 1:
        return True
    stacks = [profile.stacks.stack(place.stack) for place in places]
    # The places are in order of frequency.
    usual, *_ = locations = list(map(profile.location, places))
    # A library may poll as it waits for a rank, a worker or a request.
    if len(set(locations)) == 1 and (
        usual.may_wait or usual.activity == "idle" or all(map(_waits_for_worker, stacks))
    ):
        return True
    if any(location.may_wait or not location.chain for location in locations):
        return False
    functions = {(location.chain[:-1], location.chain[-1][:2]) for location in locations}
    if len(functions) > 1 or len({location.chain for location in locations}) > MAX_SPIN_LINES:
        return False
    # A loop that sleeps between checks may use the standard library, but a spin calls nothing.
    allowed = ("user", "standard", "generated") if usual.activity == "idle" else ("user",)
    return all(identify(stack[-1].file).origin in allowed for stack in stacks)


def _waits_for_worker(stack: Stack) -> bool:
    return any(function_name(frame) == "_get_data" for frame in stack)
