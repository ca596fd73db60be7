"""Reads the matrices of p2pBandwidthLatencyTest, from NVIDIA's CUDA samples."""

import re
from collections.abc import Iterator, Sequence

from ... import units
from ...errors import UsageError
from ...model.gpus import GpuCopy
from ...model.run import Series
from ...protocol.masking import mask
from . import gpu_matrices as matrices
from .command_lines import option_value, parse_quantity
from .gpu_matrices import BITS_PER_GIGABYTE, BY_KERNEL, READ, Origin, Output, Row
from .measurements import (
    HALF_THE_SUM,
    MICROSECOND,
    Omission,
    Result,
    point_from_rate,
    point_from_time,
    results_or_error,
)
from .source import Hints, Line, Source

TOOL = "p2pBandwidthLatencyTest"
# The bytes of one copy, which it does not print. The old ones go with titles without "Writes".
BANDWIDTH_SIZE, LATENCY_SIZE = 160_000_000, 16
OLD_BANDWIDTH_SIZE, OLD_LATENCY_SIZE = 40_000_000, 1
ELEMENT_BYTES = 4

_TITLE = re.compile(
    r"^\W*(?:(?P<ways>Uni|Bi)directional )?P2P=(?P<p2p>En|Dis)abled (?:Bandwidth|Latency) "
    r"(?:\(P2P (?P<access>Write|Read)s\) )?Matrix \((?:GB/s|us)\)"
)
_CAN_ACCESS = re.compile(r"Device=(\d{1,4}) (CAN|CANNOT) Access Peer Device=(\d{1,4})")
_CONNECTIVITY = "P2P Connectivity Matrix"
_FAILURE = re.compile(r"Cuda failure \S+: '(.{1,100})'")
_PROGRAM = matrices.Program(
    TOOL,
    banner="GPU Bandwidth Latency Test]",
    footer="The CUDA Samples are not meant",
    output=re.compile(f"{_CAN_ACCESS.pattern}|{_CONNECTIVITY}|{_TITLE.pattern}"),
)
_QUEUED = "the time is that of one copy in a queue of them, and not half a round trip"
_DEFINITIONS = {"stream": "", "bidir": HALF_THE_SUM, "pingpong": _QUEUED}

_UNCHECKED = Omission(f"whether the data arrived intact, which {TOOL} never checks")
_LOCAL = Omission(f"{TOOL}'s copies within one GPU and its CPU latencies, which are not imported")
_NO_ACCESS = Omission(
    f"direct copies between GPUs that cannot access each other. {TOOL} prints them under "
    "P2P=Enabled, but they went through the host"
)
_UNKNOWN_ACCESS = Omission(
    "whether the P2P=Enabled copies were direct, since the file lacks the P2P Connectivity Matrix"
)


def read(source: Source, hints: Hints) -> Iterator[Result]:
    for output in matrices.outputs(source, _PROGRAM):
        yield from _Reader(source, hints, output).results()


