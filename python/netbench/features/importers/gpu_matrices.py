"""What the readers of NVIDIA's GPU copy benchmarks share: their runs, matrices and series."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...model.catalogue import CUDA
from ...model.gpus import GpuCopy
from ...model.run import Point, Series
from .command_lines import arguments_of
from .measurements import build_series
from .source import CutOffError, Hints, Line, Source

BITS_PER_GIGABYTE = 8e9
READ, BY_KERNEL = "read", "by kernel"

# Both tools print two decimals, so a last cell with fewer was cut short.
_COMPLETE_CELL = re.compile(r"\d+\.\d\d+|N/A|-?nan|inf")


class Program(NamedTuple):
    """How to find a tool's runs in a file."""

    name: str
    #: Text in the first and last lines of a complete run.
    banner: str
    footer: str
    #: Matches the lines with which an excerpt of a run can begin.
    output: re.Pattern[str]


class Output(NamedTuple):
    """The lines of one run of a tool."""

    #: The options in the command above it, if the file has that.
    arguments: str
    lines: list[Line]


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Origin(NamedTuple):
    """What the series of one run have in common."""

    tool: str
    host: str | None
    size: float
    is_size_assumed: bool


def options_of(line: Line, program: str) -> str | None:
    """Returns the options if the line runs the program with some, or else None."""
    arguments = arguments_of(line.text, program)
    return arguments if arguments and arguments.lstrip().startswith("-") else None


def outputs(source: Source, program: Program) -> list[Output]:
    """Splits the file into the program's runs. Hosts' lines may be mixed, as pdsh prints them."""
    found: list[Output] = []
    current: dict[str | None, Output] = {}
    # A command applies only to the first run of each host below it.
    arguments, hosts_seen = "", set[str | None]()
    for line in source:
        if options := options_of(line, program.name):
            arguments, hosts_seen, current = options, set(), {}
        elif program.banner in line.text or (
            line.host not in current and program.output.search(line.text)
        ):
            current[line.host] = Output("" if line.host in hosts_seen else arguments, [line])
            found.append(current[line.host])
            hosts_seen.add(line.host)
        elif line.host in current:
            current[line.host].lines.append(line)
            if program.footer in line.text:
                del current[line.host]
    return found


def read_matrix(
    source: Source, lines: Sequence[Line], title: int, has_one_row: bool = False
) -> tuple[list[Row], CutOffError | None]:
    """Returns the complete rows below `lines[title]`, and the error if some rows are missing."""
    heading = lines[title + 1].text.split() if title + 1 < len(lines) else []
    columns = heading if "".join(heading[:1]).isdecimal() else heading[1:]
    if not columns or columns != list(map(str, range(len(columns)))):
        return [], source.cut_off("this title has no matrix below it", lines[title].number)
    height = 1 if has_one_row else len(columns)
    rows: list[Row] = []
    for line in lines[title + 2 : title + 2 + height]:
        label, *cells = line.text.split()
        is_last = line.number == source.last.number
        is_cut = is_last and (len(cells) < len(columns) or not _COMPLETE_CELL.fullmatch(cells[-1]))
        if not label.isdecimal() or is_cut:
            break
        if label != str(len(rows)) or len(cells) != len(columns):
            expected = f"row {len(rows)} of the matrix, with {len(columns)} values"
            raise source.error(line, f"this should be {expected}. It is cut off or damaged")
        rows.append(Row(line.number, cells))
    if len(rows) < height:
        cause = f"this matrix has {len(rows)} of its {height} rows"
        return rows, source.cut_off(cause, lines[title].number)
    return rows, None


def host_of(hints: Hints, prefixed: str | None, printed: str | None = None) -> str | None:
    """Returns the run's host: from its lines' prefix, a single `--hosts` name, or the tool."""
    return prefixed or (hints.hosts[0] if len(hints.hosts) == 1 else printed)


def method_of(*parts: str | bool) -> str:
    """Returns a `GpuCopy.method` of the parts that are not false."""
    return " ".join(part for part in parts if isinstance(part, str) and part)


def pairs(rows: Iterable[Row]) -> Iterable[tuple[int, int, int, str]]:
    """Returns each cell's line, row, column and text. The diagonal is a copy within one GPU."""
    return (
        (line, row, column, cell)
        for row, (line, cells) in enumerate(rows)
        for column, cell in enumerate(cells)
        if row != column
    )


def copy_series(
    source: Source, line: int, origin: Origin, copy: GpuCopy, point: Point, pattern: str, how: str
) -> Series:
    """Returns the series of one cell. `how` says how the tool defines its value."""
    hosts = [origin.host] if origin.host else []
    return build_series(
        source,
        line,
        Hints(),
        [point],
        tool=origin.tool,
        definition=how,
        details={"size": "assumed to be the tool's default" if origin.is_size_assumed else ""},
        transport=CUDA.name,
        pattern=pattern,
        device="cuda",
        ranks=1,
        hosts=hosts,
        gpus=dict.fromkeys(hosts, copy.gpus),
        copy=copy,
    )
