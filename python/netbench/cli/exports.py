"""Writes the output of `report` and `compare` to a file or to standard output."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from rich.console import Console

from .. import store
from ..errors import NetbenchError, UsageError, suggestion
from ..options.shared import ExportOptions
from ..report.export import EXPORTERS
from ..store import ownership
from ..textfile import printable
from .streams import console

READABLE_BY_ALL = 0o644
_FORMAT_BY_SUFFIX = {".html": "html"} | {
    export.suffix: export.name for export in EXPORTERS.values()
}


def implied_format(options: ExportOptions, formats: Sequence[str]) -> str:
    """Returns the format that the suffix of `--out` implies, or else the first of `formats`."""
    implied = _FORMAT_BY_SUFFIX.get(Path(options.out or "").suffix)
    return implied if implied and implied in formats else formats[0]


def _metrics_marker(format: str) -> bytes | None:
    """Returns the bytes that a file starts with, if this is a format that a monitor reads."""
    return EXPORTERS[format].monitored_file_pattern if format in EXPORTERS else None


def check_destination(
    format: str, formats: Sequence[str], options: ExportOptions, page_mark: bytes | None = None
) -> Path | None:
    """Checks `--format` and `--out`, and returns the file to write, if one is named.

    An HTML page that matches `page_mark` is replaced without `--force`.
    """
    if format not in formats:
        raise UsageError(f"--format: there is no format '{format}'. {suggestion(format, formats)}")
    if out := Path(options.out) if options.out else None:
        marker = _metrics_marker(format)
        # An empty file is what `clear_metrics_on_error` leaves.
        was_cleared = bool(marker) and ownership.is_empty(out)
        marker = page_mark if format == "html" else marker
        ownership.check_replaceable(out, marker, options.force or was_cleared)
    return out


@contextlib.contextmanager
def clear_metrics_on_error(out: Path | None, format: str) -> Iterator[None]:
    """Clears a metrics file if the block fails, so that a monitor does not see an old verdict."""
    try:
        yield
    except Exception:
        if out:
            _clear_metrics(out, format)
        raise


def _clear_metrics(out: Path, format: str) -> bool:
    """Empties the file if it holds netbench's metrics, and returns whether it did."""
    marker = _metrics_marker(format)
    if not (marker and ownership.starts_with_pattern(out, marker)):
        return False
    # A full copy-on-write file system may refuse to truncate, and a read-only directory to unlink.
    for remove in (partial(os.truncate, out, 0), partial(os.unlink, out.resolve())):
        with contextlib.suppress(OSError):
            remove()
            print(printable(f"Removed the outdated metrics from {out}."), file=sys.stderr)
            return True
    return False


def new_html_path(directory: Path, kind: str) -> Path:
    """Returns an unused path for an HTML report."""
    paths = store.numbered(directory, f"{datetime.now():%Y%m%d-%H%M%S}-{kind}", ".html")
    return next(path for path in paths if not path.exists())


def write(content: str, out: Path | None, format: str) -> None:
    """Writes the content to the file and prints its path, or else to standard output."""
    if not out:
        sys.stdout.buffer.write(content.encode())
        return
    # A monitor such as node_exporter usually runs as another user.
    mode = READABLE_BY_ALL if _metrics_marker(format) else None
    try:
        store.replace(out, content.encode(), mode)
    except NetbenchError:
        # On a full disk, the space that the old metrics took may be enough for the new.
        if not _clear_metrics(out, format):
            raise
        store.replace(out, content.encode(), mode)
    print(printable(str(out)))


def write_text(show: Callable[[Console], None], out: Path | None) -> None:
    """Renders terminal output to the file, or else to the terminal."""
    captured = io.StringIO()
    show(Console(file=captured, width=120) if out else console())
    if out:
        write(captured.getvalue(), out, "text")
