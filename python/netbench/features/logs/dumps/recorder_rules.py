"""Explains a job's Flight Recorder dumps. The majority decides which rank is at fault."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from .... import units
from ....checks.stacks.comparison import Position, RankPosition
from ....checks.stacks.locations import locate
from ....checks.stacks.wording import MAX_TABLE_ROWS, rank_list, rank_numbers
from ....grouping import grouped
from .. import kinds
from ..formats.flight_recorder import Call
from ..signatures.signature import KERNEL_LOG
from ..watchdog import DUMP_STACK, SOAK, SOAK_ADVICE
from .collectives import Collectives, Wait
from .explanation import MAX_DESCRIBED, Explanation, sentence

_SAME_ORDER = (
    "Make every rank call the same collectives in the same order, with tensors of the same size "
    "and type. Look for one that only some ranks call, or for ranks with different "
    "numbers of batches."
)
_FIND_DELAY = (
    "Find out what {} did {}: fewer batches, slow data loading, code that only it runs (logging, "
    "evaluation, a checkpoint), or an exception. Read its log. While the job hangs, py-spy on its "
    "host shows its stack, with its process ID as PID."
)


def explain(job: Collectives, has_failed: bool) -> Explanation:
    """Returns the likeliest explanation. `has_failed` says that a log shows a timeout."""
    mismatch, late = next(_mismatches(job), None), next(job.late_ranks(), None)
    # After a timeout, the ranks may go on to different collectives.
    if late and not (mismatch and _first(mismatch).time <= _first(late[0]).time):
        return _late(*late)
    if mismatch:
        return _mismatch(job, mismatch)
    waits = list(job.waits())
    for wait in waits:
        if idle := [rank for rank in wait.blockers if rank not in job.fronts]:
            return _absence(job, wait, idle)
    # The other waits follow from one that no other wait holds up.
    if unblocked := [wait for wait in waits if not wait.blockers]:
        for wait in unblocked:
            if queued := _not_started(wait):
                return _busy_gpu(wait, queued)
        return _stall(job, max(unblocked, key=lambda wait: len(wait.unknown)))
    if waits:
        return _cycle(job)
    last = {rank: dump.calls[-1] for rank, dump in job.dumps.items()}
    if job.missing or job.misnumbered or len(last) == 1:
        return _undecided(job, last)
    is_same = len({(call.group, call.sequence) for call in last.values()}) == 1
    if has_failed and is_same and not any(call.has_succeeded for call in last.values()):
        return _stall(job, Wait(last, [], []))
    return _agreement(last)


def _mismatches(job: Collectives) -> Iterator[dict[int, Call]]:
    for calls in job.in_order():
        sizes = {call.size for call in calls.values()} - {None}
        if len({call.operation for call in calls.values()}) > 1 or len(sizes) > 1:
            yield calls


def _mismatch(job: Collectives, calls: dict[int, Call]) -> Explanation:
    has_sizes = len({call.operation for call in calls.values()}) == 1
    labels = {rank: _label(call, has_sizes) for rank, call in calls.items()}
    variants = sorted(grouped((label, rank) for rank, label in labels.items()).values(), key=len)
    first = _first(calls)
    has_majority = 2 * len(variants[-1]) > len(job.members(first.group))
    *odd, usual = [
        f"{rank_numbers(ranks)} called {labels[ranks[0]]}{_at(calls[ranks[0]])}"
        for ranks in variants
    ]
    evidence = f"At {_number(first)}, {', '.join(odd[:MAX_DESCRIBED])}, while {usual}."
    if not has_majority:
        evidence += " No majority shows which is wrong."
    return _with_calls(
        Explanation(
            entry=kinds.collective_mismatch,
            evidence=evidence,
            fix=_SAME_ORDER,
            certainty="proved",
            rank=variants[0][0] if has_majority else None,
            rules_out_network=True,
        ),
        calls,
        labels,
    )


def _late(calls: dict[int, Call], delays: dict[int, float]) -> Explanation:
    call, who = calls[min(delays)], rank_numbers(delays)
    explanation = Explanation(
        entry=kinds.rank_divergence,
        evidence=f"{sentence(who)} called {_title(call)}, "
        f"{units.duration(min(delays.values()))} after the first rank. The timeout is "
        f"{units.duration(call.timeout)}.",
        fix=_FIND_DELAY.format(who, "before that call"),
        commands=(DUMP_STACK,),
        rank=min(delays),
    )
    labels = {rank: call.operation + " (late)" * (rank in delays) for rank, call in calls.items()}
    return _with_calls(explanation, calls, labels)


def _absence(job: Collectives, wait: Wait, idle: list[int]) -> Explanation:
    call, who = _first(wait.calls), rank_numbers(idle)
    last = job.dumps[idle[0]].calls[-1]
    if call.peer is None:
        evidence = (
            f"{sentence(who)} never called {_title(call)}, which {rank_numbers(wait.calls)} did."
        )
    else:
        evidence = (
            f"{sentence(rank_numbers(wait.calls))} waits in {_title(call)}, but {who} has no "
            "send or receive pending."
        )
    evidence += f" The last call of rank {idle[0]} was {_title(last)}."
    # With Gloo, that last call may have failed on this rank alone.
    is_proved = last.has_succeeded and call.peer is None
    explanation = Explanation(
        entry=kinds.rank_divergence,
        evidence=evidence,
        fix=_FIND_DELAY.format(who, "after that call"),
        certainty="proved" if is_proved else "suspected",
        commands=(DUMP_STACK,),
        rank=idle[0],
        rules_out_network=is_proved,
    )
    explanation = _with_calls(explanation, wait.calls)
    row = who, "not called", f"last seen{_at(last) or ' in ' + last.operation}"
    return replace(explanation, table=[row, *explanation.table])


def _not_started(wait: Wait) -> list[int]:
    """Returns the ranks whose GPUs have not begun a call in which others are known to be."""
    queued = [rank for rank, call in wait.calls.items() if not call.has_started]
    is_timed = any(call.has_started and not call.has_succeeded for call in wait.calls.values())
    return queued if is_timed else []


def _busy_gpu(wait: Wait, queued: list[int]) -> Explanation:
    call, who = wait.calls[queued[0]], rank_numbers(queued)
    explanation = Explanation(
        entry=kinds.rank_divergence,
        evidence=f"{sentence(who)} queued {_title(call)}, but the GPU never started it, while "
        "the other ranks' GPUs did. Earlier work on that GPU has not finished.",
        fix=f"On the host of {who}, look for Xid errors in the kernel log. If there are none, run "
        "with CUDA_LAUNCH_BLOCKING=1 to find the kernel that does not end.",
        commands=(KERNEL_LOG,),
        rank=queued[0],
    )
    labels = {
        rank: _label(own) + " (not started)" * (rank in queued) for rank, own in wait.calls.items()
    }
    return _with_calls(explanation, wait.calls, labels)


def _cycle(job: Collectives) -> Explanation:
    labels = {rank: f"{_label(call)}{_of_group(call)}" for rank, call in job.fronts.items()}
    places = sorted(grouped((label, rank) for rank, label in labels.items()).values(), key=len)
    described = (
        f"{rank_numbers(ranks)} in {labels[ranks[0]]}{_at(job.fronts[ranks[0]])}"
        for ranks in places[:MAX_DESCRIBED]
    )
    explanation = Explanation(
        entry=kinds.collective_mismatch,
        evidence=f"The ranks wait for each other in different calls: {'; '.join(described)}.",
        fix="Every rank must use its process groups in the same order, and every receive needs a "
        "send with the same peer and group.",
    )
    return _with_calls(explanation, job.fronts, labels)


def _stall(job: Collectives, wait: Wait) -> Explanation:
    call = _first(wait.calls)
    if len(job.dumps) == 1 or call.group in job.misnumbered:
        return _undecided(job, wait.calls)
    if wait.unknown:
        who = rank_numbers(wait.unknown)
        explanation = Explanation(
            entry=kinds.collective_timeout,
            evidence=f"{sentence(rank_numbers(wait.calls))} did not finish {_title(call)}. "
            f"The dumps do not show whether {who} called it. A rank that has died or is stuck "
            "often writes no dump.",
            fix="Each host has its own ranks' dumps: copy them all into one directory. If there is "
            f"none of {who}, look for the cause in the job's log.",
            rank=wait.unknown[0],
        )
    else:
        who = sentence(rank_numbers(wait.calls))
        calls = (
            f"{who} all called {_title(call)}"
            if call.peer is None
            else f"{who} called a matching send and receive{_at(call)}"
        )
        explanation = Explanation(
            entry=kinds.collective_timeout,
            evidence=f"{calls}, but the transfer did not finish. No rank with a dump is holding up "
            "the others, so the network or the link between the GPUs is suspected.",
            fix=f"Look for errors in the job's log and in dmesg, and {SOAK_ADVICE}",
            commands=(SOAK,),
        )
    return _with_calls(explanation, job.fronts | wait.calls)


def _undecided(job: Collectives, calls: dict[int, Call]) -> Explanation:
    call = _first(calls)
    if job.misnumbered:
        reason = "this version of PyTorch also numbers batches of sends and receives as collectives"
        fix = "Dump the ranks' stacks with py-spy, or use PyTorch 2.6 or later."
    else:
        is_known = job.missing and all(dump.rank is not None for dump in job.dumps.values())
        reason = (
            f"there is no dump of {rank_numbers(job.missing) if is_known else 'the other ranks'}"
        )
        fix = (
            "Each host has its own ranks' dumps: copy them all into one directory. If a rank wrote "
            "none, read its log, since it may have died."
        )
    explanation = Explanation(
        entry=kinds.dumps_inconclusive,
        evidence=f"The Flight Recorder dumps cannot be compared in full, because {reason}. They "
        f"end with {_label(call)}{_at(call)}.",
        fix=fix,
    )
    is_numbered = all(dump.rank is not None for dump in job.dumps.values())
    return _with_calls(explanation, calls) if is_numbered else explanation


def _agreement(last: dict[int, Call]) -> Explanation:
    evidence = f"The Flight Recorder dumps of {len(last)} ranks show the same collectives."
    if not all(call.has_succeeded for call in last.values()):
        evidence += " Gloo does not record whether they succeeded, nor any send or receive."
    explanation = Explanation(
        entry=kinds.collectives_match,
        evidence=evidence,
        fix="If the job failed or hung, pass its log too, or py-spy dumps of its ranks.",
        certainty="proved",
    )
    return _with_calls(explanation, last)


def _with_calls(
    explanation: Explanation, calls: Mapping[int, Call], labels: Mapping[int, str] | None = None
) -> Explanation:
    """Adds the table of these calls, with the fewest ranks first, and their stacks."""
    ranks = [RankPosition(rank, None, Position.of(call.stack)) for rank, call in calls.items()]
    labels = labels or {rank: _label(call) for rank, call in calls.items()}
    places = grouped(
        ((labels[rank], position.main.location.where if position.main.stack else ""), position)
        for rank, position in zip(calls, ranks, strict=True)
    )
    rows = sorted(places.items(), key=lambda row: len(row[1]))
    # The last row is where most ranks are, so it stays.
    del rows[MAX_TABLE_ROWS - 1 : -1]
    table = [(rank_list(members), *place) for place, members in rows]
    return replace(explanation, table=table, ranks=[rank for rank in ranks if rank.main.stack])


def _first(calls: Mapping[int, Call]) -> Call:
    return calls[min(calls)]


def _label(call: Call, with_size: bool = False) -> str:
    if call.peer is not None:
        return f"{call.operation} {'to' if call.operation == 'send' else 'from'} rank {call.peer}"
    if with_size and call.size:
        return f"{call.operation} of {units.count(call.size[0], f'{call.size[1]} element')}"
    return call.operation


def _title(call: Call) -> str:
    """Returns, for example, "collective number 5, all_reduce at train.py:64 in main"."""
    number = f"{_number(call)}, " if call.peer is None else ""
    return f"{number}{_label(call)}{_at(call)}"


def _number(call: Call) -> str:
    return f"collective number {call.sequence}{_of_group(call)}"


def _of_group(call: Call) -> str:
    return "" if call.group.is_default else f" of process group {call.group.name}"


def _at(call: Call) -> str:
    """Returns, for example, " at train.py:64 in main". The JSON form has no stacks."""
    return f" at {locate(stack).where}" if (stack := call.stack) else ""
