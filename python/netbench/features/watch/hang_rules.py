"""The findings of `watch` about a program that has hung."""

from collections.abc import Iterator

from ...checks.findings.entry import Diagnosis, Stage, finding
from ...model.index import IndexedRun
from ...model.run import Finding
from .hangs import find_hang


@finding(
    "rank-divergence",
    "See where that rank is, with `py-spy` or `gdb`",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=2,
)
def job_hung(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running job has no traffic although its connections are healthy, and some ranks wait for
    one that is stopped, has exited or is elsewhere in the program. A warning if they all wait.
    """
    hang = run.derived(find_hang)
    if hang and not hang.may_be_straggler:
        yield hang.diagnosis


def headline(run: IndexedRun, finding: Finding) -> str | None:
    hang = run.derived(find_hang)
    return hang.headline if hang else None
