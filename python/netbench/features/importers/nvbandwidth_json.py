"""Reads nvbandwidth's JSON output (`-j`)."""

import re
from collections.abc import Iterator

import msgspec

from . import gpu_matrices as matrices
from . import nvbandwidth
from .gpu_matrices import Row
from .json_objects import json_objects
from .measurements import Result, result_or_error
from .nvbandwidth import Matrix, Report, Test
from .source import Hints, Source

# Since 0.8, each GPU's description ends with its host.
_HOSTNAME = re.compile(r": \(([\w.-]{1,253})\)$")
_NAME = re.compile(r"\w{1,100}", re.ASCII)


class _Test(msgspec.Struct):
    name: str
    status: str
    bandwidth_description: str = ""
    bandwidth_matrix: list[list[str | float]] = []
    error: str = ""


class _Run(msgspec.Struct):
    version: str = ""
    devices: list[str] | None = msgspec.field(default=None, name="GPU Device list")
    testcases: list[_Test] = []
    warning: str = ""
    error: str = ""


def read(source: Source, hints: Hints) -> Iterator[Result]:
    commands = {
        line.number: options
        for line in source
        if (options := matrices.options_of(line, nvbandwidth.TOOL))
    }
    hosts = {line.number: line.host for line in source if line.host and "{" in line.text}
    previous = 0
    for line, content in json_objects(source):
        above = (commands[number] for number in range(line, previous, -1) if number in commands)
        arguments, previous = next(above, ""), line
        if nvbandwidth.TOOL in content:
            run = source.convert(line, content[nvbandwidth.TOOL], _Run)
            hostname = _HOSTNAME.search(run.devices[0]) if run.devices else None
            report = Report(
                line,
                arguments,
                matrices.host_of(hints, hosts.get(line), hostname[1] if hostname else None),
                run.version if re.fullmatch(r"v?[\d.]{1,12}", run.version) else "",
                has_small_buffer=nvbandwidth.SMALL_BUFFER_WARNING in run.warning,
            )
            yield from _results(source, run, report)


def _results(source: Source, run: _Run, report: Report) -> Iterator[Result]:
    errors, run_error = [], run.error
    for test in run.testcases:
        name = test.name if _NAME.fullmatch(test.name) else "a test"
        if test.status == "Waived":
            report.waived += 1
        elif test.status != "Passed" or test.error:
            # An error ends the run, and leaves its test "Running".
            message = test.error or (test.status == "Running" and run_error) or test.status
            run_error = "" if message == run_error else run_error
            errors.append(nvbandwidth.failure(source, report.line, name, message))
        elif not nvbandwidth.is_imported(name):
            report.tests.append(Test(name, report.line))
        elif isinstance(found := result_or_error(_matrices, source, report.line, test), list):
            report.tests.append(Test(name, report.line, found))
        else:
            errors.append(found)
    yield from nvbandwidth.results(source, report)
    yield from errors
    if run_error:
        yield nvbandwidth.failure(source, report.line, None, run_error)


def _matrices(source: Source, line: int, test: _Test) -> list[Matrix]:
    """Returns the test's matrices. The JSON joins those of a bidirectional test into one."""
    rows = [Row(line, list(map(str, cells))) for cells in test.bandwidth_matrix]
    widths = {len(row.cells) for row in rows}
    height = 1 if nvbandwidth.has_one_row(test.name) else max(widths, default=0)
    title = test.bandwidth_description
    if len(widths) == 1 and len(rows) == height:
        return [Matrix(title, rows)]
    if len(widths) == 1 and len(rows) == 3 * height and "Total" in title:
        return [Matrix("Read1 ", rows[:height]), Matrix("Read2 ", rows[height : 2 * height])]
    raise source.error(line, f"the matrix of {test.name} has the wrong shape. It is damaged")
