"""nccl-tests' `-J` file. Its `env` is the whole environment, and is never read."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..model.run import Series
from . import nccl_rows
from .source import Hints, Source


class _Placement(msgspec.Struct):
    alg_bw: Any
    bus_bw: Any
    time: Any = None
    nwrong: Any = None


class _Result(msgspec.Struct):
    size: int
    count: int
    type: str
    redop: str
    root: str | int
    out_of_place: _Placement
    in_place: _Placement | None = None


class _Device(msgspec.Struct):
    hostname: str = ""


class _Config(msgspec.Struct):
    #: One for each process, and not for each GPU.
    devices: list[_Device]
    nthreads: int = 1
    ngpus: int = 1


class _File(msgspec.Struct):
    args: list[str]
    config: _Config
    results: list[_Result]
    end_time: Any
    errors: list[Any] = []


def read(source: Source, hints: Hints) -> Iterator[Series]:
    for line, content in source.documents(r'"nccl_version"'):
        if "nccl_version" not in content:
            continue
        file = source.typed(line, content, _File)
        placements = (p for r in file.results for p in (r.out_of_place, r.in_place) if p)
        if any(file.errors) or any(placement.nwrong for placement in placements):
            raise source.error(
                line, "nccl-tests reported errors or wrong values, so the run failed"
            )
        per_process = min(file.config.nthreads * file.config.ngpus, 1024)
        hosts = [device.hostname for device in file.config.devices for _ in range(per_process)]
        program = nccl_rows.PROGRAM.search("".join(file.args[:1]))
        rows = [_row(source, line, result) for result in file.results if result.size]
        yield from nccl_rows.as_series(
            source, line, hints, rows, program[1] if program else None, hosts
        )


def _row(source: Source, line: int, result: _Result) -> nccl_rows.Row:
    timing = result.out_of_place
    seconds = None if timing.time is None else source.positive(line, timing.time, "a time") * 1e-6
    return nccl_rows.Row(
        line=line,
        size=source.positive(line, result.size, "a size"),
        count=result.count,
        type=result.type,
        redop=result.redop,
        root=str(result.root).strip(),
        seconds=seconds,
        algbw=source.number(line, timing.alg_bw, "a bandwidth"),
        busbw=source.number(line, timing.bus_bw, "a bandwidth"),
    )
