"""Runs work on several links at the same time, with a thread for each."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..plan import pairs

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A link that is this far behind the others has a problem, so they stop waiting for it.
BARRIER_TIMEOUT_SECONDS = 10.0
#: How many hosts to work on at once.
MAX_HOSTS = 32


def each(
    task: Callable[[Item], Outcome], items: Sequence[Item], at_once: int | None = None
) -> list[Outcome]:
    """Returns `task(item)` for each item, running up to `at_once` of them in parallel."""
    if len(items) <= 1:
        return list(map(task, items))
    pool = ThreadPoolExecutor(at_once or len(items))
    try:
        return list(pool.map(task, items))
    finally:
        # On Ctrl-C the threads end when the agents do.
        pool.shutdown(wait=False, cancel_futures=True)


def in_rounds(
    task: Callable[[Item], Outcome],
    links: Sequence[Item],
    hosts_of: Callable[[Item], Sequence[str]],
) -> dict[Item, Outcome]:
    """Runs `task` on every link, in parallel for links that have no host in common."""
    rounds = pairs.in_rounds(links, hosts_of)
    return {
        link: outcome
        for batch in rounds
        for link, outcome in zip(batch, each(task, batch), strict=True)
    }


class Lockstep:
    """A barrier that keeps the link tests of one round in the same phase.

    While one link is timed, all the others are loaded, and none is starting up or stopping.
    """

    def __init__(self, links: int) -> None:
        self.others = links - 1
        self._barrier = threading.Barrier(links, timeout=BARRIER_TIMEOUT_SECONDS)

    def wait(self) -> None:
        with contextlib.suppress(threading.BrokenBarrierError):
            self._barrier.wait()

    def leave(self) -> None:
        """Breaks the barrier, so that no thread waits on it again."""
        self._barrier.abort()
