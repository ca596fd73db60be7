"""Findings. Each rule is a pure function of a run, and `docs/findings.md` describes them all."""

from collections.abc import Callable, Collection, Iterable, Sequence

from ...model.run import Finding, Link, Run
from . import (
    addressing,
    fabric,
    hardware,
    host_limits,
    libraries,
    paths,
    ports,
    rdma,
    shortfall,
    stability,
    twins,
    unexplained,
)
from .places import reaches_of

# What is wrong with the set-up, whether or not anything was measured.
SETUP_RULES: Sequence[Callable[[Run], Iterable[Finding]]] = (
    ports.link_down,
    twins.spark_without_cable,
    ports.no_address,
    paths.blocked,
    paths.mtu_blackhole,
    paths.mtu_mismatch,
    hardware.under_negotiated,
    hardware.pcie_downgraded,
    rdma.rdma_unusable,
    rdma.gid_pinned,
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
    twins.shared_pcie,
    fabric.congested,
)
# As an error, one of these accounts for whatever its port then measures.
ACCOUNTS_FOR_A_PORT = ("under-negotiated", "pcie-downgraded")

# What happened to one direction of a link. Each can cause the symptoms of those after it, so
# only the first that applies is reported.
LINK_RULES: Sequence[Callable[[Run, Link], Finding | None]] = (
    stability.link_flap,
    hardware.cable_errors,
    hardware.damaged_data,
    paths.refused_later,
    rdma.broke_later,
    twins.twin_idle,
    shortfall.above_ceiling,
    rdma.packet_loss,
    shortfall.packet_loss,
    shortfall.link_busy,
    shortfall.window_limited,
    stability.stall,
    shortfall.cpu_bound,
    unexplained.slow_one_way,
    unexplained.slow_link,
    stability.host_paused,
)
SEVERITIES = ("error", "warning", "note")


def diagnose(run: Run, observed: Sequence[Finding] = ()) -> list[Finding]:
    """The gravest first, and within a severity causes before symptoms."""
    # Another tool's output holds none of the evidence that the rules need.
    if run.kind == "import":
        return []
    found = [*observed, *(finding for rule in SETUP_RULES for finding in rule(run))]
    at_fault = {
        (finding.host, finding.interface)
        for finding in found
        if finding.code in ACCOUNTS_FOR_A_PORT and finding.severity == "error"
    }
    open_cases = {id(k): k for k in run.links if not _is_accounted_for(run, k, at_fault)}
    for verdict, links in fabric.slow_hosts(run):
        own = [open_cases.pop(id(link)) for link in links if id(link) in open_cases]
        found += [_more_exactly(run, verdict, own)] if own else []
    by_link: dict[object, list[Link]] = {}
    for link in open_cases.values():
        by_link.setdefault(frozenset((h, *own) for h, own in link.interfaces.items()), []).append(
            link
        )
    for directions in by_link.values():
        causes = list(filter(None, (_root_cause(run, link) for link in directions)))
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


def _more_exactly(run: Run, slow_host: Finding, links: Sequence[Link]) -> Finding:
    """A cause on the host itself, if there is one. Any that names a partner is only its symptom."""
    causes = filter(None, (_root_cause(run, link) for link in links))
    own = (one for one in causes if (one.host, one.severity) == (slow_host.host, "error"))
    return next((cause for cause in own if cause.code != "slow-one-way"), slow_host)


def _is_accounted_for(run: Run, link: Link, at_fault: Collection[object]) -> bool:
    return any(
        paths.is_blocked(run, reach)
        or paths.is_blackhole(run, reach)
        or (reach.rdma_fault and link.transport == "rdma")
        for reach in reaches_of(run, link)
    ) or any((host, name) in at_fault for host, own in link.interfaces.items() for name in own)


def _without_repeats(found: Sequence[Finding]) -> list[Finding]:
    """A link's two directions, or a port's several links, often come to the same finding."""
    unique: dict[object, Finding] = {}
    for finding in found:
        is_about_a_port = finding.host and finding.interface
        key = (finding.code, finding.host, finding.interface) if is_about_a_port else finding
        unique.setdefault((key, finding.severity), finding)
    return list(unique.values())
