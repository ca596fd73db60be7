"""Prometheus' text format, for node_exporter's textfile collector. `docs/nightly.md` lists it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from ...checks import curves, labels, link_verdicts, verdict
from ...checks.ceilings import line_rate
from ...model import comparison
from ...model.catalogue import pattern_of
from ...model.run import Link, Run, Scenario, Series, Verdict
from ...model.scenarios import ScenarioVerdict
from ...store.history import parse_start_time
from ...textfile import printable
from ..views.run import Report

# All are gauges. Prometheus' base unit for data is the byte, so rates are not in bits here.
METRICS = {
    "run_timestamp_seconds": "When the run started.",
    "run_duration_seconds": "How long the run took.",
    "run_ok": "1 if the run did all that was asked and nothing failed.",
    "run_outcome": "1 for the run's outcome: pass, fail, incomplete or measured.",
    "findings": "How many findings the run has of this code, on this host and interface.",
    "link_verdict": "1 for the verdict on this direction: pass, fail or unknown.",
    "link_bytes_per_second": "The payload rate of one direction of a link.",
    "link_both_ways_bytes_per_second": "Its rate while the other direction was loaded too.",
    "link_ceiling_bytes_per_second": "The payload rate that healthy hardware would deliver.",
    "link_ceiling_ratio": "The link's rate as a share of its ceiling.",
    "link_round_trip_seconds": "The shortest round trip that TCP saw on this direction.",
    "interface_mtu_bytes": "The MTU of an interface that has a link.",
    "interface_speed_bytes_per_second": "The line rate of an interface that has a link.",
    "series_status": "1 for what became of this series: ok, skipped or failed.",
    "series_latency_seconds": "The time of one operation at the series' smallest size.",
    "series_peak_bytes_per_second": "The series' peak rate. For a collective, bus bandwidth.",
    "series_lost_ratio": "The share of datagrams that were lost, at the peak rate.",
    "scenario_verdict": "1 for the verdict on this scenario: pass, warn, fail or unknown.",
    "scenario_bytes_per_second": "The scenario's rate.",
    "scenario_ceiling_bytes_per_second": "The rate that a healthy network would give it.",
    "scenario_fairness_ratio": "Jain's index of its flows' rates.",
    "scenario_round_trip_seconds": "A round trip between the pair that load slows most.",
    "compare_timestamp_seconds": "When the newest of the compared runs started.",
    "compare_baseline_runs": "How many runs it was held against.",
    "compare_changes": "How many figures have this outcome.",
    "compare_gone": "How many links, series and scenarios of the baseline now have no figure.",
    "compare_regression": "1 if this figure is clearly slower than before, or has gone.",
    "compare_speed_change_ratio": "This figure's change in speed, where -0.08 is 8% slower.",
    "cause": "1 for each cause of a failure, a gap, a warning or a regression.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Labels = dict[str, str]
# A key of METRICS, its labels and its value. A sample whose value is None is left out.
Sample = tuple[str, Labels, float | None]


def of_reports(reports: Sequence[Report]) -> str:
    """Returns the metrics of each job's newest run, since a gauge has only one current value."""
    in_order = sorted(reports, key=lambda report: parse_start_time(report.run.started))
    newest = {tuple(_job(report.run).values()): report for report in in_order}
    return _exposition(sample for report in newest.values() for sample in _run(report))


def of_comparison(result: comparison.Comparison) -> str:
    return _exposition(_comparison(result))


def _exposition(samples: Iterable[Sample]) -> str:
    lines: dict[str, list[str]] = {name: [] for name in METRICS}
    seen: Counter[tuple[str, str]] = Counter()
    for name, tags, value in samples:
        pairs = ",".join(f'{k}="{printable(v).translate(_ESCAPES)}"' for k, v in tags.items() if v)
        # An imported file can hold one test several times, and a repeat would spoil the scrape.
        seen[name, pairs] += 1
        pairs += f',repeat="{seen[name, pairs]}"' if seen[name, pairs] > 1 else ""
        if value is not None:
            lines[name].append(f"netbench_{name}{{{pairs}}} {float(value):.15g}\n")
    return "".join(
        f"# HELP netbench_{name} {METRICS[name]}\n# TYPE netbench_{name} gauge\n"
        + "".join(metric_lines)
        for name, metric_lines in lines.items()
        if metric_lines
    )


def _job(run: Run) -> Labels:
    """Returns the labels that distinguish this job's metrics from another job's."""
    return {"kind": run.kind, "name": run.name or "", "cluster": labels.cluster(run)}


def _states(
    name: str, tags: Labels, label: str, states: Iterable[str], current: str
) -> list[Sample]:
    """Returns a sample for every state, 1 for the current one, so that graphs have no gaps."""
    return [(name, tags | {label: state}, state == current) for state in states]


def _bytes(bits: float | None) -> float | None:
    return None if bits is None else bits / 8


