"""Findings. Each rule is a pure function of a run, and `docs/findings.md` describes them all."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from ...results.model import Finding, Link, Run
from . import addressing, hardware, host_limits, libraries, ports, shortfall, steadiness

# What is wrong with the set-up, whether or not anything was measured.
SETUP_RULES: Sequence[Callable[[Run], Iterable[Finding]]] = (
    ports.link_down,
    ports.no_address,
    ports.blocked,
    ports.mtu_blackhole,
    ports.mtu_mismatch,
    hardware.under_negotiated,
    hardware.pcie_downgraded,
    addressing.shared_subnet,
    addressing.wrong_path,
    addressing.duplicate_address,
    addressing.name_is_loopback,
    addressing.name_on_slower_link,
    host_limits.not_on_path,
    libraries.mpi_mismatch,
    libraries.version_mismatch,
    libraries.mpi_not_cuda_aware,
    libraries.nccl_on_sockets,
    libraries.preload_set,
    host_limits.cma_denied,
    host_limits.shm_small,
    host_limits.memlock_low,
    libraries.slow_layer,
)
# As an error, one of these accounts for whatever its port then measures.
ACCOUNTS_FOR_A_PORT = ("under-negotiated", "pcie-downgraded")

# What happened to one direction of a link. Each can cause the symptoms of those after it, so
# only the first that applies is reported.
LINK_RULES: Sequence[Callable[[Run, Link], Finding | None]] = (
    steadiness.link_flap,
    hardware.cable_errors,
    hardware.damaged_data,
    ports.refused_later,
    shortfall.above_ceiling,
    shortfall.packet_loss,
    shortfall.link_busy,
    shortfall.window_limited,
    steadiness.stall,
    shortfall.cpu_bound,
    shortfall.slow_one_way,
    shortfall.slow_link,
    steadiness.host_paused,
)
SEVERITIES = ("error", "warning", "note")


def diagnose(run: Run, observed: Sequence[Finding] = ()) -> list[Finding]:
    """The gravest first, and within a severity causes before symptoms."""
    # Another tool's output holds none of the evidence that the rules need.
    if run.kind == "import":
        return []
    found = [*observed, *(finding for rule in SETUP_RULES for finding in rule(run))]
    for _, directions in itertools.groupby(run.links, key=lambda link: link.interfaces):
        open_cases = [link for link in directions if not _is_accounted_for(run, link, found)]
        causes = list(filter(None, (_root_cause(run, link) for link in open_cases)))
        # Trouble in one direction upsets the other, which carries its acknowledgements.
        errors = [cause for cause in causes if cause.severity == "error"]
        found += errors or causes
    return by_severity(_without_repeats(found))


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _root_cause(run: Run, link: Link) -> Finding | None:
    """The first that applies. A mere warning does not explain a failure."""
    causes = list(filter(None, (rule(run, link) for rule in LINK_RULES)))
    return next(iter(by_severity(causes) if link.verdict == "fail" else causes), None)


def _is_accounted_for(run: Run, link: Link, found: Sequence[Finding]) -> bool:
    reaches = [reach for reach in run.reachability if reach.interfaces == link.interfaces]
    return any(ports.is_blocked(run, r) or ports.is_blackhole(run, r) for r in reaches) or any(
        finding.code in ACCOUNTS_FOR_A_PORT
        and finding.severity == "error"
        and finding.interface in link.interfaces.get(finding.host or "", ())
        for finding in found
    )


def _without_repeats(found: Sequence[Finding]) -> list[Finding]:
    """A link's two directions, or a port's several links, often come to the same finding."""
    unique: dict[object, Finding] = {}
    for finding in found:
        is_about_a_port = finding.host and finding.interface
        key = (finding.code, finding.host, finding.interface) if is_about_a_port else finding
        unique.setdefault((key, finding.severity), finding)
    return list(unique.values())
