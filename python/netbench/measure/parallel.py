"""Work on several links at the same time, a thread each."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..plan import pairs

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# A link that is this far behind the others is in trouble, and is not waited for.
PATIENCE_SECONDS = 10.0


def each(
    job: Callable[[Item], Outcome], items: Sequence[Item], at_once: int | None = None
) -> list[Outcome]:
    if len(items) <= 1:
        return list(map(job, items))
    pool = ThreadPoolExecutor(at_once or len(items))
    try:
        return list(pool.map(job, items))
    finally:
        # On Ctrl-C the threads end when the agents do.
        pool.shutdown(wait=False, cancel_futures=True)


def in_rounds(
    job: Callable[[Item], Outcome], links: Sequence[Item], hosts_of: Callable[[Item], Sequence[str]]
) -> dict[Item, Outcome]:
    """As many at once as have no host in common."""
    rounds = pairs.in_rounds(links, hosts_of)
    return {k: outcome for own in rounds for k, outcome in zip(own, each(job, own), strict=True)}


class Lockstep:
    """The links of a round: all are loaded throughout each one's window, and do nothing else."""

    def __init__(self, links: int) -> None:
        self.others = links - 1
        self._barrier = threading.Barrier(links, timeout=PATIENCE_SECONDS)

    def wait(self) -> None:
        with contextlib.suppress(threading.BrokenBarrierError):
            self._barrier.wait()

    def leave(self) -> None:
        """From now on, nobody waits."""
        self._barrier.abort()
