"""The role that samples a job's stacks. It has its own process, in case py-spy crashes or hangs."""

from __future__ import annotations

import functools
import os
import random
import threading
import time

from ...protocol.messages.stacks import SampledStacks, StackRequests
from ..watch.process_tree import ProcessTree
from ..worker import Role, Shared
from . import procfs
from .family import Family
from .sources import FileSystemView, SourceFile, read_calls
from .states import FamilyStates
from .tally import Frame, Stack

# The share of one CPU that sampling may use on a host. If the job fills the CPUs, any time taken
# from one rank delays them all.
BUSY_BUDGET, IDLE_BUDGET = 0.01, 0.15
# How often the job's new children and the idle CPUs are counted.
SURVEY_SECONDS = 0.5
# The weight of the latest sample in the mean cost. It is small, or else the time to the next sample
# would depend on the depth of the stack, and deep stacks would be undercounted.
COST_WEIGHT = 0.1


class StackSampler(Role, StackRequests):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._families: list[Family] = []
        self._states: list[FamilyStates] = []
        self._views: list[FileSystemView] = []
        self._sampled: set[int] = set()
        self._stopped = threading.Event()
        self._budget = BUSY_BUDGET
        self._began = self._cpu_seconds = 0.0

    def _clock(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def begin(self, pids: list[int], interval: float) -> None:
        self._began, self._cpu_seconds = time.monotonic(), time.process_time()
        self._families = [Family(pid, self._clock) for pid in pids]
        self._states = list(map(FamilyStates, pids))
        self._views = list(map(FileSystemView, pids))
        self._sampled = set(pids)
        threading.Thread(target=self._survey, daemon=True).start()
        # A thread for each rank, so that a read that blocks costs only that rank's samples.
        for samplers in zip(self._families, self._states):
            threading.Thread(target=self._sample, args=[*samplers, interval], daemon=True).start()

    def _survey(self) -> None:
        tree = ProcessTree([family.pid for family in self._families])
        cpus = os.sched_getaffinity(0)  # type: ignore[attr-defined, unused-ignore]
        idle, at = procfs.idle_seconds(cpus), time.monotonic()
        while self._sampled:
            began, descendants = time.thread_time(), tree.descendants()
            for family in self._families:
                family.descendants = descendants[family.pid]
            # With thousands of processes the scan is costly, and so must be rare.
            cost = time.thread_time() - began
            if self._stopped.wait(max(SURVEY_SECONDS, min(4 * cost / self._budget, 5))):
                return
            idle_before, at_before = idle, at
            idle, at = procfs.idle_seconds(cpus), time.monotonic()
            # Idle time of under half a CPU may be only the moments in which the ranks wait.
            spare = (idle - idle_before) / (at - at_before) - 0.5
            self._budget = max(BUSY_BUDGET, IDLE_BUDGET * min(1, 2 * spare))

    def _sample(self, family: Family, states: FamilyStates, interval: float) -> None:
        mean_cost, spent, reads_stacks = 0.0, time.thread_time(), True
        is_alive = True
        while is_alive:
            budget = self._budget / len(self._sampled)
            is_alive = states.tick(family.descendants)
            reads_stacks = reads_stacks and family.tick(budget)
            before, spent = spent, time.thread_time() - family.attach_seconds
            mean_cost += COST_WEIGHT * (spent - before - mean_cost)
            # At random times, so that samples do not fall on the same points of each step.
            if self._stopped.wait(max(interval, mean_cost / budget) * random.uniform(0.5, 1.5)):
                return
        self._sampled.remove(family.pid)

    def finish(self) -> SampledStacks:
        self._stopped.set()
        cpu_seconds = time.process_time() - self._cpu_seconds
        table = _Table()
        ranks = [
            family.report(functools.partial(table.add, view))
            for family, view in zip(self._families, self._views)
        ]
        return SampledStacks(
            frames=table.frames(),
            stacks=list(map(list, table.stacks)),
            ranks=ranks,
            states=[states.report() for states in self._states],
            cpu_seconds=cpu_seconds,
        )


class _Table:
    """Numbers the stacks and their frames. An innermost frame also has its source file."""

    def __init__(self) -> None:
        self._frames: dict[tuple[Frame, SourceFile | None], int] = {}
        self.stacks: dict[tuple[int, ...], int] = {}

    def add(self, view: FileSystemView, stack: Stack) -> int:
        frames: list[tuple[Frame, SourceFile | None]] = [(frame, None) for frame in stack[:-1]]
        frames += [(frame, view.find(frame[0])) for frame in stack[-1:]]
        indexes = tuple(self._frames.setdefault(frame, len(self._frames)) for frame in frames)
        return self.stacks.setdefault(indexes, len(self.stacks))

    def frames(self) -> list[tuple[str, str, int, tuple[str, ...] | None]]:
        wanted: dict[SourceFile, set[int]] = {}
        for (_, _, line), file in self._frames:
            if file:
                wanted.setdefault(file, set()).add(line)
        calls = read_calls(wanted)
        return [
            (*frame, calls.get((file, frame[2])) if file else None) for frame, file in self._frames
        ]
