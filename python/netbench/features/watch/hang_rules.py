"""The findings of `watch` about a program that has hung. `find_hang` chooses among them."""

from collections.abc import Iterator

from ...checks.findings.entry import Diagnosis, Stage, finding
from ...model.index import IndexedRun
from .hangs import find_hang


def _hang(run: IndexedRun, code: str) -> Iterator[Diagnosis]:
    hang = run.derived(find_hang)
    if hang and hang.code == code:
        yield hang.diagnosis


@finding(
    "rank-divergence",
    "Look at the line that it names",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=2,
)
def job_hung(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running job has no traffic although its connections are healthy, and some ranks wait for
    one that is stopped, has exited or is elsewhere in the program. A warning if they may be idle.
    """
    return _hang(run, "rank-divergence")


@finding(
    "collective-mismatch",
    "Make every rank call the same collectives in the same order",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=2,
)
def job_in_different_collectives(run: IndexedRun) -> Iterator[Diagnosis]:
    """The stacks of a running job show its ranks waiting in different collectives, or in one that
    does not finish although the network has delivered all that was sent.
    """
    return _hang(run, "collective-mismatch")


@finding(
    "stall",
    "Test the links with `verify`",
    variant="same-collective",
    stage=Stage.RUNNING_JOB,
    rank=2,
)
def job_in_one_collective(run: IndexedRun) -> Iterator[Diagnosis]:
    """All the ranks of a running job wait in the same place, so the transport is suspected. A
    warning if a long operation on the GPUs would look the same.
    """
    return _hang(run, "stall")


@finding(
    "straggler",
    "Watch for longer, to see whether it finishes",
    variant="pause",
    stage=Stage.RUNNING_JOB,
    rank=2,
)
def job_paused(run: IndexedRun) -> Iterator[Diagnosis]:
    """The other ranks wait for one that still works, saves or compiles, or is in a long step."""
    return _hang(run, "straggler")


ENTRIES = job_hung, job_in_different_collectives, job_in_one_collective, job_paused
