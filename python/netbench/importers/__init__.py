"""Other tools' output as a run. A new tool is one module, and one row of `IMPORTERS`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..errors import UsageError
from ..model.inventory import Host
from ..model.run import Link, Series
from . import imb, iperf3, nccl_json, nccl_text, osu, perftest
from .source import Hints, Source

# Each looks through the whole file for its own output, and passes over everything else.
IMPORTERS: dict[str, Callable[[Source, Hints], Iterable[Series | Link]]] = {
    "nccl-tests": nccl_text.read,
    "nccl-tests -J": nccl_json.read,
    "OSU": osu.read,
    "iperf3 -J": iperf3.read,
    "perftest": perftest.read,
    "Intel MPI Benchmarks": imb.read,
}


def import_files(
    paths: Sequence[Path], hints: Hints
) -> tuple[list[Host], list[Series], list[Link]]:
    found: list[Series | Link] = []
    for path in paths:
        found += read_source(Source.read(path), hints)
    all_series = [item for item in found if isinstance(item, Series)]
    links = [item for item in found if isinstance(item, Link)]
    names = [host for series in all_series for host in series.hosts]
    names += [host for link in links for host in (link.sender, link.receiver)]
    return [Host(name=name) for name in dict.fromkeys(names)], all_series, links


def read_source(source: Source, hints: Hints) -> list[Series | Link]:
    found = [item for read in IMPORTERS.values() for item in read(source, hints)]
    if not found:
        raise UsageError(f"{source.path} holds no results from {', '.join(IMPORTERS)}.")
    return found
