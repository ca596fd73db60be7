"""Verdicts on an imported run, against the line rate that the user states."""

from ..model.catalogue import pattern_of
from ..model.codes import Reason
from ..model.evidence import Trial
from ..model.run import UNNAMED_HOSTS, Ceiling, Link, Run, Series
from . import curves, verdicts
from .ceilings import FRAMING, INFINIBAND_OVERHEAD, IPV4_HEADERS, IPV6_HEADERS, ROCE_OVERHEAD

RDMA_OVERHEAD = {"IB": INFINIBAND_OVERHEAD, "Ethernet": ROCE_OVERHEAD}
# Smaller messages need not fill a healthy link.
FILLS_A_LINK = 64 << 10


def judge(run: Run, line_rate: float | None) -> None:
    for link in run.links:
        link.ceiling = _tcp_ceiling(link, line_rate) if line_rate else None
        verdicts.judge(link, run.pass_mark)
    if not line_rate:
        return
    for series in filter(_crosses_one_wire, run.series):
        series.ceiling = _ceiling(series, line_rate)
        run.links.append(_as_link(series, run.pass_mark))
    if not run.links:
        run.problems.append(
            "Nothing here can be held against a line rate. That takes a bandwidth test, or a "
            "collective with one rank on each host (name them with --hosts)."
        )


def _tcp_ceiling(link: Link, line_rate: float) -> Ceiling:
    headers = IPV6_HEADERS if ":" in "".join(link.addresses.values()) else IPV4_HEADERS
    mss = max(link.trials[0].tcp.mss or 0, 0) or 1500 - headers
    return Ceiling(line_rate * mss / (mss + headers + FRAMING), "stated", line_rate)


def _crosses_one_wire(series: Series) -> bool:
    """With several ranks on a host, bus bandwidth can exceed the line rate, and proves nothing."""
    if series.points[0].bus_bits_per_s is not None:
        return len(series.hosts) == series.ranks
    return not pattern_of(series.pattern).is_latency or series.points[-1].bytes >= FILLS_A_LINK


def _ceiling(series: Series, line_rate: float) -> Ceiling:
    """Only perftest says enough to take the headers off. Otherwise the ceiling is the line rate."""
    mtu, overhead = series.details.get("mtu", ""), RDMA_OVERHEAD.get(series.details.get("link", ""))
    share = int(mtu) / (int(mtu) + overhead) if mtu.isdecimal() and int(mtu) and overhead else 1
    return Ceiling(line_rate * share, "stated", line_rate)


def _as_link(series: Series, pass_mark: float) -> Link:
    rate = curves.rate_of(curves.peak(series.points))
    sender, receiver = series.hosts[:2] if len(series.hosts) > 1 else UNNAMED_HOSTS
    library, definition = series.details["library"], f"the peak of {series.pattern}"
    link = Link(
        sender=sender,
        receiver=receiver,
        interfaces={},
        transport=series.transport,
        ceiling=series.ceiling,
        trials=[Trial(streams=series.streams, seconds=0, bits_per_s=rate)],
        details={"library": library, "definition": definition},
    )
    verdicts.judge(link, pass_mark)
    # A ping-pong leaves the link idle between messages, so it can clear a link but not fail it.
    if link.verdict == "fail" and pattern_of(series.pattern).is_latency:
        verdicts.conclude(link, "unknown", Reason.ONLY_PINGPONG)
    elif link.verdict == "fail" and series.points[-1].bytes < FILLS_A_LINK:
        verdicts.conclude(link, "unknown", Reason.TOO_SMALL)
    return link
