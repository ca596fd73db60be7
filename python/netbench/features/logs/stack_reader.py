"""Tells dumps from logs, and takes the stacks out of a log's text as it passes to the scanner."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from .events import File
from .formats import py_spy, tracebacks
from .formats.plain_pickle import Refused
from .formats.process import ProcessStacks
from .formats.streams import MAX_GAP_LINES, normalised
from .formats.watchdog_stacks import WatchdogStackReader

_Reader = py_spy.PySpyReader | tracebacks.TracebackReader | WatchdogStackReader

#: Only this many processes are kept from all the files.
MAX_PROCESSES = 20_000

_RECORDER_JSON = re.compile(
    r'\s*\{\s*"(?:comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config)"'
    r'|\s*\{\s*"version": ?"[\d.]+",\s*"(?:comm_lib_version|entries|nccl_\w+|pg_\w+)"'
)
_ANY_JSON = re.compile(
    r'\s*(?:\[\s*)?\{\s*"[^\n]*(?:\n\s*\Z|\Z|,\r?\n\s+"|[{[]\r?\n)|\s*\[\s*\]\s*\Z'
)
# A variable's value in py-spy's JSON, if a prefix on each line keeps that from being decoded.
_JSON_VALUE = re.compile(r'"repr": ?".*')
# These are py-spy's own failures, and not the job's. SGLang's watchdog logs them too.
_PY_SPY_ERRORS = (
    "Permission Denied: Try running again with elevated permissions",
    "Failed to find python version from target process",
)


def is_recorder_json(start: str) -> bool:
    return bool(_RECORDER_JSON.match(start))


def is_dump_json(start: str) -> bool:
    return is_recorder_json(start) or bool(py_spy.JSON_START.match(start))


class StackReader:
    """Collects the processes of a job's files."""

    def __init__(self) -> None:
        self._traceback_lines = self._process_count = 0

    @property
    def is_cut_short(self) -> bool:
        return self._traceback_lines > tracebacks.MAX_LINES or self._process_count > MAX_PROCESSES

    def read(self, file: File, chunks: Iterable[str]) -> Iterator[str]:
        """Yields the text, with py-spy's dumps left blank so that no variable can be quoted."""
        spy, python = py_spy.PySpyReader(), tracebacks.TracebackReader()
        watchdog = WatchdogStackReader()
        readers: tuple[_Reader, ...] = spy, python, watchdog
        number, pieces = 1, _whole_lines(chunks)
        for text in pieces:
            if "\n" not in text and any(self._is_active(reader, text) for reader in readers):
                # The file's lines end with carriage returns alone.
                text = text.replace("\r", "\n")
            if number == 1 and _ANY_JSON.match(text):
                file.unread = "is JSON, but not a dump of py-spy or of PyTorch's Flight Recorder"
            for error in (error for error in _PY_SPY_ERRORS if error in text):
                file.unread = "says that py-spy failed (run it with sudo, on a rank's Python pid)"
                text = "\n".join("" if error in line else line for line in text.split("\n"))
            if '_id"' in text:
                text = self._without_json(file, text, pieces, number)
            if self._is_active(spy, text):
                lines = text.split("\n")
                for index in self._feed(spy, lines, number):
                    lines[index] = ""
                text = "\n".join(lines)
            for reader in (python, watchdog):
                if not self.is_cut_short and self._is_active(reader, text):
                    self._traceback_lines += len(self._feed(reader, text.split("\n"), number))
            self._take(file, *(reader.processes for reader in readers))
            number += text.count("\n")
            yield text
        for unfinished in readers:
            for prefix in list(unfinished.streams.open):
                unfinished.close(prefix)
            self._take(file, unfinished.processes)
        if python.has_garbled_dump or spy.has_empty_dump:
            file.unread = "has a stack dump that is cut short, or mixed with another process's"

    def _without_json(self, file: File, text: str, rest: Iterator[str], number: int) -> str:
        if py_spy.JSON_START.search(text):
            try:
                processes, text = py_spy.read_json("".join([text, *rest]), number)
            except (ValueError, RecursionError, msgspec.ValidationError):
                raise Refused("its py-spy JSON is truncated or damaged") from None
            file.unread = "" if processes else "has a py-spy dump with no Python stack"
            self._take(file, processes)
        elif '"os_thread_id"' in text or '"collective_seq_id"' in text:
            file.unread = "has a JSON dump with other text on its lines or around it"
        return _JSON_VALUE.sub("", text)

    @staticmethod
    def _is_active(reader: _Reader, text: str) -> bool:
        return bool(reader.streams.open) or any(marker in text for marker in reader.MARKERS)

    @staticmethod
    def _feed(reader: _Reader, lines: list[str], first: int) -> list[int]:
        """Returns the indexes of the lines that belong to stacks."""
        taken = []
        for index, line in enumerate(lines):
            number, streams = first + index, reader.streams.open
            is_wanted = line and (streams or reader.HEADING.search(line))
            if is_wanted and reader.feed(number, normalised(line)):
                taken.append(index)
            if streams and not number % MAX_GAP_LINES:
                stale = [
                    key for key, state in streams.items() if number - state.line > MAX_GAP_LINES
                ]
                for prefix in stale:
                    reader.close(prefix)
        return taken

    def _take(self, file: File, *sources: list[ProcessStacks]) -> None:
        for processes in sources:
            self._process_count += len(processes)
            if not self.is_cut_short:
                file.processes += processes
            processes.clear()


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Regroups the text so that each piece ends with a line, unless that line is very long."""
    text = ""
    for chunk in chunks:
        text += chunk
        # Small pieces are joined, since a file's form is judged from its first.
        if len(text) >= 64 << 10:
            cut = text.rfind("\n") + 1 or len(text)
            yield text[:cut]
            text = text[cut:]
    yield text
