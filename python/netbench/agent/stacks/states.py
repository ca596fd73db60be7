"""Samples the process states of a rank and its workers, which needs no right to trace them."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Sequence

from ...protocol.messages.stacks import SampledStates, StateCounts
from ..linux import read
from ..watch.lineage import LOADER_WORKER
from . import procfs

MAX_WORKERS = 128
# What a sleeping thread waits for, by a part of its wchan. Anything else, such as a timer or a
# disk, counts as its own work.
WAIT_CHANNELS = {
    "futex": "locked",
    "poll": "reading",
    "select": "reading",
    "pipe_read": "reading",
    "unix_stream": "reading",
}


class ThreadStates:
    """Counts the states of one process's main thread."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._counts: Counter[str] = Counter()
        self._began, self._delay_before = time.monotonic(), procfs.run_queue_seconds(pid)

    def sample(self) -> bool:
        """Takes a sample, and returns whether the process is still alive."""
        if not (fields := procfs.stat(self._pid)):
            return False
        state = "running" if fields[0] == "R" else "other"
        if fields[0] == "S":
            channel = read(f"/proc/{self._pid}/wchan") or "0"
            states = (WAIT_CHANNELS[word] for word in WAIT_CHANNELS if word in channel)
            state = "unknown" if channel == "0" else next(states, "other")
        self._counts[state] += 1
        return True

    def report(self) -> StateCounts:
        delay = max(0.0, procfs.run_queue_seconds(self._pid) - self._delay_before)
        return StateCounts(
            samples=sum(self._counts.values()),
            running=self._counts["running"],
            locked=self._counts["locked"],
            reading=self._counts["reading"],
            unknown=self._counts["unknown"],
            run_queue_share=round(delay / (time.monotonic() - self._began), 3),
        )


class FamilyStates:
    """Samples a rank at each tick, and one of its workers in turn."""

    def __init__(self, pid: int) -> None:
        self._layout = procfs.stat(pid)[procfs.LAYOUT_FIELDS]
        self._lock = threading.Lock()
        self._main = ThreadStates(pid)
        self._workers: dict[int, ThreadStates] = {}
        self._queue: list[int] = []

    def tick(self, descendants: Sequence[int]) -> bool:
        """Takes the samples, and returns whether the rank is still alive."""
        with self._lock:
            self._queue = self._queue or list(descendants)
            if self._queue:
                self._sample_child(self._queue.pop())
            return self._main.sample()

    def _sample_child(self, pid: int) -> None:
        if pid not in self._workers and len(self._workers) < MAX_WORKERS and self._is_worker(pid):
            self._workers[pid] = ThreadStates(pid)
        if pid in self._workers:
            self._workers[pid].sample()

    def _is_worker(self, pid: int) -> bool:
        is_fork = procfs.stat(pid)[procfs.LAYOUT_FIELDS] == self._layout
        return is_fork or read(f"/proc/{pid}/comm") == LOADER_WORKER

    def report(self) -> SampledStates:
        with self._lock:
            workers = [worker.report() for worker in self._workers.values()]
            return SampledStates(main=self._main.report(), workers=workers)
