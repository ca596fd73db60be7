"""Resolves a reference to stored runs: a path, a `--name`, `latest` or `previous`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import store
from ..errors import UsageError, nearest_choice
from ..model.run import Run
from . import history
from .history import Entry, parse_start_time

LAST_GOOD = "last-good"
_HOST_OPTIONS = ("hosts", "hostfile")


class Stored(NamedTuple):
    path: Path
    run: Run


def load(reference: str | os.PathLike[str], folder: Path) -> list[Stored]:
    """Loads the runs that `reference` refers to. Several references may be joined by commas."""
    text = str(reference)
    for path in (Path(text), folder / text, folder / f"{text}.json"):
        if os.path.isfile(path):
            return [Stored(path, store.load(path))]
    entries = history.entries(folder)[0]
    selected = [entry for entry in entries if entry.outline.name == text]
    if not selected and text in ("latest", "previous"):
        selected = [_latest_or_previous(text, entries, folder)]
    if selected:
        return [Stored(entry.path, entry.load()) for entry in selected]
    if text == LAST_GOOD:
        raise UsageError(
            f"{text} can only be the first argument of compare:\n    netbench compare {text}"
        )
    if "," in text:
        return [stored for part in text.split(",") if part for stored in load(part, folder)]
    names = [name for entry in entries for name in (entry.outline.name, entry.path.stem) if name]
    nearest = nearest_choice(text, ["latest", "previous", LAST_GOOD, *names])
    guess = f" Did you mean '{nearest}'?" if nearest else ""
    raise UsageError(f"No such file, and no run in {folder}/ is called '{text}'.{guess}")


def load_job(names: Sequence[str], folder: Path) -> list[Stored]:
    """Loads the named runs, oldest first.

    A single run stands for its job: itself, and the earlier runs with the same command, name and
    hosts. Those that failed, or lost a host, are included.
    """
    stored = [each for name in names for each in load(name, folder)]
    if len(stored) == 1:
        path, run = stored[0]
        hosts, started = {host.name for host in run.hosts}, parse_start_time(run.started)
        earlier = [
            entry
            for entry in history.entries(folder)[0]
            if (entry.outline.kind, entry.outline.name) == (run.kind, run.name)
            if parse_start_time(entry.outline.started) <= started
            if os.path.realpath(entry.path) != os.path.realpath(path)
        ]
        same_hosts = [entry for entry in earlier if hosts and set(entry.hosts) == hosts]
        # The same hosts may have been given in another order or notation.
        requests = {_request(run.options), *(_request(each.outline.options) for each in same_hosts)}
        requests.discard(_request({}))
        paths = {entry.path for entry in same_hosts}
        of_job = [
            entry
            for entry in earlier
            if entry.path in paths or _request(entry.outline.options) in requests
        ]
        stored = [Stored(entry.path, entry.load()) for entry in of_job] + stored
    return sorted(stored, key=lambda each: parse_start_time(each.run.started))


def _request(options: Mapping[str, object]) -> tuple[str, ...]:
    """Returns the hosts as the user gave them."""
    return tuple(str(options.get(name)) for name in _HOST_OPTIONS)


def load_one(reference: str | os.PathLike[str], folder: Path) -> Run:
    """Loads the run that `reference` refers to. Raises `UsageError` unless there is exactly one."""
    matches = load(reference, folder)
    if len(matches) != 1:
        example = f", such as {matches[-1].path}" if matches else ""
        raise UsageError(f"{len(matches)} runs are called '{reference}'. Give a path{example}.")
    return matches[0].run


def _latest_or_previous(reference: str, entries: Sequence[Entry], folder: Path) -> Entry:
    """Returns the entry that `latest` or `previous` refers to.

    Runs that measured nothing count too. Otherwise an earlier pass would hide a failed run.
    """
    attempts = [entry for entry in entries if entry.is_measurement or entry.has_figures]
    position_from_end = 1 if reference == "latest" else 2
    if len(attempts) < position_from_end:
        raise UsageError(
            f"There is no {reference} run in {folder}/, which has {len(attempts)} of sweep, "
            "verify, stress or import."
        )
    return attempts[-position_from_end]


def was_run_before(run: Run, folder: Path) -> bool:
    """Returns whether the directory has a measurement with the same command and options."""
    outlines = (entry.outline for entry in history.entries(folder)[0] if entry.is_measurement)
    return any((outline.kind, outline.options) == (run.kind, run.options) for outline in outlines)


def earlier_runs_of_job(run: Run, folder: Path) -> list[Path]:
    """Returns the paths of runs of the same kind and hosts that started no later, oldest first."""
    earlier = [
        entry
        for entry in history.entries(folder)[0]
        if entry.outline.kind == run.kind
        and parse_start_time(entry.outline.started) <= parse_start_time(run.started)
    ]
    return [entry.path for entry in _on_same_hosts(run, earlier)]


def last_two(folder: Path) -> tuple[Run, Run]:
    """Returns the default pair to compare: an earlier run on the same hosts, and `latest`.

    The earlier run is the newest one with results, preferably of the same kind.
    """
    entries = history.entries(folder)[0]
    latest = _latest_or_previous("latest", entries, folder)
    run = latest.load()
    measured = [entry for entry in entries if entry.has_figures and entry is not latest]
    candidates = _on_same_hosts(run, measured)
    if not candidates:
        raise UsageError(
            f"{folder}/ has no earlier run on the hosts of its latest one. Name two runs:\n"
            "    netbench compare OLD NEW"
        )
    same_kind = [entry for entry in candidates if entry.outline.kind == run.kind]
    return (same_kind or candidates)[-1].load(), run


def _on_same_hosts(run: Run, earlier: Sequence[Entry]) -> list[Entry]:
    """Returns the entries of `earlier` that ran on the same hosts as `run`.

    An unreachable host is missing from a run's record. For an incomplete run, the host list is
    therefore taken from the last complete run with the same host options.
    """
    hosts = {host.name for host in run.hosts}
    is_complete = run.status == "complete" and not run.problems
    for entry in reversed([] if is_complete else earlier):
        same_request = _request(entry.outline.options) == _request(run.options)
        was_complete = entry.outline.status == "complete" and not entry.outline.problems
        if same_request and was_complete and hosts <= set(entry.hosts):
            hosts = set(entry.hosts)
            break
    return [entry for entry in earlier if set(entry.hosts) == hosts]
