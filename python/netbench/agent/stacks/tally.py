"""Counts one thread's samples by stack, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...protocol.messages.stacks import SampledThread

# A file, a function and a line.
Frame = tuple[str, str, int]
Stack = tuple[Frame, ...]

# While sampling, this many times as many stacks are kept as are reported.
SLACK = 8


@dataclass
class _Counts:
    samples: int = 0
    running: int | None = None
    last: float = 0.0


class Tally:
    def __init__(self, max_places: int) -> None:
        self._max_places = max_places
        self._counts: dict[Stack, _Counts] = {}
        self._unlisted_last: float | None = None
        self.samples = 0
        self.current: Stack | None = None

    def add(self, stack: Stack, at: float, is_running: bool | None) -> None:
        counts = self._counts.setdefault(stack, _Counts())
        self.current = stack
        self.samples += 1
        counts.samples += 1
        if is_running is not None:
            counts.running = (counts.running or 0) + is_running
        counts.last = at
        self._limit()

    def absorb(self, other: Tally) -> None:
        """Adds the samples of a child that has exited."""
        self.samples += other.samples
        for stack, added in other._counts.items():
            counts = self._counts.setdefault(stack, _Counts())
            counts.last = max(counts.last, added.last)
            counts.samples += added.samples
            counts.running = (counts.running or 0) + (added.running or 0)
        self._limit()

    def _limit(self) -> None:
        if len(self._counts) > SLACK * self._max_places:
            self._keep(SLACK * self._max_places // 2)

    def _keep(self, count: int) -> None:
        """Keeps the most frequent stacks, and the latest ones, since a hang may just have begun."""
        latest = sorted(self._counts, key=lambda stack: -self._counts[stack].last)
        frequent = sorted(latest, key=lambda stack: -self._counts[stack].samples)
        kept = set(list(dict.fromkeys([*latest[: max(1, count // 4)], *frequent]))[:count])
        if dropped := [self._counts[stack].last for stack in latest if stack not in kept]:
            self._unlisted_last = max(dropped[0], self._unlisted_last or 0)
        self._counts = {stack: self._counts[stack] for stack in frequent if stack in kept}

    def report(self, index_of: Callable[[Stack], int]) -> SampledThread:
        self._keep(self._max_places)
        return SampledThread(
            places=[
                (index_of(stack), counts.samples, counts.running, counts.last)
                for stack, counts in self._counts.items()
            ],
            samples=self.samples,
            current=None if self.current is None else index_of(self.current),
            unlisted_last=self._unlisted_last,
        )
