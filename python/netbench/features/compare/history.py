"""Tracks each link and series across many runs, and finds the runs in which it changed."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ... import units
from ...checks import curves, labels
from ...grouping import grouped
from ...model.catalogue import pattern_of
from ...model.comparison import Cause
from ...model.run import Link, Run
from ...report.views import excess
from ...report.views.fabric import MAX_NAMES
from . import comparison, setup, view
from .changes import Case, evaluate
from .matching import Key, Lineage, Reading
from .renaming import renaming

# The smallest relative change that is reported.
THRESHOLD = 0.05
# A run is compared with at most this many earlier runs, going back only to the last change.
MAX_BASELINE_RUNS = 5
# With this many runs, noise is estimated from the runs themselves, and a change must exceed this
# many standard deviations.
MIN_RUNS_FOR_NOISE, MIN_DEVIATIONS = 10, 7


@dataclass(frozen=True)
class Step:
    """A change in one link or series from one run to the next."""

    #: The index of the first run that showed it.
    index: int
    is_worse: bool
    #: The results before and after. None where the measurement failed.
    old: float | None
    new: float | None


@dataclass
class Trend:
    """The results of one link or series over time."""

    key: Key
    #: The message size that is tracked. It is fixed so that a shorter sweep does not look like a
    #: drop.
    size: int | None
    #: The result by run index, in bits per second or (for latency) seconds. None where it failed.
    values: dict[int, float | None]
    note: str
    steps: list[Step] = field(default_factory=list)

    @property
    def title(self) -> str:
        return self.key.where if self.key.is_link else self.key.title


def trends(runs: Sequence[Run]) -> list[Trend]:
    """Returns a trend for each link and series that has at least one result."""
    lineages = comparison.lineages_of(runs)
    candidates = (_trend(lineage, len(lineages) * len(runs)) for lineage in lineages)
    return [trend for trend in candidates if any(trend.values.values())]


def _trend(lineage: Lineage, tests: int) -> Trend:
    items = [reading.item for reading in lineage.readings]
    sizes = [{point.bytes for point in item.points} for item in items if not isinstance(item, Link)]
    shared = set.intersection(*filter(None, sizes)) if any(sizes) else set()
    is_latency = pattern_of(lineage.key.pattern).is_latency
    size = (min if is_latency else max)(shared, default=None)

    def value(reading: Reading) -> float | None:
        if isinstance(reading.item, Link):
            return reading.item.bits_per_s or None
        metric = curves.typical_seconds if is_latency else curves.speed
        return next(
            (metric(point) or None for point in reading.item.points if point.bytes == size), None
        )

    # A link that was never tested, as in an interrupted run, has not failed.
    attempted = [
        reading for reading in lineage.readings if value(reading) or not _is_untested(reading)
    ]
    note = excess.note((item for item in items if not isinstance(item, Link)), size)
    trend = Trend(lineage.key, size, {reading.index: value(reading) for reading in attempted}, note)
    trend.steps = list(_steps(trend, attempted, tests))
    return trend


def _is_untested(reading: Reading) -> bool:
    return isinstance(reading.item, Link) and reading.item.verdict == "unknown"


def _steps(trend: Trend, readings: Sequence[Reading], tests: int) -> Iterator[Step]:
    """Yields each change in a trend.

    With too few runs to estimate their noise, it applies the same test as `compare`.
    """
    noise = _noise([value for value in trend.values.values() if value])
    baseline = list(readings[:1])
    for reading in readings[1:]:
        before = [value for earlier in baseline if (value := trend.values[earlier.index])]
        old, new = statistics.median(before) if before else None, trend.values[reading.index]
        outcome = "same" if old == new else "improvement" if new else "regression"
        if old and new:
            gain = math.log(new / old) * (-1 if pattern_of(trend.key.pattern).is_latency else 1)
            if abs(gain) <= max(THRESHOLD, MIN_DEVIATIONS * (noise or 0)):
                outcome = "same"
            elif noise is None:
                case = Case(trend.key, [trend.size] if trend.size else [], baseline, [reading])
                outcome = evaluate(case, THRESHOLD, tests).outcome
            elif gain < 0:
                outcome = "regression"
        if outcome in ("regression", "improvement"):
            yield Step(reading.index, outcome == "regression", old, new)
            baseline = []
        baseline = [*baseline, reading][-MAX_BASELINE_RUNS:]


def _noise(values: Sequence[float]) -> float | None:
    """Returns the standard deviation of the log results, or None if there are too few.

    It uses the median difference between consecutive runs, which a few real changes do not inflate.
    """
    if len(values) < MIN_RUNS_FOR_NOISE:
        return None
    differences = (abs(math.log(new / old)) for old, new in itertools.pairwise(values))
    # A difference of two runs has sqrt(2) times the deviation of one. For normal noise, its median
    # absolute value is inv_cdf(0.75) of its standard deviation.
    return statistics.median(differences) / (math.sqrt(2) * statistics.NormalDist().inv_cdf(0.75))


@dataclass(frozen=True)
class Event:
    """Everything that changed in one run."""

    run: Run
    #: For each changed result, whether it got worse, and a description.
    figures: list[tuple[bool, str]]
    setup: list[str]
    #: For each cause that appeared or ended, whether it appeared, and a description.
    causes: list[tuple[bool, str]]


def events(
    runs: Sequence[Run], all_trends: Sequence[Trend], causes: Sequence[Sequence[Cause]] = ()
) -> list[Event]:
    """Returns an event for each run that changed a result or the configuration, latest first.

    `causes` has each run's causes, if they are known.
    """
    steps = grouped((step.index, (trend, step)) for trend in all_trends for step in trend.steps)
    changed_causes = dict(enumerate(_changed_causes(runs, causes))) if causes else {}
    timeline = []
    for index, (old, new) in enumerate(itertools.pairwise(runs), 1):
        similar = grouped(
            ((step.is_worse, trend.key.pattern), (trend, step))
            for trend, step in steps.get(index, [])
        )
        results = [
            (worse, line)
            for (worse, _), group in similar.items()
            for line in _describe_steps(group)
        ]
        results += [
            (True, f"{line}: no longer measured")
            for line in _dropped_links(runs, all_trends, index)
        ]
        differences = setup.differences(old, new, renaming(old, new))
        across_hosts = grouped(((diff.what, diff.old, diff.new), diff) for diff in differences)
        configuration = [
            view.difference(first) + _and_others(len(others))
            for first, *others in across_hosts.values()
        ]
        faults = changed_causes.get(index, [])
        if results or configuration or faults:
            timeline.append(Event(new, results, configuration, faults))
    return timeline[::-1]


def _changed_causes(
    runs: Sequence[Run], causes: Sequence[Sequence[Cause]]
) -> Iterator[list[tuple[bool, str]]]:
    """Yields, for each run, the causes that appeared in it and those that it shows to be over."""
    previous: dict[str, Cause] = {}
    unresolved: dict[str, Cause] = {}
    for run, found in zip(runs, causes, strict=True):
        current = {cause.title: cause for cause in found}
        # An error, such as a dead host, can keep a run from seeing an earlier fault.
        has_error = any(cause.severity == "error" for cause in found)
        ended = [
            title
            for title, cause in unresolved.items()
            if title not in current and (not has_error or _was_measured(cause, run))
        ]
        appeared = [cause for title, cause in current.items() if title not in previous]
        yield [
            *((True, f"{cause.title}: {cause.summary}") for cause in appeared),
            *((False, f"No longer seen: {title}") for title in ended),
        ]
        unresolved = {title: cause for title, cause in unresolved.items() if title not in ended}
        unresolved |= current
        previous = current


def _was_measured(cause: Cause, run: Run) -> bool:
    """Returns whether the run has a result that did not fail on each of the cause's hosts."""
    results = [link.interfaces for link in run.links if link.bits_per_s and link.verdict != "fail"]
    results += [series.interfaces for series in run.series if series.points]
    interfaces = {name for twins in cause.interfaces for name in twins.split("+")}
    hosts = {
        host
        for result in results
        for host, names in result.items()
        if not interfaces or interfaces.intersection(names)
    }
    return bool(hosts) and hosts.issuperset(cause.hosts)


