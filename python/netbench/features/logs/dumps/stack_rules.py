"""Explains the ranks' tracebacks and stack dumps, by the comparison that `watch` makes."""

import re
from dataclasses import replace

from ....checks.stacks import wording
from ....checks.stacks.comparison import Comparison, RankPosition, compare_ranks
from .. import kinds
from ..watchdog import DUMP_STACK, SOAK, SOAK_ADVICE
from .explanation import DUMP_AGAIN, MAX_DESCRIBED, USE_RECORDER, Explanation, sentence
from .positions import Rank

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
    # A closed connection or Ctrl-C finds the ranks of a healthy job wherever they happen to be.
    if all(rank.seen.process.ending in ("closed", "interrupt") for rank in ranks):
        return None
    positions = [rank.position for rank in ranks]
    comparison = compare(positions, uses_gpu)
    explanation = _judge(_without_other_hosts(comparison), ranks, missing)
    if not explanation:
        return None
    is_stuck = _has_timed_out(ranks) or all(rank.is_unchanged for rank in ranks)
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


def compare(ranks: list[RankPosition], uses_gpu: bool) -> Comparison:
    # A rank may pass through `.item()` without a GPU, but most ranks do not stand still there.
    waiting = [at for rank in ranks if (at := rank.main.location).activity == "gpu-sync"]
    uses_gpu |= 2 * len(waiting) >= len(ranks) or any(
        at.operation == "synchronize" for at in waiting
    )
    return compare_ranks(ranks, uses_gpu)


def _has_timed_out(ranks: list[Rank]) -> bool:
    return any(rank.seen.process.has_timed_out for rank in ranks)


def _judge(comparison: Comparison, ranks: list[Rank], missing: list[int]) -> Explanation | None:
    has_timed_out = _has_timed_out(ranks)
    closed = [rank.position for rank in ranks if rank.seen.process.ending == "closed"]
    places = describe(comparison)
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
    if not comparison.odd and not differ and (transfers := _transfers(comparison)):
        return _all_transferring(comparison, transfers, places)
    if comparison.kind != "same":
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


def _transfers(comparison: Comparison) -> set[str]:
    """Returns the names of the sends and receives that ranks wait in."""
    locations = (group.location for group in comparison.groups)
    return {at.operation.lower() for at in locations if at.activity == "point-to-point"}


def _all_transferring(comparison: Comparison, transfers: set[str], places: str) -> Explanation:
    """Stacks do not show a call's peer, nor a message that was sent and never arrived."""
    program = _program_fault(comparison, places)
    if all(any(kind in name for name in transfers) for kind in ("send", "recv")):
        return replace(
            _transport(
                "Some ranks wait in a send and others in a receive. If those are meant for each "
                f"other, suspect the transport. {places}"
            ),
            fix=f"{program.fix} If they match, {SOAK_ADVICE}",
        )
    return replace(
        program,
        evidence=f"{program.evidence} A network failure would look the same.",
    )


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
    if all(group.location.activity != "unknown" for group in comparison.groups):
        return _inconclusive(f"No rank is seen to wait for another. {places}", DUMP_AGAIN)
    is_majority = 2 * len(largest.ranks) > sum(len(group.ranks) for group in comparison.groups)
    if not (odd and is_majority and largest.location.activity == "unknown"):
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


def describe(comparison: Comparison) -> str:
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
