"""`netbench import`: stores other tools' output as a run."""

from collections.abc import Sequence
from pathlib import Path

from ... import units
from ...errors import UsageError, suggestion
from ...progress import Progress
from ...steps.recording import Recording
from ...textfile import storable
from . import judging
from .nccl_rows import COLLECTIVES
from .options import ImportOptions
from .registry import import_files
from .source import CutOffError, Hints

PATTERNS = (*COLLECTIVES, "pingpong", "stream", "bidir")
# Failed tests beyond this many are only counted.
MAX_LISTED_ERRORS = 5


def run(files: Sequence[Path], recording: Recording[ImportOptions], _: Progress) -> None:
    options, record = recording.options, recording.run
    if options.collective and options.collective not in PATTERNS:
        advice = suggestion(options.collective, PATTERNS)
        raise UsageError(f"--pattern: there is no pattern '{options.collective}'. {advice}")
    if options.total_ranks == 1:
        raise UsageError("--ranks is the total over all hosts, and must be at least 2.")
    if any(interface for interface, _ in options.expect):
        raise UsageError("--expect: an imported file names no interface, so give the rate alone.")
    hints = Hints(
        options.collective, options.total_ranks, tuple(host.name for host in options.hosts)
    )
    record.hosts, record.series, record.links, errors, not_checked = import_files(files, hints)
    record.not_checked += not_checked
    for error in errors[:MAX_LISTED_ERRORS]:
        kept = "Imported in part" if isinstance(error, CutOffError) else "Skipped"
        recording.problem(f"{kept}: {error}")
    if unlisted := errors[MAX_LISTED_ERRORS:]:
        recording.problem(f"Skipped or cut off: {units.count(len(unlisted), 'more test')}.")
    names = ",".join(path.name for path in files)
    record.options["files"] = storable(names)
    judging.judge(record, options.expect[-1][1] if options.expect else None)
