"""Estimates the time of operations by interpolating between measured message sizes."""

import bisect
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from ...checks.curves import max_rate_allowed, rate_of
from ...model.catalogue import ALLGATHER, ALLREDUCE, REDUCESCATTER, transport_of
from ...model.estimate import Estimate, Operations, ParallelJob
from ...model.run import Point, Series

# In the ring algorithm, an allreduce is a reducescatter and then an allgather, which send as much
# as each other. So each pattern can be timed from these shares of the others.
SUBSTITUTES: dict[str, dict[str, float]] = {
    ALLGATHER.name: {ALLREDUCE.name: 0.5},
    REDUCESCATTER.name: {ALLREDUCE.name: 0.5},
    ALLREDUCE.name: {REDUCESCATTER.name: 1, ALLGATHER.name: 1},
}
# The same for a transport whose reducescatter is an allreduce, as Gloo's is.
FULL_REDUCESCATTER_SUBSTITUTES: dict[str, dict[str, float]] = SUBSTITUTES | {
    REDUCESCATTER.name: {ALLREDUCE.name: 1},
    ALLREDUCE.name: {REDUCESCATTER.name: 1},
}


def can_time(pattern: str, measured: Collection[str]) -> bool:
    """Returns whether the pattern or all of its substitutes were measured."""
    return pattern in measured or all(
        name in measured for name in SUBSTITUTES.get(pattern, [pattern])
    )


def shares_of(pattern: str, by_pattern: Mapping[str, Series]) -> dict[str, float]:
    """Returns the measured patterns that time this one, with their shares."""
    if pattern in by_pattern:
        return {pattern: 1}
    is_full = any(transport_of(each.transport).full_reducescatter for each in by_pattern.values())
    return (FULL_REDUCESCATTER_SUBSTITUTES if is_full else SUBSTITUTES)[pattern]


def sources(calls: Iterable[Operations], by_pattern: Mapping[str, Series]) -> list[Series]:
    """Returns the series that these operations are timed from."""
    names = (name for operations in calls for name in shares_of(operations.pattern, by_pattern))
    return [by_pattern[name] for name in dict.fromkeys(names)]


def seconds_at(series: Series, size: int) -> float:
    """Returns the time of one operation of `size` bytes.

    Below the measured sizes it uses the smallest size's time, and above them the largest size's
    rate. Both tend to overestimate.
    """
    above = bisect.bisect_left(series.points, size, key=lambda point: point.bytes)
    if above == 0:
        return _mean_seconds(series, series.points[0])
    low = series.points[above - 1]
    if above == len(series.points):
        return _mean_seconds(series, low) * size / low.bytes
    high = series.points[above]
    fraction = (size - low.bytes) / (high.bytes - low.bytes)
    return (1 - fraction) * _mean_seconds(series, low) + fraction * _mean_seconds(series, high)


def with_time(
    operations: Operations,
    by_pattern: Mapping[str, Series],
    time_of: Callable[[Series, int], float] = seconds_at,
) -> Operations:
    """Returns a copy of `operations` with their total time filled in."""
    shares, size = shares_of(operations.pattern, by_pattern), operations.bytes
    seconds = sum(share * time_of(by_pattern[name], size) for name, share in shares.items())
    measured = by_pattern.get(operations.pattern)
    is_measured = measured and measured.points[0].bytes <= size <= measured.points[-1].bytes
    return replace(operations, seconds=operations.count * seconds, extrapolated=not is_measured)


def with_totals(estimate: Estimate, job: ParallelJob) -> Estimate:
    """Returns a copy of `estimate` with the figures that follow from the times of its `calls`."""
    seconds = sum(operations.seconds for operations in estimate.calls)
    total = job.step + seconds if job.step else None
    return replace(
        estimate,
        seconds=seconds,
        share=seconds / job.step if job.step else None,
        overlapped_share=max(0, seconds / job.step - 1) if job.step else None,
        tokens_per_s=1 / seconds if job.per == "token" else None,
        total_seconds=total,
        total_tokens_per_s=job.tokens_timed / total if total and job.tokens_timed else None,
        extrapolated=any(operations.extrapolated for operations in estimate.calls),
    )


def _mean_seconds(series: Series, point: Point) -> float:
    """Returns the mean time of a point. A job waits for slow operations too, so not the median."""
    seconds = point.seconds.mean or point.bytes * 8 / point.bits_per_s
    # A short sample can fit in a rate limiter's burst allowance, which a job would use up at once.
    max_sustained_rate = max(max_rate_allowed(series), rate_of(series.points[-1]))
    return seconds * max(1, rate_of(point) / max_sustained_rate)
