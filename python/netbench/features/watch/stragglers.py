"""Finds stragglers: ranks that wait much less than the others, which must be waiting for them.

All ranks wait alike for the transfer itself, so only the difference between their waits counts.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...model.index import IndexedRun
from ...model.watch import Process
from .rank_work import ExtraWork, Feeder, Load, extra_work, fed_share, feeders
from .roles import have_different_roles
from .socket_waits import Wait, find_waits
from .timeline import RankKey, Timeline, before_first_lost_host
from .wait_shares import Estimate, RankSamples, Share, Source, estimates

# The share of the job's time that a straggler must cost.
MIN_LOST_SHARE = 0.15
# If more of the ranks than this are late, the rest have another role, such as handing out work.
MAX_LATE_FRACTION = 0.75
# For two ranks, a difference must be this many standard errors. More ranks need more.
MIN_STANDARD_ERRORS = 3.0
# The difference between the work of two like ranks in one step is assumed to have a standard
# deviation of at most this fraction of that work.
STEP_VARIATION = 0.55
# A feeder may set its rank's pace if it is this busy, and the rank waits this much for input.
MIN_LIMITING_BUSY_SHARE, MIN_FED_SHARE = 0.7, 0.05
# A feeder that is this busy has no time to spare.
MIN_SATURATED_SHARE = 0.9
# A rank's extra wait for a CPU may be bad luck, up to this many times the others' own wait.
MAX_UNLUCKY_RUN_QUEUE_RATIO = 10

#: Why a difference does not show a straggler. chance: like ranks could differ as much. once: it
#: comes from one pause. cpus: all the ranks compete for CPUs. unseen-feeder: the rank waits for a
#: thread or process that could not be compared with those of the others. roles: the ranks are not
#: meant to do the same work.
Doubt = Literal["chance", "once", "cpus", "unseen-feeder", "roles"]


class Loss(NamedTuple):
    """The share of the job's time that a late rank costs."""

    share: Share
    #: The load of that rank and of a typical other one, or of their feeders if there is `feeder`.
    late: Load
    usual: Load
    #: Whether the rank is late because it waits for input, and its busiest feeder if that is why.
    is_fed: bool
    feeder: Feeder | None = None
    has_unseen_feeder: bool = False

    @property
    def extra_run_queue_share(self) -> float:
        return self.late.run_queue_share - self.usual.run_queue_share


class Stragglers(NamedTuple):
    #: The late ranks, and those that wait for them. `loss` and `work` describe the first.
    ranks: Sequence[Process]
    others: Sequence[Process]
    source: Source
    #: The shares of the time for which the late ranks wait, and the others do.
    late_share: float
    others_share: float
    loss: Loss
    doubt: Doubt | None
    work: ExtraWork | None
    #: The waits for just these ranks that the sockets show.
    waits: Sequence[Wait]


def find_stragglers(run: IndexedRun) -> Stragglers | None:
    """Returns the ranks that the others keep waiting for, if that is beyond doubt."""
    suspects = run.derived(find_suspects)
    return suspects if suspects and not suspects.doubt else None


def find_suspects(run: IndexedRun) -> Stragglers | None:
    """Returns the stragglers, or else the ranks that only seem to be, with the doubt about them."""
    timeline = run.derived(before_first_lost_host)
    ranks = timeline.watch.processes
    if len(ranks) < 2 or not timeline.bursts or any(r.usage[-1].state == "gone" for r in ranks):
        return None
    found = filter(None, (_compare(run, estimate) for estimate in estimates(run)))
    return min(found, key=lambda suspects: suspects.doubt is not None, default=None)


def is_loader_bound(run: IndexedRun) -> bool:
    """Returns whether every rank's data loader is always busy, and some rank waits for its own."""
    samples, ranks = run.derived(RankSamples), run.derived(Timeline).watch.processes
    busiest = (feeders(samples, rank.key)[:1] for rank in ranks)
    return all(one and one[0].load.busy.value >= MIN_SATURATED_SHARE for one in busiest) and any(
        fed_share(samples, rank.key, "states") >= MIN_LOST_SHARE for rank in ranks
    )


def _compare(run: IndexedRun, estimate: Estimate) -> Stragglers | None:
    """Returns the ranks that wait much less than the others, by this estimate."""
    timeline, samples = run.derived(before_first_lost_host), run.derived(RankSamples)
    shares, (late, others) = estimate.shares, _split(estimate)
    if not late:
        return None
    late_wait = max(shares[key] for key in late)
    usual_wait = statistics.median_low(shares[key] for key in others)
    # Reading files is time in the kernel too, so only a large ratio tells who polls.
    if estimate.source == "polling" and usual_wait.value < 2 * late_wait.value:
        return None
    loss = _loss(samples, estimate, late[0], others, _difference(usual_wait, late_wait))
    # A loss that is real, and may be large enough for all that the samples show, is not cleared.
    value, error = loss.share
    is_borderline = value > MIN_STANDARD_ERRORS * error and value + error >= MIN_LOST_SHARE
    if value < MIN_LOST_SHARE and not is_borderline:
        return None
    work = extra_work(samples, late[0], others, loss.is_fed)
    by_key = {rank.key: rank for rank in timeline.watch.processes}
    late_ranks, other_ranks = ([by_key[key] for key in keys] for keys in (late, others))
    # No role calls for loading or saving so slowly that other ranks wait.
    is_io = loss.feeder or (work and work.activity in ("loading", "saving"))
    is_role = not is_io and have_different_roles(timeline, samples, late_ranks, other_ranks)
    return Stragglers(
        ranks=late_ranks,
        others=other_ranks,
        source=estimate.source,
        late_share=late_wait.value,
        others_share=usual_wait.value,
        loss=loss,
        doubt="roles" if is_role else _doubt(timeline, loss, work, len(shares)),
        work=work,
        waits=[wait for wait in find_waits(timeline) if wait.late_ranks == set(late)],
    )


