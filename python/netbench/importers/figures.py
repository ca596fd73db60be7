"""Building series from other tools' figures."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..grouping import grouped
from ..model.catalogue import pattern_of
from ..model.run import Point, Seconds, Series
from .source import Hints, Line, Source

MEGABYTE, MEBIBYTE, MICROSECOND = 1e6, 1 << 20, 1e-6


def timed(size: float, seconds: float, **others: float) -> Point:
    """From the mean time of one operation."""
    return Point(
        bytes=int(size), seconds=Seconds(mean=seconds, **others), bits_per_s=size * 8 / seconds
    )


def spread(
    source: Source, line: Line | int, cells: Mapping[str, Any], columns: Mapping[str, str]
) -> dict[str, float]:
    """Each statistic whose column of microseconds the row has."""
    there = {name: column for name, column in columns.items() if column in cells}
    return {name: source.number(line, cells[c], c) * MICROSECOND for name, c in there.items()}


def rated(size: float, bits_per_s: float) -> Point:
    return Point(bytes=int(size), seconds=Seconds(), bits_per_s=bits_per_s)


def bus_factor(pattern: str, ranks: int) -> float:
    factor = pattern_of(pattern).bus_factor
    return factor(ranks) if factor else 1


def series(
    source: Source,
    at: Line | int,
    hints: Hints,
    points: Iterable[Point],
    *,
    tool: str,
    definition: str,
    **fields: Any,
) -> Series:
    """`definition` says how the tool's figure differs from netbench's, if it does."""
    # A message of no bytes has a time, but no rate and no place on a curve of sizes.
    by_size = grouped((point.bytes, point) for point in points if point.bytes and point.bits_per_s)
    if not by_size:
        raise source.error(at, "the table that starts here has no results")
    details = {"library": tool, "definition": definition, **fields.pop("details", {})}
    made = Series(
        **{"hosts": list(hints.hosts), **fields},
        status="ok",
        details={key: value for key, value in details.items() if value},
        points=[_merged(by_size[size]) for size in sorted(by_size)],
    )
    if pattern_of(made.pattern).is_collective:
        for point in made.points:
            point.bus_bits_per_s = point.bits_per_s * bus_factor(made.pattern, made.ranks)
    return made


def _merged(repeats: Sequence[Point]) -> Point:
    """A size that was measured again and again has each time as a round."""
    if all(point == repeats[0] for point in repeats):
        return repeats[0]
    rounds = [point.bytes * 8 / point.bits_per_s for point in repeats]
    merged = timed(repeats[0].bytes, statistics.fmean(rounds))
    merged.rounds = rounds
    if repeats[0].seconds.mean is None:
        merged.seconds = Seconds()
    return merged
