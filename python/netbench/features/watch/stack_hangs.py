"""Judges a job that has no traffic by its ranks' stacks: hung, paused for one rank, or idle."""

import itertools
import re
from collections.abc import Sequence

from ... import units
from ...checks.findings.entry import Diagnosis, error
from ...checks.stacks import wording
from ...checks.stacks.activities import (
    Activity,
    accepts_requests,
    is_in_debugger,
    reads_input,
    waits_for_message,
)
from ...checks.stacks.comparison import Comparison, RankGroup, RankPosition
from ...model.index import IndexedRun
from ...model.watch import Process
from .hang import Hang, no_traffic, pause, watch_longer
from .rank_states import MIN_HANG_STEPS, io_progress, is_dormant
from .stack_positions import FinalPositions, final_positions
from .timeline import Timeline
from .wording import ACTIVITY_PHRASES, capitalised, hosts_of, netbench_on_all, sole_host

# These can stay in one call for a long time and still end: a checkpoint in one write, and a
# compilation in one run of the compiler. They count as hung only after this many seconds.
PATIENCE_SECONDS: dict[Activity, float] = {"saving": 300, "compiling": 1800}
# The same for ranks that all wait for their GPUs, if the length of a step is unknown.
GPU_PATIENCE_SECONDS = 60.0
# The operations in which a server's other ranks wait for its first rank to hand out a request.
_RECEIVES_WORK = re.compile(r"(?i)bcast|broadcast.*|scatter.*|i?recv.*|m?probe")


def may_be_idle_server(run: IndexedRun) -> bool:
    """Returns whether some ranks wait for a request, and the rest wait for them to pass it on."""
    if not (positions := run.derived(final_positions)):
        return False
    groups = positions.comparison.groups
    outside = [rank.main for group in groups if not group.waits for rank in group.ranks]
    if not outside or any(position.location.activity == "loading" for position in outside):
        return False
    # A server neither computes gradients nor stands in a debugger.
    is_training = any(group.location.operation == "backward" for group in groups)
    if is_training or any(is_in_debugger(position.stack) for position in outside):
        return False
    # A queue or a socket may equally feed a training loop, so there the others' operation decides.
    receive = all(_RECEIVES_WORK.fullmatch(g.location.operation) for g in groups if g.waits)
    return all(
        accepts_requests(position.stack) or (receive and waits_for_message(position.stack))
        for position in outside
    )


def show_no_wait(run: IndexedRun) -> bool:
    """Returns whether the stacks rule out that any rank is waiting for another.

    They do not if a rank stands in a native call or a polling loop that is not recognised.
    """
    positions = run.derived(final_positions)
    if not positions or positions.unread:
        return False
    return all(
        rank.main.is_working or group.location.activity in ("idle", "loading", *PATIENCE_SECONDS)
        for group in positions.comparison.groups
        for rank in group.ranks
    )


def find_outlier(run: IndexedRun) -> Hang | None:
    """Returns the hang or pause of a job whose stacks single out some of its ranks."""
    timeline, positions = run.derived(Timeline), run.derived(final_positions)
    if not positions or not (odd := positions.comparison.odd_ranks):
        return None
    comparison, waited = positions.comparison, _waited_seconds(timeline, positions)
    keys = {(rank.host, rank.main.pid) for rank in odd}
    ranks = [rank for rank in timeline.watch.processes if rank.key in keys]
    quotes = wording.quotes(comparison)
    seen = f"{_describe(odd)} {_describe_wait(comparison.others[-1], waited)}"
    if comparison.kind == "elsewhere" and (why := _why_it_may_end(timeline, odd, ranks, waited)):
        return pause(run, ranks, waited, f"{seen} {why}", quotes)
    diagnosis = error(
        certainty="proved" if _is_certain_deadlock(timeline, positions) else "suspected",
        host=sole_host(run, hosts_of(ranks)),
        evidence=f"{no_traffic(timeline)} {seen} The stacks do not change.",
        fix=wording.advice(comparison),
        quotes=quotes,
    )
    headline = wording.headline(comparison)
    return Hang(headline, diagnosis, waited, comparison.code)


def find_deadlock(run: IndexedRun) -> Hang | None:
    """Returns the hang of a job in which every rank waits, and none stands out."""
    timeline, positions = run.derived(Timeline), run.derived(final_positions)
    if not positions or not _is_whole_job(timeline, positions):
        return None
    comparison, waited = positions.comparison, _waited_seconds(timeline, positions)
    if comparison.kind not in ("same", "no-majority"):
        return None
    groups, code = comparison.groups, comparison.code
    if not any(group.location.communicates for group in groups):
        return _suspected_stall(run, comparison, waited, on_gpu=True)
    is_proved = _is_certain_deadlock(timeline, positions)
    why = "and no majority shows which of them is wrong."
    if comparison.kind == "same" and groups[0].location.activity == "collective":
        if not _has_delivered_everything(timeline):
            return _suspected_stall(run, comparison, waited, on_gpu=False)
        code, is_proved = "collective-mismatch", False
        why = "on the same line, and the network has delivered all that they sent."
    diagnosis = error(
        certainty="proved" if is_proved else "suspected",
        evidence=f"{no_traffic(timeline)} Every rank has waited {units.duration(waited)}, {why}",
        fix=wording.advice(comparison),
        quotes=wording.quotes(comparison),
    )
    return Hang(wording.headline(comparison), diagnosis, waited, code)