class _Reader:
    """Reads one run."""

    def __init__(self, source: Source, hints: Hints, output: Output) -> None:
        self._source, self._arguments, self._lines = source, output.arguments, output.lines
        self._host = matrices.host_of(hints, output.lines[0].host)
        self._titles = {
            index: title
            for index, line in enumerate(output.lines)
            if (title := _TITLE.match(line.text))
        }
        self._is_old = any(
            title["p2p"] == "En" and title["ways"] != "Bi" and not title["access"]
            for title in self._titles.values()
        )
        self._can_access = _connectivity(source, output.lines)
        self._staged: set[tuple[str, GpuCopy]] = set()

    def results(self) -> Iterator[Result]:
        if self._titles:
            yield from (_UNCHECKED, _LOCAL)
        failure = next(filter(None, map(self._failure, self._lines)), None)
        cut_off = None
        for index, title in self._titles.items():
            try:
                rows, cut_off = matrices.read_matrix(self._source, self._lines, index)
            except UsageError as error:
                yield error
                continue
            yield from results_or_error(self._matrix(title, rows))
            if cut_off and not failure:
                yield cut_off
        if failure:
            yield failure
        elif not cut_off and self._ends_early():
            yield self._source.cut_off("the last matrices are missing", self._lines[-1].number)

    def _failure(self, line: Line) -> UsageError | None:
        match = _FAILURE.search(line.text)
        return self._source.error(line, f"{TOOL} failed: {mask(match[1])}") if match else None

    def _ends_early(self) -> bool:
        """Returns whether a run, as opposed to an excerpt, stops before its last matrix."""
        has_last = any(
            title["p2p"] == "En" and not title["ways"] for title in self._titles.values()
        )
        has_footer = _PROGRAM.footer in self._lines[-1].text
        return _PROGRAM.banner in self._lines[0].text and not (has_last or has_footer)

    def _matrix(self, title: re.Match[str], rows: Sequence[Row]) -> Iterator[Result]:
        pattern = {"Uni": "stream", "Bi": "bidir", None: "pingpong"}[title["ways"]]
        origin = self._origin(pattern)
        # The row's GPU starts each copy. Old releases always copied to that GPU.
        is_read = title["access"] == "Read" or (self._is_old and pattern != "bidir")
        zeros: list[tuple[int, GpuCopy]] = []
        omissions: set[Omission] = set()
        for line, row, column, cell in matrices.pairs(rows):
            is_direct = title["p2p"] == "En" and self._can_access.get((row, column))
            by_kernel = is_direct is not False and "-sm_copy" in self._arguments
            method = matrices.method_of(
                is_read and is_direct is not False and READ, by_kernel and BY_KERNEL
            )
            ends = (column, row) if is_read else (row, column)
            copy = GpuCopy(*ends, is_direct, method)
            if title["p2p"] == "En" and not is_direct:
                omissions.add(_UNKNOWN_ACCESS if is_direct is None else _NO_ACCESS)
                if (pattern, copy) in self._staged:
                    continue
            if is_direct is False:
                self._staged.add((pattern, copy))
            if value := self._source.number(line, cell, f"the result for {copy}"):
                yield self._series(line, origin, copy, pattern, value)
            else:
                zeros.append((line, copy))
        yield from sorted(omissions)
        if zeros:
            (line, first), count = zeros[0], units.count(len(zeros), "pair")
            cause = f"the result is 0.00 for {count}, such as {first}"
            yield self._source.error(line, f"{cause}, so those copies stalled or were not timed")

    def _origin(self, pattern: str) -> Origin:
        if pattern == "pingpong":
            return Origin(
                TOOL, self._host, OLD_LATENCY_SIZE if self._is_old else LATENCY_SIZE, True
            )
        elements = parse_quantity(option_value(self._arguments, "--?numElems"), 1)
        default = OLD_BANDWIDTH_SIZE if self._is_old else BANDWIDTH_SIZE
        size = elements * ELEMENT_BYTES if elements else default
        return Origin(TOOL, self._host, size, not elements)

    def _series(
        self, line: int, origin: Origin, copy: GpuCopy, pattern: str, value: float
    ) -> Series:
        if pattern == "pingpong":
            point = point_from_time(origin.size, value * MICROSECOND)
        else:
            directions = 2 if pattern == "bidir" else 1
            point = point_from_rate(origin.size, value * BITS_PER_GIGABYTE / directions)
        how = _DEFINITIONS[pattern]
        return matrices.copy_series(self._source, line, origin, copy, point, pattern, how)


def _connectivity(source: Source, lines: Sequence[Line]) -> dict[tuple[int, int], bool]:
    """Returns whether one GPU can access another, for the pairs that the output lists."""
    can_access: dict[tuple[int, int], bool] = {}
    for index, line in enumerate(lines):
        if match := _CAN_ACCESS.search(line.text):
            can_access[int(match[1]), int(match[3])] = match[2] == "CAN"
        elif _CONNECTIVITY in line.text:
            rows, _ = matrices.read_matrix(source, lines, index)
            can_access |= {
                (row, column): cell == "1" for _, row, column, cell in matrices.pairs(rows)
            }
    return can_access
