"""What the measuring commands have in common: progress, the summary, the files, the exit status."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer
from rich.console import Console

from .. import store
from ..analysis.outcome import exit_status
from ..commands.recording import Recording
from ..errors import NetbenchError
from ..options.table import parse_options
from ..progress import Progress
from ..report.export import junit
from ..report.terminal import summary
from .progress import shown_progress


def run_job(
    kind: str, job: Callable[[Recording, Progress], None], flags: dict[str, Any]
) -> NoReturn:
    as_json, junit_path = flags.pop("json"), flags.pop("junit", None)
    options = parse_options({**flags, "force": flags["force"] or None})
    if options.hosts or not options.log:
        options = dataclasses.replace(options, out=options.out or store.DEFAULT_FOLDER)
    if junit_path:
        _check_junit_path(junit_path, options.force)
    recording = Recording(kind, options)
    with contextlib.suppress(KeyboardInterrupt), recording, shown_progress() as progress:
        try:
            job(recording, progress)
        except KeyboardInterrupt:
            recording.problem(f"Interrupted at: {progress.step}.")
            raise
    written = _write_report(recording)
    if junit_path:
        _write(recording, junit_path, junit.render(recording.run))
    console = Console(stderr=as_json, highlight=False)
    summary.show(recording.run, console)
    for path in written:
        console.print(summary.plain(path), soft_wrap=True)
    if as_json:
        sys.stdout.buffer.write(store.encode(recording.run))
    raise typer.Exit(exit_status(recording.run))


def _write_report(recording: Recording) -> list[str]:
    """Returns the run's files."""
    run, path = recording.run, recording.path
    if not path or not (run.series or run.links):
        return []
    from ..report.html import page

    report = store.report_path(path)
    written = _write(recording, report, page.render(run).encode())
    return [str(path), str(report)] if written else [str(path)]


def _write(recording: Recording, path: Path, data: bytes) -> bool:
    """The summary is still worth showing if a file cannot be written."""
    try:
        store.replace(path, data)
    except NetbenchError as error:
        recording.problem(str(error))
        return False
    return True


def _check_junit_path(path: Path, force: bool) -> None:
    """A CI job writes the same file on every run, so an earlier one of ours may be replaced."""
    is_ours = (
        os.path.isfile(path)
        and os.access(path, os.R_OK)
        and b'name="netbench ' in path.read_bytes()[:200]
    )
    store.refuse_overwrite(path, force or is_ours)
