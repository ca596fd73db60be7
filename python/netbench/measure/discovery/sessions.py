"""What `doctor` tries on the hosts. None of it loads a link."""

import itertools

import msgspec

from ...analysis.findings import launch
from ...cluster import ssh
from ...cluster.agent import RemoteError
from ...cluster.cluster import QUICK_SECONDS, Cluster, Unreached, gather, settle
from ...model.inventory import Program
from ...model.run import Finding
from ...options.hosts import HostSpec
from ...options.launchers import SSH

# Beyond this many hosts only the first calls the others, as mpirun would.
MOST_HOSTS_CALLING = 4


def inspect_sessions(cluster: Cluster) -> list[str]:
    """Adds to each host's inventory what names and programs it finds, and returns what failed."""
    names = list(
        dict.fromkeys(
            name for h in cluster.hosts for name in (_spec(cluster, h.name).address, h.hostname)
        )
    )
    by_ssh = cluster.hosts if cluster.launcher == SSH else []
    remote = [host for host in by_ssh if host.name != cluster.local]
    resolving = [cluster.survey(host.name, "resolve", names=names) for host in cluster.hosts]
    searching = [cluster.survey(host.name, "programs") for host in remote]
    resolved = settle(resolving, QUICK_SECONDS, "resolving names")
    searched = settle(searching, QUICK_SECONDS, "starting a shell")
    for host, found in zip(cluster.hosts, resolved, strict=True):
        if not isinstance(found, RemoteError):
            host.names = found
    for host, found in zip(remote, searched, strict=True):
        if not isinstance(found, RemoteError):
            host.programs = msgspec.convert(found, dict[str, Program])
    errors = (found for found in resolved + searched if isinstance(found, RemoteError))
    return [f"names and programs on {error}".partition("\n")[0] for error in errors]


def try_ssh_between(cluster: Cluster) -> list[Finding]:
    names = [host.name for host in cluster.hosts if not cluster.is_lost(host.name)]
    callers = names if len(names) <= MOST_HOSTS_CALLING else names[:1]
    targets = {
        caller: [_spec(cluster, name) for name in names if name != caller] for caller in callers
    }
    timeout = ssh.CONNECT_SECONDS + 2
    replies = [
        cluster.survey(
            caller, "try_ssh", commands=[ssh.command(s, "true") for s in specs], timeout=timeout
        )
        for caller, specs in targets.items()
    ]
    outcomes = gather(replies, QUICK_SECONDS + timeout * len(names) / 32, "trying ssh")
    calls = [(caller, spec) for caller, specs in targets.items() for spec in specs]
    return [
        launch.explain(Unreached(spec, **failure), caller)
        for (caller, spec), failure in zip(calls, itertools.chain(*outcomes), strict=True)
        if failure
    ]


def _spec(cluster: Cluster, name: str) -> HostSpec:
    """How another host would call this one. `localhost` means something else there."""
    spec = cluster.specs[name]
    is_relative = spec.address in ("localhost", "::1") or spec.address.startswith("127.")
    return HostSpec(cluster.host(name).hostname, spec.user) if is_relative else spec
