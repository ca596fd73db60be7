"""Finds the ranks' GPUs that are held to a much lower clock than those of the other ranks."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...model.index import IndexedRun
from ...model.watch import GpuClocks, Process
from ...protocol.messages.gpu_clocks import ThrottleReason
from .hangs import is_stuck
from .rank_states import is_silent
from .stragglers import MIN_LOST_SHARE, Stragglers, find_suspects
from .timeline import Timeline
from .wait_shares import estimates

# A GPU needs this many samples in which it was not idle.
MIN_SAMPLES = 8
# Healthy GPUs of one model reach somewhat different clocks at the same power, so the gap is wide.
MAX_CLOCK_RATIO = 0.8
# One reason must hold the clock down in this share of the samples.
MIN_THROTTLED_SHARE = 0.5
# A power limit under this share of another GPU's is a different setting.
MAX_POWER_LIMIT_RATIO = 0.9


class Throttled(NamedTuple):
    gpu: GpuClocks
    ranks: Sequence[Process]
    reason: ThrottleReason
    #: The share of its samples that had that reason.
    share: float
    #: Its mean clock, and the median of those of the GPUs that it was compared with.
    megahertz: float
    usual_megahertz: float
    #: Their power limit, if its own is lower.
    usual_watts: float | None

    @property
    def slowdown(self) -> float:
        return 1 - self.megahertz / self.usual_megahertz


def find_throttled(run: IndexedRun) -> list[Throttled]:
    """Returns the GPUs that explain a straggler, or that may cause one that cannot be seen.

    The slowest is first.
    """
    timeline = run.derived(Timeline)
    gpus = [gpu for gpu in timeline.watch.gpus if len(gpu.samples) >= MIN_SAMPLES]
    if len(gpus) < 2 or is_silent(timeline) or is_stuck(run):
        return []
    if suspects := run.derived(find_suspects):
        if not _may_wait_for_gpu(suspects):
            return []
        late = [gpu for gpu in gpus if _ranks_on(gpu, suspects.ranks)]
        others = [gpu for gpu in gpus if _ranks_on(gpu, suspects.others)]
        # A lower clock slows the work by at most its own share.
        needed = suspects.loss.share.value - MIN_LOST_SHARE
        found = [slow for slow in _compare(late, others, suspects.ranks) if slow.slowdown >= needed]
    elif any(estimate.source in ("stacks", "states") for estimate in estimates(run)):
        # These would have shown a wait.
        return []
    else:
        found = list(_compare(gpus, gpus, timeline.watch.processes))
    return sorted(found, key=lambda slow: slow.slowdown, reverse=True)


def _may_wait_for_gpu(suspects: Stragglers) -> bool:
    """Returns whether the late ranks could be late because of their GPUs."""
    loss, work = suspects.loss, suspects.work
    lacks_cpu = loss.extra_run_queue_share >= loss.share.value / 2
    if suspects.doubt == "roles" or suspects.source == "stalls" or loss.is_fed or lacks_cpu:
        return False
    return not work or work.activity in ("computing", "gpu-sync")


def _ranks_on(gpu: GpuClocks, ranks: Sequence[Process]) -> list[Process]:
    return [rank for rank in ranks if rank.host == gpu.host and rank.pid in gpu.pids]


def _compare(
    candidates: Sequence[GpuClocks], others: Sequence[GpuClocks], ranks: Sequence[Process]
) -> Iterator[Throttled]:
    means = {
        only_capped: {id(other): _mean_clock(other, only_capped) for other in others}
        for only_capped in (False, True)
    }
    for gpu in candidates:
        reasons = Counter(reason for _, reason in gpu.samples if reason)
        if not reasons:
            continue
        ((reason, count),) = reasons.most_common(1)
        peers = [other for other in others if other is not gpu and other.name == gpu.name]
        usual_watts = _higher_power_limit(gpu, peers)
        # A GPU with more work reaches its power cap while those that wait for it keep their full
        # clocks. So with the same cap, compare only with what they do when they reach it too.
        only_capped = reason == "power-cap" and not usual_watts
        clocks = list(filter(None, (means[only_capped][id(peer)] for peer in peers)))
        megahertz, share = _mean_clock(gpu, only_capped=False), count / len(gpu.samples)
        if not clocks or not megahertz or share < MIN_THROTTLED_SHARE:
            continue
        if megahertz <= MAX_CLOCK_RATIO * (usual := statistics.median(clocks)):
            yield Throttled(
                gpu, _ranks_on(gpu, ranks), reason, share, megahertz, usual, usual_watts
            )


def _mean_clock(gpu: GpuClocks, only_capped: bool) -> float | None:
    clocks = [clock for clock, reason in gpu.samples if reason == "power-cap" or not only_capped]
    return statistics.fmean(clocks) if len(clocks) >= MIN_SAMPLES else None


def _higher_power_limit(gpu: GpuClocks, peers: Sequence[GpuClocks]) -> float | None:
    limits = [peer.power_limit_watts for peer in peers if peer.power_limit_watts]
    if not limits or not gpu.power_limit_watts:
        return None
    usual = statistics.median_high(limits)
    return usual if gpu.power_limit_watts < MAX_POWER_LIMIT_RATIO * usual else None
