"""Builds netbench's points and series from the values that other tools print."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...errors import UsageError
from ...grouping import grouped
from ...model.catalogue import pattern_of
from ...model.run import Link, Point, Seconds, Series
from .source import CutOffError, Hints, Line, Source


class Omission(NamedTuple):
    """Something that a tool did not check, or that is not imported. It is no error."""

    #: A phrase for `Run.not_checked`.
    what: str


# An error stands for one failed test, which is skipped while the file's other tests are imported.
# A `CutOffError` follows the results that could be kept of a test.
Result = Series | Link | UsageError | Omission
Kind = TypeVar("Kind", bound=Hashable)
Value = TypeVar("Value")

MEGABYTE, MEBIBYTE, MICROSECOND = 1e6, 1 << 20, 1e-6
# Rounds stored for one size, which bounds the size of the run. The mean includes the later ones.
MAX_ROUNDS = 100

HALF_THE_SUM = "the rate is half the sum of the two directions"
ROUND_TRIP = "the time is a whole round trip, and not half of one"


def result_or_error(function: Callable[..., Value], *arguments: Any) -> Value | UsageError:
    """Calls `function` and returns its error, so that one bad test does not fail the file."""
    try:
        return function(*arguments)
    except UsageError as error:
        # A copy, without the traceback and the frames that it keeps alive.
        return UsageError(*error.args)


def results_or_error(results: Iterable[Result]) -> Sequence[Result]:
    """Returns all the results of one test, or else only its error."""
    found: list[Result] | UsageError = result_or_error(list, results)
    return [found] if isinstance(found, UsageError) else found


def until_cut_off(rows: Iterable[Value]) -> tuple[list[Value], CutOffError | None]:
    """Returns the rows that could be read, and the error if the output ends in the next one."""
    kept: list[Value] = []
    try:
        kept.extend(rows)
    except CutOffError as error:
        return kept, CutOffError(*error.args)
    return kept, None


def point_from_time(size: float, mean_seconds: float, **statistics: float) -> Point:
    seconds = Seconds(mean=mean_seconds, **statistics)
    return Point(bytes=int(size), seconds=seconds, bits_per_s=size * 8 / mean_seconds)


def point_from_rate(size: float, bits_per_s: float) -> Point:
    return Point(bytes=int(size), seconds=Seconds(), bits_per_s=bits_per_s)


def latency_statistics(
    source: Source, line: Line | int, cells: Mapping[str, Any], columns: Mapping[str, str]
) -> dict[str, float]:
    """Returns, in seconds, each statistic in `columns` whose microsecond column the row has."""
    return {
        statistic: source.number(line, cells[column], column) * MICROSECOND
        for statistic, column in columns.items()
        if column in cells
    }


def bus_factor(pattern: str, ranks: int) -> float:
    """Returns the ratio of bus bandwidth to algorithm bandwidth."""
    factor = pattern_of(pattern).bus_factor
    return factor(ranks) if factor else 1


def build_series(
    source: Source,
    line: Line | int,
    hints: Hints,
    points: Iterable[Point],
    *,
    tool: str,
    definition: str,
    **fields: Any,
) -> Series:
    """Returns the series of one test's points, with `fields` as its other fields.

    `definition` says how the tool's measurement differs from netbench's, if it does.
    """
    # A message of 0 bytes has a time, but no rate and no place on a curve of sizes.
    measured = [point for point in points if point.bytes and point.bits_per_s]
    if not measured:
        raise source.error(line, "the table that starts here has no results")
    details = {"library": tool, "definition": definition, **fields.pop("details", {})}
    series = Series(
        **{"hosts": list(hints.hosts), **fields},
        status="ok",
        details={key: value for key, value in details.items() if value},
        points=sorted(measured, key=lambda point: point.bytes),
    )
    if pattern_of(series.pattern).is_collective:
        for point in series.points:
            point.bus_bits_per_s = point.bits_per_s * bus_factor(series.pattern, series.ranks)
    return series


def separate_tests(points: Iterable[Point]) -> list[list[Point]]:
    """Splits a table's points into tests, in each of which a size appears once.

    The tests follow one another, or else have their rows of each size next to each other.
    """
    by_size = [list(same) for _, same in itertools.groupby(points, lambda point: point.bytes)]
    tests: list[list[Point]] = []
    # The index of the first test that the next rows may extend, and the sizes that it has so far.
    first, sizes = 0, set[int]()
    for same_size in by_size:
        if same_size[0].bytes in sizes:
            first, sizes = len(tests), set()
        sizes.add(same_size[0].bytes)
        for index, point in enumerate(same_size, first):
            if index == len(tests):
                tests.append([])
            tests[index].append(point)
    return tests or [[]]


def average_repeats(points: Iterable[Point]) -> list[Point]:
    """Returns a point for each size. Use it only where the tool itself repeats one test."""
    by_size = grouped((point.bytes, point) for point in points)
    return [_mean(same) for same in by_size.values() if any(point.bits_per_s for point in same)]


def _mean(repeats: Sequence[Point]) -> Point:
    """Returns the mean of several measurements of one size, with each of them as a round."""
    if all(point == repeats[0] for point in repeats):
        return repeats[0]
    size, total_seconds, total_rate = repeats[0].bytes, 0.0, 0.0
    for point in repeats:
        total_seconds += point.seconds.mean or 0
        total_rate += point.bits_per_s
    if total_seconds:
        merged = point_from_time(size, total_seconds / len(repeats))
    else:
        # Rates are printed at even intervals, so an interval with no traffic counts too.
        merged = point_from_rate(size, total_rate / len(repeats))
    stored = repeats[:MAX_ROUNDS]
    merged.rounds = [size * 8 / point.bits_per_s for point in stored if point.bits_per_s]
    return merged


def group_into_sweeps(
    tests: Iterable[tuple[Kind, int, Point] | UsageError],
) -> Iterator[tuple[Kind, int, list[Point]] | UsageError]:
    """Joins single-size tests of the same kind into one sweep for as long as their sizes rise.

    Each test and each sweep comes with its kind and its first line. Errors are passed through.
    """
    sweeps: list[tuple[Kind, int, list[Point]]] = []
    latest: dict[Kind, list[Point]] = {}
    for test in tests:
        if isinstance(test, UsageError):
            yield test
            continue
        kind, line, point = test
        if kind not in latest or latest[kind][-1].bytes >= point.bytes:
            latest[kind] = []
            sweeps.append((kind, line, latest[kind]))
        latest[kind].append(point)
    yield from sweeps
