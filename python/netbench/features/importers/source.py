"""The lines of a file to import, without the prefixes that terminals and launchers add."""

import io
import itertools
import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from ... import textfile
from ...errors import UsageError
from ...protocol.masking import mask

Target = TypeVar("Target")

# A file is parsed in memory. Nearly three hours of `iperf3 -J -P 8` fit, at one report a second.
MAX_FILE_BYTES = 32 << 20

_PREFIX = re.compile(
    r"""(?:
        \s{0,9}\d{1,6}:(?:\ |$)                 # srun --label
      | \[\d+,\d+\]<std(?:out|err)>:\ ?         # Open MPI's --tag-output
      | \[(?:rank|default)?\d+\]:?(?:\ |$|(?=\#)|(?<=:))  # MPICH's -prepend-rank, torchrun
      | \[pod/[^]\s]{1,200}\]\ ?                # kubectl logs --prefix
      | \[?\d{4}-\d\d-\d\d[T\ ]\d\d:[\d:.,]+(?:Z|[-+]\d\d:?\d\d)?\]?\ ?  # time stamps
      | (?:\[\d\d:[\d:.]+\]|[A-Z][a-z]{2}\ [\ \d]\d\ \d\d:\d\d:\d\d)\ ?
      | >{1,4}(?:\ |$)                          # a quotation
      | (?P<host>[A-Za-z][A-Za-z.-]{0,63}\d[A-Za-z\d.-]{0,63})
        (?::|\ {1,40}\|)(?:\ |$)                # pdsh, Docker Compose
    ){1,4}""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"[-+]?(?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_ROW = re.compile(r"\s*\d+(?:\s+[-\d.]|\s*$)")


class CutOffError(UsageError):
    """A test's output ends too soon. The results before that point are still valid."""


@dataclass(frozen=True)
class Hints:
    """What the user gave on the command line, for files that omit it."""

    pattern: str | None = None
    #: The total over all hosts.
    ranks: int | None = None
    hosts: tuple[str, ...] = ()


class Line(msgspec.Struct, frozen=True):
    """One line of the file. A very long line is split into pieces with the same number."""

    number: int
    text: str
    #: The prefix that was removed from the text, and the host that it names.
    prefix: str = ""
    host: str | None = None

    @property
    def is_row(self) -> bool:
        """Returns whether the line starts like a row of a table of numbers."""
        return bool(_ROW.match(self.text))

    @property
    def with_prefix(self) -> str:
        return self.prefix + self.text


class Source:
    """A file, or a section of one, without its blank lines."""

    def __init__(self, path: Path, lines: Iterable[Line] = ()) -> None:
        self.path = path
        self.first = self.last = Line(0, "")
        self._host: str | None = None
        # One string and one array take a fraction of the memory of an object for each line.
        self._numbers, text = array("L"), io.StringIO()
        for line in lines:
            if not self._numbers:
                self.first = line
            self.last = line
            self._numbers.append(line.number)
            text.write(f"{line.with_prefix}\n")
        self._text = text.getvalue()

    @classmethod
    def read(cls, path: Path) -> "Source":
        return cls.of(path, textfile.read_lines(path, "file", MAX_FILE_BYTES))

    @classmethod
    def of(cls, path: Path, texts: Iterable[str]) -> "Source":
        """Returns a source from lines as `textfile.read_lines` yields them."""

        def numbered() -> Iterator[Line]:
            number = 1
            for text in texts:
                if text and not text.isspace():
                    yield Line(number, text)
                # A full-length piece is continued by the next. The first piece of a file is one
                # character shorter if a byte-order mark was removed.
                number += len(text) < textfile.MAX_LINE_LENGTH - 1

        return cls(path, numbered())

    def __iter__(self) -> Iterator[Line]:
        previous_number = 0
        for number, match in zip(self._numbers, re.finditer("(.*)\n", self._text), strict=True):
            text = match[1]
            if number == previous_number or not (prefix := _PREFIX.match(text)):
                yield Line(number, text)
            elif (rest := text[prefix.end() :]).strip():
                yield Line(number, rest, prefix[0], prefix["host"])
            previous_number = number

    def contains(self, *strings: str) -> bool:
        """Returns whether any of the strings occurs in the text."""
        return any(string in self._text for string in strings)

    def head(self, count: int) -> str:
        """Returns the first `count` lines, joined by spaces."""
        return " ".join(line.text for line in itertools.islice(self, count))

    def sections(self, start: str) -> Iterator[tuple[re.Match[str], "Source"]]:
        """Splits the text at each line that matches `start`, and yields (match, section)."""
        search = re.compile(start).search
        latest: re.Match[str] | None = None

        def current_title(line: Line) -> re.Match[str] | None:
            nonlocal latest
            latest = search(line.text) or latest
            return latest

        for match, lines in itertools.groupby(self, current_title):
            if match:
                yield match, Source(self.path, lines)

    def error(self, line: Line | int, cause: str) -> UsageError:
        number = line.number if isinstance(line, Line) else line
        return UsageError(f"{self.path}, line {number}: {cause}.")

    def cut_off(
        self, cause: str = "the table has no footer", line: int | None = None
    ) -> CutOffError:
        """Returns the error for output that ends early, at `line` or this text's last line."""
        effect = "the run did not finish or the end of its output is missing"
        return CutOffError(*self.error(line or self.last, f"{cause}, so {effect}").args)

    def number(self, line: Line | int, word: object, what: str) -> float:
        """Parses `word` as a finite number of at least 0. `what` names it in the error."""
        if not _NUMBER.fullmatch(str(word).strip()) and not isinstance(word, float):
            raise self.error(line, f"{what} should be a number, and is '{mask(str(word))[:40]}'")
        value = float(str(word))
        if not 0 <= value < math.inf:
            raise self.error(line, f"{what} is {word}, so the measurement failed")
        return value

    def positive(self, line: Line | int, word: object, what: str) -> float:
        """Parses `word` as a finite number above 0."""
        if (value := self.number(line, word, what)) < 1e-30:
            raise self.error(line, f"{what} is 0, so nothing was measured")
        return value

    def cells(self, line: Line, columns: Sequence[str]) -> dict[str, str]:
        """Returns the values of a table row by column name."""
        self.check_host(line)
        words = line.text.split()
        if len(words) < len(columns) and line.number == self.last.number:
            raise self.cut_off("the last row is incomplete")
        if len(words) != len(columns):
            cause = f"the row has {len(words)} values, but the heading has {len(columns)} columns"
            raise self.error(line, f"{cause}. It is cut off or damaged")
        return dict(zip(columns, words, strict=True))

    def check_host(self, line: Line) -> None:
        """Raises if the line's prefix names a different host than earlier rows did."""
        self._host = self._host or line.host
        if line.host not in (None, self._host):
            raise self.error(line, "the rows of several hosts are mixed. Sort them by host")

    def convert(self, line: int, content: object, target: type[Target]) -> Target:
        """Validates parsed JSON and returns it as the type `target`."""
        try:
            return msgspec.convert(content, target)
        except msgspec.ValidationError as error:
            raise self.error(
                line, f"the run did not finish, or the file is damaged ({error})"
            ) from None
