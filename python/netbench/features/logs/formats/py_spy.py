"""Reads the output of `py-spy dump`, as text or as JSON. It never keeps variables or arguments."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ....grouping import grouped
from ....model.stacks import Frame, Stack
from .process import ProcessStacks
from .streams import Streams, origin

JSON_START = re.compile(r'^[ \t]*\[\s*\{\s*"(?=[^[]{0,200}"(?:thread_id|frames)":)', re.MULTILINE)
#: Older versions print the line breaks in a string, of which they show 128 characters.
MAX_STRING_LINES = 128

_HEADING = re.compile(
    r"(?<!Parent )Process (?P<pid>\d{1,9}): "
    r"|Thread (?P<thread>\d+|0x[\dA-Fa-f]+) \((?P<state>idle|active)[+\w]*\)"
    r'(?:: "(?P<name>.*)")?$'
)
_PARENT = re.compile(r"Parent Process (\d{1,9}): ")
_FRAME = re.compile(r"(?P<function>[^\s:][^\"]*?) \((?P<file>[^()]+?)(?::(?P<line>\d{1,9}))?\)$")
_VARIABLES = ("Arguments:", "Locals:")
_NATIVE_FILE = re.compile(r".*\.(?:so[.\d]*|dylib|c|cc|cpp|cu|h|hpp|tcc|rs|S|pyx|pxi)")
# With --native, these show what a line of Python calls. The templates spell it as the line would.
_NATIVE_CALLS = {
    re.compile(r"P?MPI_(\w+)"): r"MPI.\1",
    re.compile(r"c10d::.*Work\w*::wait"): "work.wait",
    re.compile(r"cu(?:da)?(?:Stream|Device|Ctx|Event)Synchronize\w*"): "cuda.synchronize",
}
# vLLM and SGLang put the rank in the process's title.
_RANK_IN_TITLE = re.compile(r"(?:VLLM::Worker|sglang::scheduler)_TP(\d{1,7})(?:_EP\d+)?\s*$")


class _Thread(NamedTuple):
    is_main: bool
    is_running: bool
    #: Innermost first, with the native ones.
    frames: list[Frame]


@dataclass
class _Open:
    #: The number of its latest line.
    line: int
    facts: dict[str, str]
    pid: int | None = None
    parent: int | None = None
    is_confirmed: bool = False
    threads: list[_Thread] = field(default_factory=list)
    #: The indentation of "Arguments:" or "Locals:", while the lines below it are being skipped.
    variables_indent: int | None = None
    #: How many more lines may belong to a string whose closing quote has not been seen.
    string_lines: int = 0


class PySpyReader:
    #: Text without one of these has no dump, and a line without the second begins none.
    MARKERS, HEADING = ("Python v", " (idle", " (active"), re.compile(r"(?:Process|Thread) \d")

    def __init__(self) -> None:
        self.processes: list[ProcessStacks] = []
        self.streams: Streams[_Open] = Streams()
        self.has_empty_dump = False

    def feed(self, number: int, line: str) -> bool:
        """Reads one line, and returns whether it belongs to a dump."""
        prefix = self.streams.prefix_of(line)
        state = None if prefix is None else self.streams.open[prefix]
        rest = line[len(prefix or "") :]
        text, indent = rest.strip(), len(rest) - len(rest.lstrip())
        if state and _is_variable(state, text, indent):
            state.line = number
            return True
        if heading := _HEADING.search(line):
            return self._begin(number, line[: heading.start()].rstrip(), heading)
        if not state:
            return False
        if text in _VARIABLES:
            state.variables_indent = indent
        elif parent := _PARENT.match(text):
            state.parent = int(parent[1])
        elif state.threads and indent and (frame := _FRAME.match(text)):
            state.threads[-1].frames.append(
                Frame(frame["file"], frame["function"], int(frame["line"] or 0))
            )
        elif text.startswith("Python v"):
            state.is_confirmed = True
        else:
            return False
        state.line = number
        return True

    def close(self, prefix: str) -> None:
        state = self.streams.open.pop(prefix)
        if process := _process(state.threads, state.line, state.facts):
            process.pid, process.parent = state.pid, state.parent
            self.processes.append(process)
        elif state.is_confirmed and not state.parent:
            self.has_empty_dump = True

    def _begin(self, number: int, prefix: str, heading: re.Match[str]) -> bool:
        state = self.streams.open.get(prefix)
        is_main = heading["name"] == "MainThread"
        # Where only the threads were pasted, a second main thread begins another process.
        if state and (heading["pid"] or (is_main and any(each.is_main for each in state.threads))):
            self.close(prefix)
        if prefix not in self.streams.open:
            self.streams.add(prefix, _Open(number, origin(prefix)))
        state = self.streams.open[prefix]
        state.line = number
        if heading["pid"]:
            state.pid = int(heading["pid"])
            if title := _RANK_IN_TITLE.match(heading.string, heading.end()):
                state.facts["rank"] = title[1]
            # Other programs also print "Process 3: ", so the line stays in the log.
            return False
        is_main |= heading["thread"] == str(state.pid)
        state.threads.append(_Thread(is_main, heading["state"] != "idle", []))
        return True


def _is_variable(state: _Open, text: str, indent: int) -> bool:
    """Returns whether the line shows a variable's value, and notes where such lines end."""
    if state.variables_indent is None:
        return False
    if not state.string_lines and text and indent < state.variables_indent:
        state.variables_indent = None
        return False
    is_odd = re.sub(r"\\.", "", text).count('"') % 2
    if state.string_lines:
        state.string_lines = 0 if is_odd else state.string_lines - 1
    elif is_odd and not text.endswith(("...", '"', "]", "}", ")")):
        state.string_lines = MAX_STRING_LINES
    return True


