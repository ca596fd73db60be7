"""Looks for the job's libraries in other places, if the hosts lack some."""

import msgspec

from ..checks import labels
from ..checks.locations import wanted_libraries
from ..cluster.cluster import Cluster
from ..cluster.replies import gather_outcomes
from ..grouping import grouped
from ..model.evidence import Fault
from ..model.locations import Location
from ..model.targets import SSH
from ..options.shared import HostOptions
from ..progress import Progress
from ..protocol.messages.agent import AgentRequests
from ..protocol.messages.libraries import SEARCH_SECONDS, LibraryRequests
from ..protocol.roles import LIBRARY_PROBER
from .recording import Recording


def run(recording: Recording[HostOptions], cluster: Cluster, progress: Progress) -> None:
    """Records the hosts' environments, containers and images. Run `libraries.probe` first."""
    if wanted_libraries(recording.run):
        progress.begin("looking for the libraries in environments and containers")
        options = recording.options
        with_containers = options.launcher == SSH and not options.in_container
        recording.run.not_checked += _search(cluster, with_containers)


def _search(cluster: Cluster, with_containers: bool) -> list[str]:
    """Records each host's other places with libraries, and returns what was not checked."""
    agents = [cluster.agents[host.name] for host in cluster.hosts]
    for agent in agents:
        agent.call(None, AgentRequests.start, [LIBRARY_PROBER], LIBRARY_PROBER)
    replies = [
        agent.call(LIBRARY_PROBER, LibraryRequests.search, with_containers) for agent in agents
    ]
    answers = gather_outcomes(replies, "searching", 2 * SEARCH_SECONDS)
    unfinished: list[tuple[tuple[str, str], str]] = []
    for host, agent, answer in zip(cluster.hosts, agents, answers, strict=True):
        if isinstance(answer, Fault):
            unfinished.append((("environments and containers", answer.cause), host.name))
        else:
            host.locations = msgspec.convert(answer["locations"], list[Location])
            unfinished += [(item, host.name) for item in answer["unfinished"].items()]
        agent.call(None, AgentRequests.end, [LIBRARY_PROBER])
    return [
        f"whether {what} on {labels.host_list(hosts)} have the missing libraries: {why}"
        for (what, why), hosts in grouped(unfinished).items()
    ]
