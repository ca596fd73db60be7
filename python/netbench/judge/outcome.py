"""A run's exit status."""

from ..results.model import Run

GOOD, FAILED, NOT_MEASURED, INTERRUPTED = 0, 1, 3, 130


def exit_status(run: Run) -> int:
    if run.status == "interrupted":
        return INTERRUPTED
    # A sweep is asked for figures, not for a verdict: only a missing figure counts against it.
    missing = any(series.status == "failed" for series in run.series)
    return (
        NOT_MEASURED if run.problems or missing or any(link.fault for link in run.links) else GOOD
    )
