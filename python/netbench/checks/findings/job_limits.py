"""Rules for the resource limits and kernel settings that a launched job would run into."""

import statistics
from collections.abc import Iterator

from ... import units
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.network import Limits
from ...model.run import Severity
from .. import containers
from . import firewalls
from .entry import Diagnosis, Stage, error, finding, warning
from .fixes import Fix, command, sudo

# Linux's defaults are 1,024 open files and 28,232 ephemeral ports.
MIN_OPEN_FILES = MIN_EPHEMERAL_PORTS = 1024
# With fewer, mpirun runs out of pipes and sockets for even a few ranks.
MIN_USABLE_OPEN_FILES = 64
RECOMMENDED_OPEN_FILES = 65536
# torchrun considers a host dead after three missed heartbeats, five seconds apart.
MAX_SKEW_SECONDS = 15


def _limits(run: IndexedRun) -> Iterator[tuple[Host, Limits]]:
    return ((host, host.limits) for host in run.hosts if host.limits)


@finding("self-unreachable", fix="Bring `lo` up, and allow its traffic", stage=Stage.CONNECTION)
def self_unreachable(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host cannot connect to its own addresses, as its ranks and their launcher must."""
    for host in (host for host in run.hosts if host.network.unreachable_own):
        evidence = (
            f"{host.name} cannot connect to itself at {', '.join(host.network.unreachable_own)}, "
            "so a job's processes on it cannot reach each other."
        )
        if down := [nic.name for nic in host.interfaces if nic.kind == "loopback" and not nic.up]:
            commands = [sudo(host, "ip", "link", "set", down[0], "up")]
            yield error(evidence=f"{evidence} {down[0]} is down.", commands=commands).at(host)
        else:
            fix = "Make the firewall accept all traffic on the loopback interface."
            yield error(evidence=evidence, fix=fix, commands=firewalls.show_rules(host)).at(host)


@finding("cpu-pinned", fix="Remove the CPU affinity", stage=Stage.JOB_ENVIRONMENT)
def cpu_pinned(run: IndexedRun) -> Iterator[Diagnosis]:
    """Processes launched on a host are pinned to one of its CPUs, or to at most a quarter of them.
    A note if a cgroup or the scheduler allows no more.
    """
    for host, limits in _limits(run):
        allowed, total = limits.allowed, limits.processors
        if allowed and total and allowed < total and (allowed == 1 or 4 * allowed <= total):
            could_use_more = (limits.allowable or 0) > allowed
            yield Diagnosis(
                severity="warning" if could_use_more else "note",
                evidence=f"Processes launched on {host.name} may use only {allowed} of its {total} "
                "CPUs, so a rank's threads compete for them.",
                fix="Look for taskset or numactl in the shell start-up files, CPUAffinity for "
                "sshd, and isolcpus. Under Slurm, ask for more with --cpus-per-task."
                if could_use_more
                else "Give the container or job more CPUs, with --cpuset-cpus or --cpus-per-task.",
            ).at(host)


@finding("nofile-low", fix="`ulimit -n`", stage=Stage.JOB_ENVIRONMENT, rank=1)
def nofile_low(run: IndexedRun) -> Iterator[Diagnosis]:
    """A launched process may open fewer than 1,024 files. A note on macOS, where that is the
    default, and an error below 64.
    """
    for host, limits in _limits(run):
        if limits.open_files is None or limits.open_files >= MIN_OPEN_FILES:
            continue
        usual_severity: Severity = "note" if host.is_mac else "warning"
        hard_limit = limits.most_open_files
        if host.container:
            fix = Fix(f"Start the container with --ulimit nofile={RECOMMENDED_OPEN_FILES}.")
        elif hard_limit is None or hard_limit >= MIN_OPEN_FILES:
            wanted = min(hard_limit or RECOMMENDED_OPEN_FILES, RECOMMENDED_OPEN_FILES)
            raise_limit = command(host, "ulimit", "-n", wanted)
            fix = Fix("Raise the limit in the shell or script that starts the job.", [raise_limit])
        else:
            fix = Fix(
                f"Remove ulimit -n from the shell start-up files on {host.name}, or raise nofile "
                "in /etc/security/limits.conf."
            )
        yield Diagnosis(
            severity="error" if limits.open_files < MIN_USABLE_OPEN_FILES else usual_severity,
            evidence=f"A process launched on {host.name} may open only {limits.open_files} files, "
            "and each connection counts as one.",
            fix=fix.text,
            commands=fix.commands,
        ).at(host)


def tmp_effect(host: Host) -> tuple[Severity, str]:
    """Returns how serious it is that a job cannot write to /tmp, and why."""
    if host.limits and host.limits.has_other_tmp:
        return "warning", "Open MPI cannot start without a directory for temporary files."
    return "error", "torchrun and Open MPI cannot start without a directory for temporary files."


@finding("tmp-unwritable", fix="Free `/tmp`, or set `TMPDIR`", stage=Stage.JOB_ENVIRONMENT, rank=5)
def tmp_unwritable(run: IndexedRun) -> Iterator[Diagnosis]:
    """A launched process can write neither to `/tmp` nor to `TMPDIR`. An error if Python finds no
    other directory either.
    """
    for host in run.hosts:
        if not host.in_container and (lack := containers.unwritable_tmp(host)):
            severity, effect = tmp_effect(host)
            yield Diagnosis(
                severity=severity,
                evidence=f"A process launched on {host.name} {lack}. {effect}",
                fix="Make /tmp writable, with some free space, or set TMPDIR to a directory that "
                "is.",
            ).at(host)


@finding("port-range-small", fix="Widen `ip_local_port_range`", stage=Stage.JOB_ENVIRONMENT, rank=2)
def port_range_small(run: IndexedRun) -> Iterator[Diagnosis]:
    """The kernel has fewer than 1,024 ephemeral ports for TCP connections."""
    for host, limits in _limits(run):
        first, last = limits.local_ports or (0, MIN_EPHEMERAL_PORTS)
        if (count := last - first + 1) < MIN_EPHEMERAL_PORTS:
            yield warning(
                evidence=f"{host.name} has only {count} ephemeral ports ({first} to {last}), so a "
                "job with many TCP connections will run out.",
                fix="If a firewall allows only this range, widen it there too.",
                commands=[sudo(host, "sysctl", "-w", "net.ipv4.ip_local_port_range=32768 60999")],
            ).at(host)


@finding(
    "idle-timeout",
    fix="Raise the conntrack timeout, or send keepalives sooner",
    stage=Stage.JOB_ENVIRONMENT,
    rank=3,
)
def idle_timeout(run: IndexedRun) -> Iterator[Diagnosis]:
    """Connection tracking (conntrack) forgets an idle connection before TCP's first keepalive. A
    note if conntrack picks up established connections again (`nf_conntrack_tcp_loose`).
    """
    for host, limits in _limits(run):
        timeout, keepalive = limits.tracking_seconds, limits.keepalive_seconds
        if timeout and keepalive and timeout < keepalive:
            # 432000 s is five days, the kernel's default.
            setting = "net.netfilter.nf_conntrack_tcp_timeout_established=432000"
            yield Diagnosis(
                severity="note" if limits.tracks_midstream else "warning",
                certainty="suspected",
                evidence=f"On {host.name}, conntrack forgets an idle connection after "
                f"{units.duration(timeout)}, but the first TCP keepalive is sent after "
                f"{units.duration(keepalive)}. A job may hang after a long step.",
                commands=[sudo(host, "sysctl", "-w", setting)],
            ).at(host)


@finding("clock-skew", fix="Turn on time synchronisation", stage=Stage.JOB_ENVIRONMENT, rank=4)
def clock_skew(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host's clock differs from the other hosts' by 15 s or more."""
    offsets = [
        (host, limits.clock_seconds)
        for host, limits in _limits(run)
        if limits.clock_seconds is not None
    ]
    # Offsets are relative to the machine that runs netbench. Its own offset of 0.0 is included to
    # break the tie when two hosts disagree.
    median = statistics.median([0.0, *(offset for _, offset in offsets)])
    usual = min((offset for _, offset in offsets), key=lambda x: abs(x - median), default=0)
    for host, offset in offsets:
        if abs(skew := offset - usual) >= MAX_SKEW_SECONDS:
            yield warning(
                evidence=f"The clock on {host.name} is {units.duration(round(abs(skew)))} "
                f"{'ahead of' if skew > 0 else 'behind'} the other hosts, so torchrun's elastic "
                "rendezvous will consider live hosts dead.",
                commands=[sudo(host, "timedatectl", "set-ntp", "true")],
            ).at(host)
