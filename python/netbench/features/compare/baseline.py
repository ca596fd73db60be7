"""Selects the earlier runs that can serve as a baseline. `docs/nightly.md` gives the rules."""

from collections.abc import Iterable, Sequence

from ...model.codes import Reason
from ...model.comparison import Change
from ...model.run import Run
from .. import registry
from .comparison import compare

# The baseline is the latest good runs, up to this many.
MAX_BASELINE_RUNS = 5
# A run that is slower by more than this does not join the baseline. It is far below any usual
# --threshold, or a series of small slowdowns would lower the baseline without being reported.
MAX_DRIFT = 0.01


def good_runs(history: Iterable[Run]) -> list[Run]:
    """Returns the healthy runs that were no worse than the good runs before them.

    `history` holds the runs of one command on one set of hosts, oldest first.
    """
    good: list[Run] = []
    regressed: set[object] = set()
    for run in filter(is_healthy, history):
        if good and not _warnings(run) <= _warnings(good[-1]):
            continue
        changes = [
            change
            for earlier in _reference_sets(good)
            for change in compare(earlier, [run], MAX_DRIFT, as_baseline=True).changes
        ]
        regressed |= {
            _measurement_id(change) for change in changes if change.outcome == "regression"
        }
        # After a clear regression, a run that is still slower stays out of the baseline even if
        # noise makes its own comparison inconclusive.
        if not any(
            _measurement_id(change) in regressed and _is_slower(change) for change in changes
        ):
            good.append(run)
            regressed.clear()
    return good


def is_healthy(run: Run) -> bool:
    """Returns whether a run is complete, has results and has no failures.

    A pass is not required: a link with no known ceiling cannot pass, but its rate can be tracked.
    """
    is_complete = run.status == "complete" and not run.problems
    return (
        is_complete
        and not registry.has_failure(run)
        and any([*run.links, *(series.points for series in run.series)])
        and all(link.bits_per_s and link.reason_code != Reason.LINK_BUSY for link in run.links)
        and not any(scenario.fault for scenario in run.scenarios)
        and not any(series.status == "failed" for series in run.series)
    )


def _warnings(run: Run) -> set[tuple[str, str | None]]:
    return {(each.code, each.host) for each in run.findings if each.severity == "warning"}


def _reference_sets(good: Sequence[Run]) -> list[Sequence[Run]]:
    """Returns the sets of runs to compare with: the latest good runs, and the very first.

    The first run reveals a slow drift that the latest ones have followed.
    """
    # With a single good run the two sets are equal, so only one is returned.
    return [good[-MAX_BASELINE_RUNS:], good[:1]][: min(len(good), 2)]


def _measurement_id(change: Change) -> object:
    return change.where, change.transport, change.pattern, change.variant, change.sizes


def _is_slower(change: Change) -> bool:
    return change.outcome == "regression" or (change.change or 0) < -MAX_DRIFT
