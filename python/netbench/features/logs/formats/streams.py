"""Separates the lines of processes that write to one file, by their launcher's prefix."""

import re
from typing import Generic, TypeVar

from ....protocol.masking import mask
from ....textfile import printable
from .. import prefixes

State = TypeVar("State")

#: No line of a stack is longer than this, with its prefix.
MAX_LINE_CHARS = 2000
#: A stack that has had no line for this many lines of its file has ended.
MAX_GAP_LINES = 500

_TIME = re.compile(r"\d\d:\d\d:\d\d(?:[.,]\d+)?")


def normalised(line: str) -> str:
    """Returns the line with every time as 00:00:00, so that a process's prefixes are all equal."""
    # The carriage return of a progress bar ends a line too.
    line = line.rstrip().rpartition("\r")[2][:MAX_LINE_CHARS]
    return _TIME.sub("00:00:00", line.replace("\t", "    "))


def origin(prefix: str) -> dict[str, str]:
    """Returns the rank and host in the prefix of a stack's lines."""
    prefix = mask(printable(prefix))
    return prefixes.label(f"{prefix.rstrip()} Traceback (") | prefixes.origin(f"{prefix} ")


class Streams(Generic[State]):
    """The stacks that are being read, each under its prefix."""

    def __init__(self) -> None:
        self.open: dict[str, State] = {}
        self._widths: list[int] = []

    def add(self, prefix: str, state: State) -> State:
        self.open[prefix] = state
        if len(prefix) not in self._widths:
            self._widths = sorted([*self._widths, len(prefix)], reverse=True)
        return state

    def prefix_of(self, line: str) -> str | None:
        """Returns the longest prefix of an open stack that the line begins with."""
        return next((line[:width] for width in self._widths if line[:width] in self.open), None)
