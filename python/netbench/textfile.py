"""Reads users' files, whatever encoding or terminal escape sequences they were saved with."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from . import units
from .errors import UsageError

SMALL_FILE_LIMIT = 1 << 20
LARGE_FILE_LIMIT = 256 << 20
MAX_LINE_LENGTH = 64 << 10
CHUNK = 256 << 10
GZIP_MAGIC = b"\x1f\x8b"

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[(]?.)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Returns untrusted text without escape sequences or control characters."""
    return _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", storable(text)))


def storable(text: str) -> str:
    """Returns an argument, path or hostname with `?` for each byte that is not valid UTF-8."""
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    """Returns printable text with each run of whitespace, including newlines, as one space."""
    return " ".join(printable(text).split())


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    """Returns a file's contents, up to `limit` bytes. `what` names the file in error messages."""
    with _open(path, what, limit) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise _too_large(path, what, limit)
    return data


def read_lines(path: Path, what: str, limit: int, whole: bool = False) -> Iterator[str]:
    """Yields the printable lines of a file, or of standard input for `-`.

    Very long lines are split into pieces, unless `whole` is set.
    """
    with _open(path, what, limit) as file:
        # Detect the encoding as a browser does: UTF-8, unless a byte-order mark says UTF-16.
        _, encoding = webencodings.decode(file.peek(), webencodings.UTF8)
        text = io.TextIOWrapper(file, encoding.name, errors="replace")
        total = 0
        while line := text.readline(limit + 1 if whole else MAX_LINE_LENGTH):
            total += len(line)
            if total > limit:
                raise _too_large(path, what, limit)
            yield printable(_strip_invisible(line.rstrip("\n")))


class Bundle:
    """Reads plain or gzipped files that share one limit on their total uncompressed size."""

    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit, self._total = what, limit, 0

    def read(self, path: Path) -> Iterator[bytes]:
        """Yields a file's unpacked bytes in chunks."""
        what, limit = self._what, self._limit
        with _open(path, what, limit) as file:
            source = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
            try:
                while data := source.read(CHUNK):
                    self._total += len(data)
                    if self._total > limit:
                        raise UsageError(
                            f"With {path}, the {what}s come to more than the limit of "
                            f"{units.size(limit)} in all, unpacked."
                        )
                    yield data
            except (OSError, EOFError, zlib.error) as error:
                raise UsageError(f"Cannot read the {what} {path}: {error}.") from None


def decode(chunks: Iterable[bytes]) -> Iterator[str]:
    """Yields the text in chunks, without escape sequences but with control characters."""
    rest = ""
    for chunk in webencodings.iter_decode(chunks, webencodings.UTF8)[0]:
        text = rest + chunk
        # An escape sequence must not be cut in two.
        cut = text.rfind("\n") + 1 or len(text)
        rest = text[cut:]
        yield _strip_escape_sequences(text[:cut])
    yield _strip_escape_sequences(rest)


def _strip_escape_sequences(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", _strip_invisible(text))


def _strip_invisible(text: str) -> str:
    # NUL bytes come from a truncated log, or from UTF-16 without its byte-order mark.
    return text.replace("\0", "").replace("\ufeff", "").replace("\xa0", " ")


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
