"""Finds each host's communication libraries, and whether it allows cross-memory attach (CMA)."""

from collections.abc import Collection

import msgspec

from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...cluster.replies import DEFAULT_TIMEOUT_SECONDS, gather_outcomes
from ...model.catalogue import CMA, PINGPONG, Library
from ...model.evidence import Fault
from ...model.inventory import Gpu, Host
from ...model.software import Launchers, Mpi
from ...model.targets import SLURM, SSH
from ...plan.workload import Workload
from ...protocol.faults import FaultKind
from ...protocol.messages.agent import AgentRequests
from ...protocol.messages.libraries import Installed, LibraryRequests
from ...protocol.roles import LIBRARY_PROBER
from .. import parallel
from ..runner import running
from . import inventories


def probe(
    cluster: Cluster, libraries: Collection[Library], with_gpus: bool, chosen_nccl: str | None
) -> None:
    """Adds the installed libraries, and optionally the GPUs, to the hosts' inventories."""
    if with_gpus:
        _query(cluster, ["gpus"], None)
        inventories.read_pci_isolation(cluster)
    _query(cluster, sorted(library.value for library in libraries), chosen_nccl)
    for host in cluster.hosts:
        host.nccl_chosen = bool(chosen_nccl)


def find_launchers(cluster: Cluster) -> list[str]:
    """Records each host's job launchers, and returns what was not checked. Run `probe` first."""
    replies = []
    for host in cluster.hosts:
        known = {
            name: program.at_prompt for name, program in host.programs.items() if program.at_prompt
        }
        if host.mpi and host.mpi.launcher:
            known["mpi4py"] = host.mpi.launcher
        agent = cluster.agents[host.name]
        agent.call(None, AgentRequests.start, [LIBRARY_PROBER], LIBRARY_PROBER)
        replies.append(agent.call(LIBRARY_PROBER, LibraryRequests.launchers, known))
    answers = gather_outcomes(replies, "looking for launchers")
    for host, answer in zip(cluster.hosts, answers, strict=True):
        if not isinstance(answer, Fault):
            node = host.name if cluster.launcher == SLURM else None
            host.launchers = msgspec.convert({**answer, "slurm_node": node}, Launchers)
            host.launchers.ssh_leaves_container = _ssh_leaves_container(cluster, host)
        cluster.agents[host.name].call(None, AgentRequests.end, [LIBRARY_PROBER])
    return [f"launchers on {fault.summary}" for fault in answers if isinstance(fault, Fault)]


def _ssh_leaves_container(cluster: Cluster, host: Host) -> bool:
    if not host.inside or host.container:
        return False
    # If ssh leads into containers on the other hosts, they run sshd, and mpirun works as it is.
    if host.name == cluster.local:
        return any(other.inside != host.inside for other in cluster.hosts)
    return cluster.launcher not in (SSH, SLURM)


def _query(cluster: Cluster, subjects: list[str], chosen_nccl: str | None) -> None:
    """Inspects each subject (a library, or "gpus") in a separate process on every host."""
    asked = [(host, subject) for host in cluster.hosts for subject in subjects]
    replies = []
    for host, subject in asked:
        agent = cluster.agents[host.name]
        agent.call(None, AgentRequests.start, [subject], LIBRARY_PROBER)
        replies.append(
            agent.call(subject, LibraryRequests.describe, subject, bool(host.gpus), chosen_nccl)
        )
    answers = gather_outcomes(replies, "loading the library", 2 * DEFAULT_TIMEOUT_SECONDS)
    for (host, subject), answer in zip(asked, answers, strict=True):
        if not isinstance(answer, Fault):
            _record(host, answer)
        else:
            is_absent = answer.kind == FaultKind.UNSUPPORTED
            host.missing[subject] = answer.cause if is_absent else answer.message
        cluster.agents[host.name].call(None, AgentRequests.end, [subject])


def _record(host: Host, installed: Installed) -> None:
    host.libraries.update(installed["libraries"])
    host.gpus = installed.get("gpus", host.gpus)
    if "gpu_devices" in installed:
        host.gpu_devices = msgspec.convert(installed["gpu_devices"], list[Gpu])
    if "nccl_library" in installed:
        host.nccl_library, host.nccl_package = installed["nccl_library"], installed["nccl_package"]
        host.nccl_plugin = installed["nccl_plugin"]
    if "mpi" in installed:
        host.mpi = msgspec.convert(installed["mpi"], Mpi)


def try_cma(cluster: Cluster) -> list[str]:
    """Connects two ranks on each host, and returns what could not be checked."""

    def attempt(host: Host) -> str | None:
        try:
            with running(cluster, Workload(CMA, PINGPONG, (host,), (), (8,), ranks_per_host=2)):
                host.cma = True
        except RemoteError as error:
            if error.fault.kind != FaultKind.CMA_DENIED:
                return f"CMA on {error}"
            host.cma = False
        return None

    return list(filter(None, parallel.each(attempt, cluster.hosts, parallel.MAX_HOSTS)))
