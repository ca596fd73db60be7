"""Shows the copies between each host's GPUs as matrices, from each source to each destination."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import units
from ...checks import curves, gpu_copies
from ...grouping import grouped
from ...model.catalogue import pattern_of
from ...model.gpus import GpuCopy, end_name, end_order
from ...model.run import Run, Series
from ..blocks import Block, Section, Table, Text
from . import phrases
from .sections import copy_sections

FAILURES = {"hangs": "✗ hung", "corrupts": "✗ wrong", "fails": "✗ failed"}
LIMITS = {"pcie": "PCIe", "nvlink": "NVLink"}


class Matrix(NamedTuple):
    """Copies of one kind, by their source and destination."""

    title: str
    cells: dict[tuple[int | None, int | None], Series]


def sections(run: Run, all_series: Sequence[Series]) -> Iterator[Section]:
    for place in copy_sections(all_series):
        if all(series.status == "skipped" for series in place.series):
            continue
        models = next((host.gpus for host in run.hosts if [host.name] == place.hosts), [])
        title = f"GPUs of {place.hosts[0]}" if place.hosts else "GPUs"
        kinds = matrices(place.series, name_sizes=run.is_imported)
        blocks = [*(block for matrix in kinds for block in _table(matrix)), *_notes(place.series)]
        yield Section(title, blocks, ", ".join(dict.fromkeys(models)), subject=place)


def matrices(copies: Sequence[Series], name_sizes: bool) -> Iterator[Matrix]:
    """Yields a matrix for each kind of copy. Host copies go with the first kind between GPUs."""
    tests = [(series.copy, series) for series in copies if series.copy]
    has_direct = any(copy.gpus[1:] and copy.peer_access is not False for copy, _ in tests)
    repeats: Counter[object] = Counter()

    def kind(copy: GpuCopy, series: Series) -> tuple[str, str, bool, str, int]:
        # An import can hold several sizes and runs, which must not share a cell.
        size = f", at {units.size(series.points[0].bytes)}" if name_sizes else ""
        key = series.pattern, copy.method, has_direct and copy.peer_access is False, size
        repeats[key, copy.source, copy.destination] += 1
        return *key, repeats[key, copy.source, copy.destination]

    kinds = grouped((kind(copy, series), (copy, series)) for copy, series in tests)
    for (pattern_name, method, is_staged, size, _), members in kinds.items():
        pattern = pattern_of(pattern_name)
        what = "Latency" if pattern.is_latency else "Peak GB/s"
        what += " each way at once" if pattern.is_duplex else ""
        how = {copy.peer_access for copy, _ in members} - {None}
        path = " with peer access" if how == {True} else ""
        if is_staged or how == {False}:
            path = " without peer access, through host memory"
        yield Matrix(
            f"{what}{path}{f' ({method})' if method else ''}{size}",
            {(copy.source, copy.destination): series for copy, series in members},
        )


def _table(matrix: Matrix) -> Iterator[Block]:
    members = matrix.cells.values()
    share = ", and its share of the ceiling" if any(series.ceiling for series in members) else ""
    yield Text(f"{matrix.title}{share}:")
    cells = {key: cell(series) for key, series in matrix.cells.items()}
    rows, columns = (sorted({key[end] for key in cells}, key=end_order) for end in (0, 1))
    yield Table(
        ["from \\ to", *map(end_name, columns)],
        [[end_name(row), *(cells.get((row, column), "–") for column in columns)] for row in rows],
        align_right=True,
    )
    for proof in filter(None, dict.fromkeys(map(phrases.proof, members))):
        yield Text(proof, "quiet")


def cell(series: Series, with_share: bool = True) -> str:
    if not series.points:
        failed = series.fault if series.status == "failed" else None
        return FAILURES[gpu_copies.symptom_of(failed)] if failed else "?"
    if pattern_of(series.pattern).is_latency:
        return units.duration(curves.typical_seconds(series.points[0]))
    rate = max(point.bits_per_s for point in series.points)
    share = f" {rate / series.ceiling.bits_per_s:.0%}" if series.ceiling and with_share else ""
    return units.digits(rate / 8e9, 3) + share


def _notes(copies: Sequence[Series]) -> Iterator[Block]:
    ceilings = dict.fromkeys(
        f"{units.byte_rate(series.ceiling.bits_per_s)} ({LIMITS[series.ceiling.limit]})"
        for series in copies
        if series.ceiling and series.ceiling.limit in LIMITS
    )
    if ceilings:
        yield Text(f"Ceilings, from the links under load: {', '.join(ceilings)}.", "quiet")
    errors = grouped(
        (series.fault.cause, series.copy)
        for series in copies
        if series.status == "failed" and series.fault
        if gpu_copies.symptom_of(series.fault) == "fails"
    )
    for cause, failed in errors.items():
        more = f" and {len(failed) - 1} more" if failed[1:] else ""
        yield Text(f"{failed[0]}{more} failed: {cause}", "warn")
