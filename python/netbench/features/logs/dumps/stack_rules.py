"""Explains the ranks' tracebacks and stack dumps, by the comparison that `watch` makes."""

import re
from dataclasses import replace

from ....checks.stacks import wording
from ....checks.stacks.comparison import Comparison, compare_ranks
from .. import kinds
from ..watchdog import DUMP_STACK, SOAK, SOAK_ADVICE
from .explanation import DUMP_AGAIN, USE_RECORDER, Explanation, sentence
from .positions import Rank

#: The evidence describes this many groups of ranks, and the table lists this many.
MAX_DESCRIBED = 3

# These can finish on some ranks while others still wait, so that the ranks end up in different
# places although the program is right.
_FINISHES_UNEVENLY = re.compile(
    r"(?i).*(?:broadcast|bcast|rebuild_buckets).*|reduce|gather|scatter"
)
_GET_DUMPS = (
    "While the job hangs, run py-spy for every rank, with its process ID as PID, and pass all the "
    "dumps together."
)


def explain(ranks: list[Rank], missing: list[int], uses_gpu: bool) -> Explanation | None:
    """Returns what the stacks show, or None if they add nothing to the log's errors."""
    endings = {rank.seen.process.ending for rank in ranks}
    # When a rank dies, the others find its connections closed wherever they happen to be.
    if not endings & {"timeout", "dump"}:
        return None
    positions = [rank.position for rank in ranks]
    uses_gpu |= any(rank.main.location.operation == "synchronize" for rank in positions)
    comparison = compare_ranks(positions, uses_gpu)
    explanation = _judge(_without_other_hosts(comparison), ranks, missing)
    if not explanation:
        return None
    is_stuck = "timeout" in endings or all(rank.is_unchanged for rank in ranks)
    if explanation.severity == "error" and not is_stuck:
        explanation = replace(explanation, fix=f"{explanation.fix} {DUMP_AGAIN}")
    table = wording.table(comparison)
    if missing:
        table.insert(0, (wording.rank_numbers(missing), "no stack", ""))
    quotes = wording.quotes(comparison) if explanation.blames_program else ()
    # Without a rank or a pid, only its place in the files says which process is meant.
    unnamed = [rank.seen for rank in ranks if rank.seen.rank is None and not rank.seen.process.pid]
    odd = {rank.main.stack for rank in comparison.odd_ranks}
    by_process = {rank.seen.process: rank.position for rank in ranks}
    quotes += tuple(
        f"{seen.process.line} of {seen.file.name}: the end of the stack at {at.main.location.where}"
        for seen in unnamed
        if (at := by_process[seen.process]).main.stack in odd or not odd
    )[:MAX_DESCRIBED]
    return replace(explanation, table=table, quotes=quotes, ranks=positions)


def _judge(comparison: Comparison, ranks: list[Rank], missing: list[int]) -> Explanation | None:
    has_timed_out = any(rank.seen.process.ending == "timeout" for rank in ranks)
    closed = [rank.position for rank in ranks if rank.seen.process.ending == "closed"]
    places = _describe(comparison)
    working = [rank.position for rank in ranks if rank.position.main.is_working]
    if working and not has_timed_out:
        return _inconclusive(
            f"The stack of {wording.rank_list(working)} changed between dumps, so the job may "
            f"be slow rather than stuck. {places}",
            "Run netbench watch while the job runs, to see whether a rank is slow.",
        )
    if len(ranks) == 1 and not has_timed_out:
        return _inconclusive(f"There is a stack of only one rank. {places}", _GET_DUMPS)
    if comparison.kind == "none-waiting":
        return _none_waiting(comparison, places)
    if comparison.kind == "elsewhere":
        activities = {group.location.activity for group in comparison.odd}
        is_patient = activities <= {"saving", "compiling"} and not has_timed_out
        if is_patient:
            return _inconclusive(
                f"The other ranks are waiting for one that may still finish. {places}",
                f"If it never does: {wording.advice(comparison)}",
            )
        return _program_fault(comparison, places)
    is_uneven = any(_FINISHES_UNEVENLY.fullmatch(g.location.what) for g in comparison.groups)
    differ = comparison.kind != "same" and comparison.code == kinds.collective_mismatch.code
    # The others' positions may follow from whatever happened to a rank that has no stack.
    if missing and (not differ or is_uneven or closed):
        return _silent_rank(missing, places, has_timed_out)
    if len(ranks) == 1:
        return None
    if all(group.location.activity == "gpu-sync" for group in comparison.groups):
        return _transport(f"All {len(ranks)} ranks with a stack wait for their GPUs. {places}")
    if comparison.kind != "same" or comparison.groups[0].location.activity == "point-to-point":
        if is_uneven:
            places += (
                " A broadcast or a gather can finish on only some ranks, so a late rank or a "
                f"network failure would look the same. {USE_RECORDER}"
            )
        return _program_fault(comparison, places)
    at = comparison.groups[0].location
    evidence = (
        f"All {len(ranks)} ranks with a stack were waiting in {at.what} at {at.where}. If the job "
        "has no other ranks, suspect the transport."
    )
    if closed:
        evidence += (
            f" {sentence(wording.rank_list(closed))} saw only a closed connection, and so may "
            "instead have arrived after the timeout."
        )
    return _transport(evidence)


