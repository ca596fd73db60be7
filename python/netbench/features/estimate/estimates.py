"""Estimates a job's communication time on each link and transport that a run measured."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ... import units
from ...checks import curves, labels
from ...grouping import grouped
from ...model.catalogue import ALLGATHER, Library, pattern_of, transport_of
from ...model.estimate import Estimate, Estimates, Operations, ParallelJob
from ...model.run import Ceiling, Run, Series
from ...plan.series import DEFAULT_SIZES
from . import answer, next_sweep, other_speeds, timing
from .operations import operations_of
from .options import EstimateOptions
from .other_speeds import Measured, OtherLink

# The start of the note that names the patterns that a run did not measure at all.
NO_RESULTS = "The run has no"


def patterns_of(job: ParallelJob) -> list[str]:
    """Returns the patterns that a sweep must measure to estimate this job."""
    return list(dict.fromkeys(operations.pattern for operations in operations_of(job, 2)))


def missing_patterns(job: ParallelJob, measured: Collection[str]) -> list[str]:
    """Returns the job's patterns that cannot be timed from the measured ones."""
    return [name for name in patterns_of(job) if not timing.can_time(name, measured)]


def estimate(run: Run, job: ParallelJob, options: EstimateOptions) -> Estimates:
    """Returns an estimate for each link and transport of `run`, with notes on what is missing."""
    requested = [transport.name for transport in options.transport]
    usable = usable_series(run)
    ran = [series for series in usable if series.status != "skipped"]
    measured, notes, gaps = _estimate_groups(run, job, ran)
    if not measured and not notes:
        absent = missing_patterns(job, {series.pattern for series in ran})
        gaps = [f"{NO_RESULTS} {' or '.join(absent)} results."] if absent else gaps
    if not measured or requested:
        skipped = (series for series in usable if series.status == "skipped")
        notes += [f"{series.transport} was skipped: {series.reason}" for series in skipped]
    sweep = next_sweep.command(
        run,
        next_sweep.ALL_PATTERNS,
        requested or [series.transport for series in ran],
        options.given,
    )
    result = Estimates(
        estimates=[each.estimate for each in measured],
        job=job,
        run=labels.run_label(run),
        notes=list(dict.fromkeys(notes + gaps)),
        sweep=sweep if gaps or not measured else None,
    )
    if measured and options.expect:
        _add_other_speeds(result, measured[0], options.expect)
    return result


def usable_series(run: Run) -> list[Series]:
    """Returns the series whose link and transport could carry a job."""
    # Shared memory within a host would always come out fastest, but cannot carry a multi-host job.
    between_hosts = [series for series in run.series if len(series.hosts) != 1]
    candidates = between_hosts if between_hosts and run.kind == "sweep" else run.series
    return [series for series in candidates if not transport_of(series.transport).datagrams]


def _estimate_groups(
    run: Run, job: ParallelJob, ran: Sequence[Series]
) -> tuple[list[Measured], list[str], list[str]]:
    """Returns the estimates, most relevant first, and the notes on failures and on gaps."""
    patterns = patterns_of(job)
    related = {*patterns, *(name for own in patterns for name in timing.SUBSTITUTES.get(own, ()))}
    groups = grouped((_group_key(series), series) for series in ran if series.pattern in related)
    measured, failures = [], []
    gaps: list[str] = []
    for group in groups.values():
        by_pattern = _series_by_pattern(group, job)
        missing = missing_patterns(job, by_pattern)
        failed = [
            series
            for series in group
            if series.status == "failed" and (missing or series.pattern in patterns)
        ]
        failures += [
            f"{_label(series)}: {series.pattern} failed: {series.reason}" for series in failed
        ]
        # One failed pair rules out the whole group, since a pipeline may have to cross that pair.
        # Only the allgather of the logits, a small part of a token's time, may have failed.
        is_ruled_out = any(job.per == "step" or each.pattern != ALLGATHER.name for each in failed)
        if not missing and not is_ruled_out:
            measured.append(_estimate_group(run, job, group, by_pattern))
            for operations in measured[-1].estimate.calls:
                gaps += _coverage_gaps(operations, by_pattern)
        elif not failed:
            gaps += [f"{_label(group[0])} has no {name} results." for name in missing]
    return sorted(measured, key=lambda each: _relevance(each.estimate)), failures, gaps


def _add_other_speeds(result: Estimates, base: Measured, line_rates: Sequence[float]) -> None:
    """Adds an estimate for each line rate, modelled from `base`, or a note on why there is none."""
    if not base.ceiling:
        result.notes.insert(
            0,
            "No other speed was modelled, because the measured link has no known line rate. Choose "
            "a link with --iface, or give its line rate to sweep or import with --expect.",
        )
        return
    links = (OtherLink(base.ceiling, rate) for rate in line_rates)
    modelled = [other_speeds.model(base, link, result.job) for link in links]
    result.estimates += modelled
    result.answer = answer.answer(base.estimate, modelled, result.job)
    sources = timing.sources(base.estimate.calls, base.by_pattern)
    result.notes[:0] = [
        _unfilled_link(series, base.ceiling)
        for series in sources
        if not other_speeds.is_link_bound(series, base.ceiling)
    ]


