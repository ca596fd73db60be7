"""Short descriptions shared by the progress lines, the terminal and the HTML report."""

from collections.abc import Sequence

from ... import units
from ...checks import curves, labels, link_verdicts
from ...checks.findings.wording import clock_time
from ...grouping import grouped
from ...model.catalogue import pattern_of, transport_of
from ...model.codes import Reason
from ...model.run import Link, Point, Run, Series
from ...protocol.faults import FaultKind

# How to print the values of `UntestedPort.reason`, which stored runs hold.
UNTESTED_REASONS = {
    "no address": "no IP address",
    "no carrier": "no link detected",
    "down": "interface is down",
}
# How to print phrases in the reasons and `Run.not_checked` entries that stored runs hold.
STORED_PHRASES = {
    Reason.CPU_BOUND.text: "the CPU is the limit",
    Reason.ONE_STREAM.text: "at this rate, one stream may be held back by a CPU",
    Reason.FLAPPED.text: "the link went down",
    Reason.RATE_LIMITED.text: "a tc rate limit on the sender makes it too slow to pass",
    Reason.SLOW.text: "too slow to pass",
    "a link lost its carrier": "a link went down",
    "its bad paths would decide the figures": "the bad paths would distort the result",
}
SOAK_EVENTS = {"stall": "traffic stopped", "flap": "the link went down"}


def reworded(text: str) -> str:
    """Returns a stored text in the words that are shown to the user."""
    for stored, shown in STORED_PHRASES.items():
        text = text.replace(stored, shown)
    return text


def ceiling_fact(links: Sequence[Link]) -> str:
    """Returns the part of a heading that names the second figure in "990.1 of 990.0 Mb/s"."""
    ceilings = [link.ceiling for link in links if link.ceiling]
    if not ceilings:
        return ""
    if not any(ceiling.is_attainable for ceiling in ceilings):
        normal = units.line_rate(min(ceiling.due for ceiling in ceilings))
        return f"judged against {normal}, the low end of normal for Thunderbolt"
    rates = units.rate_range([ceiling.bits_per_s for ceiling in ceilings if ceiling.is_attainable])
    is_line_less_overhead = all(
        ceiling.limit in ("wire", "stated") and ceiling.bits_per_s < (ceiling.line_bits_per_s or 0)
        for ceiling in ceilings
    )
    return f"ceiling {rates}{' after overhead' if is_line_less_overhead else ''}"


def link_rate(link: Link) -> str:
    """Returns a link's rate with its ceiling, or why there is no rate."""
    if link.fault and link.fault.kind == FaultKind.CORRUPT:
        return "the data arrives damaged"
    if link.reason_code == Reason.CONNECTIONS_FAIL:
        return Reason.CONNECTIONS_FAIL.text
    if not link.bits_per_s:
        return Reason.NO_TRAFFIC.text if link.verdict == "fail" else "not measured"
    if not link.ceiling or not link.ceiling.is_attainable:
        return units.bit_rate(link.bits_per_s)
    return units.two_rates(link.bits_per_s, "of", link.ceiling.bits_per_s)


def link_outcome(link: Link) -> str:
    return f"{link_rate(link)}, {link.verdict}"


def asides(link: Link) -> list[str]:
    """Returns a link's extra figures: each twin interface's rate, and TCP's beside RDMA's."""
    best = link_verdicts.best_trial(link) if link.bits_per_s else None
    notes = []
    if best and best.rail_bits_per_s:
        notes.append(f"twins {' + '.join(map(units.bit_rate, best.rail_bits_per_s))}")
    if link.tcp:
        notes.append(f"TCP {link_rate(link.tcp)}{' (cpu)' if limit(link.tcp) == 'cpu' else ''}")
    return notes


def both_ways(links: Sequence[Link]) -> str:
    """Returns the rates that were measured with both directions loaded at once."""
    rates = [link.both_ways_bits_per_s for link in links if link.both_ways_bits_per_s is not None]
    return " and ".join(map(units.bit_rate, rates))