def _suspected_stall(run: IndexedRun, comparison: Comparison, waited: float, on_gpu: bool) -> Hang:
    """Returns the hang of a job whose ranks all wait for the transport, as far as stacks show."""
    timeline = run.derived(Timeline)
    where = "for its GPU" if on_gpu else f"in the same {comparison.groups[0].location.what}"
    may_compute = on_gpu and not timeline.step_seconds and waited < GPU_PATIENCE_SECONDS
    evidence = (
        f"No traffic for {units.duration(timeline.idle_seconds)}. Every rank has waited "
        f"{units.duration(waited)} {where}, so none is seen to hold up the others."
    )
    fix = (
        "Once the job has ended, test the links. If they pass, check that every rank calls the "
        "same collectives with the same sizes."
    )
    commands = [netbench_on_all(run, "verify")]
    if on_gpu:
        fix = f"Look for NCCL and GPU errors in the job's log and in dmesg. {fix}"
    if may_compute:
        evidence += " A long operation on the GPUs would look the same."
        fix, commands = f"Watch for longer. {fix}", [watch_longer(run), *commands]
    diagnosis = Diagnosis(
        severity="warning" if may_compute else "error",
        certainty="suspected",
        evidence=evidence,
        fix=fix,
        commands=commands,
        quotes=wording.quotes(comparison),
    )
    headline = f"every rank waits {where}, so the transport is suspected."
    return Hang(headline, diagnosis, waited, "stall")


def _is_whole_job(timeline: Timeline, positions: FinalPositions) -> bool:
    return not (positions.unread or timeline.watch.is_partial or timeline.watch.lost)


def _is_certain_deadlock(timeline: Timeline, positions: FinalPositions) -> bool:
    groups = positions.comparison.groups
    all_communicate = all(group.waits and group.location.communicates for group in groups)
    # Ranks on one host may be a group that is busy over shared memory, which is not seen.
    is_local = any(g.ranks[1:] and len({rank.host for rank in g.ranks}) == 1 for g in groups)
    return all_communicate and not is_local and _is_whole_job(timeline, positions)


def _has_delivered_everything(timeline: Timeline) -> bool:
    ends = timeline.connections
    return bool(ends) and not any(end.queued for end in ends)


def _waited_seconds(timeline: Timeline, positions: FinalPositions) -> float:
    """Returns how long all the waiting ranks have waited, which may be longer than the watch."""
    waiting = (rank for group in positions.comparison.groups if group.waits for rank in group.ranks)
    moves = (positions.last_elsewhere[rank.host or "", rank.main.pid] for rank in waiting)
    return min([timeline.idle_seconds, *(timeline.seconds - at for at in moves if at is not None)])


def _why_it_may_end(
    timeline: Timeline, odd: Sequence[RankPosition], ranks: Sequence[Process], waited: float
) -> str | None:
    """Returns why these ranks may yet join the others, or None if they are taken to be stuck."""
    if any(rank.main.is_working or rank.innermost.is_working for rank in odd):
        return "This is no deadlock so far, since the work goes on."
    is_waiting = any(rank.main.location.communicates for rank in odd)
    if not is_waiting and (progress := io_progress(timeline, ranks)):
        return progress
    for activity in {rank.main.location.activity for rank in odd} & PATIENCE_SECONDS.keys():
        # A rank that only waits for a lock is not writing anything.
        if activity == "saving" and all(is_dormant(timeline, rank) for rank in ranks):
            continue
        if waited < (patience := PATIENCE_SECONDS[activity]):
            return (
                f"That can be slow, so it counts as a hang only after {units.duration(patience)}."
            )
    step = _longest_step(timeline, ranks, waited)
    if waited < MIN_HANG_STEPS * step:
        return f"The job's steps can take {units.duration(step)}, so it is either slow or hung."
    return None


def _longest_step(timeline: Timeline, ranks: Sequence[Process], waited: float) -> float:
    """Returns the longest time that the job is known to have worked between two collectives."""
    keys = {rank.key for rank in ranks}
    sent = [end.last_sent for end in timeline.connections if end.key in keys]
    before_wait = [timeline.seconds - waited - max(sent)] if sent else []
    pauses = (after.start - before.end for before, after in itertools.pairwise(timeline.bursts))
    return max([0.0, *before_wait, *pauses])


def _describe(odd: Sequence[RankPosition]) -> str:
    """Returns a sentence that says what the first of these ranks is doing, and where."""
    rank = odd[0]
    subject = f"{wording.ranks_on_hosts([rank])} (pid {rank.main.pid})"
    if rank.worker:
        subject = f"a worker (pid {rank.worker.pid}) of {wording.ranks_on_hosts([rank])}"
    location = rank.innermost.location
    if not location.frame:
        return f"{capitalised(subject)} runs no Python code."
    doing = ACTIVITY_PHRASES.get(location.activity) or f"in {location.operation or 'a call'}"
    if is_in_debugger(rank.innermost.stack):
        doing = "stopped in a debugger"
    elif reads_input(rank.innermost.stack):
        doing = "waiting for keyboard input"
    return f"{capitalised(subject)} is {doing} at {location.where}."


def _describe_wait(group: RankGroup, waited: float) -> str:
    location = group.location
    what = f"in {location.what}" if location.may_wait else "for a GPU, it seems,"
    if location.operation == "backward":
        what = "for the gradients' all_reduce or reduce_scatter, within backward,"
    who = capitalised(wording.rank_list(group.ranks))
    has = "have" if group.ranks[1:] else "has"
    return f"{who} {has} waited {units.duration(waited)} {what} at {location.where}."
