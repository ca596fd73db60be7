"""Gives verdicts on an imported run, against the line rate from --expect.

The user chose the test's settings, so a link fails only if the test could have saturated it.
"""

import math
from collections.abc import Sequence

from ... import units
from ...checks import curves, link_verdicts
from ...checks.ceilings import (
    FRAMING,
    INFINIBAND_OVERHEAD,
    IPV4_HEADERS,
    IPV6_HEADERS,
    ROCE_OVERHEAD,
)
from ...model.catalogue import TCP, pattern_of, transport_of
from ...model.codes import (
    AT_ONCE,
    COUNTED_BY,
    DIRECTIONS,
    LOOPBACK,
    PATH,
    RATE_LIMIT,
    RDMA_DEVICE,
    SHARED_BY,
    SUM,
    UNKNOWN_TEST,
    Reason,
)
from ...model.evidence import Trial
from ...model.run import UNNAMED_HOSTS, Ceiling, Link, Run, Series
from . import shared_links

RDMA_OVERHEAD = {"IB": INFINIBAND_OVERHEAD, "Ethernet": ROCE_OVERHEAD}
# The lowest share of the line rate that is payload: RoCE with an MTU of 1500.
MIN_PAYLOAD_SHARE = 1024 / (1024 + ROCE_OVERHEAD)
USUAL_MTUS = (1500, 9000)
# In bytes. TCP's includes the 12-byte timestamp option.
TCP_HEADER, UDP_HEADER = 32, 8
# Smaller messages, or a shorter test, may not saturate a healthy link.
MIN_SATURATING_BYTES, MIN_TEST_SECONDS = 64 << 10, 0.9
# Above about this rate, one CPU core may be the bottleneck of a single TCP stream.
SINGLE_CORE_RATE = 10e9
# Linux's default maximum send buffer: data that the sender has counted but may not have sent.
MAX_SEND_BUFFER = 4 << 20
# The number of streams to assume if a file has only their sum.
ASSUMED_STREAMS = 8


def judge(run: Run, line_rate: float | None) -> None:
    """Sets each link's verdict, and adds a link for each series that can be judged."""
    for link in run.links:
        link.ceiling = _ip_ceiling(link, line_rate) if line_rate else None
        _judge_link(link, None, run.pass_mark)
    if not line_rate:
        return
    for group in shared_links.candidates(list(filter(_measures_one_link, run.series))):
        _add_links(run, group, line_rate)

    def place(link: Link) -> object:
        return *link.hosts, link.details.get(RDMA_DEVICE)

    judged = {place(link) for link in run.links if link.verdict != "unknown"}
    if not run.links:
        run.problems.append(
            "No result can be compared with --expect. That needs a bandwidth test of one "
            "link, or a collective with one rank on each host (name them with --hosts)."
        )
    elif any(place(link) not in judged for link in run.links):
        run.problems.append("The imported test does not show whether the link reaches its rate.")


def _add_links(run: Run, group: Sequence[Series], line_rate: float) -> None:
    """Judges tests that may have shared a link by their sum, or each alone if that is too high."""
    link, at_once = _as_link(group), shared_links.ran_at_once(group)
    link.ceiling = _ceiling(group[0], link, line_rate)
    # The test that is least able to fill the link decides whether a low sum is the link's fault.
    weakest = min(group, key=lambda each: (RATE_LIMIT not in each.details, each.points[-1].bytes))
    _judge_link(link, weakest, run.pass_mark)
    if len(group) == 1:
        group[0].ceiling = link.ceiling
    elif link.reason_code == Reason.ABOVE_CEILING:
        for series in group:
            _add_links(run, [series], line_rate)
        return
    elif link.verdict == "pass":
        is_one_port = shared_links.is_spark_port(group) or shared_links.is_one_device(group)
        may_share = at_once and line_rate >= shared_links.MIN_SPLIT_PORT_RATE
        if not (may_share or is_one_port):
            link_verdicts.conclude(link, "unknown", Reason.MAY_SHARE)
        elif not (at_once and is_one_port):
            assumed = "crossed the same cable" if at_once else "ran at the same time"
            run.not_checked.append(f"that the {len(group)} tests that were added up {assumed}")
    run.links.append(link)


def _judge_link(link: Link, series: Series | None, pass_mark: float) -> None:
    link_verdicts.judge(link, pass_mark)
    if not link.ceiling:
        return
    required_rate, trial = pass_mark * link.ceiling.bits_per_s, link.trials[0]
    if (series or link).details.get(PATH) == LOOPBACK:
        link_verdicts.conclude(link, "unknown", Reason.LOOPBACK)
    elif trial.bits_per_s < required_rate and (
        reason := _test_limitation(link, series, required_rate)
    ):
        link_verdicts.conclude(link, "unknown", reason)
    elif link.verdict == "pass" and _min_delivered_rate(link, series) < required_rate:
        link_verdicts.conclude(link, "unknown", Reason.SENDER_ONLY)
    elif link.verdict == "pass" and series and DIRECTIONS in series.details:
        link_verdicts.conclude(link, "unknown", Reason.DIRECTIONS_UNKNOWN)
    elif link.verdict == "fail" and trial.reverse_bits_per_s is not None:
        link_verdicts.conclude(link, "fail", Reason.SLOW_BOTH_WAYS)


def _min_delivered_rate(link: Link, series: Series | None) -> float:
    """Returns a lower bound on the rate that reached the receiver.

    If only the sender counted, TCP delivered all but its send buffer. Other protocols give no such
    guarantee.
    """
    trial = link.trials[0]
    if COUNTED_BY not in (series or link).details:
        return trial.bits_per_s
    buffered = MAX_SEND_BUFFER * (trial.streams or ASSUMED_STREAMS)
    return 0 if series else trial.bits_per_s - 8 * buffered / trial.seconds


