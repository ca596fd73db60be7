"""nccl-tests' table, in its layouts since 2017. The out-of-place half is read."""

import re
from collections.abc import Iterator, Sequence

from ..model.run import Series
from . import nccl_rows
from .nccl_rows import PROGRAM, Row
from .source import Hints, Line, Source

_RANK = re.compile(r"#\s+Rank\s+(\d+)\b.*?\bon\s+(\S+)\s+device")
_HEADING = re.compile(r"#\s+(?:size\s+count|bytes\s+N)\s+type\b.*\bbusbw\b")
_FOOTER = re.compile(r"Out of bounds values\s*:\s*(\d+)")
_DEBUG = r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN|TRACE).*"
_SYNONYMS = {"bytes": "size", "N": "count", "op": "redop", "res": "error"}


def read(source: Source, hints: Hints) -> Iterator[Series]:
    hosts: dict[int, str] = {}
    program: str | None = None
    table: list[Line] = []
    for line in source.lines:
        if _HEADING.search(line.text):
            if table:
                cause = (
                    "another table starts before this one has ended. The run was cut off, or "
                    "several copies of a build without MPI ran side by side"
                )
                raise source.error(table[0], cause)
            table = [line]
        elif table and (footer := _FOOTER.search(line.text)):
            if int(footer[1]):
                raise source.error(line, "nccl-tests found wrong values, so the run failed")
            names = [hosts[rank] for rank in sorted(hosts)]
            rows = list(_rows(source, table, names))
            yield from nccl_rows.as_series(source, table[0].number, hints, rows, program, names)
            hosts, program, table = {}, None, []
        elif table:
            table.append(line)
        elif rank := _RANK.search(line.text):
            hosts[int(rank[1])] = rank[2]
        elif "test concluded" not in line.text and (named := PROGRAM.search(line.text)):
            program = named[1]
    if table:
        raise source.error(table[-1], "the table has no closing line, so the run did not finish")


def _rows(source: Source, table: Sequence[Line], hosts: Sequence[str]) -> Iterator[Row]:
    heading = table[0].text.strip().lstrip("#").split()
    columns = [_SYNONYMS.get(name, name) for name in heading]
    # A time stamp is a date and a time, under one heading.
    columns += ["clock"] if "timestamp" in columns else []
    unit = 1e-3 if heading[0] == "bytes" else 1e-6
    for line in _mended(source, table[1:], hosts, len(columns)):
        source.cells(line, columns)
        # Backwards, so that of two columns with one name the first, out of place, counts.
        cells = dict(zip(columns[::-1], line.text.split()[::-1], strict=True))
        wrong = [w for c, w in zip(columns, line.text.split(), strict=True) if c == "#wrong"]
        if any(word != "N/A" and source.number(line, word, "#wrong") for word in wrong):
            raise source.error(line, "nccl-tests found wrong values, so the run failed")
        size = source.number(line, cells.get("size"), "the size")
        # With -C the time is the processor's, and the bandwidth does not come from it.
        has_time = "time" in cells and size > 0
        yield Row(
            line=line.number,
            size=size,
            count=source.number(line, cells.get("count"), "the count"),
            type=cells.get("type", ""),
            redop=cells.get("redop"),
            root=cells.get("root"),
            seconds=source.positive(line, cells["time"], "the time") * unit if has_time else None,
            algbw=source.number(line, cells.get("algbw"), "algbw"),
            busbw=source.number(line, cells.get("busbw"), "busbw"),
        )


def _mended(
    source: Source, lines: Sequence[Line], hosts: Sequence[str], width: int
) -> Iterator[Line]:
    """A row is printed in pieces, between which NCCL's own log can land."""
    speakers = [*map(re.escape, dict.fromkeys(hosts)), r"[A-Za-z][\w.-]{0,63}"]
    debug = [re.compile(speaker + _DEBUG) for speaker in speakers]
    begun: Line | None = None
    for line in lines:
        logged = (pattern.search(line.text) for pattern in debug if "NCCL " in line.text)
        found = next(filter(None, logged), None)
        own = Line(line.number, line.text[: found.start()] if found else line.text)
        if begun and (own.text.strip() and not own.text.lstrip().startswith(("#", "NCCL "))):
            own, begun = Line(begun.number, f"{begun.text} {own.text}"), None
        if own.is_row and found and len(own.text.split()) < width:
            begun = own
        elif own.is_row:
            yield own
    if begun:
        yield begun