def _program_fault(comparison: Comparison, places: str) -> Explanation:
    is_mismatch = comparison.code == kinds.collective_mismatch.code
    odd = comparison.odd_ranks
    return Explanation(
        entry=kinds.collective_mismatch if is_mismatch else kinds.rank_divergence,
        evidence=f"{sentence(wording.headline(comparison))} {places}",
        fix=wording.advice(comparison),
        host=odd[0].host if odd else None,
    )


def _none_waiting(comparison: Comparison, places: str) -> Explanation:
    *odd, largest = comparison.groups
    native = (
        "A dump does not show the line's source. If that line calls MPI, MLX or the GPU, add "
        "--native to py-spy dump (Linux only) to see which call."
    )
    if largest.location.activity != "unknown":
        return _inconclusive(f"No rank is seen to wait for another. {places}", DUMP_AGAIN)
    if not odd or 2 * len(largest.ranks) <= sum(len(group.ranks) for group in comparison.groups):
        return _inconclusive(f"The dumps single out no rank. {places}", native)
    who = wording.rank_list([rank for group in odd for rank in group.ranks])
    return Explanation(
        entry=kinds.rank_divergence,
        evidence=f"Most ranks are on one line, where they may be waiting for {who}. {places}",
        fix=native,
    )


def _silent_rank(missing: list[int], places: str, has_timed_out: bool) -> Explanation:
    who = wording.rank_numbers(missing)
    if not has_timed_out:
        return _inconclusive(f"There is no stack of {who}. {places}", _GET_DUMPS)
    return Explanation(
        entry=kinds.collective_timeout,
        evidence=f"A collective timed out, but these logs have no such error from {who}, which "
        f"was most likely stuck or busy elsewhere. {places}",
        fix=f"Pass the log of {who} too, if there is one. {_GET_DUMPS} {USE_RECORDER}",
        commands=(DUMP_STACK,),
        rank=missing[0],
    )


def _transport(evidence: str) -> Explanation:
    return Explanation(
        entry=kinds.collective_timeout,
        evidence=evidence,
        fix="Check that every rank passes the same sizes, and has made the same number of calls. "
        f"{USE_RECORDER} If they agree, {SOAK_ADVICE}",
        commands=(SOAK,),
    )


def _inconclusive(evidence: str, fix: str) -> Explanation:
    return Explanation(entry=kinds.dumps_inconclusive, evidence=evidence, fix=fix)


def _describe(comparison: Comparison) -> str:
    """Returns the table's first rows as a sentence, since a redacted run has no quotes."""
    rows = wording.table(comparison)[:MAX_DESCRIBED]
    return sentence("; ".join(f"{who}: {what} at {where}" for who, what, where in rows)) + "."


def _without_other_hosts(comparison: Comparison) -> Comparison:
    """Leaves only the first odd rank's host, since `--redact` knows only a finding's own."""
    hosts = {rank.host for rank in comparison.odd_ranks}
    if len(hosts) <= 1:
        return comparison
    odd = [
        group._replace(ranks=[rank._replace(host=None) for rank in group.ranks])
        for group in comparison.odd
    ]
    return replace(comparison, odd=odd)