class _JsonFrame(msgspec.Struct):
    name: str
    filename: str
    line: int


class _JsonThread(msgspec.Struct):
    frames: list[_JsonFrame]
    pid: int | None = None
    thread_name: str | None = None
    os_thread_id: int | None = None
    active: bool = False


def read_json(text: str, first_line: int) -> tuple[list[ProcessStacks], str]:
    """Returns the processes in the text's JSON dumps, and the text with those left blank.

    Raises ValueError if a dump is truncated or has another form.
    """
    processes: list[ProcessStacks] = []
    pieces, end, line = [], 0, first_line
    while found := JSON_START.search(text, end):
        start = text.index("[", found.start())
        line += text.count("\n", end, start)
        pieces.append(text[end:start])
        value, end = json.JSONDecoder().raw_decode(text, start)
        pieces.append("\n" * text.count("\n", start, end))
        line += len(pieces[-1])
        processes += _json_processes(msgspec.convert(value, list[_JsonThread]), line)
    return processes, "".join([*pieces, text[end:]])


def _json_processes(all_threads: list[_JsonThread], line: int) -> Iterator[ProcessStacks]:
    for pid, members in grouped((thread.pid, thread) for thread in all_threads).items():
        # The JSON has the oldest thread last, and the text has it first.
        threads = [
            _Thread(
                thread.thread_name == "MainThread" or thread.os_thread_id == (pid or -1),
                thread.active,
                [Frame(frame.filename, frame.name, frame.line) for frame in thread.frames],
            )
            for thread in reversed(members)
        ]
        if process := _process(threads, line, {}):
            process.pid = pid
            yield process


def _process(threads: list[_Thread], line: int, facts: dict[str, str]) -> ProcessStacks | None:
    stacks = [(thread, stack) for thread in threads if (stack := _python_stack(thread.frames))]
    if not stacks:
        return None
    (thread, main), *others = sorted(stacks, key=lambda pair: not pair[0].is_main)
    return ProcessStacks(
        line, facts, "dump", main, [stack for _, stack in others], thread.is_running
    )


def _python_stack(innermost_first: list[Frame]) -> Stack:
    """Returns the Python frames. The innermost has the calls that the native frames in it show."""
    stack: list[Frame] = []
    calls: tuple[str, ...] | None = None
    for frame in innermost_first:
        if frame.file.endswith(".py") or (frame.line and not _NATIVE_FILE.fullmatch(frame.file)):
            stack.append(frame if stack else replace(frame, calls=calls))
        elif not stack:
            # mpi4py's `allreduce` makes several MPI calls, so the outermost frame names the call.
            if "mpi4py/" in frame.file and (name := frame.function.rpartition(".")[2]).isalpha():
                calls = (f"comm.{name}",)
            for pattern, template in _NATIVE_CALLS.items():
                if found := pattern.fullmatch(frame.function):
                    calls = (found.expand(template),)
    return tuple(reversed(stack))
