"""A file to import, with what terminals and launchers added taken off."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from .. import textfile
from ..errors import UsageError

Shape = TypeVar("Shape")

_PREFIX = re.compile(
    r"""(?:
        \s*\d{1,6}:(?:\ |$)                     # srun --label
      | \[\d+,\d+\]<std(?:out|err)>:\ ?         # Open MPI's --tag-output
      | \[(?:rank|default)?\d+\]:?(?:\ |$|(?=\#)|(?<=:))  # MPICH's -prepend-rank, torchrun
      | \[pod/[^]\s]{1,200}\]\ ?                # kubectl logs --prefix
      | \d{4}-\d\d-\d\dT[\d:.]+Z\ ?             # a CI system's time stamps
    ){1,4}""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"[-+]?(?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?", re.ASCII)


@dataclass(frozen=True)
class Hints:
    """What the user says, for files that do not."""

    pattern: str | None = None
    #: In all, on every host together.
    ranks: int | None = None
    hosts: tuple[str, ...] = ()


class Line(NamedTuple):
    number: int
    text: str

    @property
    def is_row(self) -> bool:
        """Whether it starts as a row of figures does."""
        return bool(re.match(r"\s*\d+(?:\s+[-\d.]|\s*$)", self.text))


class Document(NamedTuple):
    """A JSON object. Where a key is repeated, its later values are under `REPEATS`."""

    line: int
    content: dict[str, Any]


REPEATS = "\0repeats"


@dataclass(frozen=True)
class Source:
    path: Path
    lines: list[Line]

    @classmethod
    def read(cls, path: Path) -> "Source":
        texts = textfile.read_lines(path, "file", textfile.LARGE_FILE_LIMIT, whole=True)
        return cls.of(path, texts)

    @classmethod
    def of(cls, path: Path, texts: Iterator[str]) -> "Source":
        def bare(text: str) -> str:
            prefix = _PREFIX.match(text)
            return text[prefix.end() :] if prefix else text

        return cls(path, [Line(n, bare(text)) for n, text in enumerate(texts, 1) if text.strip()])

    def error(self, line: Line | int, cause: str) -> UsageError:
        number = line.number if isinstance(line, Line) else line
        return UsageError(f"{self.path}, line {number}: {cause}.")

    def blocks(self, start: str) -> Iterator[tuple[re.Match[str], list[Line]]]:
        """Each line that matches `start`, with the lines from it up to the next such."""
        pattern = re.compile(start)
        starts = [(i, m) for i, line in enumerate(self.lines) if (m := pattern.search(line.text))]
        ends = [index for index, _ in starts[1:]] + [len(self.lines)]
        for (first, match), end in zip(starts, ends, strict=False):
            yield match, self.lines[first:end]

    def number(self, line: Line | int, word: object, what: str) -> float:
        """A figure that is not negative."""
        if not _NUMBER.fullmatch(str(word).strip()) and not isinstance(word, float):
            raise self.error(line, f"{what} should be a number, and is '{str(word)[:40]}'")
        value = float(str(word))
        if not 0 <= value < math.inf:
            raise self.error(line, f"{what} is {word}, so the measurement failed")
        return value

    def positive(self, line: Line | int, word: object, what: str) -> float:
        if (value := self.number(line, word, what)) < 1e-30:
            raise self.error(line, f"{what} is 0, so nothing was measured")
        return value

    def cells(self, line: Line, columns: Sequence[str]) -> dict[str, str]:
        words = line.text.split()
        if len(words) != len(columns):
            cause = f"the row has {len(words)} figures, and its heading {len(columns)}"
            raise self.error(line, f"{cause}. It is cut off or damaged")
        return dict(zip(columns, words, strict=True))

    def typed(self, line: int, content: object, shape: type[Shape]) -> Shape:
        try:
            return msgspec.convert(content, shape)
        except msgspec.ValidationError as error:
            raise self.error(
                line, f"the run did not finish, or the file is damaged ({error})"
            ) from None

    def documents(self, telltale: str) -> Iterator[Document]:
        """The JSON objects that start a line, in a file in which `telltale` is found."""
        if not re.search(telltale, self._text):
            return
        decoder = json.JSONDecoder(object_pairs_hook=_keep_repeats)
        opening, position, index, counted = re.compile(r"^\s*\{", re.MULTILINE), 0, 0, 0
        while found := opening.search(self._text, position):
            start = found.end() - 1
            index, counted = index + self._text.count("\n", counted, start), start
            try:
                content, position = decoder.raw_decode(self._text, start)
            except (ValueError, RecursionError) as error:
                at = min(getattr(error, "lineno", index + 1), len(self.lines)) - 1
                cause = getattr(error, "msg", "it cannot be read").lower()
                raise self.error(
                    self.lines[at], f"the JSON is cut off or damaged ({cause})"
                ) from None
            yield Document(self.lines[index].number, content)

    @cached_property
    def _text(self) -> str:
        text = "\n".join(line.text for line in self.lines)
        # Neither iperf3's bare -nan nor old perftest's bare keys are JSON.
        text = re.sub(r"(?<=[:\s])-?nan(?=\s*[,}])", "NaN", text)
        return re.sub(r"(?m)^([ \t]*)(\w+)(?=: )", r'\1"\2"', text) if "MsgSize: " in text else text


def _keep_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            content.setdefault(REPEATS, {}).setdefault(key, []).append(value)
        else:
            content[key] = value
    return content
