"""Reading the files that users bring, however their editor or terminal saved them."""

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import webencodings

from . import units
from .errors import UsageError

SMALL_FILE_LIMIT = 1 << 20
LARGE_FILE_LIMIT = 256 << 20
LONGEST_LINE = 64 << 10

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[(]?.)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from elsewhere, with nothing left in it that a terminal would obey."""
    return _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", storable(text)))


def storable(text: str) -> str:
    """An argument, a path or a name of this machine's, with `?` for each byte that is not UTF-8."""
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    with _open(path, what, limit) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise _too_large(path, what, limit)
    return data


def read_lines(path: Path, what: str, limit: int, whole: bool = False) -> Iterator[str]:
    """Streams a file, or standard input for `-`. Very long lines come in pieces, unless `whole`."""
    with _open(path, what, limit) as file:
        # As a browser reads it: UTF-8, or the UTF-16 that a byte-order mark announces.
        _, encoding = webencodings.decode(file.peek(), webencodings.UTF8)
        text = io.TextIOWrapper(file, encoding.name, errors="replace")
        total = 0
        while line := text.readline(limit + 1 if whole else LONGEST_LINE):
            total += len(line)
            if total > limit:
                raise _too_large(path, what, limit)
            # The zeros are those of a truncated log, or of UTF-16 that has lost its mark.
            line = line.rstrip("\n").replace("\0", "")
            yield printable(line.replace("\ufeff", "").replace("\xa0", " "))


def _open(path: Path, what: str, limit: int) -> io.BufferedReader:
    if str(path) == "-":
        return open(sys.stdin.fileno(), "rb", closefd=False)
    try:
        if path.stat().st_size > limit:
            raise _too_large(path, what, limit)
        return path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.") from None


def _too_large(path: Path, what: str, limit: int) -> UsageError:
    return UsageError(f"The {what} {path} is over the limit of {units.size(limit)}.")
