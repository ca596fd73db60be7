"""Declares `sweep`: its rules, what a pass needs, and its part of the report."""

from collections.abc import Iterator

from ...checks import gaps, verdict
from ...checks.findings import gpus, peer_isolation
from ...checks.findings.common import COMMON_RULES
from ...checks.findings.locations import LOCATION_RULES
from ...checks.gaps import Gap
from ...checks.verdict import Criteria
from ...model.codes import Reason
from ...model.index import IndexedRun
from ..feature import Feature
from . import rules

# A link that fails for these reasons is only slow, so its results are valid. After any other
# failure they cannot be trusted.
SLOW_LINK_REASONS = (Reason.SLOW, Reason.SLOW_BOTH_WAYS, Reason.TWIN_IDLE, Reason.RATE_LIMITED)


def _result_gaps(run: IndexedRun) -> Iterator[Gap]:
    """Yields the figures that the sweep lacks, or that cannot be trusted."""
    yield from gaps.unmeasured(run)
    if broken := [
        link
        for link in run.links
        if link.verdict == "fail" and link.bits_per_s and link.reason_code not in SLOW_LINK_REASONS
    ]:
        yield Gap(f"These failed while they were measured: {gaps.directions(broken)}.")
    if run.status == "complete" and not run.problems:
        yield from gaps.skipped_links(run)
    yield from gaps.impossible_rates(run)


FEATURE = Feature(
    kind="sweep",
    package="sweep",
    rules=(
        *COMMON_RULES,
        *LOCATION_RULES,
        *gpus.RULES,
        *peer_isolation.RULES,
        rules.gpu_direct_off,
        rules.slow_job,
        rules.slow_layer,
    ),
    # A sweep is run for its figures, so a slow link does not fail the command.
    criteria=Criteria(
        conclude=verdict.measured, result_gaps=_result_gaps, failure_fails_command=False
    ),
)
