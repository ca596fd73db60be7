"""Says what a late rank does while the others wait, and how busy the workers that feed it are."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...checks.stacks.activities import Activity, Doing, doing
from ...checks.stacks.comparison import Position
from ...checks.stacks.files import identify
from ...checks.stacks.locations import Location
from ...model.stacks import Place, Stack, StateCounts, Thread
from .timeline import RankKey
from .wait_shares import MIN_SAMPLES, RankSamples, Share, Source, is_usable

# A location is a rank's own if the others spend at most this fraction as much time there.
MAX_SHARED_FRACTION = 0.05


class Load(NamedTuple):
    """The shares of the time in which a thread works, and in which that work waits for a CPU."""

    busy: Share
    run_queue_share: float


class Feeder(NamedTuple):
    """A process or thread that may prepare data for a rank, such as a DataLoader's worker."""

    #: It is busy unless it waits for a request, or for room in its queue.
    load: Load
    #: Where it spends most of that time, if its stacks were read.
    position: Position | None = None


class ExtraWork(NamedTuple):
    """The activity in which a late rank spends the most time beyond that of the other ranks."""

    activity: Activity
    #: The share of the time in it, for the late rank and on average for the others.
    share: float
    usual_share: float
    position: Position
    #: Whether the other ranks are hardly ever at that position.
    is_exclusive: bool


def extra_work(
    samples: RankSamples, late: RankKey, others: Sequence[RankKey], is_fed: bool
) -> ExtraWork | None:
    """Returns the rank's wait for input if `is_fed`, or else its own work. None without stacks."""
    if late not in samples.threads or not (peers := [k for k in others if k in samples.threads]):
        return None
    fed = set(map(samples.profile.location, _fed_places(samples, samples.threads[late])))
    own = {
        at: share
        for at, share in samples.locations[late].items()
        if not at.communicates and (at in fed) == is_fed
    }
    usual: dict[Location, float] = {}
    for peer in peers:
        for at, share in samples.locations[peer].items():
            usual[at] = usual.get(at, 0.0) + share / len(peers)
    totals = {
        activity: [
            sum(share for at, share in shares.items() if at.activity == activity)
            for shares in (own, usual)
        ]
        for activity in dict.fromkeys(at.activity for at in own)
    }
    activity = max(totals, key=lambda key: totals[key][0] - totals[key][1], default=None)
    if not activity or totals[activity][0] <= totals[activity][1]:
        return None
    candidates = (at for at in own if at.activity == activity)
    location = max(candidates, key=lambda at: own[at] - usual.get(at, 0))
    places = samples.threads[late].places
    place = next(p for p in places if samples.profile.location(p).chain == location.chain)
    stack = samples.profile.stacks.stack(place.stack)
    return ExtraWork(
        activity=activity,
        share=totals[activity][0],
        usual_share=totals[activity][1],
        position=Position(stack=stack, location=location, pid=late[1]),
        is_exclusive=usual.get(location, 0) <= MAX_SHARED_FRACTION * own[location],
    )


def fed_share(samples: RankSamples, key: RankKey, source: Source) -> float:
    """Returns the share of the time in which a rank waits for one of its threads or children."""
    if thread := samples.threads.get(key):
        return sum(place.samples for place in _fed_places(samples, thread)) / thread.samples
    states = samples.states(key)
    # A Gloo rank's wait for a thread is on a futex, like its wait for a collective.
    waiting = states.reading + (0 if source == "states" else states.locked)
    return waiting / max(1, states.samples)


def _fed_places(samples: RankSamples, thread: Thread) -> list[Place]:
    return [
        place
        for place in thread.places
        if samples.profile.location(place).activity in ("loading", "idle")
        and _waits_on_queue(samples.profile.stacks.stack(place.stack))
    ]


def _waits_on_queue(stack: Stack) -> bool:
    files = [identify(frame.file) for frame in stack]
    if not files or files[-1].origin == "user" or ("standard", "subprocess.py") in files:
        return False
    # A full multiprocessing queue blocks in `put` itself.
    is_put = files[-1].name == "multiprocessing/queues.py"
    return is_put or doing(stack[-1:], None) == Doing("idle")


def feeders(samples: RankSamples, key: RankKey) -> list[Feeder]:
    """Returns a rank's feeders, the busiest first: from their stacks, or else their states."""
    if not (rank := samples.ranks.get(key)):
        return []
    workers = rank.states.workers if rank.states else []
    # Many or short-lived workers have too few samples each, and so count as one.
    if workers and not any(map(is_usable, workers)):
        workers = [_pooled(workers)]
    workers = list(filter(is_usable, workers))
    delay = statistics.mean([worker.run_queue_share for worker in workers] or [0.0])
    threads: list[tuple[int | None, Thread]] = [(None, thread) for thread in rank.threads]
    threads += [(child.pid, child.main) for child in rank.children]
    sampled = [
        feeder
        for pid, thread in threads
        if thread is not samples.threads.get(key) and thread.samples >= MIN_SAMPLES
        if (feeder := _sampled_feeder(samples, thread, pid, delay))
    ]
    loading = [
        one for one in sampled if one.position and one.position.location.activity == "loading"
    ]
    by_state = [
        Feeder(
            Load(
                Share.sampled(1 - (w.locked + w.reading) / w.samples, w.samples), w.run_queue_share
            )
        )
        for w in workers
    ]
    return sorted(loading or sampled or by_state, key=lambda feeder: feeder.load, reverse=True)


def _pooled(workers: Sequence[StateCounts]) -> StateCounts:
    return StateCounts(
        samples=sum(worker.samples for worker in workers),
        locked=sum(worker.locked for worker in workers),
        reading=sum(worker.reading for worker in workers),
        unknown=sum(worker.unknown for worker in workers),
        run_queue_share=statistics.mean(worker.run_queue_share for worker in workers),
    )


def _sampled_feeder(
    samples: RankSamples, thread: Thread, pid: int | None, delay: float
) -> Feeder | None:
    """Returns None for one that neither loads data nor runs the user's code, as a logger's does."""
    profile, waiting = samples.profile, 0
    working: dict[Place, Location] = {}
    for place in thread.places:
        location = profile.location(place)
        if location.activity != "loading" and _waits_on_queue(profile.stacks.stack(place.stack)):
            waiting += place.samples
        elif location.activity == "loading" or (
            location.frame and identify(location.frame.file).origin == "user"
        ):
            working[place] = location
    if not working:
        return None
    counts: Counter[Location] = Counter()
    for place, location in working.items():
        counts[location] += place.samples
    ((location, _),) = counts.most_common(1)
    stack = profile.stacks.stack(next(p for p in working if working[p] == location).stack)
    busy = Share.sampled(1 - waiting / thread.samples, thread.samples)
    return Feeder(Load(busy, delay), Position(stack=stack, location=location, pid=pid))
