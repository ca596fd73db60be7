"""Runs a command that produces a run: shows progress and the summary, and writes its files."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import TypeVar

from .. import store
from ..errors import NetbenchError
from ..features.registry import FEATURES, report_of
from ..model.run import Run, RunKind
from ..options.shared import RunOptions
from ..progress import Progress
from ..report.export import junit
from ..report.terminal import summary
from ..report.terminal.screen import Screen
from ..steps.recording import Recording
from ..store import ownership
from .output import Output
from .progress import LiveProgress, PlainProgress
from .streams import console

OptionsT = TypeVar("OptionsT", bound=RunOptions)


def make_run(kind: RunKind, options: RunOptions, output: Output, *arguments: object) -> int:
    """Runs the command, with any positional `arguments`, and returns its exit status."""
    run, exit_status = run_and_show(kind, options, output, *arguments)
    if output.json:
        sys.stdout.buffer.write(store.encode(run))
    return exit_status


def run_and_show(
    kind: RunKind, options: RunOptions, output: Output, *arguments: object
) -> tuple[Run, int]:
    """Runs the command and prints its summary. Returns the run and the exit status."""
    # A run that only reads a log is stored only if the user asks for that.
    if not options.only_reads_logs:
        options = dataclasses.replace(options, out=options.out or str(store.DEFAULT_FOLDER))
    if output.junit:
        # A CI job writes the same file on every run, so netbench's own may be replaced.
        ownership.check_replaceable(output.junit, ownership.JUNIT_MARK, options.force)
    feature = FEATURES[kind]
    steps = feature.load_steps()
    recording = Recording(kind, options, feature.rules)
    # Log lines would corrupt a live progress line.
    is_live = sys.stderr.isatty() and not (output.verbose or output.debug)
    progress = LiveProgress() if is_live else PlainProgress()
    with contextlib.suppress(KeyboardInterrupt), recording, progress.display:
        try:
            steps(*arguments, recording, progress)
        except KeyboardInterrupt:
            recording.problem(f"Interrupted at: {progress.activity}.")
            raise
    problem_count = len(recording.run.problems)
    written = _write_files(recording, output, progress)
    if len(recording.run.problems) > problem_count:
        # A file that could not be written changes the verdict, so rewrite the other files.
        recording.save()
        written = _write_files(recording, output, progress)
    terminal = console(stderr=output.json)
    report = report_of(recording.run)
    summary.show([report], terminal, by_size=output.by_size, verbose=output.verbose)
    for path in written:
        Screen(terminal).verbatim(path)
    return recording.run, report.verdict.exit_status


def _write_files(recording: Recording, output: Output, progress: Progress) -> list[str]:
    """Writes the JUnit file and the HTML report, and returns the paths of the run and report."""
    run, path = recording.run, recording.path
    if output.junit:
        _write(recording, output.junit, junit.render(report_of(run)), ownership.JUNIT_MARK)
    if not path:
        return []
    if output.no_report:
        return [str(path)]
    progress.begin("writing the report")
    from ..report.html import page

    page_path, html = store.report_path(path), page.render(report_of(run))
    written = _write(recording, page_path, html.encode(), ownership.page_mark(run.kind))
    return [str(path), str(page_path)] if written else [str(path)]


def _write(recording: Recording, path: Path, data: bytes, mark: bytes) -> bool:
    """Returns whether the file was written. A failure is recorded, and the summary still shown."""
    try:
        # The user may have created the file while the run was being made.
        ownership.check_replaceable(path, mark, recording.options.force)
        store.replace(path, data)
    except NetbenchError as error:
        recording.problem(str(error))
        return False
    return True
