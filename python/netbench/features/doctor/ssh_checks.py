"""Tries the ssh logins that launchers make: once between hosts, and then in a burst.

A rate limit that this triggers refuses new logins for a while, so it is the last step of `doctor`.
Only a login that has just succeeded is repeated, and never after a refusal. That gives fail2ban,
sshguard, pam_faillock and sshd's PerSourcePenalties no failed authentication to count.
"""

import contextlib
import math
import re
import subprocess
from collections.abc import Mapping, Sequence

from ...checks import labels
from ...cluster import ssh
from ...cluster.cluster import Cluster
from ...cluster.replies import gather_outcomes, wait_with_progress
from ...grouping import grouped
from ...measure import parallel
from ...model.evidence import Fault
from ...model.logins import LoginBurst, Refusal
from ...model.targets import SSH, Unreached
from ...progress import Progress
from ...protocol import programs
from ...protocol.faults import FaultKind
from ...protocol.messages.jobs import JobExit
from ...protocol.messages.survey import Login, SurveyRequests
from ...protocol.wire import LOGIN_SECONDS, MAX_PARALLEL_LOGINS
from ...steps import discovery
from ...steps.recording import Recording
from . import host_logins

# With more hosts than this, only the first connects to the others, as mpirun would.
MAX_SSH_CLIENTS = 4
# The logins that start together in each round of the burst. With the first login that makes eight,
# which exceeds ufw's limit of five in 30 s. sshd allows ten at once by default.
BURST_ROUNDS = (3, 4)
MAX_BURST_HOSTS = MAX_PARALLEL_LOGINS // max(BURST_ROUNDS)
# Long enough for TCP to retransmit a lost SYN twice. With longer, a retransmission would get past
# a rate limit that drops packets.
BURST_CONNECT_SECONDS = 4
# A slower login may be waiting for someone to approve it, and would not fill a rate limit anyway.
MAX_REPEATED_LOGIN_SECONDS = 5.0
REFUSALS: Mapping[Refusal, str] = {
    "rejected": r"connect to host .*: (Connection refused|No route to host)",
    "dropped": r"connect to host .*: (Connection|Operation) timed out",
    "closed": r"(kex|ssh)_exchange_identification: ",
}

#: The client and the server of a login.
Pair = tuple[str, str]


def run(recording: Recording, cluster: Cluster, progress: Progress) -> None:
    names = [host.name for host in discovery.remaining(cluster)]
    clients = names if len(names) <= MAX_SSH_CLIENTS else names[:1]
    pairs = [(client, server) for client in clients for server in names if server != client]
    progress.begin("trying ssh between the hosts")
    logins = _log_in(recording, cluster, pairs, progress, ssh.CONNECT_TIMEOUT_SECONDS)
    recording.run.ssh_tried = [name for name in names if any(name == to for (_, to), _ in logins)]
    _find_earlier_limits(cluster, logins)
    working = [
        (server, login)
        for (client, server), login in logins
        if client == names[0] and not login["fault"] and not _is_limited(cluster, server)
    ]
    if servers := _choose_for_burst(recording, working):
        progress.begin("trying several ssh logins in a row")
        _burst(recording, cluster, names[0], servers, progress)
    for (client, server), login in logins:
        burst = cluster.host(server).network.login_burst
        if not login["fault"]:
            continue
        if not (burst and burst.refusal and _refusal(login["output"])):
            spec, kind = cluster.spec_for_peers(server), FaultKind(login["fault"])
            failure = Unreached(spec, kind, login["detail"], login["output"], SSH, client)
            recording.observed.append(discovery.explain(failure))
        elif client != burst.client:
            recording.run.not_checked.append(
                f"ssh from {client} to {server}, which was refusing new logins"
            )


def _log_in(
    recording: Recording,
    cluster: Cluster,
    pairs: Sequence[Pair],
    progress: Progress,
    connect_seconds: int,
) -> list[tuple[Pair, Login]]:
    """Starts a login for each pair at once, and returns the results of the clients that replied."""
    by_client = grouped(pairs)
    commands = {
        client: [
            ssh.command(cluster.spec_for_peers(server), "true", connect_seconds, verbose=True)
            for server in servers
        ]
        for client, servers in by_client.items()
    }
    seconds = LOGIN_SECONDS * math.ceil(len(pairs) / MAX_PARALLEL_LOGINS)
    run_all = _from_hosts if cluster.is_nested else _from_agents
    results: list[tuple[Pair, Login]] = []
    for client, logins in zip(
        by_client, run_all(cluster, commands, seconds, progress), strict=True
    ):
        if isinstance(logins, Fault):
            recording.problem(f"ssh could not be tried from {logins.summary}")
        else:
            results += zip(((client, to) for to in by_client[client]), logins, strict=True)
    return results


def _from_agents(
    cluster: Cluster, commands: Mapping[str, list[list[str]]], seconds: float, progress: Progress
) -> list[list[Login] | Fault]:
    replies = [
        cluster.survey(client, SurveyRequests.try_ssh, commands[client], LOGIN_SECONDS)
        for client in commands
    ]
    wait_with_progress(replies, "ssh to the other hosts", seconds, progress)
    return gather_outcomes(replies, "trying ssh")


