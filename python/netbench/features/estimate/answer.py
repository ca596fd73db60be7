"""Puts into words what the links of `--expect` would gain."""

import operator
from collections.abc import Callable, Iterable, Sequence

from ... import units
from ...model.estimate import Estimate, ParallelJob

# A range is given only if its ends differ by this factor, since the model is no more exact.
MIN_RANGE = 1.05
NO_GAIN = "no faster"


def speed_name(estimate: Estimate) -> str:
    """Returns the link's line rate as `--expect` takes it, such as "10G"."""
    return units.line_rate(estimate.line_bits_per_s or 0).replace(" ", "").removesuffix("b/s")


def times_of(estimate: Estimate) -> list[float]:
    """Returns the communication time, or the two ends of its range."""
    slowest = estimate.max_seconds or estimate.seconds
    return [estimate.seconds] + [slowest] * (slowest > MIN_RANGE * estimate.seconds)


def answer(measured: Estimate, modelled: Sequence[Estimate], job: ParallelJob) -> str:
    """Returns sentences such as "10G would make a step 7.6 times as fast, and 200G 24 times"."""
    compute = job.step or 0

    def gains(combine: Callable[[float, float], float]) -> list[str]:
        before = combine(compute, measured.seconds)
        return _worded(
            [before / combine(compute, time) for time in times_of(estimate)]
            for estimate in modelled
        )

    def phrases(factors: Sequence[str]) -> list[str]:
        return [f"{name} {gain}" for name, gain in zip(names, factors, strict=True)]

    names, added = list(map(speed_name, modelled)), gains(operator.add)
    subject = f"a {job.per}" if compute else f"a {job.per}'s communication"
    sentence = _listed([f"{names[0]} would make {subject} {added[0]}", *phrases(added)[1:]]) + "."
    if set(added) == {NO_GAIN}:
        sentence = f"{' or '.join(names)} would make {subject} no faster."
    if not compute:
        return f"{sentence} For the whole {job.per}, give its compute time with --step."
    # Only data parallelism hides much of its communication in practice.
    if job.sends_weights and gains(max) != added:
        sentence += f" With full overlap: {_listed(phrases(gains(max)))}."
    return sentence


def _worded(speedups: Iterable[Sequence[float]]) -> list[str]:
    """Returns a phrase for each range of speedups, such as "4 times as fast" or "no faster"."""
    phrases, previous = [], ""
    for ends in speedups:
        is_slower = max(ends) < 1
        factors = _factors([1 / end for end in ends] if is_slower else ends)
        if factors == "1":
            phrases.append(NO_GAIN)
            previous = ""
            continue
        comparison = " as slow" if is_slower else " as fast"
        phrases.append(f"{factors} times" + comparison * (comparison != previous))
        previous = comparison
    return phrases


def _factors(factors: Sequence[float]) -> str:
    # Near 1, two digits would hide a gain of several percent.
    digits = (
        f"{float(f'{factor:.{3 if 1 < factor < 2 else 2}g}'):,g}" for factor in sorted(factors)
    )
    return " to ".join(dict.fromkeys(digits))


def _listed(phrases: Sequence[str]) -> str:
    return ", ".join([*phrases[:-1], "and " * (len(phrases) > 1) + phrases[-1]])
