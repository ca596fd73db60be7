"""Has the agents sample the ranks' Python stacks, and records them or what prevented it."""

import functools
import re
import time
from collections.abc import Iterator, Sequence

import msgspec

from ...checks import labels
from ...checks.stacks.locations import locate
from ...cluster.agent import Reply
from ...cluster.cluster import Cluster
from ...cluster.replies import gather_outcomes
from ...grouping import grouped
from ...model.evidence import Fault
from ...model.run import Run
from ...model.stacks import Child, Frame, Place, RankStacks, StackInterner, States, Thread
from ...protocol.faults import FaultKind
from ...protocol.masking import mask
from ...protocol.messages.agent import AgentRequests
from ...protocol.messages.stacks import (
    Obstacle,
    SampledStacks,
    SampledThread,
    StackRequests,
)
from ...protocol.roles import STACK_SAMPLER
from . import rerun
from .job_finder import RunningJob
from .options import WatchOptions

# The mean time between two samples of a rank, if the agent's CPU budget allows. A long watch takes
# them further apart, since more samples than this would make no share more exact.
INTERVAL_SECONDS, MAX_SAMPLES = 0.02, 10_000
TIMEOUT_SECONDS = 10.0

REFUSALS: dict[Obstacle, str] = {
    "yama": "kernel.yama.ptrace_scope lets only root read another process's memory",
    "owner": "only root may read the memory of the job's processes",
    "no-capability": "the container lacks the SYS_PTRACE capability",
    "yama-locked": "kernel.yama.ptrace_scope is 3, which forbids it even to root until a reboot",
    "denied": "the system refuses access to the ranks' memory even to root",
}
CURED_BY_ROOT = ("yama", "owner", "no-capability")


class StackSession:
    """Samples in a worker of its own on each host, whose failure does not end the watch."""

    def __init__(self, cluster: Cluster, job: RunningJob | None) -> None:
        self._cluster = cluster
        self._ranks = {key: process["rank"] for key, process in job.ranks.items()} if job else {}
        self._pids = grouped(self._ranks.keys())
        self._begun: dict[str, Reply[None]] = {}
        self._results: dict[str, Reply[SampledStacks]] = {}
        self._deadline = 0.0

    def begin(self, seconds: float) -> None:
        interval = max(INTERVAL_SECONDS, seconds / MAX_SAMPLES)
        for host, pids in self._pids.items():
            agent = self._cluster.agents[host]
            agent.call(None, AgentRequests.start, [STACK_SAMPLER], STACK_SAMPLER)
            self._begun[host] = agent.call(STACK_SAMPLER, StackRequests.begin, pids, interval)

    def stop(self, seconds: float = TIMEOUT_SECONDS) -> None:
        """Asks for the samples, which `record` awaits for `seconds`. It can be called again."""
        self._deadline = time.monotonic() + seconds
        for host in self._begun.keys() - self._results.keys():
            agent = self._cluster.agents[host]
            self._results[host] = agent.call(STACK_SAMPLER, StackRequests.finish)

    def record(self, run: Run, options: WatchOptions) -> None:
        """Stores the stacks in the run, and says which of them could not be read."""
        if len(self._results) < len(self._begun):
            self.stop()
        hosts = list(self._begun)
        replies = [self._results[host] for host in hosts]
        answers = gather_outcomes(replies, "sampling", max(0, self._deadline - time.monotonic()))
        starts = gather_outcomes(self._begun.values(), "starting to sample", 0)
        interner, errors = StackInterner(), {}
        for host, start, answer in zip(hosts, starts, answers, strict=True):
            outcome = start if isinstance(start, Fault) else answer
            if isinstance(outcome, Fault):
                ranks = [RankStacks(pid=pid, obstacle="failed") for pid in self._pids[host]]
                # A lost host is reported by itself.
                errors[host] = "" if self._cluster.is_lost(host) else _cause(outcome)
            else:
                ranks = convert(outcome, interner)
                error = mask(max(rank["error"] for rank in outcome["ranks"]))
                # `--redact` could not tell which of a path's directories are private.
                errors[host] = re.sub(r"(?<![\w.])/(?!proc/)(?:[^\s/]+/)+", ".../", error)
                if run.watch and host in run.watch.cpu_seconds:
                    run.watch.cpu_seconds[host] += outcome["cpu_seconds"]
            for rank, pid in zip(ranks, self._pids[host], strict=True):
                rank.host, rank.rank = host, self._ranks[host, pid]
            interner.result.ranks += ranks
        if hosts:
            run.stacks = interner.result
            run.not_checked += _refusals(run, options, run.stacks.ranks)
            for error, failed in grouped((errors[host], host) for host in hosts).items():
                if error:
                    where = labels.host_list(failed)
                    run.not_checked.append(f"Python stacks on {where}: py-spy failed: {error}")


def _cause(fault: Fault) -> str:
    return "it stopped answering" if fault.kind == FaultKind.TIMEOUT else fault.cause


def convert(host: SampledStacks, interner: StackInterner) -> list[RankStacks]:
    """Returns the samples of a host's ranks, and adds their stacks to those of the whole job."""
    frames = msgspec.convert(host["frames"], list[Frame])
    stacks = [[frames[frame] for frame in stack] for stack in host["stacks"]]
    job_index = functools.cache(lambda index: interner.add(stacks[index]))

    @functools.cache
    def is_work(index: int) -> bool:
        at = locate(stacks[index])
        # A thread that sleeps in the program's own code may be pacing the rank's input.
        return bool(stacks[index]) and (at.activity != "idle" or at.is_from_line)

    def thread(sampled: SampledThread) -> Thread:
        return Thread(
            places=[Place(job_index(place[0]), *place[1:]) for place in sampled["places"]],
            samples=sampled["samples"],
            current=None if sampled["current"] is None else job_index(sampled["current"]),
            unlisted_last=sampled["unlisted_last"],
        )

    return [
        RankStacks(
            pid=rank["pid"],
            main=thread(rank["main"]) if rank["main"] else None,
            threads=[
                thread(other)
                for other in rank["threads"]
                if any(is_work(place[0]) for place in other["places"])
            ],
            children=[
                Child(pid=child["pid"], main=thread(child["main"])) for child in rank["children"]
            ],
            unread_children=rank["unread_children"],
            obstacle=rank["obstacle"],
            states=msgspec.convert(states, States),
        )
        for rank, states in zip(host["ranks"], host["states"], strict=True)
    ]


def _refusals(run: Run, options: WatchOptions, ranks: Sequence[RankStacks]) -> Iterator[str]:
    """Yields one entry for all the hosts that refused, with the command that they will allow."""
    pairs = ((rank.obstacle, rank.host) for rank in ranks if rank.obstacle and rank.host)
    refused = grouped(pair for pair in dict.fromkeys(pairs) if pair[0] in REFUSALS)
    if not refused:
        return
    reasons = (f"on {labels.host_list(refused[why])}, {REFUSALS[why]}" for why in refused)
    text = f"which line of the program each rank is on: {'; '.join(reasons)}."
    if not refused.keys() & CURED_BY_ROOT:
        yield text
        return
    containers = [host.container for host in run.hosts if host.container]
    # From the host, a job in containers is found only if they use the host's network.
    if containers:
        can_root_read = all(container.host_network for container in containers)
    else:
        can_root_read = "no-capability" not in refused
    if can_root_read:
        yield f"{text} {rerun.as_root(run, options)}"
    else:
        yield f"{text} Start the job's containers with --cap-add SYS_PTRACE, and watch as root."
