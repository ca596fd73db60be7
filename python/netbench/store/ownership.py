"""Distinguishes files that netbench wrote from the user's, before one is replaced or deleted."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from .. import store
from ..errors import NetbenchError

# Enough for an HTML report's title and the line after it.
HEAD_BYTES = 4096
JUNIT_MARK = rb'\A<\?xml[^>]*>\s*<testsuite name="netbench '
HISTORY_MARK = (
    rb'\A\s*<!doctype html>(?s:.*)<meta name="generator" content="netbench">\s*'
    rb"<title>[A-Z ]+ \S+ netbench: the last of [\d,]+ runs?</title>"
)


@dataclass
class Pruned:
    """The result of `runs --keep`."""

    #: The deleted files, grouped by run.
    removed: list[list[Path]] = field(default_factory=list)
    kept: int = 0
    #: How many runs were kept because they have a `--name`, or a file name that may be the user's.
    named: int = 0
    baselines: list[Path] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def page_mark(kind: str) -> bytes:
    """Returns a regex for the start of any release's HTML report on one run of this kind.

    The title alone would also match a page that the user wrote about the run.
    """
    meta = r"(?:<meta [^>]*>\s*)*"
    title = rf"<title>(?:[A-Z ]+ \S+ )?netbench {re.escape(kind)}(?:: [^<]*)?</title>\s*"
    start = r'\A\s*<!doctype html>\s*<html lang="en">\s*<head>\s*'
    return f'{start}{meta}{title}{meta}<link rel="icon" href="data:,">'.encode()


def starts_with_pattern(path: Path, mark: bytes) -> bool:
    """Returns whether `path` is a readable regular file whose start matches the regex `mark`."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with path.open("rb") as file:
                return bool(re.match(mark, file.read(HEAD_BYTES)))
    return False


def is_empty(path: Path) -> bool:
    try:
        return path.is_file() and path.stat().st_size == 0
    except OSError:
        return False


def check_replaceable(path: Path, mark: bytes | None, force: bool) -> None:
    """Raises `UsageError` if writing to `path` would replace a file that does not match `mark`."""
    store.refuse_overwrite(path, force or bool(mark and starts_with_pattern(path, mark)))


def remove(path: Path, kind: str) -> list[Path]:
    """Deletes a run, and its HTML report if netbench wrote that. Returns the deleted paths."""
    page = store.report_path(path)
    has_page = not page.is_symlink() and starts_with_pattern(page, page_mark(kind))
    files = [path, page] if has_page else [path]
    # The report is deleted first, so that a failure never leaves a report without its run.
    for file in reversed(files):
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise NetbenchError(f"Cannot remove {file}: {error.strerror}.") from None
    return files
