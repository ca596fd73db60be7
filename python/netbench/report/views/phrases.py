"""Short descriptions that the progress lines, the terminal and the page share."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ... import units
from ...analysis import curves, verdicts
from ...analysis.findings.wording import clock_time
from ...model.run import PAIR_PATTERNS, Link, Point, Run, Series

MARKS = {"pass": "✓", "fail": "✗", "unknown": "?"}
HOW_TO_STATE_A_CEILING = "Give its line rate with --expect, such as --expect {interface}=10G."


def interface_names(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    names = ["+".join(interfaces[host]) for host in hosts if host in interfaces]
    return "/".join(names if len(hosts) == 2 and len(set(names)) > 1 else dict.fromkeys(names))


def host_names(hosts: Sequence[str]) -> str:
    return " ↔ ".join(hosts) if len(hosts) <= 2 else host_list(hosts)


def host_list(hosts: Sequence[str]) -> str:
    return ", ".join(hosts) if len(hosts) <= 4 else f"{hosts[0]} and {len(hosts) - 1} more"


def run_label(run: Run) -> str:
    return " ".join(filter(None, [run.name, run.started[:19].replace("T", " ")]))


def tally(status: str, verdicts: Sequence[str]) -> str:
    counts = [f"{count} {verdict}" for verdict, count in sorted(Counter(verdicts).items())]
    return ", ".join(counts + [status] * (status != "complete")) or "–"


def place(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    return f"{host_names(hosts)} {interface_names(hosts, interfaces)}".strip()


def direction(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    return f"{' → '.join(hosts)} {interface_names(hosts, interfaces)}"


def link_rate(link: Link) -> str:
    if link.fault and link.fault.kind == "corrupt":
        return "the data arrives damaged"
    if not link.bits_per_s:
        return verdicts.NO_TRAFFIC if link.verdict == "fail" else "not measured"
    rate = units.bit_rate(link.bits_per_s)
    if not link.ceiling:
        return rate
    ceiling = units.bit_rate(link.ceiling.bits_per_s)
    number, unit = rate.split()
    return f"{number if ceiling.endswith(f' {unit}') else rate} of {ceiling}"


def link_outcome(link: Link) -> str:
    return f"{link_rate(link)}, {link.verdict}"


def asides(link: Link) -> list[str]:
    """What else is known of a direction: each twin's share, and TCP's rate beside RDMA's."""
    best = verdicts.best_trial(link) if link.bits_per_s else None
    shares = " + ".join(map(units.bit_rate, best.rail_bits_per_s)) if best else ""
    beside = link.tcp and f"{link_rate(link.tcp)}{' (cpu)' * (limit_note(link.tcp) == 'cpu')}"
    return [f"twins {shares}"] * bool(shares) + [f"TCP {beside}"] * bool(beside)


def both_ways(links: Sequence[Link]) -> str:
    rates = [link.both_ways_bits_per_s for link in links if link.both_ways_bits_per_s is not None]
    return " and ".join(map(units.bit_rate, rates))


def soak_outcome(run: Run, link: Link) -> str:
    soak = link.soak
    assert soak
    assert soak.timeline
    kinds = [event.kind for event in soak.events]
    at_least = "at least " * bool(soak.events_left_out)
    counts = ", ".join(
        at_least + units.count(kinds.count(kind), kind) for kind in ("stall", "flap")
    )
    worst = ""
    if soak.timeline.least_bits_per_s and soak.timeline.worst_at:
        rate = units.bit_rate(min(soak.timeline.least_bits_per_s))
        worst = f", worst second {rate} at {clock_time(run, soak.timeline.worst_at)}"
    return (
        f"{link.sender} → {link.receiver} mean {units.bit_rate(soak.bits_per_s)}{worst}; {counts}"
    )


def conclusion(run: Run) -> str:
    """The last word of `verify` and of `doctor`."""
    alarms = [finding for finding in run.findings if finding.severity != "note"]
    if run.status == "interrupted":
        return "The run was interrupted. What had finished is kept."
    if run.kind == "doctor" and "log" in run.options and not any(f.quotes for f in run.findings):
        return "Nothing in this log was recognised. That does not mean that nothing is wrong."
    if run.kind == "doctor":
        return "" if alarms or run.problems else "Nothing was found that would break or slow a job."
    if run.kind != "verify" or not run.links:
        return ""
    total, count = len(run.links), Counter(link.verdict for link in run.links)
    if count["pass"] < total:
        outcomes = {"failed": count["fail"], "could not be judged": count["unknown"]}
        parts = " and ".join(f"{number} {what}" for what, number in outcomes.items() if number)
        return f"Of {total} directions, {parts}."
    if run.problems or any(finding.severity == "error" for finding in alarms):
        return "The links that could be tested pass, but see above."
    if soaks := [link.soak.seconds for link in run.links if link.soak]:
        return (
            "Every link passes, and stayed loaded both ways for "
            f"{units.duration(round(min(soaks)))} with no flap, and no stall or lasting slowdown "
            "of its own. For that time, the network was not to blame."
        )
    return "Every link passes, in both directions."


def untested(run: Run) -> str:
    hosts: dict[tuple[str, str], list[str]] = {}
    for port in run.untested:
        hosts.setdefault((port.interface, port.reason), []).append(port.host)
    return "; ".join(f"{name} on {host_list(own)} ({why})" for (name, why), own in hosts.items())


def limit_note(link: Link) -> str:
    """What limited the link, where that was not its wire."""
    if link.reason == verdicts.CPU_BOUND:
        return "cpu"
    return link.ceiling.limit if link.ceiling and link.ceiling.limit != "wire" else ""


def transport_label(series: Series) -> str:
    streams = f" ×{series.streams}" if series.streams > 1 else ""
    streams += " on GPUs" * (series.device == "cuda" and "nccl" not in series.transport)
    mode = "" if series.mode == "copy" or series.transport == "rdma" else f" {series.mode}"
    return f"{series.transport}{streams}{mode}"


def is_collective(series: Series) -> bool:
    return series.pattern not in PAIR_PATTERNS


def latency(point: Point) -> str:
    """Latency is taken to mean a tiny message's, so any other says its size."""
    size = f" at {units.size(point.bytes)}" if point.bytes > 8 else ""
    return units.duration(curves.typical_seconds(point)) + size


def headline(series: Series) -> str:
    """The one figure that a series is best known by."""
    if series.pattern == "pingpong":
        return latency(series.points[0])
    if series.points[0].reverse_bits_per_s is not None:
        best = max(series.points, key=lambda p: p.bits_per_s + (p.reverse_bits_per_s or 0))
        return (
            f"→ {units.bit_rate(best.bits_per_s)} ← {units.bit_rate(best.reverse_bits_per_s or 0)}"
        )
    rate = curves.rate_of(curves.peak(curves.sustained(series)))
    return units.byte_rate(rate) if is_collective(series) else units.bit_rate(rate)


def series_outcome(series: Series) -> str:
    return headline(series) if series.points else series.status


def proof(series: Series) -> str:
    """What a library said of the way that it sent the data."""
    return ", ".join(
        v if k in ("library", "caveat", "definition") else f"{k} {v}"
        for k, v in series.details.items()
    )
