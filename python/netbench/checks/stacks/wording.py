"""Words a comparison of the ranks' stacks: its headline, its table and its quotes."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from ... import units
from ...textfile import one_line
from .. import labels
from .activities import Activity, function_name, is_in_debugger, reads_input
from .comparison import Comparison, Position, RankGroup, RankPosition
from .files import identify
from .locations import frame_label, own_frames

# A group's ranks are listed as at most this many numbers or ranges.
MAX_RANGES = 8
# Hundreds of ranks that still work may each be on another line.
MAX_TABLE_ROWS = 12
MAX_QUOTED_GROUPS, MAX_QUOTED_FRAMES = 4, 6
_DECORATOR = re.compile(r"_?(?:wrap|decorate).*|inner")

SKIPPED_ADVICE = (
    "Look for a loop that never ends, or for a branch or a break that took only this rank past the "
    "collective."
)
ENDED_ADVICE = (
    "Its program seems to have ended, and to be waiting for the others, as in MPI_Finalize. Look "
    "in its output for an exception, or for a loop that ended sooner than on the other ranks."
)
PROMPT_ADVICE = (
    "Answer its prompt, or remove the breakpoint or the call that reads input. A launcher may hide "
    "the prompt, and may not pass on what you type."
)
ADVICE_BY_ACTIVITY: dict[Activity, str] = {
    "loading": "Look at what the dataset does on that line: a file server that does not answer, a "
    "sample that cannot be decoded, or a lock that a worker inherited when it was forked.",
    "saving": "Check the disk or file server that it writes to. If saving needs a collective, as "
    "with FSDP or DeepSpeed, every rank must call it.",
    "compiling": "Check that a compiler is running on that host. A lock file that an earlier job "
    "left in the build cache makes a rank wait for ever.",
    "idle": "Find out what it waits for on that line, such as a lock, a queue, a file or another "
    "process, and whether a rank that is in the collective was meant to provide it.",
    "blocked": "It is blocked in a call on that line. Look for a lock that is never released, or "
    "a file, pipe or socket that never answers.",
    "point-to-point": "Every receive needs a send with the same peer, tag and group, and a large "
    "send blocks until it is received. Look for one that a rank skips, or for two in the wrong "
    "order.",
}


def rank_list(ranks: Sequence[RankPosition]) -> str:
    """Returns, for example, "rank 1", "ranks 0, 2-7" or, without their numbers, "3 ranks"."""
    numbers = {rank.rank for rank in ranks if rank.rank is not None}
    if len(numbers) < len(ranks):
        pid = ranks[0].main.pid
        return f"{len(ranks)} ranks" if ranks[1:] else f"process {pid}" if pid else "a rank"
    return rank_numbers(numbers)


def rank_numbers(numbers: Collection[int]) -> str:
    """Returns, for example, "rank 1", "ranks 0, 2-7" or, if that would be long, "48 ranks"."""
    parts: list[str] = []
    for _, pairs in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if run[2:] else run
    if len(parts) > MAX_RANGES:
        return f"{len(numbers):,} ranks"
    return f"rank{'s' if len(numbers) > 1 else ''} {', '.join(parts)}"


def ranks_on_hosts(ranks: Sequence[RankPosition]) -> str:
    """Returns, for example, "rank 1 on b"."""
    hosts = list(dict.fromkeys(rank.host for rank in ranks if rank.host))
    is_known = all(rank.host for rank in ranks)
    return rank_list(ranks) + (f" on {labels.host_list(hosts)}" if is_known else "")


def headline(comparison: Comparison) -> str:
    """Returns the sentence that follows "HANG:"."""
    kind, odd, usual = comparison.kind, comparison.odd_ranks, comparison.groups[-1].location
    if kind == "none-waiting":
        return "no rank is waiting for another."
    if kind == "same":
        return f"all the ranks wait in the same {usual.what}."
    if kind == "no-majority":
        if comparison.code == "collective-mismatch":
            return "the ranks are in different collectives."
        return "all the ranks are waiting, in different places."
    who, is_ = ranks_on_hosts(odd), "are" if odd[1:] else "is"
    if kind == "elsewhere":
        if all(group.location.activity == "point-to-point" for group in comparison.others):
            return f"the other ranks wait in a send or receive, and {who} {is_} elsewhere."
        return f"{who} {is_} not in the collective that the others wait in."
    names = {group.location.what for group in comparison.odd}
    if names == {usual.what}:
        return f"{who} called {usual.what} from a different line than the others."
    if len(names) > 1 or comparison.others[1:] or usual.activity != "collective":
        return f"{who} {is_} not in the collective that the others wait in."
    return f"{who} {is_} in {names.pop()}, while the others wait in {usual.what}."


def table(comparison: Comparison) -> list[tuple[str, str, str]]:
    """Returns a row for each group, the odd one out first: its ranks, what they do, and where."""
    groups = comparison.groups
    shown, omitted = abridged(groups, MAX_TABLE_ROWS - 1)
    rows = [(rank_list(group.ranks), *place(group, groups)) for group in shown]
    if omitted:
        ranks, places = count_omitted(omitted)
        rows.insert(-1, (ranks, "–", places))
    return rows


def abridged(groups: list[RankGroup], limit: int) -> tuple[list[RankGroup], list[RankGroup]]:
    """Returns the groups to show and those to leave out. The last is the usual place, and stays."""
    omitted = groups[limit - 1 : -1]
    return [*groups[: limit - 1], groups[-1]] if omitted else groups, omitted


def count_omitted(groups: Sequence[RankGroup]) -> tuple[str, str]:
    """Returns, for example, "40 more ranks" and "in 9 other places"."""
    ranks = sum(len(group.ranks) for group in groups)
    return units.count(ranks, "more rank"), f"in {units.count(len(groups), 'other place')}"


def place(group: RankGroup, groups: Sequence[RankGroup]) -> tuple[str, str]:
    """Returns what a group does and where, in enough detail to tell it from the other `groups`."""
    return one_line(_what(group)), one_line(_where(group, groups))


def _what(group: RankGroup) -> str:
    if not group.location.frame:
        return "–"
    return "GPU wait" if group.waits and not group.location.may_wait else group.location.what


def _where(group: RankGroup, groups: Sequence[RankGroup]) -> str:
    first = group.ranks[0]
    location = first.innermost.location
    text = location.where
    # Groups on the same line differ in a caller, so the innermost such caller is shown too.
    chains = (other.ranks[0].innermost.location.chain for other in groups)
    twins = [chain for chain in chains if chain != location.chain]
    for depth, (file, function, line) in enumerate(reversed(location.chain), 1):
        had_twins = bool(twins)
        twins = [chain for chain in twins if chain[-depth:] == location.chain[-depth:]]
        if depth > 1 and had_twins and not twins:
            text += f", called from {file}:{line} in {function}"
    if first.worker:
        has_pid = first.worker.pid and not group.ranks[1:]
        text += f" (worker pid {first.worker.pid})" if has_pid else " (in a worker)"
    return text


def quotes(comparison: Comparison) -> tuple[str, ...]:
    """Returns the stacks for `Finding.quotes`: those of the odd ranks, or else of every group."""
    lines: list[str] = []
    for group in (comparison.odd or comparison.groups)[:MAX_QUOTED_GROUPS]:
        rank = group.ranks[0]
        lines += quoted_stack(ranks_on_hosts([rank]), rank.main)
        if rank.worker:
            lines += quoted_stack("its worker", rank.worker)
    return tuple(lines)


def quoted_stack(name: str, position: Position) -> Iterator[str]:
    """Yields the program's own frames, with the first and last of the library's that they call."""
    stack, chain = own_frames(position.stack), position.location.chain
    in_chain = {(file, line) for file, _, line in chain}
    own = [at for at, f in enumerate(stack) if (identify(f.file).name, f.line) in in_chain]
    called = range(max(own, default=0) + 1, len(stack))
    entry = next((at for at in called if not _DECORATOR.fullmatch(function_name(stack[at]))), None)
    frames = [f for at, f in enumerate(stack) if at in own or at in (entry, len(stack) - 1)]
    pid = f" (pid {position.pid})" if position.pid and not name.startswith("process ") else ""
    yield f"{name}{pid}" + (", most recent call last:" if stack else ": no Python code is running")
    if omitted := len(frames[:-MAX_QUOTED_FRAMES]):
        yield f"  ({omitted} outer frames omitted)"
    yield from (f"  {frame_label(frame)}" for frame in frames[-MAX_QUOTED_FRAMES:])


def advice(comparison: Comparison) -> str:
    """Returns what to look for in the program, given what the ranks are doing."""
    if comparison.kind == "elsewhere":
        rank = comparison.odd_ranks[0]
        if not rank.main.stack:
            return ENDED_ADVICE
        if is_in_debugger(rank.innermost.stack) or reads_input(rank.innermost.stack):
            return PROMPT_ADVICE
        return ADVICE_BY_ACTIVITY.get(rank.main.location.activity, SKIPPED_ADVICE)
    if any(group.location.activity == "point-to-point" for group in comparison.groups):
        return ADVICE_BY_ACTIVITY["point-to-point"]
    if comparison.kind == "same":
        return (
            "Check that every rank passes the same size, type, root and group, and has made the "
            "same number of calls."
        )
    return (
        "Every rank must call the same collectives in the same order. Look for one that only some "
        "ranks reach, such as in code for rank 0, or for ranks with different numbers of batches."
    )
