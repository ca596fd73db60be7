"""Rules for host settings that restrict shared memory, locked memory and cross-memory attach."""

from collections.abc import Iterator

from ... import units
from ...model.catalogue import transport_of
from ...model.evidence import Fault
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Command
from ...plan import rdma_use
from ...protocol.faults import FaultDetail, FaultKind
from .. import containers
from ..containers import MIN_FREE_SHM, MIN_MEMLOCK_FOR_RDMA
from .entry import Diagnosis, Stage, finding, warning
from .fixes import Fix, shell, sudo

DEFAULT_MEMLOCK = 8 << 20

CMA_EFFECT = "MPI within this host then warns, and copies every large message twice."
SHM_EFFECT = (
    "NCCL, MPI and PyTorch's data loaders keep their buffers there, and fail when it is full."
)
# Adds kho=off, which disables kexec handover, to the kernel command line.
HANDOVER_OFF = (
    r'echo "GRUB_CMDLINE_LINUX=\"\$GRUB_CMDLINE_LINUX kho=off\"" > /etc/default/grub.d/zz-kho.cfg'
)


def enlarge_shm(host: Host | str) -> Command:
    return sudo(host, "mount", "-o", "remount,size=8G", "/dev/shm")


def lift_memlock(host: Host | str) -> Command:
    script = 'echo "* - memlock unlimited" > /etc/security/limits.d/memlock.conf'
    return shell(host, script, root=True)


@finding("cma-denied", fix="`ptrace_scope=1`", stage=Stage.MEMORY)
def cma_denied(run: IndexedRun) -> Iterator[Diagnosis]:
    """Yama, seccomp or a user namespace denied cross-memory attach (CMA), with which MPI copies
    data between processes.
    """
    denied = {s.hosts[0] for s in run.series if s.fault and s.fault.kind == FaultKind.CMA_DENIED}
    for host in run.hosts:
        if (host.name in denied or host.cma is False) and not containers.PTRACE.is_lacking(host):
            cause, fix = _why_cma_is_denied(host)
            yield warning(
                evidence=f"{host.name} denies cross-memory attach (CMA) between processes: "
                f"{cause}. {CMA_EFFECT}",
                fix=fix.text,
                commands=fix.commands,
            ).at(host)


def _why_cma_is_denied(host: Host) -> tuple[str, Fix]:
    # Scope 2 allows only administrators to attach to a process, and scope 3 nobody.
    if (host.ptrace_scope or 0) >= 2:
        reboot = "Scope 3 cannot be lowered until a reboot." if host.ptrace_scope == 3 else ""
        allow = sudo(host, "sysctl", "kernel.yama.ptrace_scope=1")
        return f"Yama's ptrace_scope is {host.ptrace_scope}", Fix(reboot, [allow])
    if host.seccomp:
        return "a seccomp filter is active", Fix(
            "Allow process_vm_readv and process_vm_writev in the seccomp profile of whatever "
            "starts the job. Container engines do that for --cap-add SYS_PTRACE."
        )
    if host.user_namespace:
        return "it runs in a user namespace", Fix(
            "Start all of a host's ranks in one container, so that they share the namespace."
        )
    return "Yama, seccomp and user namespaces are ruled out, which leaves a security module", Fix(
        "Look for an AppArmor or SELinux denial in the kernel log.",
        [shell(host, 'dmesg | grep -iE "apparmor|avc"', root=True)],
    )


@finding("shm-small", fix="Enlarge `/dev/shm`", stage=Stage.MEMORY, rank=1)
def shm_small(run: IndexedRun) -> Iterator[Diagnosis]:
    """Less than 256 MiB is free in `/dev/shm`."""
    for host in run.hosts:
        is_small = host.shm_available is not None and host.shm_available < MIN_FREE_SHM
        if is_small and not containers.SHM.is_lacking(host):
            yield warning(
                evidence=f"{host.name} has {units.size(host.shm_available or 0)} free in /dev/shm. "
                + SHM_EFFECT,
                fix="Enlarge it, or delete the files that earlier jobs left there.",
                commands=[enlarge_shm(host)],
            ).at(host)


@finding("memlock-low", fix="Set `memlock` to `unlimited`", stage=Stage.MEMORY, rank=2)
def memlock_low(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """The locked memory limit (`ulimit -l`) is below 1 GiB on a host that uses RDMA. On other
    hosts, `doctor` gives a note if it is below 8 MiB.
    """
    failed = run.derived(memlock_failures)
    tried_rdma = failed | {reach.sender for reach in run.reachability if reach.rdma}
    for series in run.series:
        if transport_of(series.transport).verbs and series.points:
            tried_rdma.update(series.hosts)
    for host in (host for host in run.hosts if not host.in_container):
        if host.memlock is None or not (preflight or host.name in tried_rdma):
            continue
        devices = [(host, interface) for interface in host.interfaces if interface.rdma]
        uses_rdma = bool(devices) and rdma_use.is_rdma_intended(devices, run.rdma_asked_for)
        needed = MIN_MEMLOCK_FOR_RDMA if uses_rdma else DEFAULT_MEMLOCK
        if host.memlock < needed or host.name in failed:
            effect = "and failed for that reason" if host.name in failed else "so large ones fail"
            rdma_effect = f"RDMA locks every buffer that it sends, {effect}."
            yield Diagnosis(
                severity="warning" if uses_rdma else "note",
                evidence=f"A process launched on {host.name} may lock only "
                f"{units.size(host.memlock)} of memory (ulimit -l). "
                + (rdma_effect if uses_rdma else "This matters only with RDMA."),
                fix="Remove the limit, and log in again.",
                commands=[lift_memlock(host)],
            ).at(host)


@finding("memory-unpinnable", fix="Boot with `kho=off`", stage=Stage.MEMORY, rank=3)
def memory_unpinnable(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """The kernel has reserved memory for kexec handover, and RDMA cannot pin it. A warning if
    registering a buffer failed in this run; otherwise `doctor` gives a note.
    """
    cannot_pin = {fault.host for fault in _faults(run) if fault.detail == FaultDetail.CANNOT_PIN}
    for host in run.hosts:
        failed = host.name in cannot_pin
        may_fail = preflight and any(interface.rdma for interface in host.interfaces)
        if host.handover_memory and (failed or may_fail):
            effect = "has just failed" if failed else "fails once memory is nearly full"
            yield Diagnosis(
                severity="warning" if failed else "note",
                certainty="suspected",
                evidence=f"The kernel on {host.name} ({host.kernel}) has reserved memory for kexec "
                "handover: CmaFree is above CmaTotal. RDMA cannot pin that memory, so registering "
                f"a buffer {effect}, whatever ulimit -l allows.",
                fix="Boot kernel 6.17, or turn off kexec handover and reboot.",
                commands=[shell(host, HANDOVER_OFF, root=True), sudo(host, "update-grub")],
            ).at(host)


def memlock_failures(run: IndexedRun) -> set[str | None]:
    """Returns the hosts on which RDMA could not lock its buffers."""
    return {fault.host for fault in _faults(run) if fault.kind == FaultKind.MEMLOCK_LOW}


def _faults(run: IndexedRun) -> list[Fault]:
    faults = [reach.rdma_fault for reach in run.reachability]
    faults += [link.fault for link in run.links] + [series.fault for series in run.series]
    return list(filter(None, faults))