def _split(estimate: Estimate) -> tuple[list[RankKey], list[RankKey]]:
    """Returns the ranks below and above the largest gap in their waits."""
    shares = estimate.shares
    order = sorted(shares, key=shares.__getitem__)
    gaps = [shares[b].value - shares[a].value for a, b in itertools.pairwise(order)]
    gaps = gaps[: int(MAX_LATE_FRACTION * len(order))]
    late = set(order[: gaps.index(max(gaps)) + 1] if gaps else ())
    return [key for key in shares if key in late], [key for key in shares if key not in late]


def _loss(
    samples: RankSamples, estimate: Estimate, late: RankKey, others: Sequence[RankKey], gap: Share
) -> Loss:
    """Returns how much of the gap between the ranks' waits is time that the job loses.

    Loaders that prefetch at the same rate keep whatever offset they began with, so one rank can
    wait for another in every step and lose nothing. Only a busier loader is a slower one.
    """

    def load(key: RankKey) -> Load:
        states = samples.states(key)
        working = max(0.0, 1 - estimate.shares[key].value - estimate.transfer_share)
        # A rank that polls also queues for a CPU while it waits, which delays nothing.
        running = states.running / max(1, states.samples)
        return Load(Share(working), states.run_queue_share * min(1.0, working / (running or 1)))

    fed, *usual_fed = (fed_share(samples, key, estimate.source) for key in (late, *others))
    extra_fed = max(0.0, fed - statistics.median(usual_fed))
    own_feeders, is_fed = feeders(samples, late), extra_fed >= gap.value / 2
    loss = Loss(gap, load(late), statistics.median_low(map(load, others)), is_fed)
    limiting = [one for one in own_feeders if one.load.busy.value >= MIN_LIMITING_BUSY_SHARE]
    if not limiting or fed < MIN_FED_SHARE:
        # Without stacks or children, a wait for a socket is the rank's own reading of its data.
        may_prefetch = own_feeders or estimate.source != "states"
        is_explained = any(one.load.busy.value >= extra_fed / 2 for one in own_feeders)
        return loss._replace(has_unseen_feeder=bool(is_fed and may_prefetch and not is_explained))
    busy = _mean_load(limiting, len(limiting))
    usual = statistics.median_low(_mean_load(feeders(samples, k), len(limiting)) for k in others)
    by_feeders = min(gap, _difference(busy.busy, usual.busy))
    # The rank's own extra work costs no more than the other ranks' feeders have to spare.
    by_rank = min(Share(gap.value - extra_fed, gap.error), _difference(Share(1.0), usual.busy))
    if by_rank > by_feeders and not is_fed:
        return loss._replace(share=by_rank)
    return Loss(by_feeders, busy, usual, True, limiting[0])


def _doubt(timeline: Timeline, loss: Loss, work: ExtraWork | None, ranks: int) -> Doubt | None:
    lost, pause = loss.share, longest_pause(timeline) / timeline.seconds
    if loss.has_unseen_feeder:
        return "unseen-feeder"
    if lost.value <= pause + 2 * lost.error and not _is_one_step(timeline, pause):
        return "once"
    # If the ranks are alike, each step could go either way, so fewer steps prove less. Work that
    # the others never do is no such chance.
    steps = max(1.0, loss.late.busy.value / pause)
    mean_work = (loss.late.busy.value + loss.usual.busy.value) / 2
    is_exclusive = work and work.is_exclusive and not loss.is_fed
    chance = 0.0 if is_exclusive else STEP_VARIATION * mean_work / math.sqrt(steps)
    errors = math.sqrt(MIN_STANDARD_ERRORS**2 + 2 * math.log(ranks / 2))
    allowance = errors * math.hypot(lost.error, chance)
    if lost.value <= allowance or lost.value < MIN_LOST_SHARE:
        return "chance"
    most_bad_luck = MAX_UNLUCKY_RUN_QUEUE_RATIO * loss.usual.run_queue_share
    bad_luck = min(loss.extra_run_queue_share, most_bad_luck)
    # What remains is judged against the time in which the late rank did not wait for a CPU.
    needed = (1 - loss.late.run_queue_share) * max(MIN_LOST_SHARE, allowance)
    return "cpus" if lost.value - bad_luck < max(needed, errors * lost.error) else None


def _difference(larger: Share, smaller: Share) -> Share:
    return Share(larger.value - smaller.value, math.hypot(larger.error, smaller.error))


def _mean_load(busiest_first: Sequence[Feeder], count: int) -> Load:
    """Returns the mean of a rank's `count` busiest feeders. Those that it lacks count as idle."""
    loads = [feeder.load for feeder in busiest_first[:count]]
    value = sum(load.busy.value for load in loads) / count
    error = math.hypot(*(load.busy.error for load in loads)) / count
    return Load(Share(value, error), sum(load.run_queue_share for load in loads) / count)


def longest_pause(timeline: Timeline) -> float:
    """Returns the longest time between two transfers, which no single wait can exceed."""
    # A rank that enters a collective early sends a few bytes, which end no one's wait.
    transfers = [burst for burst in timeline.bursts if len(burst.senders) > 1] or timeline.bursts
    ends = [0.0, *(burst.end for burst in transfers)]
    starts = [*(burst.start for burst in transfers), timeline.seconds]
    return max(timeline.min_pause, *(start - end for start, end in zip(starts, ends, strict=True)))


def _is_one_step(timeline: Timeline, pause: float) -> bool:
    """Returns whether a step lasts about as long as the watch, so that no wait could repeat."""
    return pause > 0.5 and len(timeline.bursts) < 3
