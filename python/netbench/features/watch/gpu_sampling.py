"""Has the agents sample the GPUs' clocks, and records those of the GPUs that the ranks use."""

import time
from collections.abc import Iterator, Sequence

from ...checks import labels
from ...cluster.agent import Reply
from ...cluster.cluster import Cluster
from ...cluster.replies import gather_outcomes
from ...grouping import grouped
from ...model.evidence import Fault
from ...model.run import Run
from ...model.watch import GpuClocks, Process
from ...protocol.faults import FaultKind
from ...protocol.messages.agent import AgentRequests
from ...protocol.messages.gpu_clocks import GpuClockRequests, SampledGpu, SampledGpus
from ...protocol.roles import GPU_CLOCK_SAMPLER
from .job_finder import RunningJob

# A long watch takes its samples further apart, to keep the stored run small.
INTERVAL_SECONDS, MAX_SAMPLES = 0.2, 100
TIMEOUT_SECONDS = 5.0


class GpuSession:
    """Samples in a worker of its own on each host, whose failure does not end the watch."""

    def __init__(self, cluster: Cluster, job: RunningJob | None) -> None:
        self._cluster = cluster
        self._hosts = list(grouped(job.ranks.keys())) if job else []
        self._results: dict[str, Reply[SampledGpus]] = {}
        self._deadline = 0.0

    def begin(self, seconds: float) -> None:
        interval = max(INTERVAL_SECONDS, seconds / MAX_SAMPLES)
        for host in self._hosts:
            agent = self._cluster.agents[host]
            agent.call(None, AgentRequests.start, [GPU_CLOCK_SAMPLER], GPU_CLOCK_SAMPLER)
            agent.call(GPU_CLOCK_SAMPLER, GpuClockRequests.begin, interval)

    def stop(self, seconds: float = TIMEOUT_SECONDS) -> None:
        """Asks for the samples, which `record` awaits for `seconds`. It can be called again."""
        self._deadline = time.monotonic() + seconds
        for host in self._hosts:
            if host not in self._results:
                agent = self._cluster.agents[host]
                self._results[host] = agent.call(GPU_CLOCK_SAMPLER, GpuClockRequests.finish)

    def record(self, run: Run) -> None:
        """Stores the clocks in the run, and says on which hosts they could not be read."""
        if not run.watch or not self._results:
            return
        seconds = max(0, self._deadline - time.monotonic())
        answers = gather_outcomes(self._results.values(), "reading the GPUs' clocks", seconds)
        unread = []
        for host, answer in zip(self._results, answers, strict=True):
            ranks = [rank for rank in run.watch.processes if rank.host == host]
            if isinstance(answer, Fault):
                is_hung = answer.kind == FaultKind.TIMEOUT
                reason = "NVML stopped answering" if is_hung else answer.cause
            else:
                used = list(of_ranks(ranks, answer["gpus"]))
                run.watch.gpus += used
                reason = answer["error"] or ("" if used else "NVML lists no GPU for the ranks")
                if host in run.watch.cpu_seconds:
                    run.watch.cpu_seconds[host] += answer["cpu_seconds"]
            # A lost host is reported by itself.
            if reason and self._uses_gpu(host, ranks) and not self._cluster.is_lost(host):
                unread.append((reason, host))
        run.not_checked += [
            f"the GPUs' clocks on {labels.host_list(hosts)}: {reason}"
            for reason, hosts in grouped(unread).items()
        ]

    def _uses_gpu(self, host: str, ranks: Sequence[Process]) -> bool:
        has_library = any(rank.library in ("nccl", "torch") for rank in ranks)
        return has_library and self._cluster.host(host).has_gpu


def of_ranks(ranks: Sequence[Process], gpus: Sequence[SampledGpu]) -> Iterator[GpuClocks]:
    """Yields the GPUs that one host's ranks compute on."""
    placed = ((_position_of_gpu(rank, gpus), rank) for rank in ranks)
    for position, users in grouped(placed).items():
        if position is not None:
            gpu = gpus[position]
            yield GpuClocks(
                host=users[0].host,
                index=gpu["index"],
                name=gpu["name"],
                pids=[rank.pid for rank in users],
                power_limit_watts=gpu["power_limit_watts"],
                samples=[(megahertz, reason) for megahertz, reason in gpu["samples"]],
            )


def _position_of_gpu(rank: Process, gpus: Sequence[SampledGpu]) -> int | None:
    # Every rank may also have a small context on the first GPU.
    held = [
        (memory, position)
        for position, gpu in enumerate(gpus)
        for pid, memory in gpu["processes"]
        if pid == rank.pid
    ]
    if held:
        return max(held)[1]
    # In a container, NVML may give the host's PIDs.
    return 0 if len(gpus) == 1 and rank.library == "nccl" else None
