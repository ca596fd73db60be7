"""Infers a hang from the ranks' sockets and process states, which need no stacks."""

from collections.abc import Sequence

from ... import units
from ...checks.findings.entry import Diagnosis, error, warning
from ...checks.findings.fixes import command, in_job
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.watch import Connection, Process
from .hang import ADVICE_WITHOUT_STACKS, Hang, dump_stack, idle_headline, no_traffic, pause
from .rank_states import (
    MIN_HANG_STEPS,
    POLLING_LIBRARIES,
    activity,
    io_progress,
    is_silent,
    is_stopped,
    min_idle_seconds,
)
from .timeline import RankKey, Timeline
from .wording import capitalised, hosts_of, rank_names, sole_host, with_pid

# The ranks' last sends of one collective are closer together than this.
MAX_COLLECTIVE_SKEW_SECONDS = 0.05
MAX_STACK_COMMANDS = 4
# For this long, a rank that computes alone is as likely to be evaluating as to be in a loop.
COMPUTING_PATIENCE_SECONDS = 600
STATE_PHRASES = {
    "asleep": "is asleep",
    "computing": "is computing",
    "waiting": "is waiting for something else",
}


def hang_of_unknown_program(run: IndexedRun) -> Hang | None:
    """Returns the hang of processes that only their traffic identifies as a job.

    They may be a server and its clients with nothing to do, so waiting is no evidence. One of them
    must be stopped, or leave data unread while the sender does nothing either.
    """
    timeline = run.derived(Timeline)
    watch, idle_seconds = timeline.watch, timeline.idle_seconds
    if watch.lost or not is_silent(timeline):
        return None
    connected = {end.key for end in timeline.connections}
    ranks = [rank for rank in watch.processes if rank.key in connected]
    if stopped := list(filter(is_stopped, ranks)):
        return stopped_hang(run, stopped)
    unread = [end for end in timeline.connections if end.unread and end.state == "open"]
    readers, senders = {end.key for end in unread}, {end.peer for end in unread}
    awaited = [rank for rank in ranks if rank.key in readers]
    others = (rank for rank in ranks if rank.host in senders and rank.key not in readers)
    # A process that waits in poll or select is "asleep", like one that is in a sleep call.
    if not any(activity(timeline, rank) in ("waiting", "asleep", "unknown") for rank in others):
        return None
    last_sent = _last_send_times(timeline.connections)
    lead = watch.seconds - idle_seconds - max(last_sent[rank.key] for rank in awaited)
    return _awaiting(run, awaited, idle_seconds, max(0.0, lead))


def infer_hang(run: IndexedRun) -> Hang | None:
    """Infers which ranks the others wait for, from their states and from when each last sent."""
    timeline = run.derived(Timeline)
    watch, last_sent = timeline.watch, _last_send_times(timeline.connections)
    activities = {rank.key: activity(timeline, rank) for rank in watch.processes}
    waiting = [rank for rank in watch.processes if activities[rank.key] in ("waiting", "unknown")]
    has_closed = any(end.state == "peer-closed" for end in timeline.connections)
    if not waiting or not last_sent or has_closed or "gone" in activities.values():
        return None
    has_unread = {end.key for end in timeline.connections if end.unread}
    not_waiting = [
        rank for rank in watch.processes if rank not in waiting or rank.key in has_unread
    ]
    waiting = [rank for rank in waiting if rank.key not in has_unread]
    is_wait_observed = any(activities[rank.key] == "waiting" for rank in waiting)
    first = min(last_sent.values())
    cutoff = first + MAX_COLLECTIVE_SKEW_SECONDS + watch.clock_error_seconds
    earliest = [rank for rank in watch.processes if last_sent.get(rank.key, cutoff) < cutoff]
    # Only Gloo ranks always send something as they enter a collective.
    is_order_evidence = len(earliest) < len(last_sent) and all(
        rank.library == "gloo" for rank in earliest
    )
    if not waiting or not (is_wait_observed or has_unread or is_order_evidence):
        return None
    asleep_at = (usage.at for rank in waiting for usage in rank.usage if usage.state == "asleep")
    wait_began = max(asleep_at, default=-timeline.idle_seconds)
    waited = min(timeline.idle_seconds, watch.seconds - wait_began)
    if waited < min_idle_seconds(timeline):
        return None
    # A rank that entered another collective late also makes the rest seem to have stopped first.
    later = [at for at in last_sent.values() if at >= cutoff]
    stands_out = is_order_evidence and (
        not any(activities[rank.key] == "waiting" for rank in earliest)
        or (len(earliest) < len(later) and max(later) - min(later) < min(later) - first)
    )
    awaited = not_waiting or (earliest if stands_out else [])
    # The states and the order of sending point to different ranks, so name neither.
    if not_waiting and is_order_evidence and not any(rank in earliest for rank in not_waiting):
        awaited = []
    if not awaited:
        # A Gloo rank that is blocked may only be idle. But one that sent after the others had
        # stopped has entered a collective, and a rank polls only while it waits for another.
        all_poll = all(
            rank.library in POLLING_LIBRARIES and activities[rank.key] == "waiting"
            for rank in watch.processes
        )
        is_deadlock = not not_waiting and (all_poll or is_order_evidence)
        return _all_waiting(run, waited, is_deadlock) if is_wait_observed else None
    send_times = [last_sent[rank.key] for rank in awaited if rank.key in last_sent]
    lead = max(0.0, watch.seconds - waited - max(send_times)) if send_times else 0.0
    return _awaiting(run, awaited, waited, lead)


