"""Requests to the worker that samples Python stacks. `model.stacks` describes the fields."""

from __future__ import annotations

from typing import Literal, Protocol, TypedDict

# Why a rank's stacks are missing or end early. `yama` is kernel.yama.ptrace_scope 1 or 2, and
# `yama-locked` is 3. `no-capability` is a container without CAP_SYS_PTRACE, `owner` a process with
# other credentials, and `denied` a refusal even to root.
Obstacle = Literal[
    "not-python", "yama", "yama-locked", "no-capability", "owner", "denied", "failed"
]


class SampledThread(TypedDict):
    #: The fields of each `model.stacks.Place`, in order.
    places: list[tuple[int, int, int | None, float]]
    samples: int
    current: int | None
    unlisted_last: float | None


class SampledChild(TypedDict):
    pid: int | None
    main: SampledThread


class SampledRank(TypedDict):
    pid: int
    main: SampledThread | None
    threads: list[SampledThread]
    children: list[SampledChild]
    unread_children: int
    obstacle: Obstacle | None
    #: py-spy's error, if the obstacle is `failed`.
    error: str


class StateCounts(TypedDict):
    samples: int
    running: int
    locked: int
    reading: int
    unknown: int
    run_queue_share: float


class SampledStates(TypedDict):
    main: StateCounts
    workers: list[StateCounts]


class SampledStacks(TypedDict):
    """One host's samples. Times are seconds since `StackRequests.begin`."""

    #: Each is a file, a function, a line, and the names that the line calls.
    frames: list[tuple[str, str, int, tuple[str, ...] | None]]
    stacks: list[list[int]]
    ranks: list[SampledRank]
    #: In the same order as `ranks`.
    states: list[SampledStates]
    cpu_seconds: float


class StackRequests(Protocol):
    def begin(self, pids: list[int], interval: float) -> None:
        """Starts sampling these ranks and their descendants, at most once per `interval`."""

    def finish(self) -> SampledStacks:
        """Stops sampling. It answers even if py-spy is stuck."""
