"""How far a figure has moved, and how far noise alone could have moved it.

Everything is in logarithms of speed, so that a change is a difference. Three things widen the
interval: the rounds of each run, disagreement between neighbouring sizes, and the spread between
runs. The last is the largest, and one run cannot show it, so it starts from what is usual for such
a figure and gives way to what repeated runs show.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# The usual spread between identical runs, by what sets the figure. That of a real processor is
# an assumption; the others were measured on a shared virtual machine, and rounded up for its tails.
SET_BY_THE_WIRE = 0.004
SET_BY_A_PROCESSOR = 0.04
SET_BY_A_VIRTUAL_PROCESSOR = 0.3
# A hypervisor moves two virtual cores together and apart, which shared memory feels most.
SET_BY_VIRTUAL_CACHES = 0.45
# The usual spread counts for as much as this many repeated runs would.
WEIGHT_OF_THE_USUAL = 2
# The chance of any false alarm in a whole comparison.
FALSE_ALARM = 0.02
# The standard error of a median, over that of a mean.
MEDIAN_PENALTY = 1.25
# A size with no neighbour to agree with it moves further by chance.
LONE_SIZE_PENALTY = 1.25


@dataclass(frozen=True)
class Sample:
    """One run over a range of sizes: for each size, each round's logarithm of speed."""

    rounds: Sequence[Sequence[float]]

    @property
    def levels(self) -> list[float]:
        # The median, since one round that was interrupted says nothing about the link.
        return [statistics.median(own) for own in self.rounds]

    @property
    def variance(self) -> float:
        """Of the range's level. A disturbance reaches all of a round's sizes at once."""
        offsets = [
            [value - level for value in own]
            for own, level in zip(self.rounds, self.levels, strict=True)
        ]
        count = max(map(len, offsets))
        by_round = [
            statistics.median(own[n] for own in offsets if n < len(own)) for n in range(count)
        ]
        return _variance_of_median(by_round)


@dataclass(frozen=True)
class Estimate:
    shift: float
    margin: float
    #: The position of the size whose own shift is nearest to the range's.
    typical: int
    #: The spread between runs that the margin allows for.
    spread: float
    #: How many standard errors the margin is.
    strictness: float

    def runs_to_settle(self, threshold: float) -> int:
        """About how many runs a side would tell this shift from none, or show it to be small."""
        room = abs(self.shift) if abs(self.shift) > threshold else threshold - abs(self.shift)
        return math.ceil(2 * (self.strictness * self.spread / max(room, threshold / 2)) ** 2)


def estimate(old: Sequence[Sample], new: Sequence[Sample], usual: float, tests: int) -> Estimate:
    """`tests` is how many such estimates the comparison makes, any of which could cry wolf."""
    sides = [[sample.levels for sample in side] for side in (old, new)]
    before, after = ([statistics.median(at) for at in zip(*side, strict=True)] for side in sides)
    shifts = [b - a for a, b in zip(before, after, strict=True)]
    shift = statistics.median(shifts)

    deviations = [
        statistics.median(level - centre for level, centre in zip(levels, centres, strict=True))
        for side, centres in zip(sides, (before, after), strict=True)
        for levels in side
    ]
    usual *= LONE_SIZE_PENALTY if len(shifts) == 1 and usual > SET_BY_THE_WIRE else 1
    repeats = len(old) + len(new) - 2
    pooled = WEIGHT_OF_THE_USUAL * usual**2 + sum(deviation**2 for deviation in deviations)
    between = pooled / (WEIGHT_OF_THE_USUAL + repeats)

    variance = _variance_of_median(shifts)
    for side in (old, new):
        within = statistics.fmean(sample.variance for sample in side)
        variance += (between + within) * (MEDIAN_PENALTY**2 if len(side) > 2 else 1) / len(side)
    strictness = statistics.NormalDist().inv_cdf(1 - FALSE_ALARM / tests)
    typical = min(range(len(shifts)), key=lambda index: abs(shifts[index] - shift))
    return Estimate(
        shift, strictness * math.sqrt(variance), typical, math.sqrt(between), strictness
    )


def _variance_of_median(values: Sequence[float]) -> float:
    """From the median deviation, which a single wild value does not inflate."""
    centre = statistics.median(values)
    spread = 1.4826 * statistics.median(abs(value - centre) for value in values)
    return float((MEDIAN_PENALTY * spread) ** 2 / len(values))
