"""What the measuring commands have in common: progress, the summary, the files, the exit status."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import typer
from rich.console import Console

from ..errors import NetbenchError
from ..jobs.recording import Recording
from ..judge.outcome import exit_status
from ..plan.options import parse_options
from ..progress import Progress
from ..report import terminal
from ..results import store
from .progress import shown_progress


def run_job(
    kind: str, job: Callable[[Recording, Progress], None], flags: dict[str, Any]
) -> NoReturn:
    as_json = flags.pop("json")
    options = parse_options({**flags, "force": flags["force"] or None})
    options = dataclasses.replace(options, out=options.out or store.DEFAULT_FOLDER)
    recording = Recording(kind, options)
    with contextlib.suppress(KeyboardInterrupt), recording, shown_progress() as progress:
        job(recording, progress)
    written = _write_report(recording)
    console = Console(stderr=as_json, highlight=False)
    terminal.show(recording.run, console)
    for path in written:
        console.print(terminal.plain(path), soft_wrap=True)
    if as_json:
        sys.stdout.buffer.write(store.encode(recording.run))
    raise typer.Exit(exit_status(recording.run))


def _write_report(recording: Recording) -> list[str]:
    """Returns the run's files."""
    run, path = recording.run, recording.path
    if not path or not (run.series or run.links):
        return []
    from ..report import page

    try:
        store.replace(store.report_path(path), page.render(run).encode())
    except NetbenchError as error:
        recording.problem(str(error))
        return [str(path)]
    return [str(path), str(store.report_path(path))]
