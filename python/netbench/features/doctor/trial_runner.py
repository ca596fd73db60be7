"""Runs one trial job with its launch lines, and finds the interfaces that carried its traffic."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from time import monotonic
from typing import NamedTuple

from ...cluster.agent import Reply
from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...model.catalogue import ALLREDUCE
from ...model.evidence import Fault
from ...model.inventory import Host
from ...model.jobs import Backend, JobTrial
from ...protocol.faults import FaultKind
from ...protocol.messages.agent import AgentRequests
from ...protocol.messages.jobs import JobExit, JobRequests
from ...protocol.messages.survey import SurveyRequests
from ...protocol.roles import JOB_RUNNER
from ...protocol.wire import SLOW_LOOKUP_SECONDS
from .trial_job import JOB_TIMEOUT_SECONDS, RESULT_PREFIX

# Allows for loading torch from a cold disk, before the job's own timeout starts.
START_TIMEOUT_SECONDS = 60.0
# An interface counts as used if it sent this share of the busiest interface's bytes.
MIN_TRAFFIC_SHARE = 0.1
# The groups are the number of ranks, the buffer's size in bytes, and the seconds per allreduce.
_RESULT = re.compile(rf"{RESULT_PREFIX} (\d+) (\d+) (\S+) \.")
_SIGALRM = re.compile(r"SIGALRM|Alarm clock|signal 14\b")


class _Result(NamedTuple):
    bytes: int
    seconds_per_allreduce: float
    #: How the job hung or crashed after it had printed its result, if it did.
    bad_exit: str | None


class _JobFailed(Exception):
    """The job itself failed, as opposed to netbench's connection to one of its hosts."""

    def __init__(self, kind: FaultKind, host: str | None, message: str) -> None:
        self.fault = Fault(kind, host, message)


def is_port_free(cluster: Cluster, host: str, port: int) -> bool:
    agent, name = cluster.agents[host], secrets.token_hex(4)
    agent.call(None, AgentRequests.start, [name], JOB_RUNNER)
    (answer,) = gather([agent.call(name, JobRequests.is_free, port)], "trying a port")
    agent.call(None, AgentRequests.end, [name])
    return answer


def run(cluster: Cluster, trial: JobTrial, lines: Mapping[str, str], ranks: int) -> str | None:
    """Runs each host's command in `lines`, and records the outcome in `trial`.

    Returns how the job hung or crashed on exit, if it did so after printing its result.
    Raises RemoteError if netbench loses one of the hosts, which says nothing about the job.
    """
    before, bad_exit = _read_counters(cluster), None
    # Only outside the container, and as the user, can mpirun log in to the other hosts.
    is_outside = trial.library == Backend.MPI and cluster.is_nested
    start = cluster.run_outside if is_outside else partial(_run_by_agent, cluster)
    with ExitStack() as running:
        exits = [running.enter_context(start(host, line)) for host, line in lines.items()]
        try:
            timeout = JOB_TIMEOUT_SECONDS[trial.library]
            trial.bytes, seconds, bad_exit = _wait_for_result(exits, ranks, timeout)
        except _JobFailed as failure:
            trial.fault = failure.fault
    # Also after a failure: a lost agent takes its ranks with it, and the other ranks may notice
    # that first. So the failure is the job's own only if every agent still answers.
    after = _read_counters(cluster)
    if trial.bytes:
        assert ALLREDUCE.bus_factor
        trial.bus_bits_per_s = trial.bytes * 8 / seconds * ALLREDUCE.bus_factor(ranks)
        for host, old, new in zip(cluster.hosts, before, after, strict=True):
            sent = {nic: new[nic][1] - old[nic][1] for nic in new.keys() & old}
            trial.interfaces[host.name] = _used_interfaces(host, sent, trial.bytes)
    return bad_exit


@contextmanager
def _run_by_agent(cluster: Cluster, host: str, line: str) -> Iterator[Reply[JobExit]]:
    agent, name = cluster.agents[host], secrets.token_hex(4)
    agent.call(None, AgentRequests.start, [name], JOB_RUNNER, with_folder=True)
    try:
        yield agent.call(name, JobRequests.run_job, line, _variables(cluster.host(host)))
    finally:
        # The agent answers in order, so the job has ended before it handles the next request.
        agent.call(None, AgentRequests.end, [name])


def _variables(host: Host) -> dict[str, str]:
    """Returns the variables of the user's shell, with a short timeout for a silent name server.

    PyTorch waits for reverse lookups and then ignores their failure. A real job only starts late,
    which `name-lookup-slow` reports, but the trial would exceed its timeout and seem to hang.
    """
    slow = [lookup for lookup in host.network.lookups if lookup.seconds >= SLOW_LOOKUP_SECONDS]
    if slow and all(lookup.reverse for lookup in slow):
        return host.prompt_variables | {"RES_OPTIONS": "timeout:1 attempts:1"}
    return host.prompt_variables


def _wait_for_result(exits: Sequence[Reply[JobExit]], ranks: int, timeout: float) -> _Result:
    """Waits for the launchers to exit, and returns what the job printed.

    Raises _JobFailed at the first failure, which is the cause: the others would only wait for it.
    """
    max_seconds = START_TIMEOUT_SECONDS + timeout
    pending, deadline, printed, bad_exit = set(exits), monotonic() + max_seconds, "", None
    while pending:
        done, _ = wait(pending, deadline - monotonic(), FIRST_COMPLETED)
        if not done:
            message = f"it hung, and was ended after {max_seconds:.0f} s"
            raise _JobFailed(FaultKind.TIMEOUT, None, message)
        for reply in (reply for reply in exits if reply in done):
            status, output = reply.result()["status"], reply.result()["output"].strip()
            has_hung = _SIGALRM.search(output)
            if status and _RESULT.search(output):
                # The network carried the job, so a failure to shut down does not fail the trial.
                how = "hung while shutting down" if has_hung else f"exited with status {status}"
                bad_exit = bad_exit or f"{how} (reported by the launcher on {reply.host})"
            elif status and has_hung:
                message = f"it hung, and was ended after {timeout:.0f} s\n{output}"
                raise _JobFailed(FaultKind.TIMEOUT, None, message)
            elif status:
                message = f"it ended with status {status}\n{output}"
                raise _JobFailed(FaultKind.CRASHED, reply.host, message)
            printed += f"{output}\n"
        pending -= done
    result = _RESULT.search(printed)
    if not result or int(result[1]) != ranks:
        message = f"its {ranks} ranks did not form one job\n{printed}".strip()
        raise _JobFailed(FaultKind.CRASHED, None, message)
    return _Result(int(result[2]), float(result[3]), bad_exit)


def _read_counters(cluster: Cluster) -> list[dict[str, tuple[int, int]]]:
    """Returns, for each host, the bytes that each interface has received and sent."""
    replies = (cluster.survey(host.name, SurveyRequests.traffic) for host in cluster.hosts)
    return gather(replies, "reading the counters")


def _used_interfaces(host: Host, sent: Mapping[str, int], size: int) -> list[str]:
    """Returns the interfaces that carried the job, naming a bond or VLAN instead of its NICs."""
    nics = [nic for nic in host.interfaces if nic.kind != "loopback" and nic.name in sent]
    min_bytes = max(size, MIN_TRAFFIC_SHARE * max((sent[nic.name] for nic in nics), default=0))
    used = [nic for nic in nics if sent[nic.name] >= min_bytes]
    return [nic.name for nic in used if not any(nic.name in upper.lower for upper in used)]
