"""Weighs what the stacks and dumps show against the error that the log gives as its cause."""

from collections.abc import Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from ....checks.stacks.comparison import Position, RankPosition
from ....model.run import Finding, Run
from ....model.stacks import Child, Place, RankStacks, StackInterner, Stacks, Thread
from .. import kinds, watchdog
from ..events import Event, Fatality, File, Log
from ..locations import Locator, Process
from ..signatures import context, secondary
from ..signatures.signature import Role, Signature
from ..wording import FindingWriter
from . import positions, recorder_rules, stack_rules
from .collectives import Collectives
from .explanation import Explanation

_SEVERITIES = ("error", "warning", "note")


def explain(log: Log, cause: Event | None, locator: Locator) -> Explanation | None:
    """Returns what the stacks and dumps show, unless the log's own cause says more."""
    has_timed_out = bool(cause and log.matching(secondary.TIMEOUT))
    is_symptom = not cause or cause.signature.role >= Role.PEER_LOST
    recorded = _from_recorder(log, bool(cause), has_timed_out)
    stacks = _from_stacks(log, locator) if is_symptom else None
    if recorded and recorded.blames_program and _outranks(recorded, cause):
        is_shown = stacks and any(rank.rank == recorded.rank for rank in stacks.ranks)
        if stacks and is_shown and recorded.entry is stacks.entry is kinds.rank_divergence:
            # The stacks show where the absent rank is now.
            return replace_fields(
                recorded, table=stacks.table, quotes=stacks.quotes, ranks=stacks.ranks
            )
        return recorded
    if not is_symptom or (cause and watchdog.find_program_bug(log)):
        return None
    # Stacks cannot overrule counts of the collectives, but they do show a rank that is in none.
    has_counts = log.matching(context.WORK_COUNTS) or (
        recorded and recorded.entry is kinds.collective_timeout and recorded.rank is None
    )
    if stacks and has_counts and stacks.entry is not kinds.rank_divergence:
        stacks = None
    if stacks and stacks.blames_program:
        return stacks
    candidates = filter(None, (recorded, stacks))
    best = min(candidates, key=lambda each: _SEVERITIES.index(each.severity), default=None)
    if not (cause and best):
        return best
    if cause.signature.entry is not kinds.unrecognised_error:
        # Without a timeout, a peer that closed its connection is the better lead.
        return best if has_timed_out and best.severity == "error" else None
    # A dump's own heading, such as faulthandler's "Timeout", looks like a possible error.
    is_doubtful = cause.signature.role is Role.POSSIBLE_ERROR
    return best if best.severity == "error" or (is_doubtful and best is stacks) else None


def _outranks(recorded: Explanation, cause: Event | None) -> bool:
    if not cause or cause.signature.role >= Role.UNKNOWN:
        return True
    # A mismatch can crash a rank, or hang the job until its time limit.
    can_follow = cause.signature.role in (Role.STOPPED, Role.CRASH)
    return recorded.entry is kinds.collective_mismatch and (
        can_follow or cause.signature.entry is kinds.collective_mismatch
    )


def _from_recorder(log: Log, has_failed: bool, has_timed_out: bool) -> Explanation | None:
    if not log.dumps:
        return None
    job = Collectives(log.dumps, has_failed)
    explanation = recorder_rules.explain(job, has_timed_out)
    if job.stale:
        remark = (
            f"{len(job.stale)} of the dumps ended long before the others began, and were left out."
        )
        return replace_fields(explanation, evidence=f"{explanation.evidence} {remark}")
    return explanation


def _from_stacks(log: Log, locator: Locator) -> Explanation | None:
    if log.has_unread_stacks or not (ranks := positions.find_ranks(log, locator)):
        return None
    uses_gpu = bool(log.matching(context.NCCL_INTERFACES) or log.matching(context.WORK_COUNTS))
    return stack_rules.explain(ranks, positions.missing_ranks(log, locator, ranks), uses_gpu)


def finding(explanation: Explanation, writer: FindingWriter) -> Finding:
    signature = Signature(
        (),
        explanation.entry,
        _literal(explanation.evidence),
        _literal(explanation.fix),
        certainty=explanation.certainty,
        commands=explanation.commands,
        rules_out_network=explanation.rules_out_network,
    )
    facts = {} if explanation.rank is None else {"rank": str(explanation.rank)}
    event = Event(secondary.TRACEBACK, File(""), 0, Fatality.FATAL, facts, {})
    process = Process(explanation.host or writer.locator.process(event).host, "a rank")
    result = writer.finding(signature, [event], explanation.severity, process)
    widths = [max(map(len, column)) for column in zip(*explanation.table, strict=True)]
    rows = [f"  {'   '.join(map(str.ljust, row, widths)).rstrip()}" for row in explanation.table]
    heading = ["Where the ranks are:"] if rows else []
    return replace(result, quotes=(*heading, *rows, *explanation.quotes))


def _literal(text: str) -> str:
    """Returns a format string that gives the text, which holds names from the user's program."""
    return text.replace("{", "{{").replace("}", "}}")


def stored(ranks: Sequence[RankPosition], run: Run, blamed_host: str | None) -> Stacks | None:
    """Returns the stacks for the run's record, with only the hosts that `--redact` knows."""
    interner, hosts = StackInterner(), {blamed_host, *(host.name for host in run.hosts)}

    def thread(position: Position) -> Thread:
        index = interner.add(position.stack)
        running = {"computing": 1, "blocked": 0}.get(position.location.activity)
        return Thread(places=[Place(index, running=running)], samples=1, current=index)

    interner.result.ranks = [
        RankStacks(
            host=rank.host if rank.host in hosts else None,
            pid=rank.main.pid,
            rank=rank.rank,
            main=thread(rank.main),
            children=[Child(pid=child.pid, main=thread(child)) for child in rank.children],
        )
        for rank in ranks
    ]
    return interner.result if ranks else None
