"""Reads Python's tracebacks and faulthandler's dumps, whose frames look alike.

A traceback is kept only if its exception shows where a rank was waiting. The signatures explain
all other exceptions.
"""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from ....model.stacks import Frame, Stack
from ....protocol.source_lines import called_names
from ..prefixes import is_prefix
from .process import Ending, ProcessStacks
from .streams import Streams, origin

#: Reading stops after this many lines of stacks, which is enough for 2,000 ranks.
MAX_LINES = 150_000

_HEADING = re.compile(
    r"Traceback \(most recent call last\):$"
    r"|(?:Current thread|Thread|Stack)(?: (?P<thread>0x[\da-f]+))?(?: \[[^][]*\])? "
    r"(?P<dump>\(most recent call first\)):$"
)
_FRAME = re.compile(
    r'File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?P<comma>,?) in (?P<function>[\w<>.]+)$'
)
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Interrupt|Exit|Iteration)(?::|$)")
_ENDINGS: dict[Ending, re.Pattern[str]] = {
    "timeout": re.compile(
        r"Timed out waiting \d+ms for|(?:Read|Write) timeout \[|timeout caused pair closure"
        r"|collective operation timeout|Operation timed out!"
    ),
    "closed": re.compile(r"gloo.*(?:Connection (?:closed|reset) by peer|Broken pipe)"),
    "interrupt": re.compile(r"^KeyboardInterrupt"),
}


@dataclass
class _Open:
    #: The number of its latest line.
    line: int
    is_dump: bool
    #: The frames of each thread, as they were printed, by the thread's ID.
    threads: dict[str, list[Frame]] = field(default_factory=dict)
    #: How many tracebacks have begun under this prefix and not yet ended.
    unfinished: int = 0
    #: Whether the lines of several processes were mixed, with no prefix to separate them.
    is_garbled: bool = False

    @property
    def frames(self) -> list[Frame]:
        return next(reversed(self.threads.values()))


class TracebackReader:
    #: Text without one of these has no stack, and a line without the second begins none.
    MARKERS, HEADING = ("(most recent call ",), re.compile(r"\(most recent call ")

    def __init__(self) -> None:
        self.processes: list[ProcessStacks] = []
        self.streams: Streams[_Open] = Streams()
        self.has_garbled_dump = False

    def feed(self, number: int, line: str) -> bool:
        """Reads one line, and returns whether it belongs to a stack."""
        if "(most recent call " in line and (heading := _HEADING.search(line)):
            self._begin(number, _own_prefix(line[: heading.start()]), heading)
            return True
        if (prefix := self.streams.prefix_of(line)) is None:
            return False
        state, text = self.streams.open[prefix], line[len(prefix) :].strip()
        if frame := _FRAME.match(text):
            state.is_garbled |= bool(frame["comma"]) == state.is_dump
            state.frames.append(Frame(frame["file"], frame["function"], int(frame["line"])))
        elif text.startswith('File "'):
            state.is_garbled = True
        elif state.is_dump:
            if text.startswith(("Timeout (", "Fatal Python error")) or _is_main(state.frames):
                self.close(prefix)
            return False
        elif _EXCEPTION.match(text):
            self._end_traceback(number, prefix, text)
        elif line[len(prefix) :].lstrip(":").startswith("   "):
            # The first indented line below a frame is its source.
            if state.frames and state.frames[-1].calls is None:
                state.frames[-1] = replace(state.frames[-1], calls=called_names(text))
        else:
            return False
        state.line = number
        return True

    def close(self, prefix: str) -> None:
        """Ends a dump, or discards a traceback that has no exception."""
        state = self.streams.open.pop(prefix)
        if not state.is_dump:
            return
        # faulthandler prints the main thread last, and each thread's innermost frame first.
        *others, main = (tuple(reversed(frames)) for frames in state.threads.values())
        if state.is_garbled or not main or sum(stack[:1] == main[:1] for stack in others):
            self.has_garbled_dump = True
            return
        thread_id = prefix + next(reversed(state.threads))
        self.processes.append(
            ProcessStacks(state.line, origin(prefix), "dump", main, others, thread_id=thread_id)
        )

    def _begin(self, number: int, prefix: str, heading: re.Match[str]) -> None:
        is_dump, thread = bool(heading["dump"]), heading["thread"] or ""
        state = self.streams.open.get(prefix)
        # Only one process writes under a rank's prefix, so its previous traceback is over.
        if state and (
            state.is_dump != is_dump
            or (_is_main(state.frames) or thread in state.threads if is_dump else "rank" in prefix)
        ):
            self.close(prefix)
        state = self.streams.open.get(prefix) or self.streams.add(prefix, _Open(number, is_dump))
        state.line, state.threads[thread] = number, []
        state.unfinished += not is_dump
        state.is_garbled |= state.unfinished > 1

    def _end_traceback(self, number: int, prefix: str, exception: str) -> None:
        state = self.streams.open[prefix]
        ending = next((name for name, words in _ENDINGS.items() if words.search(exception)), None)
        if ending and state.frames and not state.is_garbled:
            stack: Stack = tuple(state.frames)
            self.processes.append(ProcessStacks(number, origin(prefix), ending, stack))
        state.unfinished -= 1
        if not state.unfinished:
            self.close(prefix)


def _own_prefix(text: str) -> str:
    """Returns a heading's prefix, without any unfinished line that PyTorch's prefix follows."""
    if (start := text.rfind("[rank")) > 0 and not is_prefix(text[:start]):
        text = text[start:]
    return text.rstrip() if is_prefix(text) else ""


def _is_main(innermost_first: list[Frame]) -> bool:
    outermost = innermost_first[-1].function if innermost_first else ""
    return outermost in ("<module>", "_run_module_as_main")
