"""Finding out which libraries each host has, and whether it allows CMA."""

from collections.abc import Collection

import msgspec

from ...agent.faults import FaultKind
from ...agent.messages import AgentCalls, Installed, LibraryCalls
from ...agent.worker import PROBER
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...cluster.replies import QUICK_SECONDS, settle
from ...model.catalogue import CMA, PINGPONG, Library
from ...model.evidence import Fault
from ...model.inventory import Host, Mpi
from ...plan.workload import Workload
from .. import parallel
from ..runner import running

HOSTS_AT_ONCE = 32


def probe(cluster: Cluster, libraries: Collection[Library], with_gpus: bool) -> None:
    """Adds what it finds to the hosts' inventories."""
    if with_gpus:
        _ask(cluster, ["gpus"])
    _ask(cluster, sorted(library.value for library in libraries))


def _ask(cluster: Cluster, subjects: list[str]) -> None:
    asked = [(host, subject) for host in cluster.hosts for subject in subjects]
    replies = []
    for host, subject in asked:
        agent = cluster.agents[host.name]
        agent.call(None, AgentCalls.start, [subject], PROBER)
        replies.append(agent.call(subject, LibraryCalls.describe, subject, bool(host.gpus)))
    answers = settle(replies, "loading the library", 2 * QUICK_SECONDS)
    for (host, subject), answer in zip(asked, answers, strict=True):
        if not isinstance(answer, Fault):
            _record(host, answer)
        else:
            is_absent = answer.kind == FaultKind.UNSUPPORTED
            host.missing[subject] = answer.cause if is_absent else answer.message
        cluster.agents[host.name].call(None, AgentCalls.end, [subject])


def _record(host: Host, found: Installed) -> None:
    host.libraries.update(found["libraries"])
    host.gpus = found.get("gpus", host.gpus)
    host.nccl_library = found.get("nccl_library", host.nccl_library)
    if "mpi" in found:
        host.mpi = msgspec.convert(found["mpi"], Mpi)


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

    return list(filter(None, parallel.each(attempt, cluster.hosts, HOSTS_AT_ONCE)))