def _test_limitation(link: Link, series: Series | None, required_rate: float) -> Reason | None:
    """Returns the property of the test that could make a healthy link look slow, if any."""
    trial = link.trials[0]
    if RATE_LIMIT in (series or link).details:
        return Reason.OFFERED_RATE
    if series and (reason := _series_limitation(link, series, required_rate)):
        return reason
    if link.verdict != "fail":
        return None
    if not series and trial.seconds < MIN_TEST_SECONDS:
        return Reason.TOO_SHORT
    is_one_stream = transport_of(link.transport) is TCP and trial.streams == 1
    if is_one_stream and trial.sender.thread_share is None and trial.bits_per_s > SINGLE_CORE_RATE:
        return Reason.ONE_STREAM
    reverse_rate = trial.reverse_bits_per_s
    if (
        reverse_rate is not None
        and (trial.bits_per_s + reverse_rate) / 2
        >= link_verdicts.BOTH_WAYS_ALLOWANCE * required_rate
    ):
        return Reason.BOTH_WAYS
    return None


def _series_limitation(link: Link, series: Series, required_rate: float) -> Reason | None:
    peak, rate = curves.peak(series.points), link.trials[0].bits_per_s
    if pattern_of(series.pattern).is_latency or UNKNOWN_TEST in series.details:
        return Reason.ONLY_PINGPONG
    # A receiver that falls behind drops datagrams just as a slow link does.
    if peak.lost is not None and (
        curves.offered_rate(peak) >= required_rate or not transport_of(series.transport).verbs
    ):
        return (
            Reason.OFFERED_RATE
            if curves.offered_rate(peak) < required_rate
            else Reason.DATAGRAMS_LOST
        )
    if series.points[-1].bytes < MIN_SATURATING_BYTES:
        return Reason.TOO_SMALL
    lowest, highest = shared_links.ONE_TWIN_RATES
    is_alone = RDMA_DEVICE in link.details
    if is_alone and shared_links.is_spark_port([series]) and lowest <= rate <= highest:
        return Reason.ONE_TWIN
    ignores_headers = link.ceiling and link.ceiling.bits_per_s == link.ceiling.line_bits_per_s
    if ignores_headers and rate >= MIN_PAYLOAD_SHARE * required_rate:
        return Reason.HEADERS_UNKNOWN
    return None


def _measures_one_link(series: Series) -> bool:
    """Returns whether the series' peak rate can be compared with one link's line rate.

    With several ranks on a host, bus bandwidth can exceed the line rate and proves nothing.
    """
    if series.copy or SHARED_BY in series.details:
        return False
    if series.points[0].bus_bits_per_s is not None:
        return len(series.hosts) == series.ranks
    return (
        not pattern_of(series.pattern).is_latency or series.points[-1].bytes >= MIN_SATURATING_BYTES
    )


def _ceiling(series: Series, link: Link, line_rate: float) -> Ceiling:
    """Returns the highest possible payload rate, or the line rate if the headers are unknown."""
    peak, transport = curves.peak(series.points), transport_of(series.transport)
    if transport is TCP or (peak.lost is not None and not transport.verbs):
        return _ip_ceiling(link, line_rate, None if transport is TCP else peak.bytes)
    mtu, overhead = series.details.get("mtu", ""), RDMA_OVERHEAD.get(series.details.get("link", ""))
    share = int(mtu) / (int(mtu) + overhead) if mtu.isdecimal() and int(mtu) and overhead else 1
    return Ceiling(line_rate * share, "stated", line_rate)


def _ip_ceiling(link: Link, line_rate: float, datagram: int | None = None) -> Ceiling:
    """Returns the highest possible payload rate of TCP, or of UDP if `datagram` gives a size.

    Few files give the MTU, so it is assumed to be 1500, or 9000 if the rate is too high for that.
    """
    trial = link.trials[0]
    headers = IPV6_HEADERS if ":" in "".join(link.addresses.values()) else IPV4_HEADERS

    def rate(mtu: int) -> float:
        if not datagram:
            mss = max(trial.tcp.mss or 0, 0) or mtu - headers
            return line_rate * mss / (mss + headers + FRAMING)
        ip_header = headers - TCP_HEADER
        fragments = math.ceil((datagram + UDP_HEADER) / (mtu - ip_header))
        return line_rate * datagram / (datagram + UDP_HEADER + fragments * (ip_header + FRAMING))

    usual, jumbo = map(rate, USUAL_MTUS)
    is_jumbo = 1.01 * usual < trial.bits_per_s
    return Ceiling(jumbo if is_jumbo else usual, "stated", line_rate)


def _as_link(group: Sequence[Series]) -> Link:
    """Returns a link whose only trial is the sum of the series' peak rates."""
    series, rates = group[0], [curves.rate_of(curves.peak(each.points)) for each in group]
    ends = series.hosts * 2 if series.details.get(PATH) == LOOPBACK else series.hosts
    sender, receiver = ends[:2] if len(ends) > 1 else UNNAMED_HOSTS
    details = {"library": series.details["library"], "definition": f"the peak of {series.pattern}"}
    trial = Trial(streams=sum(each.streams for each in group), seconds=0, bits_per_s=sum(rates))
    if group[1:]:
        parts = " + ".join(map(units.bit_rate, rates))
        details[SUM] = f"the sum of {len(group)} tests ({parts})"
    else:
        details |= {key: value for key, value in series.details.items() if key == RDMA_DEVICE}
        trial.alongside = int(AT_ONCE in series.details)
    return Link(
        sender=sender,
        receiver=receiver,
        interfaces={},
        addresses=series.addresses,
        transport=series.transport,
        trials=[trial],
        details=details,
    )
