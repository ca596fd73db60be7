"""Short descriptions that the progress lines, the terminal and the page share."""

from collections.abc import Mapping, Sequence

from .. import units
from ..judge import curves, verdicts
from ..plan.catalogue import PATTERNS
from ..results.model import Link, Point, Series

MARKS = {"pass": "✓", "fail": "✗", "unknown": "?"}
HOW_TO_STATE_A_CEILING = "Give its line rate with --expect, such as --expect {interface}=10G."


def interface_names(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    names = ["+".join(interfaces[host]) for host in hosts if host in interfaces]
    return "/".join(names if len(hosts) == 2 and len(set(names)) > 1 else dict.fromkeys(names))


def host_names(hosts: Sequence[str]) -> str:
    if len(hosts) <= 2:
        return " ↔ ".join(hosts)
    return ", ".join(hosts) if len(hosts) <= 4 else f"{hosts[0]} and {len(hosts) - 1} more"


def place(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    return f"{host_names(hosts)} {interface_names(hosts, interfaces)}".strip()


def direction(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    return f"{' → '.join(hosts)} {interface_names(hosts, interfaces)}"


def link_rate(link: Link) -> str:
    if link.bits_per_s is None:
        return "no traffic gets through" if link.verdict == "fail" else "not measured"
    rate = units.bit_rate(link.bits_per_s)
    if not link.ceiling:
        return rate
    ceiling = units.bit_rate(link.ceiling.bits_per_s)
    number, unit = rate.split()
    return f"{number if ceiling.endswith(f' {unit}') else rate} of {ceiling}"


def link_outcome(link: Link) -> str:
    return f"{link_rate(link)}, {link.verdict}"


def limit_note(link: Link) -> str:
    """What limited the link, where that was not its wire."""
    if link.reason == verdicts.CPU_BOUND:
        return "cpu"
    return link.ceiling.limit if link.ceiling and link.ceiling.limit != "wire" else ""


def transport_label(series: Series) -> str:
    streams = f" ×{series.streams}" if series.streams > 1 else ""
    return f"{series.transport}{streams}{'' if series.mode == 'copy' else f' {series.mode}'}"


def is_collective(series: Series) -> bool:
    return series.pattern in PATTERNS and PATTERNS[series.pattern].is_collective


def latency(point: Point) -> str:
    """Latency is taken to mean a tiny message's, so any other says its size."""
    size = f" at {units.size(point.bytes)}" if point.bytes > 8 else ""
    return units.duration(curves.typical_seconds(point)) + size


def headline(series: Series) -> str:
    """The one figure that a series is best known by."""
    if series.pattern == "pingpong":
        return latency(series.points[0])
    if series.pattern == "bidir":
        best = max(series.points, key=lambda p: p.bits_per_s + (p.reverse_bits_per_s or 0))
        return (
            f"→ {units.bit_rate(best.bits_per_s)} ← {units.bit_rate(best.reverse_bits_per_s or 0)}"
        )
    rate = curves.rate_of(curves.peak(series.points))
    return units.byte_rate(rate) if is_collective(series) else units.bit_rate(rate)


def series_outcome(series: Series) -> str:
    return headline(series) if series.points else series.status


def reason(series: Series) -> str:
    """A crash's reason goes on with the process's output, which only the stored run shows."""
    return (series.reason or "").partition("\n")[0]
