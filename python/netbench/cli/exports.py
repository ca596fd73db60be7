"""Where `report` and `compare` put what they make: a file, or else standard output."""

import io
import itertools
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

from rich.console import Console

from .. import store
from ..errors import UsageError, suggestion
from ..textfile import printable


def check(format: str, formats: Sequence[str], out: Path | None, force: bool) -> None:
    if format not in formats:
        raise UsageError(f"--format: there is no format '{format}'. {suggestion(format, formats)}")
    if out:
        store.refuse_overwrite(out, force)


def new_page(folder: Path, kind: str) -> Path:
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{kind}"
    paths = (folder / f"{stem}{f'-{n}' * (n > 1)}.html" for n in itertools.count(1))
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
