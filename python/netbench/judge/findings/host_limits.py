"""What a host's own settings forbid."""

from collections.abc import Iterator

from ...results.inventory import Host
from ...results.model import Finding, Run


def cma_denied(run: Run) -> Iterator[Finding]:
    refused = {s.hosts[0] for s in run.series if s.fault and s.fault.kind == "cma-denied"}
    for host in run.hosts:
        if host.name in refused:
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
