"""Models a job's communication time on a link of another speed, from a link that was measured."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ...checks import curves
from ...checks.ceilings import attainable
from ...model.catalogue import pattern_of, transport_of
from ...model.estimate import Estimate, ParallelJob
from ...model.run import Ceiling, Run, Series
from . import timing

# The data rates that hosts are assumed to reach at least, unless they were measured to reach more:
# about what one CPU core moves through TCP, and what a PCIe 3.0 x16 slot moves by RDMA.
ASSUMED_TCP_RATE, ASSUMED_RDMA_RATE = 10e9, 100e9
# A transport that peaks below this share of the ceiling is not limited by the link.
MIN_LINK_BOUND_SHARE = 0.75
# TCP's share of the line rate with an MTU of 1500, for a link whose own share is hidden by its bus.
DEFAULT_PAYLOAD_SHARE = 0.94
# A message shows the latency if its bytes take under this share of its time.
MAX_WIRE_SHARE = 0.1


class Measured(NamedTuple):
    """An estimate, with the series that it was timed from."""

    estimate: Estimate
    by_pattern: Mapping[str, Series]
    ceiling: Ceiling | None


class Range(NamedTuple):
    low: float
    high: float


def ceiling_of(run: Run, source: Series) -> Ceiling | None:
    """Returns the series' ceiling, or else that of another series on the same interfaces."""
    siblings = [
        series
        for series in run.series
        if source.interfaces
        and series.interfaces
        and all(source.interfaces.get(host) == names for host, names in series.interfaces.items())
        and not transport_of(series.transport).datagrams
    ]
    return next(filter(None, (attainable(series.ceiling) for series in [source, *siblings])), None)


def line_rate(ceiling: Ceiling) -> float:
    return ceiling.line_bits_per_s or ceiling.bits_per_s


@dataclass(frozen=True)
class OtherLink:
    """A link that differs from the measured one only in its line rate."""

    ceiling: Ceiling
    line_bits_per_s: float

    @property
    def bits_per_s(self) -> float:
        """The ceiling of this link. Its NIC is taken to be in a slot that is fast enough."""
        if self.ceiling.limit in ("pcie", "usb"):
            return DEFAULT_PAYLOAD_SHARE * self.line_bits_per_s
        return self.ceiling.bits_per_s * self.line_bits_per_s / line_rate(self.ceiling)

    def seconds(self, series: Series, size: int) -> Range:
        """Returns the time of one operation, if it scales with the link and if it does not."""
        measured, scale = timing.seconds_at(series, size), self.ceiling.bits_per_s / self.bits_per_s
        wire = min(measured, self._wire_seconds(series, size))
        # The time if only the bytes' time on the wire changes.
        additive = measured + wire * (scale - 1)
        if not is_link_bound(series, self.ceiling):
            return Range(*sorted((additive, max(measured, wire * scale))))
        least, most = (min(measured, latency) for latency in self._latency(series))
        # Without measured latency, the bytes' share of the time shows how much there can be.
        most = most if least else min(most, measured - wire)
        scaled = least + (measured - least) * scale
        if scale >= 1:
            return Range(*sorted((scaled, additive)))
        # The hosts work while the link does, so the slower of the two sets the pace.
        host_seconds = max(
            measured - most - wire, wire * self.ceiling.bits_per_s / host_rate(series, self.ceiling)
        )
        return Range(scaled, min(measured, most + max((measured - most) * scale, host_seconds)))

    def _wire_seconds(self, series: Series, size: int) -> float:
        """Returns the time that an operation's bytes take at the measured link's ceiling."""
        bus_factor = pattern_of(series.pattern).bus_factor
        return 8 * size * (bus_factor(series.ranks) if bus_factor else 1) / self.ceiling.bits_per_s

    def _latency(self, series: Series) -> Range:
        """Returns the time of an operation with next to no data, or its bounds if none was run."""
        times = {point.bytes: timing.seconds_at(series, point.bytes) for point in series.points}
        small = [
            seconds
            for size, seconds in times.items()
            if self._wire_seconds(series, size) < MAX_WIRE_SHARE * seconds
        ]
        if small:
            return Range(statistics.median(small), statistics.median(small))
        return Range(0, min(times.values()))


def is_link_bound(series: Series, ceiling: Ceiling) -> bool:
    """Returns whether the series shows that the link is what limits its large messages."""
    return curves.peak_rate(series) >= MIN_LINK_BOUND_SHARE * ceiling.bits_per_s


def host_rate(series: Series, ceiling: Ceiling) -> float:
    """Returns the data rate that the hosts and the transport can be counted on to reach."""
    if not is_link_bound(series, ceiling):
        return curves.peak_rate(series)
    by_rdma = series.by_rdma or transport_of(series.transport).verbs
    return max(ASSUMED_RDMA_RATE if by_rdma else ASSUMED_TCP_RATE, ceiling.bits_per_s)


def model(base: Measured, link: OtherLink, job: ParallelJob) -> Estimate:
    """Returns the estimate for `link`."""

    def low(series: Series, size: int) -> float:
        return link.seconds(series, size).low

    def high(series: Series, size: int) -> float:
        return link.seconds(series, size).high

    measured, by_pattern = base.estimate, base.by_pattern
    calls = [timing.with_time(operations, by_pattern, low) for operations in measured.calls]
    slowest = sum(timing.with_time(each, by_pattern, high).seconds for each in measured.calls)
    estimate = timing.with_totals(replace(measured, calls=calls), job)
    compute = job.step or 0
    limit = min(host_rate(series, link.ceiling) for series in timing.sources(calls, by_pattern))
    return replace(
        estimate,
        modelled=True,
        line_bits_per_s=link.line_bits_per_s,
        max_seconds=slowest,
        speedup=(compute + measured.seconds) / (compute + estimate.seconds),
        min_speedup=(compute + measured.seconds) / (compute + slowest),
        host_bits_per_s=limit if limit < link.bits_per_s else None,
    )
