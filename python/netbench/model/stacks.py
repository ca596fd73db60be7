"""The Python stacks of a job's ranks, from `watch` or from logs and dumps.

Times are seconds since the watch began. A stack from a log or a dump is one sample, at time 0.
"""

from collections.abc import Iterable

from msgspec import Struct

from ..protocol.messages.stacks import Obstacle


class Frame(Struct, array_like=True, frozen=True):
    """A line of a Python function. Local variables, arguments and source text are never stored."""

    file: str
    function: str
    line: int
    #: The names that the line calls, such as `comm.Allreduce`. Null if the line was not read, as
    #: for frames that are never a stack's innermost.
    calls: tuple[str, ...] | None = None


# Outermost frame first, as in a traceback. It is empty while a thread runs no Python code.
Stack = tuple[Frame, ...]


class Place(Struct, array_like=True, frozen=True, gc=False):
    """The samples in which a thread had one particular stack."""

    #: An index into `Stacks.stacks`.
    stack: int
    samples: int = 1
    #: In how many of them the thread, or an autograd thread that works for it, was running or
    #: runnable. Null if that is unknown, as for a traceback or a rank's other threads.
    running: int | None = None
    #: The time of the last of them.
    last: float = 0.0


class Thread(Struct, kw_only=True):
    """Where one thread was seen."""

    #: The most frequent stacks first. Rare ones are not listed.
    places: list[Place] = []
    #: All the samples, including those of unlisted stacks, and of stacks that changed too quickly
    #: to be read.
    samples: int = 0
    #: The index of the stack that it had at the end. Null if it had exited, or could not be read.
    current: int | None = None
    #: When an unlisted stack was last seen.
    unlisted_last: float | None = None

    @classmethod
    def seen_once(cls, stack: int) -> "Thread":
        """Returns the thread of a traceback or a dump."""
        return cls(places=[Place(stack)], samples=1, current=stack)

    @property
    def current_place(self) -> Place | None:
        return next((place for place in self.places if place.stack == self.current), None)


class Child(Struct, kw_only=True):
    """The main thread of a Python process that descends from a rank, such as a loader's worker."""

    #: Null for the combined samples of all the children that exited.
    pid: int | None = None
    main: Thread


class StateCounts(Struct, kw_only=True):
    """In how many samples a process's main thread had each state, according to /proc."""

    samples: int = 0
    #: Running or runnable.
    running: int = 0
    #: Waiting for another thread (on a futex), and for a pipe or a socket.
    locked: int = 0
    reading: int = 0
    #: Sleeping, on a kernel that does not say for what.
    unknown: int = 0
    #: The share of the time for which it was runnable, and waited for a CPU.
    run_queue_share: float = 0.0


class States(Struct, kw_only=True):
    """The states of a rank, and of its forks and DataLoader workers."""

    main: StateCounts
    workers: list[StateCounts] = []


class RankStacks(Struct, kw_only=True):
    """The stacks of one rank. A log may not say which host, process or rank they belong to."""

    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    #: Null if it could not be read.
    main: Thread | None = None
    #: The other threads that did more than wait for work, such as the autograd thread.
    threads: list[Thread] = []
    children: list[Child] = []
    #: How many Python children that were alive at the end have no sample.
    unread_children: int = 0
    #: Why its stacks are missing or end early.
    obstacle: Obstacle | None = None
    #: `watch` samples these even if it cannot read the stacks.
    states: States | None = None

    @property
    def key(self) -> tuple[str | None, int | None]:
        return self.host, self.pid


class Stacks(Struct, kw_only=True):
    """The ranks' stacks. Each distinct frame and stack is stored once."""

    frames: list[Frame] = []
    #: Each is a list of indexes into `frames`, outermost first.
    stacks: list[list[int]] = []
    ranks: list[RankStacks] = []

    def stack(self, index: int) -> Stack:
        return tuple(self.frames[frame] for frame in self.stacks[index])


class StackInterner:
    """Builds a `Stacks`, to whose `ranks` the caller adds."""

    def __init__(self) -> None:
        self.result = Stacks()
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}

    def add(self, stack: Iterable[Frame]) -> int:
        """Returns the stack's index in the result."""
        indexes = tuple(map(self._add_frame, stack))
        if indexes not in self._stacks:
            self._stacks[indexes] = len(self.result.stacks)
            self.result.stacks.append(list(indexes))
        return self._stacks[indexes]

    def _add_frame(self, frame: Frame) -> int:
        if frame not in self._frames:
            self._frames[frame] = len(self.result.frames)
            self.result.frames.append(frame)
        return self._frames[frame]
