"""The steps of `doctor --log`: reading a job's log files and diagnosing them."""

import os
import re
from pathlib import Path

from ... import textfile, units
from ...errors import UsageError
from ...progress import Progress
from ...protocol.masking import learn_secrets
from ...steps.recording import Recording
from .. import logs
from ..logs import inputs
from ..logs.events import File
from ..logs.kinds import dumps_inconclusive, unrecognised_error
from .options import DoctorOptions

# A job's directory also holds checkpoints and source code, so only these names are read.
# PBS names its logs like `job.o123`, and NCCL like `host.pid`.
_LOG_NAME = re.compile(
    r"(?:[^.]+|.+\.(?:log|txt|output|error|(?:std)?(?:out|err)|[oe]?\d+)|(?:.+\.)?log[.-].+)"
    r"(?:\.gz)?",
    re.IGNORECASE,
)


def read(recording: Recording[DoctorOptions], progress: Progress) -> logs.Log:
    """Scans the files and directories given with --log, reading each file once."""
    progress.begin("reading the log")
    learn_secrets()
    files = [file for name in recording.options.log for file in _log_files(recording, Path(name))]
    paths = {os.path.realpath(file): file for file in files}.values()
    log = inputs.read(paths)
    if not (
        log.dumps or any(file.line_count or file.processes or file.unread for file in log.files)
    ):
        raise UsageError(
            f"There is nothing in {', '.join(recording.options.log)}. Errors go to stderr, so "
            "capture the job's output with 2>&1."
        )
    return log


def explain(recording: Recording[DoctorOptions], log: logs.Log) -> None:
    """Adds the log's findings to the run."""
    findings = logs.diagnose(log, recording.run)
    # The cause of the job's failure is listed before any other problem with the hosts.
    recording.observed[:0] = findings
    if any(finding.code == unrecognised_error.code for finding in findings):
        recording.problem("The log shows a failure whose cause was not recognised.")
    is_explained = any(finding.severity == "error" for finding in findings)
    unread = [file for file in log.files if file.unread]
    recording.run.not_checked += [
        f"a file that {why}" for why in sorted({file.unread for file in unread})
    ]
    if log.has_unread_stacks:
        recording.run.not_checked.append("the ranks' stacks, of which the log has too many")
    if any(finding.code == dumps_inconclusive.code for finding in findings):
        recording.problem("The dumps do not show why the job failed or hung.")
    elif unread and not is_explained:
        recording.problem(f"A file was not understood: it {unread[0].unread}.")
    elif log.has_unread_stacks and not findings and any(map(_has_only_dumps, log.files)):
        recording.problem("The log has too many stacks to compare. Pass only its end.")
    elif not findings and any(map(_has_only_dumps, log.files)):
        recording.problem(
            "The dumps show only launchers and helper processes. Dump each rank by its own process "
            "ID: py-spy ignores --subprocesses with --json."
        )
    if log.has_dropped_events:
        recording.run.not_checked.append("later repeats of the log's most frequent messages")


def _has_only_dumps(file: File) -> bool:
    """Returns whether the file has a stack dump, and no sign that the job went on."""
    return not file.work_lines and any(process.ending == "dump" for process in file.processes)


def _log_files(recording: Recording[DoctorOptions], path: Path) -> list[Path]:
    """Returns the path itself or, for a directory, the files under it that are named like logs."""
    if not os.path.isdir(path) or str(path) == "-":
        return [path]

    def raise_unreadable(error: OSError) -> None:
        raise UsageError(f"Cannot read the directory {error.filename}: {error.strerror}.")

    files: list[Path] = []
    for directory, subdirectories, names in os.walk(path, onerror=raise_unreadable):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files += [Path(directory, name) for name in names if not name.startswith(".")]
    selected = {
        file
        for file in files
        if os.path.isfile(file) and (_LOG_NAME.fullmatch(file.name) or inputs.is_dump(file))
    }
    if not selected:
        raise UsageError(
            f"{path} has no file that is named like a log, and no dump. Pass each file with --log."
        )
    if skipped := sorted(set(files) - selected):
        recording.run.not_checked.append(
            f"{units.count(len(skipped), 'file')} not named like a log, such as "
            f"{textfile.one_line(skipped[0].name)}"
        )
    return sorted(selected)
