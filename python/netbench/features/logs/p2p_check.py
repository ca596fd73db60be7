"""Explains the failures of NCCL's own peer-to-peer check, which runs before the job's traffic."""

from collections.abc import Iterator, Sequence

from ... import units
from ...checks.findings.fixes import Fix, command, netbench
from ...model.run import Finding
from . import kinds
from .events import Event, Log
from .signatures import nccl_diagnostics as lines
from .signatures.signature import ALL_HOSTS, BLAMED_HOST, KERNEL_LOG, Blame, Signature
from .wording import FindingWriter

MAX_NAMED_CHECKS = 5

_WORKAROUND = "Until it is fixed, start jobs with NCCL_P2P_DISABLE=1."
_PCIE_FIX = Fix(
    f"{_WORKAROUND} The usual causes are the IOMMU and PCIe ACS on {{host}}, and netbench doctor "
    "checks both.",
    [netbench("doctor", [ALL_HOSTS], "--sudo")],
)
_NVLINK_FIX = Fix(
    f"{_WORKAROUND} On {{host}}, check that the NVLinks are up, and look for Xid errors in the "
    "kernel log.",
    [command(BLAMED_HOST, "nvidia-smi", "nvlink", "--status"), KERNEL_LOG],
)
_IMEX_FIX = Fix(
    "These GPUs use multi-node NVLink. On each host, check that every node of the IMEX domain is "
    "READY, and that the job can open the devices in /dev/nvidia-caps-imex-channels.",
    [command(BLAMED_HOST, "nvidia-imex-ctl", "-H", "-N")],
)
_ISOLATION_FIX = Fix(
    f"{_WORKAROUND} On {{host}}, check that each rank can see the other ranks' GPUs, and that "
    "containers do not keep the ranks apart."
)
_NVLINK_PATHS = ("NVL", "NVB")
_EVIDENCE = {
    "write": "data that {writer} wrote directly to {owner} did not arrive intact",
    "read": "{writer} read wrong data directly from {owner}",
    "import": "{writer} could not map the memory of {owner}",
    "launch": "the test of direct access from {writer} to {owner} ended in a CUDA error",
}
_SUMMARY_ONLY = Signature(
    (),
    kinds.p2p_check_failed,
    "In NCCL's peer-to-peer (P2P) check, only {passed} of {tested} direct accesses between GPUs "
    "passed. The log lacks the lines that say which failed, and how.",
    f"Pass the standard output of every host. {_WORKAROUND}",
    certainty="suspected",
    # Rank 0 prints the summary for all the hosts.
    blames=Blame.NOBODY,
)
# The findings that name no cause of their own.
_VAGUE = (kinds.unrecognised_error.code, kinds.dumps_inconclusive.code, kinds.peer_died.code)


def finding(log: Log, writer: FindingWriter) -> Finding | None:
    """Returns the finding for the pairs of GPUs that failed the check, if any did."""
    not_run, launches = log.matching(lines.NOT_RUN), log.matching(lines.LAUNCH_FAILED)
    # NCCL also reports a mismatch if CUDA has failed in the rank that would have read the data.
    failed_ranks = {event.facts.get("source_rank") for event in (*not_run, *launches)}
    mismatches = [
        event
        for event in log.matching(lines.MISMATCH)
        if event.facts["target_rank"] not in failed_ranks
    ]
    if failures := mismatches or log.matching(lines.IMPORT_FAILED) or launches:
        return _pair_finding(failures, writer)
    summaries = [
        event
        for event in log.matching(lines.SUMMARY)
        if int(event.facts["passed"]) < int(event.facts["tested"])
    ]
    return writer.finding(_SUMMARY_ONLY, summaries) if summaries and not not_run else None


def _pair_finding(failures: Sequence[Event], writer: FindingWriter) -> Finding:
    """Returns a finding that describes the first failure, and counts the others."""
    first = failures[0]
    facts = first.facts
    kind = facts.get("access") or ("import" if first.signature is lines.IMPORT_FAILED else "launch")
    # One rank prints the failures of its whole host, or of all the hosts that NVLink joins.
    spans_hosts = facts["handle"] == "CUMEM_FABRIC" or facts["path"] == "NET"
    ends = {
        name: f"the GPU of rank {facts[f'{end}_rank']}" if spans_hosts else f"GPU {facts[end]}"
        for name, end in (("writer", "source"), ("owner", "target"))
    }
    where = "" if spans_hosts else " on {host}"
    if spans_hosts:
        fix = _IMEX_FIX
    elif kind == "import":
        fix = _ISOLATION_FIX
    else:
        fix = _NVLINK_FIX if facts["path"] in _NVLINK_PATHS else _PCIE_FIX
    signature = Signature(
        (),
        kinds.p2p_check_failed,
        f"In NCCL's peer-to-peer (P2P) check{where}, {_EVIDENCE[kind].format_map(ends)}.",
        fix.text,
        certainty="suspected" if kind == "launch" else "proved",
        blames=Blame.NOBODY if spans_hosts else Blame.PROCESS,
        commands=tuple(fix.commands),
    )
    return writer.finding(signature, failures, remark=_others(failures))


def _others(failures: Sequence[Event]) -> str:
    """Returns a sentence on the other pairs that failed. Each communicator repeats the check."""
    pairs = {(event.host, event.facts["source"], event.facts["target"]) for event in failures}
    if len(pairs) == 1:
        return ""
    hosts = {host for host, _, _ in pairs}
    where = f", on {len(hosts)} hosts in all" if len(hosts) > 1 else ""
    return f"At least {units.count(len(pairs) - 1, 'other direction')} failed too{where}."


def ranked(p2p: Finding, findings: Sequence[Finding]) -> list[Finding]:
    """Returns the findings with `p2p` among them. It explains a hang, but no specific error."""
    others = [finding for finding in findings if not _is_symptom(finding)]
    has_own_cause = any(finding.code not in _VAGUE for finding in others)
    return [*others, p2p] if has_own_cause else [p2p, *others]


def _is_symptom(finding: Finding) -> bool:
    """Returns whether it is a timeout, or a guess at its cause. A broken P2P path causes those."""
    is_guess = finding.code == kinds.gpu_direct_broken.code and finding.certainty == "suspected"
    return is_guess or finding.code == kinds.collective_timeout.code


def not_checked(log: Log) -> Iterator[str]:
    """Yields what NCCL's diagnostics left open, or reported and netbench does not judge."""
    if log.matching(lines.NOT_RUN):
        yield "direct access between some GPUs, since NCCL could not set up its P2P check for them"
    checks = dict.fromkeys(event.facts["check"] for event in log.matching(lines.OTHER_CHECK))
    if checks:
        names = ", ".join(list(checks)[:MAX_NAMED_CHECKS])
        yield f"what the log's NCCL DIAG [INFO] lines say of: {names}"
