"""Reads from a job's TCP traffic when some of its ranks were waiting for others."""

import statistics
from collections import Counter
from typing import NamedTuple

from .timeline import Burst, RankKey, Timeline


class Wait(NamedTuple):
    """The time from when the last of the other ranks had sent until the late ranks did."""

    start: float
    end: float
    early_ranks: frozenset[RankKey]
    late_ranks: frozenset[RankKey]


def find_waits(timeline: Timeline) -> list[Wait]:
    """Returns the waits that end in a step, which is a burst in which every rank sends.

    A rank sends as soon as it enters a collective, if only to say that it is ready. So the late
    ranks are those that send nothing between one step and the next. A wait is missed if it begins
    right after a step, or if the library waits without sending.
    """
    if not all(flow.by == "tcp" for flow in timeline.flows):
        return []
    active, waits = regular_senders(timeline), []
    arrived: frozenset[RankKey] = frozenset()
    previous: Burst | None = None
    for burst in timeline.bursts:
        if burst.senders >= active:
            if previous and arrived and not (active <= arrived or burst.is_retransmission):
                waits.append(Wait(previous.end, burst.start, arrived, active - arrived))
            arrived = frozenset()
        else:
            arrived |= burst.senders
        previous = burst
    return waits


def regular_senders(timeline: Timeline) -> frozenset[RankKey]:
    """Returns the ranks that send in at least a fifth as many bursts as the median rank."""
    counts = Counter(rank for burst in timeline.bursts for rank in burst.senders)
    median = statistics.median(counts.values() or [0])
    return frozenset(rank for rank, count in counts.items() if 5 * count >= median)