def _and_others(count: int) -> str:
    return f" (and on {units.count(count, 'more host')})" if count else ""


def _dropped_links(runs: Sequence[Run], all_trends: Sequence[Trend], index: int) -> list[str]:
    """Describes the links that were last measured in the run before `index`."""
    gone = [trend for trend in all_trends if trend.key.is_link and max(trend.values) == index - 1]
    if not any(run.links for run in runs[index:]):
        return []
    return [trend.title for trend in gone] if len(gone) <= MAX_NAMES else [_summarise(gone)]


def _summarise(group: Sequence[Trend]) -> str:
    """Summarises many trends by their number and the hosts that they all involve."""
    common = set.intersection(*({host for host, _ in trend.key.ends} for trend in group))
    what = "directions" if group[0].key.is_link else f"series of {group[0].key.pattern}"
    return f"{len(group)} {what}" + (f", all with {' and '.join(sorted(common))}" if common else "")


def _describe_steps(group: Sequence[tuple[Trend, Step]]) -> list[str]:
    """Returns a line for each step, or one summary line if there are many."""

    def old_to_new(trend: Trend, step: Step) -> str:
        sides = (
            labels.figure(trend.key.pattern, value) if value else "fails"
            for value in (step.old, step.new)
        )
        return " → ".join(sides) + (f" at {units.size(trend.size)}" if trend.size else "")

    if len(group) <= MAX_NAMES:
        return [f"{trend.title}: {old_to_new(trend, step)}" for trend, step in group]
    return [f"{_summarise([trend for trend, _ in group])}; for example {old_to_new(*group[0])}"]
