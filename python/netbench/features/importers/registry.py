"""Converts other tools' output to a run. To add a tool, add a module and a row of `IMPORTERS`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UsageError
from ...model.inventory import Host
from ...model.run import UNNAMED_HOSTS, Link, Series
from . import (
    imb,
    iperf2,
    iperf3_json,
    iperf3_text,
    nccl_json,
    nccl_rows,
    nccl_text,
    nvbandwidth_json,
    nvbandwidth_text,
    osu,
    p2p_sample,
    perftest,
    perftest_text,
    qperf,
    ucx,
)
from .measurements import Omission, Result
from .source import Hints, Source

# Limits for one file, which bound the memory that the run and its HTML report take.
MAX_TESTS, MAX_POINTS = 5_000, 25_000
# In the report, a series takes as much memory as 30 points, and a point as much as 10 rounds.
POINTS_PER_SERIES, ROUNDS_PER_POINT = 30, 10


class Importer(NamedTuple):
    tool: str
    #: Searches the whole file for this tool's output, and ignores everything else.
    read: Callable[[Source, Hints], Iterable[Result]]
    #: `read` is only called if the file contains one of these strings.
    markers: tuple[str, ...]


IMPORTERS = (
    Importer("iperf3", iperf3_text.read, ("s/sec", "iperf3: ", "Connecting to host")),
    Importer("iperf3", iperf3_json.read, ('"iperf 3', '"connected"', '"intervals"')),
    Importer("iperf 2", iperf2.read, ("s/sec", " connected with ", ",0.0-", ",0.0,")),
    Importer("nccl-tests", nccl_text.read, ("busbw", *map(" {} ".format, nccl_rows.TYPES))),
    Importer("nccl-tests", nccl_json.read, ('"nccl_version"',)),
    Importer("perftest", perftest_text.read, ("BW Test", "Latency Test", "#iterations")),
    Importer("perftest", perftest.read_json, ("MsgSize",)),
    Importer("qperf", qperf.read, ("_bw:", "_lat:", "_mr:")),
    Importer("ucx_perftest", ucx.read, ("# iterations", "overall_lat")),
    Importer("OSU", osu.read, ("# OSU MPI",)),
    Importer("Intel MPI Benchmarks", imb.read, (" MPI Benchmark", "# Benchmarking ")),
    Importer("nvbandwidth", nvbandwidth_text.read, ("(column)", "nvbandwidth V", "_memcpy_")),
    Importer("nvbandwidth", nvbandwidth_json.read, ('"nvbandwidth"',)),
    Importer(p2p_sample.TOOL, p2p_sample.read, ("abled Bandwidth", "abled Latency", "(Peer-to-")),
)


class Imported(NamedTuple):
    hosts: list[Host]
    series: list[Series]
    links: list[Link]
    #: The errors of failed and cut-off tests, from files that also have results.
    errors: list[UsageError]
    not_checked: list[str]


def import_files(paths: Sequence[Path], hints: Hints) -> Imported:
    results = [result for path in paths for result in read_source(Source.read(path), hints)]
    all_series = [result for result in results if isinstance(result, Series)]
    links = [result for result in results if isinstance(result, Link)]
    names = [host for series in all_series for host in series.hosts]
    names += [host for link in links for host in link.hosts if host not in UNNAMED_HOSTS]
    errors = [result for result in results if isinstance(result, UsageError)]
    omitted = dict.fromkeys(result.what for result in results if isinstance(result, Omission))
    hosts = [Host(name=name) for name in dict.fromkeys(names)]
    return Imported(hosts, all_series, links, errors, list(omitted))


def read_source(source: Source, hints: Hints) -> list[Result]:
    """Returns the results of every test in the file. Raises if none of them is usable."""
    results: list[Result] = []
    points = 0
    for importer in IMPORTERS:
        if not source.contains(*importer.markers):
            continue
        for result in importer.read(source, hints):
            results.append(result)
            if isinstance(result, Series):
                rounds = sum(len(point.rounds) // ROUNDS_PER_POINT for point in result.points)
                # A copy between GPUs is only a cell of a matrix.
                points += (0 if result.copy else POINTS_PER_SERIES) + len(result.points) + rounds
            _check_limits(source, len(results), points)
    if not results:
        tools = ", ".join(dict.fromkeys(importer.tool for importer in IMPORTERS))
        raise UsageError(f"{source.path} contains no results from {tools}.")
    errors = [result for result in results if isinstance(result, UsageError)]
    if any(isinstance(result, Series | Link) for result in results):
        return results
    if errors:
        raise errors[0]
    omitted = "; ".join(result.what for result in results if isinstance(result, Omission))
    raise UsageError(f"{source.path} has no result that can be imported. Not checked: {omitted}.")


def _check_limits(source: Source, tests: int, points: int) -> None:
    if tests > MAX_TESTS or points > MAX_POINTS:
        limit = f"{MAX_TESTS:,} tests" if tests > MAX_TESTS else f"{MAX_POINTS:,} data points"
        raise UsageError(f"{source.path} has over {limit}, too many for one run. Split the file.")
