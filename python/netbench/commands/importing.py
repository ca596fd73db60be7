from collections.abc import Callable, Sequence
from pathlib import Path

from ..analysis import imported
from ..errors import UsageError, suggestion
from ..importers import import_files
from ..importers.nccl_rows import SHAPES
from ..importers.source import Hints
from ..options import quantities
from ..progress import Progress
from .recording import Recording

MOST_RANKS = 1 << 20


def job(
    files: Sequence[Path], pattern: str | None, ranks: str | None
) -> Callable[[Recording, Progress], None]:
    if pattern and pattern not in SHAPES:
        raise UsageError(
            f"--pattern: there is no collective '{pattern}'. {suggestion(pattern, SHAPES)}"
        )
    count = quantities.count(ranks, MOST_RANKS) if ranks else None
    if count == 1:
        raise UsageError("--ranks is the number on all the hosts together, so it is at least 2.")

    def run(recording: Recording, _: Progress) -> None:
        options, record = recording.options, recording.run
        if any(where for where, _ in options.expect):
            raise UsageError(
                "--expect: an imported file names no interface, so give the rate alone."
            )
        hints = Hints(pattern, count, tuple(host.name for host in options.hosts))
        record.hosts, record.series, record.links = import_files(files, hints)
        record.options["files"] = (
            ",".join(path.name for path in files).encode(errors="replace").decode()
        )
        imported.judge(record, options.expect[-1][1] if options.expect else None)

    return run