def _last_send_times(connections: Sequence[Connection]) -> dict[RankKey, float]:
    return {end.key: end.last_sent for end in sorted(connections, key=lambda end: end.last_sent)}


def stopped_hang(run: IndexedRun, ranks: Sequence[Process]) -> Hang:
    timeline, hosts, is_ = run.derived(Timeline), hosts_of(ranks), "are" if ranks[1:] else "is"
    pids = grouped(((rank.host, rank.needs_sudo), rank.pid) for rank in ranks)
    resume = (command(host, "kill", "-CONT", *pids[host, root], root=root) for host, root in pids)
    diagnosis = error(
        host=None if hosts[1:] else hosts[0],
        evidence=f"{no_traffic(timeline)} {capitalised(with_pid(ranks))} {is_} stopped, by a "
        "signal or a debugger.",
        commands=list(map(in_job, resume)),
    )
    headline = idle_headline(timeline, f"{rank_names(ranks)} {is_} stopped")
    return Hang(headline, diagnosis, timeline.idle_seconds)


def _awaiting(run: IndexedRun, ranks: Sequence[Process], waited: float, lead: float) -> Hang:
    timeline, hosts = run.derived(Timeline), hosts_of(ranks)
    if waited < MIN_HANG_STEPS * lead:
        evidence = (
            f"The other ranks worked for {units.duration(lead)}, and have since waited "
            f"{units.duration(waited)} for {with_pid(ranks)}. It is either slow or hung."
        )
        return pause(run, ranks, waited, evidence)
    waiting = f"The other ranks have waited {units.duration(waited)} for {with_pid(ranks)}."
    if progress := io_progress(timeline, ranks):
        return pause(run, ranks, waited, f"{waiting} {progress}")
    if waited < COMPUTING_PATIENCE_SECONDS and all(_computes_unseen(run, rank) for rank in ranks):
        doubt = warning(
            certainty="suspected",
            host=sole_host(run, hosts),
            evidence=f"{waiting} Without stacks, work such as an evaluation or a compilation looks "
            "the same as a loop that never ends.",
            fix="Watch again later, or with the permission to read stacks.",
        )
        is_ = "are" if ranks[1:] else "is"
        headline = f"The other ranks are waiting for {rank_names(ranks)}, which {is_} computing."
        return Hang(headline, doubt, waited, may_be_work=True)
    state = STATE_PHRASES.get(activity(timeline, ranks[0]), "is not reading its sockets")
    earlier = f"stopped sending {units.duration(lead)} before the others, and "
    diagnosis = error(
        certainty="suspected",
        host=sole_host(run, hosts),
        evidence=f"{no_traffic(timeline)} {capitalised(with_pid(ranks))} "
        f"{earlier if lead >= MAX_COLLECTIVE_SKEW_SECONDS else ''}"
        f"{'are elsewhere in the program' if ranks[1:] else state}. The others have waited for "
        f"{units.duration(waited)}.",
        fix=ADVICE_WITHOUT_STACKS,
        commands=[dump_stack(ranks[0])],
    )
    if timeline.watch.is_partial:
        cause = "ranks are waiting, and not all of the job's hosts were watched"
    elif all(rank.library == "gloo" for rank in ranks):
        cause = f"{rank_names(ranks)} {'have' if ranks[1:] else 'has'} not entered the collective"
    else:
        # MPI ranks may be waiting in a receive, and not in a collective.
        cause = f"the other ranks are waiting for {rank_names(ranks)}"
    return Hang(idle_headline(timeline, cause), diagnosis, waited)


def _computes_unseen(run: IndexedRun, rank: Process) -> bool:
    """Returns whether it is computing, and only a permission kept its stacks from being read."""
    obstacles = (
        {one.obstacle for one in run.stacks.ranks if one.key == rank.key} if run.stacks else set()
    )
    is_forbidden = bool(obstacles - {None, "not-python", "failed"})
    return is_forbidden and activity(run.derived(Timeline), rank) == "computing"


def _all_waiting(run: IndexedRun, waited: float, is_deadlock: bool) -> Hang:
    timeline = run.derived(Timeline)
    if timeline.watch.is_partial:
        cause = "ranks are waiting, and not all of the job's hosts were watched"
        why = "The ranks on these hosts are waiting, perhaps for a host that was not watched."
    else:
        cause = "ranks are waiting, and none stands out as the cause"
        why = "No single rank stands out: they may be in different collectives"
        why += "." if is_deadlock else ", or have no work."
    ranks = timeline.watch.processes[:MAX_STACK_COMMANDS]
    diagnosis = Diagnosis(
        severity="error" if is_deadlock and not timeline.watch.is_partial else "warning",
        certainty="suspected",
        evidence=f"{no_traffic(timeline)} {why}",
        fix="Compare the ranks' stack traces, and look for one that differs from the rest.",
        commands=list(map(dump_stack, ranks)),
    )
    return Hang(idle_headline(timeline, cause), diagnosis, waited)
