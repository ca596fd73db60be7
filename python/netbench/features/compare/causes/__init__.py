"""Reduces all that is wrong with a run to its causes, so that each fault raises one alert.

`symptoms` collects what is wrong, `blame` assigns each symptom to a place, and `merging` joins the
places that share a cause. `docs/nightly.md` describes the result.
"""

from collections import Counter
from collections.abc import Sequence

from ....checks.findings.launch import START_CODES
from ....checks.topology import Layout
from ....checks.verdict import Verdict
from ....model.comparison import Cause, Comparison
from ....model.index import IndexedRun, indexed
from ....model.run import Run
from ....textfile import one_line
from .. import view
from .blame import Suspect, find_suspects
from .merging import merged
from .symptoms import Evidence

MAX_DIFFERENCES_LISTED = 3


def find(old: Sequence[Run], new: Run, comparison: Comparison, verdict: Verdict) -> list[Cause]:
    """Returns the causes of the failures, gaps, warnings and regressions of `new`, errors first."""
    run = indexed(new)
    evidence = Evidence(old, run, comparison, verdict)
    suspects = merged(find_suspects(evidence), evidence)
    causes = [_cause(suspect, comparison) for suspect in suspects]
    if verdict.outcome == "incomplete" or run.status != "complete":
        _account_for_gaps(run, verdict, causes)
    return sorted(
        causes, key=lambda cause: (cause.severity != "error", not cause.hosts, cause.hosts)
    )


def _cause(suspect: Suspect, comparison: Comparison) -> Cause:
    leading = suspect.leading
    counts = Counter(symptom.code for symptom in suspect.symptoms)
    others = f" (and {counts[leading.code] - 1:,} more like it)" if counts[leading.code] > 1 else ""
    sentences = [f"{one_line(leading.text).rstrip('.')}{others}."]
    if also := dict.fromkeys(clue.code for clue in suspect.clues if clue.code != leading.code):
        sentences.append(f"Also: {', '.join(also)}.")
    if changed := [entry for entry in comparison.setup if entry.host in suspect.hosts]:
        listed = map(view.difference, changed[:MAX_DIFFERENCES_LISTED])
        sentences.append(f"Changed: {'; '.join(listed)}.")
    is_error = any(symptom.is_error for symptom in suspect.symptoms)
    return Cause(
        code=leading.code,
        severity="error" if is_error else "warning",
        hosts=list(suspect.hosts),
        interfaces=list(suspect.interfaces),
        summary=" ".join(sentences),
    )


def _account_for_gaps(run: IndexedRun, verdict: Verdict, causes: list[Cause]) -> None:
    """Adds a cause for an incomplete run, unless one of `causes` is why it is incomplete."""
    if run.status == "complete":
        untested = [port.key for port in run.derived(Layout).faster_untested()]
        for cause in causes if run.reachability and not run.problems else []:
            if any(host in cause.hosts and name in cause.interfaces for host, name in untested):
                cause.severity = "error"
        if any(cause.severity == "error" for cause in causes):
            return
    elif run.status == "failed" and any(cause.code in START_CODES for cause in causes):
        return
    reason = verdict.headline if verdict.outcome == "incomplete" else " ".join(verdict.details)
    causes.append(Cause(code="incomplete", severity="error", summary=one_line(reason)))