def _unfilled_link(series: Series, ceiling: Ceiling) -> str:
    share = units.percent(curves.peak_rate(series) / ceiling.bits_per_s)
    advice = "Sweep larger sizes to see if it fills this one."
    if curves.levels_off(series) or series.points[-1].bytes >= DEFAULT_SIZES[-2]:
        advice = "netbench verify shows if the link is at fault."
    return (
        f"{series.transport} {series.pattern} reached only {share} of this link's ceiling, so a "
        f"faster link may gain nothing. {advice}"
    )


def _group_key(series: Series) -> object:
    """Returns the key that groups series into one estimate.

    All pairs of hosts on one network share a key, since a pipeline crosses them in turn.
    """
    is_pipeline_hop = (
        series.interfaces and series.hosts[1:] and not pattern_of(series.pattern).is_collective
    )
    hosts = () if is_pipeline_hop else tuple(series.hosts)
    method = series.transport, series.ranks, series.job, series.cuda_graph, series.device
    return hosts, _interface_names(series), method


def _interface_names(series: Series) -> frozenset[str]:
    return frozenset(name for names in series.interfaces.values() for name in names)


def _label(series: Series) -> str:
    return f"{series.transport} {labels.place(series.hosts, series.interfaces)}".strip()


def _series_by_pattern(group: Sequence[Series], job: ParallelJob) -> dict[str, Series]:
    """Returns the most suitable series for each pattern.

    An imported file can have a series for each data type and reduction operator.
    """

    def preference(series: Series) -> tuple[bool, bool, int]:
        return "operator" not in series.details, series.dtype == job.dtype, len(series.points)

    measured = (series for series in group if series.status == "ok" and series.points)
    return {series.pattern: series for series in sorted(measured, key=preference)}


def _estimate_group(
    run: Run, job: ParallelJob, group: Sequence[Series], by_pattern: Mapping[str, Series]
) -> Measured:
    """Returns the estimate for one link and transport. A pipeline is timed by its slowest pair."""
    first = group[0]
    if pattern_of(first.pattern).is_collective:
        return _build_estimate(run, job, by_pattern, first, first.hosts, first.ranks)
    # A pipeline has a stage on every host of the network, even if the sweep sampled only some.
    used = [link.interfaces for link in run.links] + [series.interfaces for series in run.series]
    ends = (end for interfaces in used for end in interfaces.items())
    on_network = [host for host, names in ends if _interface_names(first).intersection(names)]
    hosts = list(dict.fromkeys(first.hosts + (on_network if first.hosts[1:] else [])))
    by_pair = (
        _build_estimate(run, job, {pair.pattern: pair}, pair, hosts, max(2, len(hosts)))
        for pair in group
        if pair.points
    )
    return max(by_pair, key=lambda candidate: candidate.estimate.seconds)


def _build_estimate(
    run: Run,
    job: ParallelJob,
    by_pattern: Mapping[str, Series],
    source: Series,
    hosts: list[str],
    ranks: int,
) -> Measured:
    """Times the job's operations, and labels the result with the link and transport of `source`."""
    ceiling = other_speeds.ceiling_of(run, source)
    timed = Estimate(
        transport=source.transport,
        interfaces=source.interfaces,
        seconds=0,
        extrapolated=False,
        line_bits_per_s=other_speeds.line_rate(ceiling) if ceiling else None,
        hosts=hosts,
        ranks=ranks,
        job=source.job,
        cuda_graph=source.cuda_graph,
        calls=[timing.with_time(each, by_pattern) for each in operations_of(job, ranks)],
    )
    return Measured(timing.with_totals(timed, job), by_pattern, ceiling)


def _coverage_gaps(operations: Operations, by_pattern: Mapping[str, Series]) -> Iterator[str]:
    """Yields a note for each gap in the results that a sweep of the default sizes would fill."""
    if not (series := by_pattern.get(operations.pattern)):
        basis = " and ".join(timing.shares_of(operations.pattern, by_pattern))
        yield f"Where {operations.pattern} was not measured, it is estimated from {basis}."
        return
    first, last = series.points[0].bytes, series.points[-1].bytes
    # A sweep rounds sizes down to whole chunks, so it may end just below the largest default size.
    stops_early = last < DEFAULT_SIZES[-2] and not (series.thinned or curves.levels_off(series))
    if operations.bytes < first or (operations.bytes > last and stops_early):
        sizes = " to ".join(dict.fromkeys(map(units.size, (first, last))))
        yield f"{operations.pattern} was measured only at {sizes}, so it may be overestimated."


def _relevance(candidate: Estimate) -> tuple[int, bool, float]:
    """Returns a sort key: most hosts first, then libraries that PyTorch uses, then the fastest."""
    is_used_by_pytorch = transport_of(candidate.transport).library in (Library.NCCL, Library.TORCH)
    return -len(candidate.hosts), not is_used_by_pytorch, candidate.seconds
