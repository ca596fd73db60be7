"""`compare`: loads the old and new runs, applies the filters and compares them."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import msgspec

from ... import store
from ...errors import UsageError
from ...model.comparison import Comparison
from ...model.run import Link, Run, Scenario, Series
from ...options.shared import FilterOptions
from ...report.redaction import redacted
from ...store import references
from .. import registry
from . import baseline, causes, comparison
from .options import CompareOptions

Reference = Run | str | os.PathLike[str]
Side = Reference | Sequence[Reference]


class Compared(NamedTuple):
    #: The runs, with only the interfaces and transports that were compared.
    old: list[Run]
    new: list[Run]
    result: Comparison


def run(
    old: Side | None, new: Side | None, options: CompareOptions, redact: bool = False
) -> Compared:
    """Compares two sets of runs. Without arguments, compares `latest` with the run before it."""
    before, unfiltered = _load_sides(old, new, options.results)
    sides = [[narrowed(run, options) for run in side] for side in (before, unfiltered)] + [
        unfiltered
    ]
    if redact:
        runs = iter(redacted([run for side in sides for run in side]))
        sides = [[next(runs) for _ in side] for side in sides]
    before, after, unfiltered = sides
    result = comparison.compare(before, after, options.threshold, _is_last_good(old))
    # Gaps are found in the unfiltered runs, or a filtered-out link would be reported as missing.
    comparison.record_gaps(result, unfiltered)
    if result.last_good:
        newest = _without_other_interfaces(after[-1], options)
        result.causes = causes.find(before, newest, result, registry.verdict_of(unfiltered[-1]))
    return Compared(before, after, result)


def _load_sides(old: Side | None, new: Side | None, folder: Path) -> tuple[list[Run], list[Run]]:
    if old is None:
        old, new = references.last_two(folder)
    new = "latest" if new is None else new
    if _is_last_good(old):
        after = _load(new, folder)
        before = _baseline(after, folder)
    else:
        before, after = _load(old, folder), _load(new, folder)
    if not after or not (before or _is_last_good(old)):
        raise UsageError("Each side of a comparison needs at least one run.")
    # With `compare NAME`, the latest run may itself have that name.
    return [run for run in before if run not in after] or before, after


def narrowed(run: Run, options: FilterOptions) -> Run:
    """Returns a copy of the run with only the results that match `--iface` and `--transport`."""
    transports = [transport.name for transport in options.transport]

    def is_wanted(item: Series | Link | Scenario) -> bool:
        names = [name for host_interfaces in item.interfaces.values() for name in host_interfaces]
        return _is_selected(names, options) and item.transport in (transports or [item.transport])

    # An imported run names no interfaces. The filters choose what to compare it with.
    if run.is_imported:
        return run
    series, links = list(filter(is_wanted, run.series)), list(filter(is_wanted, run.links))
    scenarios = list(filter(is_wanted, run.scenarios))
    return msgspec.structs.replace(run, series=series, links=links, scenarios=scenarios)


def _without_other_interfaces(run: Run, options: FilterOptions) -> Run:
    """Returns a copy without the findings and probes that `--iface` leaves out."""
    findings = [
        finding
        for finding in run.findings
        if not finding.interface or _is_selected([finding.interface], options)
    ]
    probes = [
        probe
        for probe in run.reachability
        if _is_selected([name for _, name in probe.ports], options)
    ]
    return msgspec.structs.replace(run, findings=findings, reachability=probes)


def _is_selected(interfaces: Sequence[str], options: FilterOptions) -> bool:
    globs = [selector.glob for selector in options.iface]
    return not globs or any(fnmatchcase(name, glob) for name in interfaces for glob in globs)


def _is_last_good(old: Side | None) -> bool:
    return old == references.LAST_GOOD


def _baseline(new: list[Run], folder: Path) -> list[Run]:
    """Returns the most recent good runs of the same kind and on the same hosts as `new`."""
    earlier = store.load_readable(references.earlier_runs_of_job(new[-1], folder) if new else [])
    return baseline.good_runs(run for _, run in earlier if run not in new)[
        -baseline.MAX_BASELINE_RUNS :
    ]


def _load(side: Side, folder: Path) -> list[Run]:
    # Convert the public API's subclass, which would not equal the same run loaded from its file.
    if isinstance(side, Run):
        return [Run(**msgspec.structs.asdict(side))]
    if isinstance(side, str | os.PathLike):
        return [stored.run for stored in references.load(side, folder)]
    return [run for reference in side for run in _load(reference, folder)]
