"""Judges each of a job's runs as `compare last-good` did, for the history page."""

from collections.abc import Sequence
from typing import NamedTuple

from ...checks.findings.launch import START_CODES
from ...checks.verdict import FAILED, Verdict
from ...grouping import grouped
from ...model.comparison import Cause
from ...model.run import Run
from ..registry import verdict_of
from . import baseline, causes, comparison
from .history import THRESHOLD


class Night(NamedTuple):
    run: Run
    #: The run's own verdict, unless that is ok and the run is worse than the good runs before it.
    verdict: Verdict
    causes: Sequence[Cause] = ()


def judge_last(runs: Sequence[Run], count: int) -> list[Night]:
    """Judges the last `count` of `runs`, which are oldest first. Any may be in a baseline."""
    jobs = grouped((_job(run), run) for run in runs)
    good_ids = {id(run) for job in jobs.values() for run in baseline.good_runs(job)}
    good: dict[object, list[Run]] = {job: [] for job in jobs}
    nights = []
    for index, run in enumerate(runs):
        earlier = good[_job(run)]
        if index >= len(runs) - count:
            nights.append(_judge(earlier[-baseline.MAX_BASELINE_RUNS :], run))
        if id(run) in good_ids:
            earlier.append(run)
    return nights


def _job(run: Run) -> object:
    unreachable = (finding.host for finding in run.findings if finding.code in START_CODES)
    return run.kind, frozenset((*(host.name for host in run.hosts), *unreachable))


def _judge(good: Sequence[Run], run: Run) -> Night:
    verdict, result = verdict_of(run), comparison.compare(good, [run], THRESHOLD, as_baseline=True)
    found = causes.find(good, run, result, verdict)
    if verdict.ok and result.regressions:
        headline = f"Worse than the last good runs: {'; '.join(cause.title for cause in found)}."
        verdict = Verdict("fail", "REGRESSION", headline, FAILED, (f"Taken alone: {verdict}",))
    return Night(run, verdict, found)