def _from_hosts(
    cluster: Cluster, commands: Mapping[str, list[list[str]]], seconds: float, progress: Progress
) -> list[list[Login] | Fault]:
    with contextlib.ExitStack() as stack:
        replies = [
            stack.enter_context(cluster.run_outside(client, host_logins.script(commands[client])))
            for client in commands
        ]
        wait_with_progress(replies, "ssh to the other hosts", seconds, progress)
        outcomes = gather_outcomes(replies, "trying ssh")

    def parsed(client: str, outcome: JobExit | Fault) -> list[Login] | Fault:
        if isinstance(outcome, Fault):
            return outcome
        logins = host_logins.results(outcome["output"])
        if len(logins) == len(commands[client]):
            return logins
        return Fault(FaultKind.CRASHED, client, " ".join(outcome["output"].splitlines()[-1:]))

    return list(map(parsed, commands, outcomes))


def _refusal(output: str) -> Refusal | None:
    return next((kind for kind, pattern in REFUSALS.items() if re.search(pattern, output)), None)


def _is_limited(cluster: Cluster, server: str) -> bool:
    burst = cluster.host(server).network.login_burst
    return bool(burst and burst.refusal)


def _is_up(cluster: Cluster, server: str) -> bool:
    """Returns whether the host's agent answers. A host that has gone down refuses logins too."""
    (reply,) = gather_outcomes([cluster.survey(server, SurveyRequests.clock)], "trying ssh")
    return not isinstance(reply, Fault)


def _find_earlier_limits(cluster: Cluster, logins: Sequence[tuple[Pair, Login]]) -> None:
    """Records the limits that earlier steps have used up, such as the start or a trial job.

    The proof is that the login which started a host's agent is now refused too.
    """

    def check(server: str) -> None:
        refused = {
            client: refusal
            for client, login in by_server[server]
            if login["fault"] and (refusal := _refusal(login["output"]))
        }
        if not refused or server == cluster.local:
            return
        client = cluster.local if cluster.local in refused else next(iter(refused))
        if _is_up(cluster, server) and (client == cluster.local or _refuses_us(cluster, server)):
            accepted = sum(not login["fault"] for _, login in by_server[server])
            burst = LoginBurst(client, accepted, 1, refused[client])
            cluster.host(server).network.login_burst = burst

    by_server = grouped((server, (client, login)) for (client, server), login in logins)
    parallel.each(check, list(by_server), MAX_BURST_HOSTS)


def _refuses_us(cluster: Cluster, server: str) -> bool:
    """Returns whether the host refuses one more login from this machine."""
    command = ssh.command(cluster.specs[server], "true", BURST_CONNECT_SECONDS)
    with contextlib.suppress(subprocess.TimeoutExpired):
        return bool(_refusal(programs.run(command, timeout=ssh.CONNECT_TIMEOUT_SECONDS).stderr))
    return False


def _choose_for_burst(recording: Recording, working: Sequence[tuple[str, Login]]) -> list[str]:
    """Returns the servers whose login can safely be repeated, and records why others cannot."""
    servers: list[str] = []
    skipped = []
    for server, login in working:
        if login["obstacle"]:
            skipped.append((f"the login is not repeated, since {login['obstacle']}", server))
        elif login["seconds"] > MAX_REPEATED_LOGIN_SECONDS:
            skipped.append((f"one login takes over {MAX_REPEATED_LOGIN_SECONDS:.0f} s", server))
        elif len(servers) == MAX_BURST_HOSTS:
            skipped.append((f"only {MAX_BURST_HOSTS} hosts are tried", server))
        else:
            servers.append(server)
    recording.run.not_checked += [
        f"limits on ssh logins to {labels.host_list(hosts)}: {reason}"
        for reason, hosts in grouped(skipped).items()
    ]
    return servers


def _burst(
    recording: Recording, cluster: Cluster, client: str, servers: list[str], progress: Progress
) -> None:
    """Logs in to each server in rounds, until the first round in which one of its logins fails."""
    accepted = dict.fromkeys(servers, 1)
    for at_once in BURST_ROUNDS:
        pairs = [(client, server) for server in servers for _ in range(at_once)]
        results = _log_in(recording, cluster, pairs, progress, BURST_CONNECT_SECONDS)
        servers = []
        for server, logins in grouped((to, login) for (_, to), login in results).items():
            failed = [login for login in logins if login["fault"]]
            accepted[server] += len(logins) - len(failed)
            refusal = next(filter(None, (_refusal(login["output"]) for login in failed)), None)
            if failed and not (refusal and _is_up(cluster, server)):
                why = failed[0]["detail"] or " ".join(failed[0]["output"].splitlines()[-1:])
                recording.run.not_checked.append(
                    f"limits on ssh logins to {server}: a repeated login failed ({why})"
                )
                continue
            burst = LoginBurst(client, accepted[server], at_once, refusal)
            cluster.host(server).network.login_burst = burst
            servers += [] if failed else [server]