def soak_outcome(run: Run, link: Link, separator: str = "; ") -> str:
    """Returns a soak test's mean rate, worst second, and counts of stalls and link flaps."""
    soak = link.soak
    assert soak
    assert soak.timeline
    kinds: list[str] = [event.kind for event in soak.events]
    at_least = "at least " if soak.events_left_out else ""
    counts = ", ".join(
        at_least + units.count(kinds.count(kind), kind) + (f" ({meaning})" if kind in kinds else "")
        for kind, meaning in SOAK_EVENTS.items()
    )
    rates = f"mean {units.bit_rate(soak.bits_per_s)}"
    if soak.timeline.least_bits_per_s and soak.timeline.worst_at:
        worst = units.bit_rate(min(soak.timeline.least_bits_per_s))
        rates += f", worst second {worst} at {clock_time(run, soak.timeline.worst_at)}"
    return f"{link.sender} → {link.receiver} {rates}{separator}{counts}"


def untested(run: Run) -> str:
    """Lists the untested interfaces with the reasons. Hosts are named unless all are affected."""
    hosts_by_nic = grouped(((nic.interface, nic.reason), nic.host) for nic in run.untested)
    groups = grouped(((tuple(hosts), why), name) for (name, why), hosts in hosts_by_nic.items())
    parts = []
    for (hosts, why), names in groups.items():
        where = f" on {labels.host_list(hosts)}" if len(hosts) < len(run.hosts) else ""
        parts.append(f"{labels.host_list(names)}{where} ({UNTESTED_REASONS.get(why, why)})")
    return "; ".join(parts)


def reason(link: Link) -> str:
    """Returns the reason for the link's verdict."""
    return reworded(link.reason or "")


def limit(link: Link) -> str | None:
    """Returns what limits the link's rate, or None if that is unknown."""
    of_ceiling = link.ceiling.limit if link.ceiling else None
    return "cpu" if link.reason_code == Reason.CPU_BOUND else of_ceiling


def transport_label(series: Series) -> str:
    """Returns `row_label` plus the series' variant, such as "in place"."""
    return row_label(series) + labels.variant(series.in_place, series.cuda_graph, series.copy)


def row_label(series: Series) -> str:
    """Returns the transport's name, with any stream count, device or mode that is not default."""
    transport, label = transport_of(series.transport), series.transport
    if series.streams > 1:
        label += f" ×{series.streams}"
    if series.device == "cuda" and "cpu" in transport.devices:
        label += " on GPUs"
    return f"{label} {series.mode}" if series.mode in transport.modes[1:] else label


def latency(point: Point) -> str:
    """Returns a point's latency. The message size is added if it is over the usual 8 bytes."""
    size = f" at {units.size(point.bytes)}" if point.bytes > 8 else ""
    return units.duration(curves.typical_seconds(point)) + size


def headline(series: Series) -> str:
    """Returns a series' main figure: its latency, message rate or peak bandwidth."""
    if (pattern := pattern_of(series.pattern)).is_latency:
        return latency(series.points[0]) + (" round trip" if pattern.fetches else "")
    if (first := series.points[0]).messages_per_s and not pattern.fixed_size:
        rate, size = labels.message_rate(first.messages_per_s), units.size(first.bytes)
        return f"{rate} of {size} on {labels.pairs(series.ranks)}"
    if series.points[0].reverse_bits_per_s is not None:
        best = max(
            series.points, key=lambda point: point.bits_per_s + (point.reverse_bits_per_s or 0)
        )
        forward, reverse = map(units.bit_rate, (best.bits_per_s, best.reverse_bits_per_s or 0))
        return f"→ {forward} ← {reverse}"
    return labels.figure(
        series.pattern, curves.rate_of(curves.peak(curves.sustained_points(series)))
    )


def series_outcome(series: Series) -> str:
    return headline(series) if series.points else series.status


def proof(series: Series) -> str:
    """Returns what the library reported about how it sent the data."""
    return ", ".join(
        value if key in ("library", "caveat", "definition") else f"{key} {value}"
        for key, value in series.details.items()
    )
