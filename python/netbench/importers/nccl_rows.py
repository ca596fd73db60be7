"""What nccl-tests' text and JSON have in common: rows, and which collective they are of."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..grouping import grouped
from ..model.run import Point, Series
from . import figures
from .source import Hints, Source

# By pattern: whether it reduces, has a root, and counts each rank's piece and not the whole.
SHAPES = {
    "allreduce": (True, False, False),
    "reducescatter": (True, False, True),
    "reduce": (True, True, False),
    "sendrecv": (True, False, False),
    "broadcast": (False, True, False),
    "allgather": (False, False, True),
    "alltoall": (False, False, True),
    "gather": (False, True, True),
    "scatter": (False, True, True),
    "hypercube": (False, False, True),
}
PROGRAM = re.compile(
    r"(?<!\w)(all_reduce|reduce_scatter|all_gather|alltoallv?|reduce|sendrecv|broadcast|gather|scatter|hypercube)_perf\b"
)
TYPES = {
    "float": ("float32", 4),
    "half": ("float16", 2),
    "bfloat16": ("bfloat16", 2),
    "double": ("float64", 8),
}
DEFINITION = "calls are queued back to back at changing offsets, and the ranks' times are averaged"


@dataclass(frozen=True)
class Row:
    line: int
    size: float
    count: float
    type: str
    #: None if the layout has no such column.
    redop: str | None
    root: str | None
    seconds: float | None
    #: In GB/s, with two decimals.
    algbw: float
    busbw: float


def as_series(
    source: Source,
    line: int,
    hints: Hints,
    rows: Sequence[Row],
    program: str | None,
    hosts: Sequence[str],
) -> Iterator[Series]:
    """`hosts` has each rank's. There is a series for each type and operator."""
    ranks = len(hosts) or hints.ranks
    if not ranks:
        raise source.error(line, "the file does not list its ranks. Give their number with --ranks")
    if ranks == 1:
        raise source.error(
            line, "it ran on one rank, so nothing was sent. It may have been built without MPI=1"
        )
    if not rows:
        raise source.error(line, "the table that starts here has no results")
    pattern = _pattern(source, line, hints, rows, program, ranks)
    for (kind, redop), own in grouped(((row.type, row.redop), row) for row in rows).items():
        yield figures.series(
            source,
            line,
            hints,
            (_point(source, row, pattern, ranks) for row in own if row.size),
            tool="nccl-tests",
            definition=DEFINITION,
            details={"operator": redop if redop not in ("sum", "none") else None},
            transport="nccl",
            pattern=pattern,
            hosts=list(hints.hosts or dict.fromkeys(hosts)),
            ranks=ranks,
            dtype=TYPES.get(kind, (kind,))[0],
            device="cuda",
        )


def _point(source: Source, row: Row, pattern: str, ranks: int) -> Point:
    """From the time where there is one, since small sizes' bandwidth is printed as 0.00."""
    # hypercube's algbw already has the factor that the others' busbw has.
    share = figures.bus_factor(pattern, ranks) if pattern == "hypercube" else 1
    if row.seconds is None:
        return figures.rated(row.size, row.algbw * 8e9 / share)
    if abs(row.size * share / row.seconds / 1e9 - row.algbw) > 0.02 + 0.1 * row.algbw:
        raise source.error(
            row.line, "its size, time and bandwidth do not agree, so the row is damaged"
        )
    return figures.timed(row.size, row.seconds)


def _pattern(
    source: Source, line: int, hints: Hints, rows: Sequence[Row], program: str | None, ranks: int
) -> str:
    if program == "alltoallv":
        raise source.error(line, "alltoallv's sizes are uneven, and cannot be put on one curve")
    if program:
        return program.replace("_", "")
    largest = max(rows, key=lambda row: row.size)
    possible = [pattern for pattern in SHAPES if _fits(largest, pattern, ranks)]
    if hints.pattern in SHAPES and (hints.pattern in possible or not possible):
        return hints.pattern
    if len(possible) == 1 and not hints.pattern:
        return possible[0]
    choices = " or ".join(f"--pattern {pattern}" for pattern in possible or SHAPES)
    cause = "the file does not say which collective it timed"
    if hints.pattern:
        cause = f"its figures are not those of {hints.pattern}"
    raise source.error(line, f"{cause}. Give {choices}")


def _fits(row: Row, pattern: str, ranks: int) -> bool:
    reduces, is_rooted, in_pieces = SHAPES[pattern]
    if row.root is None and row.redop is None and pattern != "allgather":
        return False
    if reduces != (row.redop not in (None, "none")) or is_rooted != (row.root not in (None, "-1")):
        return False
    pieces = ranks if in_pieces else 1
    if row.type in TYPES and row.size != row.count * TYPES[row.type][1] * pieces:
        return False
    factor = 1 if pattern == "hypercube" else figures.bus_factor(pattern, ranks)
    return abs(row.algbw * factor - row.busbw) <= 0.02 + 0.01 * row.busbw
