"""perftest (ib_write_bw and the like), as text or JSON."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..model.run import Point, Seconds, Series
from . import figures
from .figures import MEBIBYTE, MICROSECOND
from .source import Hints, Line, Source

_TITLE = (
    r"\b(RDMA_Write(?:_imm)?|RDMA_Read|Send|Atomic \w+)[ _]+"
    r"(Bidirectional[ _]+)?(BW|Latency)[ _]+Test"
)
_SETTING = re.compile(r"(Number of qps|Link type|Mtu)\s*:\s*(\w+)")
_TIMES = {
    "mean": "t_avg[usec]",
    "p50": "t_typical[usec]",
    "p99": "99%_percentile[usec]",
    "min": "t_min[usec]",
    "max": "t_max[usec]",
}
# Its old "MB" is 2^20 bytes too.
_BITS_PER_UNIT = {"MB/sec": MEBIBYTE * 8, "MiB/sec": MEBIBYTE * 8, "Gb/sec": 1e9}


def read(source: Source, hints: Hints) -> Iterator[Series]:
    yield from _read_json(source, hints)
    settings: dict[str, str] = {}
    previous: Series | None = None
    blocks = [(t, lines) for t, lines in source.blocks(_TITLE) if '"' not in lines[0].text]
    for title, lines in blocks:
        settings.update(pair for line in lines for pair in _SETTING.findall(line.text))
        headings = [line for line in lines if line.text.split()[:2] == ["#bytes", "#iterations"]]
        # Server and client may write to one file, so that a title follows a title.
        has_begun = lines is blocks[-1][1] or any("address:" in line.text for line in lines)
        if not headings and not has_begun:
            continue
        if not headings:
            raise source.error(lines[-1], "perftest printed no table, so the run did not finish")
        points = [_point(source, *row, title) for row in _rows(source, lines, headings[0])]
        made = _series(source, lines[0], hints, title, settings, points)
        if made != previous:
            yield made
        settings, previous = {}, made


def _rows(
    source: Source, lines: Sequence[Line], heading: Line
) -> Iterator[tuple[Line, dict[str, str]]]:
    joined = re.sub(
        r"(?<=BW) (?=\w)|(?<=%) (?=percentile)|(?<=tps) (?=average)|(?<=Port\d) | (?=Port\d)",
        "_",
        heading.text,
    )
    columns, closed = joined.split(), False
    for line in (line for line in lines if line.number > heading.number):
        if line.is_row:
            closed = False
            yield line, source.cells(line, columns)
        elif line.text.lstrip().startswith("-----"):
            closed = True
        elif closed and not line.text.lstrip().startswith("#bytes"):
            return
    if not closed:
        raise source.error(lines[-1], "the table has no closing line, so the run did not finish")


def _point(
    source: Source, line: Line | int, cells: Mapping[str, Any], title: re.Match[str]
) -> Point:
    size = source.positive(line, cells.get("#bytes"), "the size")
    if title[3] == "BW":
        unit = next((unit for unit in _BITS_PER_UNIT if f"BW_average[{unit}]" in cells), "MB/sec")
        rate = source.number(line, cells.get(f"BW_average[{unit}]"), "the bandwidth")
        return figures.rated(size, rate * _BITS_PER_UNIT[unit] / (2 if title[2] else 1))
    # Old releases give only the median.
    time = cells.get("t_avg[usec]", cells.get("t_typical[usec]"))
    point = figures.timed(size, source.positive(line, time, "the latency") * MICROSECOND)
    point.seconds = Seconds(**figures.spread(source, line, cells, _TIMES))
    return point


def _series(
    source: Source,
    at: Line | int,
    hints: Hints,
    title: re.Match[str],
    settings: Mapping[str, Any],
    points: list[Point],
) -> Series:
    verb, is_bandwidth = title[1], title[3] == "BW"
    definition = "the rate is half the sum of the two directions" if title[2] else ""
    if not is_bandwidth and verb.startswith(("RDMA_Read", "Atomic")):
        definition = "the time is a whole round trip, and not half of one"
    return figures.series(
        source,
        at,
        hints,
        points,
        tool="perftest",
        definition=definition,
        details={
            "operator": verb,
            "link": str(settings.get("Link type", "")),
            "mtu": str(settings.get("Mtu", "")),
        },
        transport="rdma",
        pattern="bidir" if title[2] else "stream" if is_bandwidth else "pingpong",
        streams=int(source.positive(at, settings.get("Number of qps", 1), "the number of QPs")),
    )


def _read_json(source: Source, hints: Hints) -> Iterator[Series]:
    for line, content in source.documents(r"\bMsgSize\b"):
        if "results" not in content or "test_info" not in content:
            continue
        info, results = (
            source.typed(line, content[key], dict[str, Any]) for key in ("test_info", "results")
        )
        if not (title := re.search(_TITLE, str(info.get("test")))):
            raise source.error(line, "the file does not say which test it was")
        cells = {f"{key}[usec]": value for key, value in results.items()}
        cells["#bytes"] = results.get("MsgSize")
        if "percentile_99" in results:
            cells[_TIMES["p99"]] = results["percentile_99"]
        if title[3] == "BW":
            cells[f"BW_average[{_unit(source, line, results)}]"] = results.get("BW_average")
        settings = {key.replace("_", " "): value for key, value in info.items()}
        yield _series(source, line, hints, title, settings, [_point(source, line, cells, title)])


def _unit(source: Source, line: int, results: Mapping[str, Any]) -> str:
    """None is recorded, but the size times the message rate has to come to the same."""
    size, millions, average = (
        source.positive(line, results.get(key), key) for key in ("MsgSize", "MsgRate", "BW_average")
    )
    for unit, bits in _BITS_PER_UNIT.items():
        if 0.8 < average * bits / (size * millions * 8e6) < 1.25:
            return unit
    raise source.error(line, "its size, message rate and bandwidth do not agree in any unit")
