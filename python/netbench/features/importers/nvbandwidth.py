"""Converts nvbandwidth's tests to series, whether they were read from its text or its JSON.

Directions follow its source code. The arrow in the title of a matrix between GPUs points against
the data: in a write test the row's GPU sends, and in a read test it receives.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ... import units
from ...errors import UsageError
from ...model.gpus import GpuCopy
from ...model.run import Series
from ...protocol.masking import mask
from . import gpu_matrices as matrices
from .command_lines import option_value, parse_quantity
from .gpu_matrices import BITS_PER_GIGABYTE, BY_KERNEL, READ, Origin, Row
from .measurements import (
    HALF_THE_SUM,
    MEBIBYTE,
    ROUND_TRIP,
    Omission,
    Result,
    point_from_rate,
    point_from_time,
    result_or_error,
    results_or_error,
)
from .source import Source

TOOL = "nvbandwidth"
SMALL_BUFFER_WARNING = "You have chosen a buffer size"
WRONG_DATA = re.compile(r"Invalid value when checking the pattern|h_errorFlag == 0")
DEFAULT_SIZE, OLD_DEFAULT_SIZE = 512 * MEBIBYTE, 64 * MEBIBYTE
# The first releases that check the data, have the present default size, and measure the latency
# between GPUs. Earlier ones measured that to the host in its place.
CHECKS_DATA, HAS_DEFAULT_SIZE, HAS_PEER_LATENCY = (0, 4), (0, 7), (0, 8)
POINTER_BYTES, NANOSECOND = 8, 1e-9
MAX_NAMED_TESTS = 3

_HOST_COPY = re.compile(r"(host_to_device|device_to_host)(_bidirectional)?_memcpy_(ce|sm)")
_PEER_COPY = re.compile(r"device_to_device(_bidirectional)?_memcpy_(read|write)_(ce|sm|tma)")
_HOST_LATENCY, _PEER_LATENCY = "host_device_latency_sm", "device_to_device_latency_sm"
_ENGINES = {"ce": "", "sm": BY_KERNEL, "tma": "by TMA"}
_ONE_OF_TWO = "the rate is that of one direction, while the other is loaded too"
_NO_ACCESS = Omission(
    f"the pairs of GPUs that {TOOL} did not measure, as it does when they cannot access each other"
)


class Matrix(NamedTuple):
    title: str
    rows: Sequence[Row]


@dataclass
class Test:
    name: str
    line: int
    #: Since 0.6, a bidirectional test between GPUs has one for each direction and their total.
    matrices: list[Matrix] = field(default_factory=list)


@dataclass
class Report:
    """One run of nvbandwidth."""

    line: int
    arguments: str
    host: str | None = None
    version: str = ""
    has_small_buffer: bool = False
    tests: list[Test] = field(default_factory=list)
    waived: int = 0

    def is_before(self, release: tuple[int, int]) -> bool:
        """Returns whether the version is known, and older than the release."""
        match = re.match(r"v?(\d{1,4})\.(\d{1,4})", self.version)
        return bool(match and (int(match[1]), int(match[2])) < release)


class _Layout(NamedTuple):
    """How to read the cells of a test."""

    pattern: str
    rows: Sequence[Row]
    row_sends: bool
    method: str
    definition: str = ""
    #: The rates of the other direction.
    reverse: Sequence[Row] = ()
    #: The number of directions whose rates a cell adds up.
    directions: int = 1


def is_imported(name: str) -> bool:
    """Returns whether the test copies between one pair of memories at a time."""
    is_copy = _HOST_COPY.fullmatch(name) or _PEER_COPY.fullmatch(name)
    return bool(is_copy) or name in (_HOST_LATENCY, _PEER_LATENCY)


def has_one_row(name: str) -> bool:
    """Returns whether an imported test's only row is the host."""
    return not name.startswith("device_to_device")


def failure(source: Source, line: int, name: str | None, message: str) -> UsageError:
    """Returns the error for a message with which nvbandwidth gave up a test."""
    where = f" in {name}" if name else ""
    if WRONG_DATA.search(message):
        advice = "Run netbench doctor on that host to find the cause"
        return source.error(line, f"{TOOL} found that data was corrupted{where}. {advice}")
    return source.error(line, f"{TOOL} failed{where}: {mask(message).strip()[:120].rstrip('.')}")


def results(source: Source, report: Report) -> Iterator[Result]:
    """Yields a series for each cell of the report's tests, and what is left out."""
    tests = [test for test in report.tests if is_imported(test.name)]
    size = result_or_error(_buffer_size, source, report)
    if tests and isinstance(size, UsageError):
        yield size
        return
    if tests and (report.is_before(CHECKS_DATA) or _skips_verification(report.arguments)):
        yield Omission(f"whether the data arrived intact, which this run of {TOOL} did not check")
    for test in tests:
        if test.name == _PEER_LATENCY and (
            not report.version or report.is_before(HAS_PEER_LATENCY)
        ):
            yield Omission(
                f"{TOOL}'s {test.name}, which is wrong before version 0.8 and is imported only if "
                "the file shows a later one"
            )
        elif test.matrices:
            yield from results_or_error(_cells(source, report, test))
    if others := list(dict.fromkeys(t.name for t in report.tests if not is_imported(t.name))):
        more = " and others" if others[MAX_NAMED_TESTS:] else ""
        yield Omission(
            f"{units.count(len(others), 'test')} of {TOOL} that netbench has no pattern for "
            f"({', '.join(others[:MAX_NAMED_TESTS])}{more})"
        )
    if report.waived:
        yield Omission(
            f"{units.count(report.waived, 'test')} that {TOOL} waived, as it does when no two GPUs "
            "can access each other"
        )


