"""Findings: each rule is a pure function of a run."""

from collections.abc import Sequence

from ...results.model import Finding, Run
from . import host_limits

RULES = (host_limits.cma_denied,)


def diagnose(run: Run, observed: Sequence[Finding] = ()) -> list[Finding]:
    return [*observed, *(finding for rule in RULES for finding in rule(run))]
