"""What the kernel shows of a job without stacks: whether it is silent, and how its ranks wait."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from ... import units
from ...model.watch import Process, Usage
from .timeline import Timeline

# A job is idle after this long without traffic, or after most of a shorter watch.
MIN_IDLE_SECONDS = 5.0
# A wait counts as a hang once it has lasted this many steps.
MIN_HANG_STEPS = 4
# A rank is busy if it uses at least this share of a CPU core.
MIN_BUSY_CPU_SHARE = 0.05
# A rank of these libraries keeps a thread polling its sockets for as long as it waits for a peer.
POLLING_LIBRARIES = ("mpi", "mlx")
# These libraries queue a collective and return, so a rank waits at its next synchronisation.
QUEUING_LIBRARIES = ("nccl", "torch", "mlx")
# Open MPI ranks spend a third of their CPU time in the kernel while they poll TCP. So the kernel's
# share of a rank's CPU time tells computing from polling.
MAX_COMPUTING_KERNEL_SHARE, MIN_POLLING_KERNEL_SHARE = 0.13, 0.2
# Reading and writing at this rate is work, and more than logging or polling a file would explain.
MIN_IO_BYTES_PER_S = 200_000

Activity = Literal["waiting", "computing", "asleep", "stopped", "gone", "unknown"]


def is_silent(timeline: Timeline) -> bool:
    """Returns whether the job has sent nothing for long enough that it may be hung."""
    several_steps = MIN_HANG_STEPS * (timeline.step_seconds or 0)
    return timeline.idle_seconds >= max(min_idle_seconds(timeline), several_steps)


def min_idle_seconds(timeline: Timeline) -> float:
    return min(MIN_IDLE_SECONDS, 0.6 * timeline.seconds)


def _usage_while_idle(timeline: Timeline, rank: Process) -> list[Usage]:
    """Returns the rank's samples from the last idle seconds of the watch, and at least two."""
    since = timeline.seconds - min(MIN_IDLE_SECONDS, timeline.idle_seconds)
    return rank.usage[-max(2, sum(usage.at >= since for usage in rank.usage)) :]


def is_stopped(rank: Process) -> bool:
    # Several samples are needed, because a profiler also stops a process for a moment.
    return all(usage.state == "stopped" for usage in rank.usage[-3:])


def activity(timeline: Timeline, rank: Process) -> Activity:
    """Returns what the rank was doing at the end of the watch."""
    if rank.host in timeline.watch.lost:
        return "unknown"
    recent = _usage_while_idle(timeline, rank)
    first, last = recent[0], recent[-1]
    if last.state in ("gone", "stopped"):
        return last.state
    # Here the GPU or the NIC does the waiting, which the state of the CPU threads does not show.
    if timeline.uses_rdma or rank.library in ("nccl", "torch"):
        return "unknown"
    kernel_seconds = last.system_seconds - first.system_seconds
    cpu_seconds = last.user_seconds - first.user_seconds + kernel_seconds
    state = Counter(usage.state for usage in recent).most_common(1)[0][0]
    polls = rank.library in POLLING_LIBRARIES
    if state == "running" or cpu_seconds >= MIN_BUSY_CPU_SHARE * (last.at - first.at):
        if not polls or kernel_seconds < MAX_COMPUTING_KERNEL_SHARE * cpu_seconds:
            return "computing"
        # A rank that polls for a peer never sleeps, but one that waits in MPI_Finalize does.
        if 4 * sum(usage.state == "asleep" for usage in recent) >= len(recent):
            return "asleep"
        return "waiting" if kernel_seconds > MIN_POLLING_KERNEL_SHARE * cpu_seconds else "unknown"
    if state == "blocked":
        return "asleep" if polls else "waiting"
    return "asleep" if state == "asleep" else "unknown"


def has_run(timeline: Timeline, rank: Process) -> bool:
    """Returns whether the rank's main thread was mostly running at the end of the watch."""
    recent = _usage_while_idle(timeline, rank)
    return 2 * sum(usage.state == "running" for usage in recent) > len(recent)


def io_progress(timeline: Timeline, ranks: Sequence[Process]) -> str | None:
    """Returns a sentence if all these ranks still read or write, as a download or a copy does."""
    moved, seconds = min(_io_while_idle(timeline, rank) for rank in ranks)
    if moved <= MIN_IO_BYTES_PER_S * seconds:
        return None
    return (
        f"This is no deadlock so far: with its child processes, it read or wrote "
        f"{moved / 1e6:,.1f} MB in the last {units.duration(seconds)}."
    )


def _io_while_idle(timeline: Timeline, rank: Process) -> tuple[int, float]:
    """Returns the bytes that the rank read and wrote at the end of the watch, and in how long."""
    usage = _usage_while_idle(timeline, rank)
    totals = rank.io_bytes[-len(usage) :] or [0]
    return totals[-1] - totals[0], usage[-1].at - usage[0].at


def is_dormant(timeline: Timeline, rank: Process) -> bool:
    """Returns whether the rank was blocked on a lock or a socket, while none of its threads ran."""
    recent = _usage_while_idle(timeline, rank)
    first, last = recent[0], recent[-1]
    used = last.user_seconds + last.system_seconds - first.user_seconds - first.system_seconds
    is_blocked = all(usage.state == "blocked" for usage in recent)
    return is_blocked and used < MIN_BUSY_CPU_SHARE * (last.at - first.at)
