"""Finds what changed between runs by more than noise. `docs/comparing.md` gives the method."""

from collections.abc import Sequence

from ... import units
from ...checks import labels
from ...checks.curves import format_offered_rate
from ...model.codes import RATE_LIMIT, Reason
from ...model.comparison import MISSING, Comparison, Outcome
from ...model.run import Link, Run, Series
from .. import registry
from . import changes, degradations, scenarios, setup
from .matching import Key, Lineage, Reading, match_across_runs
from .renaming import Renaming, renaming

OUTCOMES_BY_SEVERITY: Sequence[Outcome] = ("regression", "improvement", "inconclusive", "same")
# Failures that the measured rate already shows, so --threshold decides whether they matter.
_RATE_FAILURES = (Reason.SLOW, Reason.RATE_LIMITED, Reason.TWIN_IDLE)
_SELECTING_OPTIONS = ("hosts", "hostfile", "iface", "pairs", "transport")


def lineages_of(runs: Sequence[Run]) -> list[Lineage]:
    """Groups the same link or series across runs, under the names that the last run uses."""
    return match_across_runs(runs, [renaming(run, runs[-1]) for run in runs])


def compare(
    old: Sequence[Run], new: Sequence[Run], threshold: float, as_baseline: bool = False
) -> Comparison:
    """Compares the new runs with the old ones.

    With `as_baseline`, `old` may be empty, and a measurement that only `old` has is a regression.
    So is a lower MTU or link speed, and a much longer round trip.
    """
    old_labels, new_labels = (list(map(labels.run_label, side)) for side in (old, new))
    result = Comparison(old=old_labels, new=new_labels, threshold=threshold, last_good=as_baseline)
    result.started, result.kind, result.name = new[-1].started, new[-1].kind, new[-1].name
    result.cluster = labels.cluster(new[-1])
    if not old:
        return result
    names = renaming(old[-1], new[-1])
    result.notes, result.setup = names.notes(), list(setup.differences(old[-1], new[-1], names))
    result.notes += setup.mixed_containers("old", old) + setup.mixed_containers("new", new)
    cases: list[changes.Case] = []
    lineages = lineages_of([*old, *new])
    for lineage in lineages:
        before = [reading for reading in lineage.readings if reading.index < len(old)]
        after = [reading for reading in lineage.readings if reading.index >= len(old)]
        cases += _triage(result, lineage.key, before, after, new[-1])
        if as_baseline:
            result.changes += degradations.longer_round_trip(lineage.key, before, after)
    if as_baseline:
        result.changes += degradations.lowered_settings(old[-1], new[-1], names)
    result.changes += [changes.evaluate(case, threshold, len(cases)) for case in cases]
    # Each scenario adds up to two statistical tests: its idle and its loaded round-trip time.
    scenarios.compare(result, old, new, len(cases) + 2 * len(new[-1].scenarios))
    result.lost = _lost_hosts_and_links(old, new, names, lineages)
    result.outcome = _overall_outcome(result)
    result.notes = list(dict.fromkeys(result.notes))
    return result


def record_gaps(result: Comparison, new: Sequence[Run]) -> None:
    """Records why each incomplete new run is incomplete, which rules out the outcome `same`."""
    for run in new:
        if missing := registry.missing_figures(run):
            subject = f"The run of {labels.run_label(run)}" if new[1:] else "The new run"
            reason = missing[0].text.partition("\n")[0]
            result.incomplete.append(f"{subject} is incomplete. {reason}")
    result.outcome = _overall_outcome(result)


def _overall_outcome(result: Comparison) -> Outcome:
    """Returns the most severe outcome of any change, or `inconclusive` if data is missing."""
    outcomes = [change.outcome for change in result.changes]
    if result.lost or result.incomplete or not outcomes:
        outcomes.append("inconclusive")
    return min(outcomes, key=OUTCOMES_BY_SEVERITY.index)


def _lost_hosts_and_links(
    old: Sequence[Run], new: Sequence[Run], names: Renaming, lineages: Sequence[Lineage]
) -> list[str]:
    """Returns the hosts and the link directions of the old runs that no new run has."""
    # An imported file covers only the hosts and links that the other tool was run on.
    if "import" in (old[-1].kind, new[-1].kind):
        return []
    # Hosts and links that the user left out of the new run are not lost.
    if any(old[-1].options.get(name) != new[-1].options.get(name) for name in _SELECTING_OPTIONS):
        return []
    present = {host.name for run in new for host in run.hosts}
    hosts = (names.host(host.name) for host in old[-1].hosts)
    links = (
        lineage.key.title
        for lineage in lineages
        if lineage.key.is_link and not lineage.is_imported and max(lineage.runs) < len(old)
    )
    return [*(host for host in hosts if host not in present), *links]