def _skips_verification(arguments: str) -> bool:
    return bool(re.search(r"\s(?:--skipV\w*|-[vdmj]*s[vdmj]*)(?!\S)", arguments))


def _origin(source: Source, report: Report, pattern: str) -> Origin:
    tool = f"{TOOL} {report.version.removeprefix('v')}".strip()
    if pattern == "pingpong":
        return Origin(tool, report.host, POINTER_BYTES, False)
    size = _buffer_size(source, report)
    default = OLD_DEFAULT_SIZE if report.is_before(HAS_DEFAULT_SIZE) else DEFAULT_SIZE
    return Origin(tool, report.host, size or default, not size)


def _buffer_size(source: Source, report: Report) -> float | None:
    """Returns the size that the command gives, or None if it may well be the default."""
    given = option_value(report.arguments, "-b", "--bufferSize")
    if mebibytes := parse_quantity(given, 1):
        return mebibytes * MEBIBYTE
    if given or report.has_small_buffer:
        cause = f"{TOOL} ran with a buffer size that its output does not give"
        advice = f"Put the command, such as '{TOOL} -b 64', on a line above the output"
        raise source.error(report.line, f"{cause}. {advice}")
    return None


def _layout(test: Test) -> _Layout:
    title, rows = test.matrices[0]
    if match := _HOST_COPY.fullmatch(test.name):
        way, is_bidirectional, engine = match.groups()
        host_sends, method = way == "host_to_device", _ENGINES[engine]
        if not is_bidirectional:
            return _Layout("stream", rows, host_sends, method)
        # One kernel copies both ways, and nvbandwidth itself halves its rate.
        how = HALF_THE_SUM if engine == "sm" else _ONE_OF_TWO
        return _Layout("bidir", rows, host_sends, method, how)
    if not (match := _PEER_COPY.fullmatch(test.name)):
        # A kernel on the row's GPU reads the column's memory, or one on the column's the host's.
        return _Layout("pingpong", rows, has_one_row(test.name), "by pointer chase", ROUND_TRIP)
    is_bidirectional, access, engine = match.groups()
    method = matrices.method_of(access == "read" and READ, _ENGINES[engine])
    if not is_bidirectional:
        return _Layout("stream", rows, access == "write", method)
    parts = {
        part[1]: matrix.rows
        for matrix in test.matrices
        if (part := re.search(r"(?:Read|Write)([12]) ", matrix.title))
    }
    # For reads and writes alike, the column sends in the first and the row in the second.
    if parts.get("2"):
        return _Layout("bidir", parts["2"], True, method, _ONE_OF_TWO, parts.get("1", ()))
    if "1" in parts:
        return _Layout("bidir", parts["1"], False, method, _ONE_OF_TWO)
    # Only 0.5 gives a kernel's test this arrow without "Total", and it adds the directions too.
    if "Total" in title or (engine == "sm" and "<->" in title):
        return _Layout("bidir", rows, True, method, HALF_THE_SUM, directions=2)
    return _Layout("bidir", rows, access == "write", method, _ONE_OF_TWO)


def _cells(source: Source, report: Report, test: Test) -> Iterator[Series | Omission]:
    layout = _layout(test)
    origin, to_host = _origin(source, report, layout.pattern), has_one_row(test.name)
    reverse = {(row, column): cell for _, row, column, cell in matrices.pairs(layout.reverse)}
    cells: list[tuple[int, int | None, int, str]] = (
        [(line, None, *cell) for line, cells in layout.rows for cell in enumerate(cells)]
        if to_host
        else list(matrices.pairs(layout.rows))
    )
    is_complete = True
    for line, row, column, cell in cells:
        if not (value := value_of(source, line, cell)):
            is_complete = False
            continue
        if layout.pattern == "pingpong":
            point = point_from_time(origin.size, value * NANOSECOND)
        else:
            point = point_from_rate(origin.size, value * BITS_PER_GIGABYTE / layout.directions)
        if row is not None and (back := value_of(source, line, reverse.get((row, column), "N/A"))):
            point.reverse_bits_per_s = back * BITS_PER_GIGABYTE
        sender, receiver = (row, column) if layout.row_sends else (column, row)
        copy = GpuCopy(sender, receiver, None if to_host else True, layout.method)
        how = layout.definition
        yield matrices.copy_series(source, line, origin, copy, point, layout.pattern, how)
    if not is_complete:
        yield Omission(f"the GPUs that have no result in {test.name}") if to_host else _NO_ACCESS


def value_of(source: Source, line: int, cell: str) -> float:
    """Returns a cell's value, or 0 if it was not measured. Old releases print 0.00 for that."""
    return 0 if cell == "N/A" else source.number(line, cell, "a result")
