"""The findings of `watch` about a job that has lost a rank, or whose communicator has failed."""

from collections.abc import Iterator

from ...checks.findings.entry import Diagnosis, finding
from ...model.index import IndexedRun
from ...model.run import Finding
from .failures import Failure, find_failure
from .hangs import has_network_fault


def _failure(run: IndexedRun) -> Failure | None:
    # A fault of the network also makes ranks fail, and is then the cause to report.
    return None if has_network_fault(run) else run.derived(find_failure)


@finding("rank-divergence", "Read that rank's log, with `doctor --log`", variant="missing", rank=2)
def rank_missing(run: IndexedRun) -> Iterator[Diagnosis]:
    """A rank of a running job has crashed or is gone while the others still need it, or NCCL
    cannot reach it.
    """
    if (failure := _failure(run)) and not failure.is_nccl_error:
        yield failure.diagnosis


@finding("nccl-error", "Read the job's log, with `doctor --log`", rank=2)
def nccl_failed(run: IndexedRun) -> Iterator[Diagnosis]:
    """NCCL's RAS service reports an error in a communicator of a running job."""
    if (failure := _failure(run)) and failure.is_nccl_error:
        yield failure.diagnosis


def first_line(run: IndexedRun, found: Finding) -> tuple[str, str] | None:
    """Returns the word and the headline for one of the findings above."""
    is_ours = any(found.code == e.code and found.variant == e.variant for e in ENTRIES)
    if not is_ours or not (failure := _failure(run)):
        return None
    return "FAIL" if failure.is_nccl_error else "MISSING RANK", failure.headline


ENTRIES = (rank_missing, nccl_failed)
