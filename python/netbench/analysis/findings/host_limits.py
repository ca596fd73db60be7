"""What a host's own settings forbid."""

import posixpath
import shlex
from collections.abc import Iterator

from ... import units
from ...model.inventory import Host
from ...model.run import Finding, Run
from .wording import on

ENOUGH_SHM = 256 << 20
ENOUGH_FOR_RDMA = 1 << 30
USUAL_MEMLOCK = 8 << 20

SHM_FIX = (
    "Start the container with --shm-size=8g, or else run: sudo mount -o remount,size=8G /dev/shm"
)
MEMLOCK_FIX = (
    "Start the container with --ulimit memlock=-1, or else run this and log in again: "
    "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/memlock.conf"
)


def cma_denied(run: Run) -> Iterator[Finding]:
    refused = {s.hosts[0] for s in run.series if s.fault and s.fault.kind == "cma-denied"}
    for host in run.hosts:
        if host.name in refused or host.cma is False:
            cause, fix = _why_cma_is_denied(host)
            yield Finding(
                code="cma-denied",
                severity="warning",
                certainty="proved",
                host=host.name,
                evidence=f"{host.name} does not let one process copy from another (CMA): {cause}. "
                "MPI within this host then warns, and copies every large message twice.",
                fix=fix,
            )


def _why_cma_is_denied(host: Host) -> tuple[str, str]:
    if (host.ptrace_scope or 0) >= 2:
        reboot = " Scope 3 lasts until a reboot." if host.ptrace_scope == 3 else ""
        return (
            f"Yama's ptrace_scope is {host.ptrace_scope}",
            f"On {host.name}, run: sudo sysctl kernel.yama.ptrace_scope=1{reboot}",
        )
    container = "Start the container with --cap-add SYS_PTRACE"
    if host.seccomp:
        return (
            "a seccomp filter is in force",
            f"{container}, or allow process_vm_readv and process_vm_writev in its seccomp profile.",
        )
    if host.user_namespace:
        return (
            "it runs in a user namespace",
            "Start all of a host's ranks in one container, so that they share the namespace.",
        )
    return (
        "Yama, seccomp and user namespaces are ruled out, which leaves a security module",
        f"On {host.name}, look for the refusal: sudo dmesg | grep -iE 'apparmor|avc'",
    )


def not_on_path(run: Run) -> Iterator[Finding]:
    for host in run.hosts:
        hidden = {
            name: p.at_prompt for name, p in host.programs.items() if p.at_prompt and not p.plain
        }
        if hidden:
            folders = ":".join(dict.fromkeys(posixpath.dirname(path) for path in hidden.values()))
            export = f'export PATH={shlex.quote(folders)}:"$PATH"'
            yield Finding(
                code="not-on-path",
                severity="warning",
                certainty="proved",
                host=host.name,
                evidence=f"On {host.name}, a login prompt finds {', '.join(hidden)} (in "
                f"{folders}), and a plain ssh command does not. That is how mpirun and most "
                "launch scripts start things.",
                fix=on(host, f"echo {shlex.quote(export)} >> ~/.zshenv")
                if host.shell.endswith("zsh")
                else f"On {host.name}, make this the first line of ~/.bashrc, above any test for "
                f"an interactive shell: {export}",
            )


def shm_small(run: Run) -> Iterator[Finding]:
    for host in run.hosts if run.kind == "doctor" else []:
        if host.shm_available is not None and host.shm_available < ENOUGH_SHM:
            yield Finding(
                code="shm-small",
                severity="warning",
                certainty="proved",
                host=host.name,
                evidence=f"{host.name} has {units.size(host.shm_available)} free in /dev/shm. "
                "NCCL, MPI and PyTorch's data loaders keep their buffers there, and fail when it "
                "fills.",
                fix=SHM_FIX,
            )


def memlock_low(run: Run) -> Iterator[Finding]:
    faults = [reach.rdma_fault for reach in run.reachability]
    faults += [link.fault for link in run.links] + [series.fault for series in run.series]
    refused = {fault.host for fault in faults if fault and fault.kind == "memlock-low"}
    using = {reach.sender for reach in run.reachability if reach.rdma}
    using.update(h for s in run.series if s.transport == "rdma" and s.points for h in s.hosts)
    for host in (
        h for h in run.hosts if run.kind == "doctor" or h.name in using or h.name in refused
    ):
        has_rdma = any(interface.rdma for interface in host.interfaces)
        enough = ENOUGH_FOR_RDMA if has_rdma else USUAL_MEMLOCK
        if host.memlock is not None and (host.memlock < enough or host.name in refused):
            matter = (
                "RDMA locks every buffer that it sends"
                + (", and failed for that" if host.name in refused else ", so large ones fail")
                if has_rdma
                else "This matters only with RDMA"
            )
            yield Finding(
                code="memlock-low",
                severity="warning" if has_rdma else "note",
                certainty="proved",
                host=host.name,
                evidence=f"A process launched on {host.name} may lock only "
                f"{units.size(host.memlock)} of memory. {matter}.",
                fix=MEMLOCK_FIX,
            )
