"""Reads nvbandwidth's text output."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ...errors import UsageError
from . import gpu_matrices as matrices
from . import nvbandwidth
from .gpu_matrices import Output, Row
from .measurements import Result
from .nvbandwidth import Matrix, Report, Test
from .source import Hints, Line, Source

# The first release that ends its output with a note.
HAS_FOOTER = (0, 6)
# The most that printing two decimals changes a value by.
ROUNDING = 0.00501

_NAME = r"(?P<name>(?:multinode|device|host|all|one)_\w{1,100})"
_RUNNING = re.compile(rf"\s*Running {_NAME}\.")
_WAIVED = re.compile(rf"\s*(?:Waived:|Waiv(?:ed|ing) {_NAME})")
_TITLE = re.compile(r"\s*(?:memcpy|memory latency|Device to Device Latency) .{0,80}\((?:GB/s|ns)\)")
_SUM = re.compile(rf"\s*(?:SUM|&&&& PERF) {_NAME} (?P<sum>\d{{1,12}}\.\d\d)")
_PART = re.compile(r"_(?:read[12]|write[12]|total)$")
_ERROR = re.compile(
    rf"{nvbandwidth.WRONG_DATA.pattern}|ASSERT in expression|\[(?:CUDA_ERROR_|cudaError)\w+\]"
    r"|NVML_ERROR: |^\s*(?:ERROR|Error): "
)
_VERSION = re.compile(r"nvbandwidth Version: (v?[\d.]{1,12})")
_HOSTNAME = re.compile(r"\s*([A-Za-z\d][\w.-]{0,252})\s*")
_PROGRAM = matrices.Program(
    nvbandwidth.TOOL,
    banner="nvbandwidth Version: ",
    footer="The reported results may not reflect",
    output=re.compile(
        rf"^\s*Running (?:multinode|device|host|all|one)_|^{_TITLE.pattern}"
        rf"|^\s*NOTE: {nvbandwidth.SMALL_BUFFER_WARNING}"
    ),
)


def read(source: Source, hints: Hints) -> Iterator[Result]:
    for output in matrices.outputs(source, _PROGRAM):
        report = _header(output, hints)
        errors = list(_add_tests(source, output.lines, report))
        yield from nvbandwidth.results(source, report)
        yield from errors
        is_new = report.version and not report.is_before(HAS_FOOTER)
        if is_new and report.tests and not errors and _PROGRAM.footer not in output.lines[-1].text:
            yield source.cut_off("there is no closing note", output.lines[-1].number)


def _header(output: Output, hints: Hints) -> Report:
    """Returns the run's report, with no tests in it yet."""
    lines = output.lines
    version = _VERSION.search(lines[0].text)
    # Since 0.8 the host's name is on the line above the first GPU.
    above_gpus = (
        above.text
        for above, line in itertools.pairwise(lines)
        if line.text.lstrip().startswith("Device 0: ")
    )
    hostname = _HOSTNAME.fullmatch(next(above_gpus, ""))
    return Report(
        lines[0].number,
        output.arguments,
        matrices.host_of(hints, lines[0].host, hostname[1] if hostname else None),
        version[1] if version else "",
        has_small_buffer=any(nvbandwidth.SMALL_BUFFER_WARNING in line.text for line in lines),
        waived=sum(bool(_WAIVED.match(line.text)) for line in lines),
    )


def _add_tests(source: Source, lines: Sequence[Line], report: Report) -> Iterator[UsageError]:
    """Adds the run's tests to the report, and yields the errors of those that failed."""
    for name, section in _sections(lines):
        if failed := [line for line in section if _ERROR.search(line.text)]:
            message = " ".join(line.text for line in failed)
            # An error below a test's last sum is from a later test, whose name was not flushed.
            has_ended = any(_SUM.match(line.text) for line in section)
            yield nvbandwidth.failure(
                source, failed[0].number, None if has_ended else name, message
            )
            if not has_ended:
                continue
        titles = [index for index, line in enumerate(section) if _TITLE.match(line.text)]
        if name and titles:
            report.tests.append(test := Test(name, section[0].number))
            if nvbandwidth.is_imported(name):
                yield from _add_matrices(source, section, titles, test)
        elif name:
            yield source.cut_off(f"{name} has no results", section[0].number)
        elif titles:
            cause = "several tests have this title, and its 'Running' and 'SUM' lines are missing"
            yield source.error(section[titles[0]], cause)


def _sections(lines: Sequence[Line]) -> Iterator[tuple[str | None, list[Line]]]:
    """Yields each test's name and lines. An excerpt may have the name only below the matrix."""
    name: str | None = None
    section: list[Line] = []
    for index, line in enumerate(lines):
        named = _RUNNING.match(line.text)
        is_title = not named and _TITLE.match(line.text)
        if is_title:
            named = _sum_below(lines, index)
        new_name = _PART.sub("", named["name"]) if named else None
        # A title starts a test unless it is the first of the running test, or a later part of it.
        has_matrix = is_title and any(_TITLE.match(earlier.text) for earlier in section)
        is_later_part = re.search(r"(?:Read2|Write2|Total) ", line.text)
        continues = is_title and new_name in (None, name) and (is_later_part or not has_matrix)
        if (named or is_title) and not continues:
            yield name, section
            name, section = new_name, []
        section.append(line)
    yield name, section


def _sum_below(lines: Sequence[Line], title: int) -> re.Match[str] | None:
    """Returns the match of the line that follows the title's matrix, if that is its sum."""
    below = (lines[index] for index in range(title + 1, len(lines)))
    return next((_SUM.match(line.text) for line in below if not _is_in_matrix(line)), None)


def _is_in_matrix(line: Line) -> bool:
    return line.text.lstrip()[:1].isdecimal()


def _add_matrices(
    source: Source, lines: Sequence[Line], titles: Sequence[int], test: Test
) -> Iterator[UsageError]:
    """Adds a test's matrices to it, or none if one is damaged. Yields the errors."""
    try:
        for title in titles:
            rows, cut_off = matrices.read_matrix(
                source, lines, title, nvbandwidth.has_one_row(test.name)
            )
            test.matrices.append(Matrix(lines[title].text, rows))
            if cut_off:
                yield cut_off
            elif total := _sum_below(lines, title):
                _check_sum(source, lines[title], rows, float(total["sum"]))
    except UsageError as error:
        test.matrices.clear()
        yield error


def _check_sum(source: Source, title: Line, rows: Sequence[Row], total: float) -> None:
    values = [nvbandwidth.value_of(source, line, cell) for line, cells in rows for cell in cells]
    if abs(sum(values) - total) > ROUNDING * (len(values) + 1):
        cause = f"this matrix adds up to {sum(values):.2f}, but its SUM is {total:.2f}"
        raise source.error(title, f"{cause}. It is damaged")