def _run(report: Report) -> Iterator[Sample]:
    run, result, job = report.run, report.verdict, _job(report.run)
    yield "run_timestamp_seconds", job, parse_start_time(run.started).timestamp()
    yield "run_duration_seconds", job, run.seconds
    yield "run_ok", job, result.ok
    yield from _states("run_outcome", job, "outcome", get_args(verdict.Outcome), result.outcome)
    counts = Counter((f.code, f.severity, f.host or "", f.interface or "") for f in run.findings)
    for values, count in counts.items():
        tags = dict(zip(("code", "severity", "host", "interface"), values, strict=True))
        yield "findings", job | tags, count
    for link in run.links:
        yield from _link(job, link)
    yield from _interfaces(job, run)
    for series in run.series:
        yield from _series(job, series)
    for scenario in run.scenarios:
        yield from _scenario(job, scenario)


def _link(job: Labels, primary: Link) -> Iterator[Sample]:
    ends = job | {"from": primary.sender, "to": primary.receiver}
    for end, host in zip(("from", "to"), primary.hosts, strict=True):
        ends[f"{end}_interface"] = "+".join(primary.interfaces.get(host, ()))
    # The same link's result over another transport has a rate but no verdict.
    for link in filter(None, (primary, primary.tcp, primary.rdma)):
        tags = ends | {"transport": link.transport}
        if link is primary:
            yield from _states("link_verdict", tags, "verdict", get_args(Verdict), link.verdict)
            yield "link_round_trip_seconds", tags, link_verdicts.idle_round_trip(link)
        ceiling = link.ceiling.bits_per_s if link.ceiling else None
        yield "link_bytes_per_second", tags, _bytes(link.bits_per_s)
        yield "link_both_ways_bytes_per_second", tags, _bytes(link.both_ways_bits_per_s)
        yield "link_ceiling_bytes_per_second", tags, _bytes(ceiling)
        yield "link_ceiling_ratio", tags, link.share_of_ceiling


def _interfaces(job: Labels, run: Run) -> Iterator[Sample]:
    linked = {port for probe in run.reachability for port in probe.ports}
    for host in run.hosts:
        for interface in (each for each in host.interfaces if (host.name, each.name) in linked):
            tags = job | {"host": host.name, "interface": interface.name}
            yield "interface_mtu_bytes", tags, interface.mtu
            yield "interface_speed_bytes_per_second", tags, _bytes(line_rate(host, interface))


def _place(item: Series | Scenario) -> Labels:
    interfaces = labels.interface_names(item.hosts, item.interfaces)
    return {"hosts": ",".join(item.hosts), "interfaces": interfaces, "transport": item.transport}


def _series(job: Labels, series: Series) -> Iterator[Sample]:
    variant = (
        labels.variant(series.in_place, series.cuda_graph, series.copy) + " as a job" * series.job
    )
    how = {"ranks": str(series.ranks), "dtype": series.dtype or "", "device": series.device}
    tags = job | _place(series) | {"pattern": series.pattern, "variant": variant.strip()} | how
    yield from _states("series_status", tags, "status", ("ok", "skipped", "failed"), series.status)
    if not series.points:
        return
    pattern, first = pattern_of(series.pattern), series.points[0]
    for statistic in () if pattern.streaming else ("p50", "mean", "p99"):
        which = {"size_bytes": str(first.bytes), "statistic": statistic}
        yield "series_latency_seconds", tags | which, getattr(first.seconds, statistic)
    peak = curves.reported_point(series)
    yield "series_peak_bytes_per_second", tags, _bytes(curves.speed(peak))
    yield "series_lost_ratio", tags, peak.lost


def _scenario(job: Labels, scenario: Scenario) -> Iterator[Sample]:
    tags = job | _place(scenario) | {"scenario": scenario.name}
    yield from _states(
        "scenario_verdict", tags, "verdict", get_args(ScenarioVerdict), scenario.verdict
    )
    ceiling = scenario.ceiling.bits_per_s if scenario.ceiling else None
    yield "scenario_bytes_per_second", tags, _bytes(scenario.bits_per_s)
    yield "scenario_ceiling_bytes_per_second", tags, _bytes(ceiling)
    yield "scenario_fairness_ratio", tags, scenario.fairness
    for load, spread in {"idle": scenario.idle_seconds, "loaded": scenario.loaded_seconds}.items():
        for statistic in ("p50", "p99") if spread else ():
            which = {"load": load, "statistic": statistic}
            yield "scenario_round_trip_seconds", tags | which, getattr(spread, statistic)


def _comparison(result: comparison.Comparison) -> Iterator[Sample]:
    job = {"kind": result.kind, "name": result.name or "", "cluster": result.cluster}
    yield "compare_timestamp_seconds", job, parse_start_time(result.started).timestamp()
    yield "compare_baseline_runs", job, len(result.old)
    yield "compare_gone", job, len(result.gone)
    counts = Counter(change.outcome for change in result.changes)
    for name in get_args(comparison.Outcome):
        yield "compare_changes", job | {"outcome": name}, counts[name]
    for change in result.changes:
        what = {"where": change.where, "transport": change.transport, "pattern": change.pattern}
        sizes = "-".join(map(str, dict.fromkeys(change.sizes or ())))
        tags = job | what | {"variant": change.variant or "", "size_bytes": sizes}
        yield "compare_regression", tags, change.outcome == "regression"
        yield "compare_speed_change_ratio", tags, change.change
    for cause in result.causes:
        place = {"host": ",".join(cause.hosts), "interface": ",".join(cause.interfaces)}
        what = {"code": cause.code, "severity": cause.severity, "summary": cause.summary}
        yield "cause", job | place | what, 1
