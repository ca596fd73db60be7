"""Where `report` and `compare` put what they make: a file, or else standard output."""

import io
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from rich.console import Console

from .. import store
from ..errors import UsageError, suggestion
from ..options.table import Options
from ..textfile import printable


def checked(format: str, formats: Sequence[str], options: Options) -> Path | None:
    """Returns the file to write, if one is named."""
    if format not in formats:
        raise UsageError(f"--format: there is no format '{format}'. {suggestion(format, formats)}")
    if out := Path(options.out) if options.out else None:
        store.refuse_overwrite(out, options.force)
    return out


def new_page(folder: Path, kind: str) -> Path:
    paths = store.numbered(folder, f"{datetime.now():%Y%m%d-%H%M%S}-{kind}", ".html")
    return next(path for path in paths if not path.exists())


def write(content: str, out: Path | None) -> None:
    if out:
        store.replace(out, content.encode())
        print(printable(str(out)))
    else:
        sys.stdout.buffer.write(content.encode())


def text(show: Callable[[Console], None], out: Path | None) -> None:
    captured = io.StringIO()
    show(Console(file=captured, width=120) if out else Console(highlight=False))
    if out:
        write(captured.getvalue(), out)
