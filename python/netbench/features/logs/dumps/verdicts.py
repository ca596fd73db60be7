"""Weighs what the stacks and dumps show against the error that the log gives as its cause."""

from collections.abc import Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from ....checks.stacks import wording
from ....checks.stacks.comparison import Position, RankPosition
from ....model.run import Finding, Run
from ....model.stacks import Child, Place, RankStacks, StackInterner, Stacks, Thread
from .. import kinds, watchdog
from ..events import Event, Fatality, File, Log
from ..formats.flight_recorder import RankDump
from ..locations import Locator, Process
from ..signatures import context, secondary
from ..signatures.signature import Role, Signature
from ..wording import FindingWriter
from . import positions, recorder_rules, stack_rules
from .collectives import Collectives
from .explanation import Explanation

_SEVERITIES = ("error", "warning", "note")
_HANGS = (kinds.collective_timeout, kinds.collective_mismatch, kinds.rank_divergence)
# These end a job that had hung, and also one that was working.
_STOPS = (kinds.job_stopped, kinds.time_limit)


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
    if stacks and _waits_unrecorded(stacks, log):
        recorded = None
    # Stacks cannot overrule counts of the collectives, but they do show a rank that is in none.
    has_counts = _has_watchdog_report(log) or (
        recorded and recorded.entry is kinds.collective_timeout and recorded.rank is None
    )
    if stacks and has_counts and not _shows_rank_elsewhere(stacks):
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


def _waits_unrecorded(stacks: Explanation, log: Log) -> bool:
    """Returns whether a rank waits in a send or receive, which Gloo's dumps leave out."""
    is_pending = any(not call.is_finished for dump in log.dumps for call in dump.calls)
    activities = {rank.main.location.activity for rank in stacks.ranks}
    return "point-to-point" in activities and not is_pending


def _has_watchdog_report(log: Log) -> bool:
    endings = (process.ending for file in log.files for process in file.processes)
    return bool(log.matching(context.WORK_COUNTS)) or "watchdog" in endings


def _shows_rank_elsewhere(stacks: Explanation) -> bool:
    """The stages of a pipeline wait in different places even when the network is at fault."""
    all_wait = all(rank.main.location.may_wait for rank in stacks.ranks)
    return stacks.entry is kinds.rank_divergence and not all_wait


def _outranks(recorded: Explanation, cause: Event | None) -> bool:
    if not cause or cause.signature.role >= Role.UNKNOWN:
        return True
    # A mismatch can crash a rank, or hang the job until its time limit.
    can_follow = cause.signature.role in (Role.STOPPED, Role.CRASH)
    return recorded.entry is kinds.collective_mismatch and (
        can_follow or cause.signature.entry is kinds.collective_mismatch
    )


def _from_recorder(log: Log, has_failed: bool, has_timed_out: bool) -> Explanation | None:
    if not log.dumps or are_of_another_run(log):
        return None
    job = Collectives(log.dumps, has_failed)
    explanation = recorder_rules.explain(job, has_timed_out)
    if job.stale:
        who = wording.rank_numbers([dump.rank or 0 for dump in job.stale])
        remark = (
            f"What {who} recorded is from an earlier run, going by its times, and was left out."
        )
        return replace_fields(explanation, evidence=f"{explanation.evidence} {remark}")
    return explanation


def are_of_another_run(log: Log) -> bool:
    """Returns whether the Flight Recorder's dumps lack the timeouts that the log reports.

    PyTorch writes every run's dumps under the same names, and a run may write none.
    """
    timeouts = watchdog.timed_out_sequences(log)
    comparable = [(dump, timeouts[dump.rank]) for dump in log.dumps if dump.rank in timeouts]
    return bool(comparable) and not any(_is_pending(*each) for each in comparable)


def _is_pending(dump: RankDump, sequences: set[int]) -> bool:
    return any(
        not call.has_succeeded and sequences & {call.sequence, call.transfer_sequence}
        for call in dump.calls
    )


def _uses_gpu(log: Log) -> bool:
    return bool(log.matching(context.NCCL_INTERFACES)) or _has_watchdog_report(log)


def _from_stacks(log: Log, locator: Locator) -> Explanation | None:
    if log.has_unread_stacks or not (ranks := positions.find_ranks(log, locator)):
        return None
    return stack_rules.explain(ranks, positions.missing_ranks(log, locator, ranks), _uses_gpu(log))


def with_positions(found: Finding, log: Log, locator: Locator, run: Run) -> Finding:
    """Adds where the ranks were to a finding of the log's own, if the job hung or may have."""
    was_stopped = any(found.code == entry.code for entry in _STOPS)
    if log.has_unread_stacks or not (was_stopped or any(found.code == e.code for e in _HANGS)):
        return found
    seen = positions.find_ranks(log, locator)
    # When a rank dies, the others find its connections closed wherever they happen to be.
    if all(rank.seen.process.ending == "closed" for rank in seen):
        return found
    # `--redact` knows no host but the finding's own.
    ranks = [rank.position._replace(host=None) for rank in seen]
    comparison = stack_rules.compare(ranks, _uses_gpu(log))
    run.stacks = stored(ranks, run, found.host)
    found = replace(found, quotes=(*_table(wording.table(comparison)), *found.quotes))
    if was_stopped and (comparison.odd or comparison.code == kinds.collective_mismatch.code):
        return replace(
            found,
            evidence=f"{found.evidence} If the job had hung, its stacks show why: "
            f"{wording.headline(comparison)} {stack_rules.describe(comparison)}",
            fix=f"If it had hung: {wording.advice(comparison)} Otherwise: {found.fix}",
        )
    return found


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
    return replace(result, quotes=(*_table(explanation.table), *explanation.quotes))


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"  {'   '.join(map(str.ljust, row, widths)).rstrip()}" for row in rows]
    return ["Where the ranks are:", *lines] if lines else []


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
