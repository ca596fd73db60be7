"""Compares the shell of a plain ssh or `docker exec` command with a login shell, on each host."""

import msgspec

from ...cluster.cluster import Cluster
from ...cluster.replies import gather_outcomes, wait_with_progress
from ...model.evidence import Fault
from ...model.software import Program
from ...model.targets import SSH
from ...progress import Progress
from ...protocol.messages.survey import SurveyRequests
from ...protocol.wire import LOGIN_SECONDS


def inspect_sessions(cluster: Cluster, progress: Progress) -> list[str]:
    """Records the programs and variables in each host's shells, and returns what failed."""
    inspected = [host for host in cluster.hosts if host.container]
    if cluster.is_nested and cluster.hosts and not inspected:
        # Anything that its startup files leave running would keep the capabilities.
        return ["the programs and variables of your login shell, which is not started with --sudo"]
    if cluster.launcher == SSH and not inspected:
        inspected = [host for host in cluster.hosts if host.name != cluster.local]
    searching = [cluster.survey(host.name, SurveyRequests.shells) for host in inspected]
    wait_with_progress(searching, "a login prompt", LOGIN_SECONDS, progress)
    searched = gather_outcomes(searching, "starting a shell")
    for host, shells in zip(inspected, searched, strict=True):
        if not isinstance(shells, Fault):
            host.programs = msgspec.convert(shells["programs"], dict[str, Program])
            host.prompt_variables = shells["variables"]
    return [f"programs on {fault.summary}" for fault in searched if isinstance(fault, Fault)]
