"""Estimates the share of the time for which each rank waits for the others.

The estimates come from the ranks' stacks, from their process states, or from their sockets.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from ...checks.stacks.locations import Location
from ...checks.stacks.samples import Profile
from ...model.index import IndexedRun
from ...model.stacks import RankStacks, Stacks, StateCounts, Thread
from ...model.watch import Process
from .rank_states import POLLING_LIBRARIES, QUEUING_LIBRARIES
from .socket_waits import find_waits, regular_senders
from .timeline import RankKey, Timeline, before_first_lost_host

# A rank needs this many samples, and at most this share of them may be of unknown meaning.
MIN_SAMPLES, MAX_UNKNOWN_SHARE = 10, 0.2
# A rank that polls TCP sockets spends roughly this share of its CPU time in the kernel.
POLLING_KERNEL_SHARE = 0.3
# While the network is idle, some rank must be working for at least this share of the time.
MIN_WORK_WHILE_IDLE = 0.5
# What keeps a rank from giving its GPU more work.
HOST_STALLS = ("loading", "saving", "compiling", "idle", "blocked")

# stacks: in a collective, a send or a receive. syncs: also at a GPU synchronisation. stalls: in
# anything but `HOST_STALLS`. states: blocked, as a Gloo rank is. polling: in the kernel, as an MPI
# rank is. sockets: it has sent, and others have not.
Source = Literal["stacks", "syncs", "stalls", "states", "polling", "sockets"]


class Share(NamedTuple):
    value: float
    #: The standard error of measuring it.
    error: float = 0.0

    @classmethod
    def sampled(cls, value: float, samples: int) -> "Share":
        """Returns a share of samples, with the Agresti-Coull error, which is never zero."""
        adjusted = (value * samples + 2) / (samples + 4)
        return cls(value, math.sqrt(adjusted * (1 - adjusted) / (samples + 4)))


class Estimate(NamedTuple):
    source: Source
    shares: Mapping[RankKey, Share]
    #: The share of the time that the transfers take, if `shares` leaves it out.
    transfer_share: float = 0.0


class RankSamples:
    """The stacks and states of a watch's ranks, by their keys."""

    def __init__(self, run: IndexedRun) -> None:
        self.profile = Profile(run.stacks or Stacks())
        self.ranks: dict[RankKey, RankStacks] = {
            (rank.host, rank.pid): rank for rank in self.profile.stacks.ranks if rank.host
        }
        threads = {key: self.profile.working_thread(rank) for key, rank in self.ranks.items()}
        self.threads: dict[RankKey, Thread] = {
            key: thread
            for key, thread in threads.items()
            if thread and thread.samples >= MIN_SAMPLES and not self.ranks[key].obstacle
        }
        self.locations = {key: self.profile.shares(thread) for key, thread in self.threads.items()}

    def share(self, key: RankKey, counts: Callable[[Location], bool]) -> Share:
        value = sum(share for location, share in self.locations[key].items() if counts(location))
        return Share.sampled(value, self.threads[key].samples)

    def states(self, key: RankKey) -> StateCounts:
        rank = self.ranks.get(key)
        return rank.states.main if rank and rank.states else StateCounts()


def estimates(run: IndexedRun) -> Iterator[Estimate]:
    """Yields the estimates that mean something for this job, the most direct first."""
    # A host that netbench has lost would look late, so use only the time before that.
    timeline, samples = run.derived(before_first_lost_host), run.derived(RankSamples)
    ranks = timeline.watch.processes
    libraries = {rank.library for rank in ranks}
    is_whole = not run.derived(Timeline).watch.lost

    def by_location(source: Source, counts: Callable[[Location], bool]) -> Estimate:
        return Estimate(source, {rank.key: samples.share(rank.key, counts) for rank in ranks})

    has_stacks = is_whole and all(
        rank.key in samples.threads
        and samples.share(rank.key, lambda at: at.activity == "unknown").value <= MAX_UNKNOWN_SHARE
        for rank in ranks
    )
    if has_stacks and libraries.intersection(QUEUING_LIBRARIES):
        # These queue their work and return, so a rank waits wherever it next needs a result. If it
        # needs none, it waits in a kernel launch once the queue is full, and seems to compute.
        yield by_location("syncs", lambda at: at.may_wait)
        yield by_location("stalls", lambda at: at.activity not in HOST_STALLS)
    elif has_stacks:
        stacks = by_location("stacks", lambda at: at.communicates)
        if any(share.value for share in stacks.shares.values()) or libraries <= {"gloo", "mpi"}:
            yield from _if_plausible(stacks, timeline)
            return
    if is_whole and libraries == {"gloo"} and (states := _blocked_shares(samples, ranks)):
        yield from _if_plausible(states, timeline)
        return
    if libraries.issubset(POLLING_LIBRARIES) and not timeline.uses_rdma:
        polling = {rank.key: _polling_share(samples.states(rank.key), rank) for rank in ranks}
        yield from _if_plausible(Estimate("polling", polling), timeline)
    # MPI sends small messages eagerly and carries on, so a rank that has sent need not be waiting.
    if "mpi" not in libraries and (waits := find_waits(timeline)):
        senders = regular_senders(timeline)
        waited = {rank.key: 0.0 for rank in ranks if rank.key in senders}
        for wait in waits:
            for key in wait.early_ranks & waited.keys():
                waited[key] += wait.end - wait.start
        shares = {key: Share(waited[key] / timeline.seconds) for key in waited}
        # A rank that sleeps after it has sent is not waiting for an answer.
        if not any(_sleeps_more_than(samples.states(k), 1 - shares[k].value / 2) for k in shares):
            yield Estimate("sockets", shares, timeline.active_share)


def _sleeps_more_than(counts: StateCounts, share: float) -> bool:
    may_wait = counts.running + counts.locked + counts.reading + counts.unknown
    return counts.samples - may_wait > share * counts.samples


def _if_plausible(estimate: Estimate, timeline: Timeline) -> Iterator[Estimate]:
    """Yields it unless all the ranks seem to wait at once, and so for something else."""
    working = sum(1 - share.value for share in estimate.shares.values())
    if working >= MIN_WORK_WHILE_IDLE * (1 - timeline.active_share):
        yield estimate


def is_usable(counts: StateCounts) -> bool:
    return counts.samples >= MIN_SAMPLES and counts.unknown <= MAX_UNKNOWN_SHARE * counts.samples


def _blocked_shares(samples: RankSamples, ranks: list[Process]) -> Estimate | None:
    """Returns how much each Gloo rank waits for the library's threads, which do its collectives."""
    counts = {rank.key: samples.states(rank.key) for rank in ranks}
    if not all(map(is_usable, counts.values())):
        return None
    shares = {key: Share.sampled(c.locked / c.samples, c.samples) for key, c in counts.items()}
    return Estimate("states", shares)


def _polling_share(counts: StateCounts, rank: Process) -> Share:
    first, last = rank.usage[0], rank.usage[-1]
    kernel = last.system_seconds - first.system_seconds
    total = kernel + last.user_seconds - first.user_seconds
    if total <= 0 or last.at <= first.at:
        return Share(0.0)
    # A rank that shares its CPU polls for longer than its CPU time shows.
    running = min(1.0, total / (last.at - first.at) + counts.run_queue_share)
    if not counts.samples:
        running = statistics.mean(usage.state == "running" for usage in rank.usage)
    value = running * min(1.0, kernel / total / POLLING_KERNEL_SHARE)
    # The kernel itself samples CPU time, at least 100 times a second.
    counting = Share.sampled(kernel / total, round(100 * total)).error / POLLING_KERNEL_SHARE
    return Share(value, running * counting)
