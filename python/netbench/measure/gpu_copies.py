"""Times and checks the copies between one host's GPUs, in a worker that is killed if it hangs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from ..checks import gpu_copies
from ..cluster.agent import Args, Method, RemoteError, Result
from ..cluster.cluster import Cluster
from ..cluster.replies import gather
from ..model.catalogue import CUDA, STREAM
from ..model.evidence import Fault
from ..model.gpus import GpuCopy, GpuLinks
from ..model.inventory import Host
from ..model.run import Point, Seconds, Series
from ..protocol.faults import FaultKind
from ..protocol.messages.agent import AgentRequests
from ..protocol.messages.gpus import CopyEnds, GpuRequests
from ..protocol.messages.ranks import Summary
from ..protocol.roles import GPU_COPIER

# A batch of copies that takes this much longer than it should has hung.
HANG_SECONDS = 5.0
# A copy can also hang inside the driver. This allows for checking the data on a busy host.
ROUND_TIMEOUT_SECONDS = 20.0
# Starting CUDA on many GPUs is slow if the driver is not kept loaded.
START_TIMEOUT_SECONDS = 90.0
# Healthy hardware copies, and checks, faster than this.
MIN_BYTES_PER_S = 100e6
# Long enough for an idle PCIe link to return to its full speed.
LINK_LOAD_SECONDS = 0.3
# Smaller copies leave the link mostly idle.
LINK_LOAD_BYTES = 1 << 20
# A direct copy that seems to crawl is measured again, in case the host was only busy.
CONFIRMING_ROUNDS = 10


@dataclass(frozen=True)
class Schedule:
    sizes: Sequence[int]
    #: The number of rounds over the sizes, and the time of each size in one round.
    rounds: int
    seconds: float


def unmeasured(host: Host, copy: GpuCopy | None, fault: Fault | None = None) -> Series:
    is_skip = fault and fault.kind == FaultKind.UNSUPPORTED
    return Series(
        transport=CUDA.name,
        pattern=STREAM.name,
        hosts=[host.name],
        ranks=1,
        device="cuda",
        gpus={host.name: copy.gpus} if copy else {},
        copy=copy,
        status="skipped" if is_skip else "failed" if fault else "ok",
        reason=fault.summary if fault else None,
        fault=fault,
    )


def point_of(size: int, summary: Summary) -> Point:
    return Point(
        bytes=size,
        seconds=msgspec.convert(summary, Seconds),
        bits_per_s=size * 8 / summary["mean"],
        rounds=summary["rounds"],
        operations=summary["operations"],
        batched=summary["batched"],
    )


class Copier:
    """One host's worker. It is started again after a failure, which can spoil a CUDA context."""

    def __init__(self, cluster: Cluster, host: Host) -> None:
        self._agent, self._host, self._is_running = cluster.agents[host.name], host, False
        #: The links of each GPU that has copied to the host.
        self.links: dict[int, GpuLinks] = {}

    @classmethod
    @contextlib.contextmanager
    def start(cls, cluster: Cluster, host: Host) -> Iterator["Copier"]:
        copier = cls(cluster, host)
        try:
            yield copier
        finally:
            copier._stop()

    def in_use(self) -> list[bool | None]:
        """Returns whether another program uses each GPU, or None if NVML cannot tell."""
        addresses = [gpu.address for gpu in self._host.gpu_devices]
        return self._ask("asking NVML", START_TIMEOUT_SECONDS, GpuRequests.in_use, addresses)

    def copies(self, gpus: list[int]) -> list[GpuCopy]:
        """Returns the copies to make. Those with peer access are last, since they may hang."""
        direct = self._ask("starting CUDA", START_TIMEOUT_SECONDS, GpuRequests.peer_pairs, gpus)
        return [
            *(copy for gpu in gpus for copy in (GpuCopy(None, gpu), GpuCopy(gpu, None))),
            *(GpuCopy(*pair, peer_access=False) for pair in itertools.permutations(gpus, 2)),
            *(GpuCopy(*pair, peer_access=True) for pair in direct),
        ]

    def measure_all(
        self, copies: Sequence[GpuCopy], schedule: Schedule, report: Callable[[Series], None]
    ) -> None:
        """Reports each copy's series. It stops copying after a hang, which can freeze the GPUs."""
        done: list[Series] = []
        obstacle = None
        for copy in copies:
            series = unmeasured(self._host, copy, obstacle)
            if not obstacle:
                series = self._measure(copy, schedule)
                staged = msgspec.structs.replace(copy, peer_access=False)
                if any(each.copy == staged and gpu_copies.crawls(series, each) for each in done):
                    series = self._measure(copy, replace(schedule, rounds=CONFIRMING_ROUNDS))
            if gpu_copies.is_unfinished(series):
                reason = f"the copy {copy} did not finish, so the rest were not tried"
                obstacle = Fault(FaultKind.UNSUPPORTED, self._host.name, reason)
            done.append(series)
            report(series)
        for links in self.links.values():
            gpu_copies.forget_unused_pcie(self._host, links, done)
        for series in done:
            series.ceiling = gpu_copies.ceiling(self._host, series, self.links)

    def _measure(self, copy: GpuCopy, schedule: Schedule) -> Series:
        try:
            # A sweep of many GPUs takes minutes, in which a job may start.
            in_use = self.in_use()
            if busy := [gpu for gpu in copy.gpus if in_use[gpu]]:
                # The worker's contexts would keep some of the job's memory.
                self._stop()
                reason = f"another program began to use GPU {busy[0]}, which was then left alone"
                fault = Fault(FaultKind.UNSUPPORTED, self._host.name, reason)
                return unmeasured(self._host, copy, fault)
            series = unmeasured(self._host, copy)
            series.points = self._copy(copy, schedule)
        except RemoteError as error:
            # Wrong data spoils no context, and starting CUDA again for every pair takes minutes.
            if error.fault.kind != FaultKind.CORRUPT:
                self._stop()
            return unmeasured(self._host, copy, error.fault)
        return series

    def _copy(self, copy: GpuCopy, schedule: Schedule) -> list[Point]:
        ends = CopyEnds(
            source=copy.source, destination=copy.destination, peer_access=bool(copy.peer_access)
        )
        capacity = max(schedule.sizes[-1], LINK_LOAD_BYTES)
        slack = schedule.seconds + capacity / MIN_BYTES_PER_S
        timeout = ROUND_TIMEOUT_SECONDS + 10 * slack
        gpu, cores = self._host.gpu_devices[copy.gpus[0]], self._host.cores
        cpus = [core.cpu for core in [core for core in cores if core.node == gpu.node] or cores]
        opening = ends, capacity, cpus, HANG_SECONDS + slack
        self._ask("allocating", START_TIMEOUT_SECONDS, GpuRequests.open_copy, *opening)
        summaries = {
            size: self._ask("copying", timeout, GpuRequests.round, size, schedule.seconds)
            for _ in range(schedule.rounds)
            for size in schedule.sizes
        }
        # The links are read in a round of their own, so that no timed one is disturbed.
        if copy.destination is None:
            load = gpu.address, capacity, LINK_LOAD_SECONDS
            fields = self._ask("copying", timeout, GpuRequests.links_under_load, *load)
            where = {"host": self._host.name, "gpu": copy.gpus[0]}
            self.links[copy.gpus[0]] = msgspec.convert({**fields, **where}, GpuLinks)
        # A repeated copy fills in what the one before it lost. A round of no time copies once.
        self._ask("copying", timeout, GpuRequests.round, schedule.sizes[-1], 0.0)
        return [point_of(size, summary) for size, summary in summaries.items()]

    def _ask(
        self,
        step: str,
        seconds: float,
        method: Method[Args, Result],
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Result:
        if not self._is_running:
            self._agent.call(None, AgentRequests.start, [GPU_COPIER], GPU_COPIER)
            self._is_running = True
        return gather([self._agent.call(GPU_COPIER, method, *args, **kwargs)], step, seconds)[0]

    def _stop(self) -> None:
        self._agent.call(None, AgentRequests.end, [GPU_COPIER])
        self._is_running = False
