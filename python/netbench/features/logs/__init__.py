"""Explains why a job failed, from its logs.

`scanner` matches the log against `signatures` and produces `events`, and `classifier` reads the
lines that have no signature of their own. `causes` picks the root cause among them, `watchdog`
analyses collective timeouts, and `verdicts` turns the result into findings. If no line names a
cause, `signatures.components` says which component failed and how to learn why. `inputs` says
which kind each file is, `formats` parses the ranks' stacks and dumps, and `dumps` compares them.
`p2p_check` reads the results of NCCL's own diagnostics.
"""

from collections.abc import Iterable

from ...checks.findings.libraries import nccl_on_sockets
from ...model.run import Finding, Run
from .events import Log
from .kinds import bad_mpi_buffer, collective_timeout, rank_divergence
from .scanner import Scanner
from .signatures import SIGNATURES
from .signatures.signature import Role
from .verdicts import diagnose

__all__ = ["Log", "Scanner", "diagnose", "explain"]

# A crash or a lost peer is left out, because the fault recorded on the series already reports it.
_CODES_FOR_BENCHMARK_RANKS = {
    *(
        signature.entry.code
        for signature in SIGNATURES
        if signature.role in (Role.CAUSE, Role.WARNING)
    ),
    *(
        entry.code
        for entry in (bad_mpi_buffer, collective_timeout, rank_divergence, nccl_on_sockets)
    ),
}


def explain(lines: Iterable[str]) -> list[Finding]:
    """Returns the findings for the output of ranks that netbench itself launched."""
    scanner = Scanner()
    scanner.read("", (f"{line}\n" for line in lines))
    findings = diagnose(scanner.log, Run(kind="doctor"))
    return [finding for finding in findings if finding.code in _CODES_FOR_BENCHMARK_RANKS]
