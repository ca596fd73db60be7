"""Samples one rank and its descendants."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from netbench import _core

from ...protocol.messages.stacks import Obstacle, SampledChild, SampledRank
from . import procfs
from .tally import Frame, Stack, Tally

# How many stacks are reported for a rank's main thread, and for any other thread or child.
MAX_MAIN_PLACES, MAX_OTHER_PLACES = 64, 12
MAX_THREADS, MAX_CHILDREN = 32, 128
# Of a deeper stack, the middle is left out.
OUTER_FRAMES, INNER_FRAMES = 64, 192
# For each sample of its rank, a child gets a fraction of a sample, and all children a few at most.
CHILD_RATE, MAX_CHILDREN_PER_TICK = 0.5, 2
# The job is not paused, so a stack may change while it is read. Such a read is repeated.
READ_ATTEMPTS = 3
# A process is given up after this many failures to find its interpreter.
ATTACH_ATTEMPTS = 3
# A rank's last stack is not reported as current if it is older than this many failed samples.
MAX_MISSED_SAMPLES = 20
# Finding the interpreter of a child that is not a fork costs as much as a hundred samples. This
# is the most time that is spent on it, as a share of the budget for sampling.
ATTACH_SHARE = 0.5
STUCK_SECONDS = 3.0
AUTOGRAD_SCAN_SECONDS = 5.0

# Forks of one process have the same layout in memory, and so can share a reader.
Layout = tuple[str, ...]


class Family:
    """`tick` is called from one thread, and `descendants` and `report` are used from others."""

    def __init__(self, pid: int, clock: Callable[[], float]) -> None:
        self.pid, self._clock = pid, clock
        self.descendants: Sequence[int] = ()
        self._obstacle: Obstacle | None = None
        self._error = ""
        # This guards the tallies. It is never held during a read, which may block for ever.
        self._lock = threading.Lock()
        self._main, self._exited = Tally(MAX_MAIN_PLACES), Tally(MAX_MAIN_PLACES)
        self._threads: dict[int, Tally] = {}
        self._children: dict[int, Tally] = {}
        self._not_python: set[int] = set()
        self._readers: dict[Layout, _core.StackReader] = {}
        self._layouts: dict[int, Layout] = {}
        self._attach_failures: dict[int, int] = {}
        self._frames: dict[Frame, Frame] = {}
        self._autograd: list[int] = []
        self._queue: list[int] = []
        self._missed = 0
        self._child_credit = self._next_attach = self._next_scan = 0.0
        self._busy_since: float | None = None
        #: The CPU time spent on finding interpreters.
        self.attach_seconds = 0.0

    def tick(self, budget: float) -> bool:
        """Samples the rank and some children, and returns whether to go on.

        `budget` is the share of a CPU that this family may use.
        """
        self._busy_since = self._clock()
        try:
            if not self._sample_rank():
                return False
            self._sample_children(budget)
            return True
        except Exception as error:
            self._obstacle, self._error = "failed", repr(error)
            return False
        finally:
            self._busy_since = None

    def _sample_rank(self) -> bool:
        if not (fields := procfs.stat(self.pid)):
            with self._lock:
                for tally in (self._main, *self._threads.values(), *self._children.values()):
                    tally.current = None
                # Reads fail while a process exits, which is no fault of the reader's.
                self._obstacle = None if self._obstacle == "failed" else self._obstacle
            return False
        if not self._readers:
            self._obstacle = procfs.obstacle(self.pid)
            if self._obstacle:
                return False
        if not (reader := self._reader(self.pid, fields)):
            self._obstacle = "failed"
            # A rank that has been read before may be exiting, so it is followed until it has.
            return bool(self._main.samples) or self._attach_failures[self.pid] < ATTACH_ATTEMPTS
        if self._clock() >= self._next_scan:
            self._autograd = procfs.autograd_threads(self.pid)
            self._next_scan = self._clock() + AUTOGRAD_SCAN_SECONDS
        threads = self._read(reader, self.pid, self._main)
        is_running = any(self._is_running(self.pid, thread) for thread in (None, *self._autograd))
        with self._lock:
            self._missed = 0 if threads else self._missed + 1
            self._obstacle = "failed" if self._missed > MAX_MISSED_SAMPLES else None
            if threads:
                self._main.add(threads[0][1], self._clock(), is_running)
                self._add_other_threads(dict(threads[1:]))
            else:
                self._main.samples += 1
        return True

    def _add_other_threads(self, stacks: dict[int, Stack]) -> None:
        for thread in self._threads.keys() - stacks.keys():
            del self._threads[thread]
        for thread, stack in stacks.items():
            if stack and thread not in self._threads and len(self._threads) < MAX_THREADS:
                self._threads[thread] = Tally(MAX_OTHER_PLACES)
            if thread in self._threads:
                self._threads[thread].add(stack, self._clock(), None)

    def _sample_children(self, budget: float) -> None:
        if not self._queue:
            self._forget_all_but({self.pid, *self.descendants})
            self._queue = self._candidates()[:MAX_CHILDREN]
        count = len(self.descendants) - len(self._not_python)
        self._child_credit += min(CHILD_RATE * count, MAX_CHILDREN_PER_TICK)
        due, self._child_credit = divmod(self._child_credit, 1)
        for _ in range(min(int(due), len(self._queue))):
            self._sample_child(self._queue.pop(), budget)

    def _candidates(self) -> list[int]:
        return [pid for pid in self.descendants if pid not in self._not_python]

    def _sample_child(self, pid: int, budget: float) -> None:
        fields = procfs.stat(pid)
        if fields and tuple(fields[procfs.LAYOUT_FIELDS]) in self._readers:
            reader = self._reader(pid, fields)
        elif not fields or not procfs.is_python(pid):
            # It has exited, or it runs another program.
            self._retire(pid)
            self._not_python.add(pid)
            return
        elif self._clock() < self._next_attach:
            return
        else:
            spent = self.attach_seconds
            reader = self._reader(pid, fields)
            self._next_attach = self._clock() + (self.attach_seconds - spent) / (
                ATTACH_SHARE * budget
            )
        tally = self._children.get(pid) or Tally(MAX_OTHER_PLACES)
        if reader and (threads := self._read(reader, pid, tally)):
            with self._lock:
                self._children[pid] = tally
                tally.add(threads[0][1], self._clock(), fields[0] == "R")

    def _retire(self, pid: int) -> None:
        with self._lock:
            if tally := self._children.pop(pid, None):
                self._exited.absorb(tally)

    def _forget_all_but(self, alive: set[int]) -> None:
        for pid in self._children.keys() - alive:
            self._retire(pid)
        self._not_python = self._not_python & alive
        self._layouts = {pid: self._layouts[pid] for pid in self._layouts.keys() & alive}
        self._readers = {layout: self._readers[layout] for layout in self._layouts.values()}
        for pid in self._attach_failures.keys() - alive:
            del self._attach_failures[pid]

    def _reader(self, pid: int, fields: list[str]) -> _core.StackReader | None:
        layout = tuple(fields[procfs.LAYOUT_FIELDS])
        if layout not in self._readers:
            if self._attach_failures.get(pid, 0) >= ATTACH_ATTEMPTS:
                return None
            began = time.thread_time()
            try:
                self._readers[layout] = _core.StackReader(pid)
            except OSError as error:
                self._attach_failures[pid] = self._attach_failures.get(pid, 0) + 1
                self._error = str(error)
                return None
            finally:
                self.attach_seconds += time.thread_time() - began
        self._layouts[pid] = layout
        return self._readers[layout]

    def _read(self, reader: _core.StackReader, pid: int, main: Tally) -> list[tuple[int, Stack]]:
        """Returns each thread's id and stack, the main thread first, or none if all reads tore."""
        root = main.current and main.current[0][:2]
        for _ in range(READ_ATTEMPTS):
            try:
                threads = reader.read(pid)
            except OSError as error:
                self._error = str(error)
                continue
            # A torn read can also lose the outer frames, so a new outermost one must be seen twice.
            previous, root = root, threads[0][1][0][:2] if threads and threads[0][1] else ()
            if root == previous:
                return [(thread, self._intern(frames)) for thread, frames in threads]
        return []

    def _intern(self, frames: list[Frame]) -> Stack:
        del frames[OUTER_FRAMES:-INNER_FRAMES]
        return tuple(map(self._frames.setdefault, frames, frames))

    @staticmethod
    def _is_running(pid: int, thread: int | None) -> bool:
        return procfs.stat(pid, thread)[:1] == ["R"]

    def report(self, index_of: Callable[[Stack], int]) -> SampledRank:
        with self._lock:
            obstacle, error, busy_since = self._obstacle, self._error, self._busy_since
            if busy_since is not None and self._clock() - busy_since > STUCK_SECONDS:
                obstacle, error = "failed", "it stopped answering"
            if obstacle:
                for tally in (self._main, *self._threads.values(), *self._children.values()):
                    tally.current = None
            children = [*self._children.items(), (None, self._exited)]
            return SampledRank(
                pid=self.pid,
                main=self._main.report(index_of) if self._main.samples else None,
                threads=[tally.report(index_of) for tally in self._threads.values()],
                children=[
                    SampledChild(pid=pid, main=tally.report(index_of))
                    for pid, tally in children
                    if tally.samples
                ],
                unread_children=0 if obstacle else len({*self._candidates()} - {*self._children}),
                obstacle=obstacle,
                error=error if obstacle == "failed" else "",
            )
