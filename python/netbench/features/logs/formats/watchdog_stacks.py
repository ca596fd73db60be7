"""Reads the stack that PyTorch's NCCL watchdog prints for a collective that timed out."""

import re
from dataclasses import dataclass, field

from ....model.stacks import Frame
from .process import ProcessStacks, is_python_file
from .streams import Streams, origin

_HEADING = "Stack trace of the failed collective:"
# PyTorch labels only a message's first line, while a launcher labels every line.
_PYTORCH_LABEL = re.compile(r"(?:\[rank\d+\]:)? ?\[E\d* [^][]*\] *$")
_FRAME = re.compile(r"#\d+ (?P<function>.+) from (?P<file>.+):(?P<line>\d{1,9})$")


@dataclass
class _Open:
    #: The number of its latest line.
    line: int
    facts: dict[str, str]
    #: Innermost first.
    frames: list[Frame] = field(default_factory=list)


class WatchdogStackReader:
    MARKERS, HEADING = (_HEADING,), re.compile(_HEADING)

    def __init__(self) -> None:
        self.processes: list[ProcessStacks] = []
        self.streams: Streams[_Open] = Streams()

    def feed(self, number: int, line: str) -> bool:
        """Reads one line, and returns whether it belongs to a stack."""
        if line.endswith(_HEADING):
            labels = line.removesuffix(_HEADING)
            prefix = _PYTORCH_LABEL.sub("", labels).rstrip()
            if prefix in self.streams.open:
                self.close(prefix)
            self.streams.add(prefix, _Open(number, origin(labels)))
            return True
        if (known := self.streams.prefix_of(line)) is None:
            return False
        if not (frame := _FRAME.match(line[len(known) :].strip())):
            # The whole message is written at once, so any other line ends it.
            self.close(known)
            return False
        state = self.streams.open[known]
        state.line = number
        if is_python_file(frame["file"]):
            state.frames.append(Frame(frame["file"], frame["function"], int(frame["line"])))
        return True

    def close(self, prefix: str) -> None:
        state = self.streams.open.pop(prefix)
        if stack := tuple(reversed(state.frames)):
            self.processes.append(ProcessStacks(state.line, state.facts, "watchdog", stack))