def _triage(
    result: Comparison, key: Key, before: list[Reading], after: list[Reading], latest: Run
) -> list[changes.Case]:
    """Records failed, recovered and unmatched measurements, and returns the cases left to test."""
    old, new = (list(filter(changes.has_results, side)) for side in (before, after))

    def record(outcome: Outcome, remark: str) -> None:
        is_gone = outcome == "regression"
        result.changes.append(key.change(outcome=outcome, remark=remark, gone=is_gone))

    if old and len(new) < len(after):
        failure = next(reading.item for reading in after if not changes.has_results(reading))
        record("regression", f"now fails: {failure.reason}")
    elif old and not after and _is_down(key, latest):
        record("regression", "the interface is now down or has no IP address")
    elif new and before and not old:
        record("improvement", "failed before, and now runs")
    elif not (before and after):
        (result.only_old if before else result.only_new).append(key.title)
        if old and result.last_good:
            record("regression", MISSING)
    if not (old and new):
        return []
    if failure_reason := _new_link_failure(old[-1].item, new[-1].item):
        remark = f"now fails: {failure_reason}"
        result.changes.append(key.change(outcome="regression", remark=remark))
        return []
    result.notes += _method_notes(key, old[-1], new[-1])
    cases = changes.cases(key, old, new)
    if not cases:
        result.notes.append(f"{key.title} has no message size that all the runs measured.")
    return cases


def _new_link_failure(old: Series | Link, new: Series | Link) -> str | None:
    """Returns why a link newly fails, if that is something that its rate does not show."""
    if not (isinstance(old, Link) and isinstance(new, Link)):
        return None
    is_new_failure = new.verdict == "fail" and old.verdict != "fail"
    return new.reason if is_new_failure and new.reason_code not in _RATE_FAILURES else None


def _is_down(key: Key, run: Run) -> bool:
    """Returns whether `key` is a link with an interface that `run` could not test."""
    untested = {(entry.host, entry.interface) for entry in run.untested}
    return key.is_link and any(
        (host, name) in untested for host, names in key.ends for name in names
    )


def _method_notes(key: Key, old: Reading, new: Reading) -> list[str]:
    """Returns a note for each difference in how the two results were defined or measured."""
    subject, notes = f"{key.transport} {key.pattern}", []
    if old.item.details.get("definition") != new.item.details.get("definition"):
        notes += [
            f"{subject} is defined differently: in {details['library']}, {details['definition']}."
            for details in (old.item.details, new.item.details)
            if "definition" in details
        ]
    limits = [_rate_limit(reading.item) for reading in (old, new)]
    if limits[0] != limits[1]:
        rates = ", and now ".join(limit or "none" for limit in limits)
        notes.append(f"{subject} was run differently, which may explain any change: limit {rates}.")
    if old.run.is_imported != new.run.is_imported and key.is_mpi:
        caveat = "An imported MPI log does not say which transport it used."
        notes.append(f"{caveat} It is compared with {key.transport}.")
    new_settings = _send_settings(new.item)
    for name, before in _send_settings(old.item).items():
        if (after := new_settings.get(name)) != before and None not in (before, after):
            notes.append(f"{subject} was run differently: {name} {before}, and now {after}.")
    return notes


def _send_settings(item: Series | Link) -> dict[str, object]:
    if isinstance(item, Link):
        return {"mode": f"{item.mode} with discarding" if item.discards else item.mode}
    return {"mode": item.mode, "streams": item.streams, "dtype": item.dtype}


def _rate_limit(item: Series | Link) -> str | None:
    """Returns the rate limit that the sender ran under, as text, or None if it had none."""
    last = item.points[-1] if isinstance(item, Series) and item.points else None
    if last and last.lost is not None and not last.datagrams:
        return format_offered_rate(last)
    if item.offered_bits_per_s:
        return units.line_rate(item.offered_bits_per_s)
    return item.details.get(RATE_LIMIT)
