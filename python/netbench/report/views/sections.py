"""A run sorted by where things ran: a section for each link, and one for each host."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ... import units
from ...analysis import curves, verdicts
from ...model.index import index_of
from ...model.run import UNNAMED_HOSTS, Ceiling, Link, Run, Series
from . import phrases
from .fabric import lone_links


@dataclass(frozen=True)
class Row:
    """One transport's headline figures. An empty text is a figure that was not measured."""

    label: str
    latency: str
    peak: str
    of_ceiling: str
    half_peak: str
    allreduce: str
    #: The stream's rates by size.
    curve: list[float]
    #: The other patterns' figures.
    others: list[str]
    failures: list[str]


@dataclass
class Section:
    hosts: list[str]
    interfaces: Mapping[str, Sequence[str]]
    links: list[Link] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)

    @property
    def title(self) -> str:
        if not self.hosts:
            return "imported"
        if len(self.hosts) == 1:
            return f"within {self.hosts[0]}"
        interfaces = phrases.interface_names(self.hosts, self.interfaces)
        return f"{phrases.host_names(self.hosts)}  {interfaces}".strip()

    @property
    def ceiling(self) -> Ceiling | None:
        ceilings = [link.ceiling for link in self.links] + [one.ceiling for one in self.series]
        return next(filter(None, ceilings), None)

    @property
    def advice(self) -> str | None:
        if not any(link.reason == verdicts.NO_CEILING for link in self.links):
            return None
        if not self.interfaces:
            return "To judge it, import it again with its line rate, such as --expect 10G."
        how = phrases.HOW_TO_STATE_A_CEILING.format(interface=self.interfaces[self.hosts[0]][0])
        return f"This link does not report a real speed, so it has no ceiling. {how}"

    def facts(self, run: Run) -> str:
        if len(self.hosts) == 1:
            return (
                "TCP is over loopback" if any(one.transport == "tcp" for one in self.series) else ""
            )
        known = index_of(run).positions
        hosts = [run.host(name) for name in self.hosts if name in known and name in self.interfaces]
        ends = [host.interface(self.interfaces[host.name][0]) for host in hosts]
        is_twin = any(host.twins_of(end) for host, end in zip(hosts, ends, strict=True))
        kind = "" if not is_twin else "one twin alone" if not self.links else "twins together"
        kind *= not self.links or self.links[0].rails > 1
        by_rdma = run.kind != "import" and any(link.transport == "rdma" for link in self.links)
        mtus = "/".join(dict.fromkeys(str(end.mtu) for end in ends if end.mtu))
        ceiling = self.ceiling
        line = (
            units.line_rate(ceiling.line_bits_per_s) if ceiling and ceiling.line_bits_per_s else ""
        )
        stated = " as stated" if ceiling and ceiling.limit == "stated" else ""
        addresses = [item.addresses for item in self.links] + [one.addresses for one in self.series]
        is_ipv6 = any(":" in address for by_host in addresses for address in by_host.values())
        is_software = any(end.rdma and end.rdma.software for end in ends)
        judge = f"judged by {'software ' * is_software}RDMA" * by_rdma
        facts = [line + stated, mtus and f"MTU {mtus}", "IPv6" * is_ipv6, kind, judge]
        return ", ".join(filter(None, facts))

    def rows(self) -> list[Row]:
        # An imported file can hold the same test several times, and each gets a row.
        by_transport: dict[tuple[str, int], list[Series]] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for series in self.series:
            seen[series.transport, series.pattern] += 1
            repeat = seen[series.transport, series.pattern]
            by_transport.setdefault((series.transport, repeat), []).append(series)
        return [self._row(own) for own in by_transport.values()]

    def _row(self, own: list[Series]) -> Row:
        measured = {series.pattern: series for series in own if series.points}
        stream = measured.get("stream")
        half = curves.half_peak_bytes(curves.sustained(stream)) if stream else None
        figures = {pattern: phrases.headline(series) for pattern, series in measured.items()}
        ranks = {
            series.ranks
            for series in measured.values()
            if phrases.is_collective(series) and series.ranks > max(2, len(self.hosts))
        }
        return Row(
            label=phrases.transport_label(stream or measured.get("bidir") or own[0]),
            latency=figures.pop("pingpong", ""),
            peak=figures.pop("stream", ""),
            of_ceiling=self._of_ceiling(stream) if stream else "",
            half_peak=units.size(round(half)) if half else "",
            allreduce=figures.pop("allreduce", ""),
            curve=[point.bits_per_s for point in stream.points] if stream else [],
            others=[f"{pattern} {figure}" for pattern, figure in figures.items()]
            + [f"collectives on {count} ranks" for count in ranks]
            + list(dict.fromkeys(_remarks(measured.values()))),
            failures=_failures(own),
        )

    def _of_ceiling(self, stream: Series) -> str:
        if not stream.ceiling:
            return ""
        share = units.percent(
            curves.peak(curves.sustained(stream)).bits_per_s / stream.ceiling.bits_per_s
        )
        links = [one for link in self.links for one in (link, link.tcp) if one]
        same = [link for link in links if link.transport == stream.transport]
        note = phrases.limit_note(same[0]) if same else stream.ceiling.limit
        return f"{share} ({note})" if note in ("cpu", "pcie") else share


def _remarks(measured: Iterable[Series]) -> Iterator[str]:
    """What the transport's name does not already say."""
    for series in measured:
        if series.details and (series.transport in ("mpi", "rdma") or "nccl" in series.transport):
            yield phrases.proof(series)


def _failures(own: list[Series]) -> list[str]:
    patterns: dict[str | None, list[str]] = {}
    for series in own:
        if series.status == "failed":
            patterns.setdefault(series.reason, []).append(series.pattern)
    return [f"{', '.join(names)} failed: {reason}" for reason, names in patterns.items()]


def skips(run: Run) -> list[str]:
    """A line for each reason, however many hosts, transports and patterns it holds for."""
    by_reason: dict[str, list[Series]] = {}
    for series in run.series:
        if series.status == "skipped":
            reason = series.fault.message.partition("\n")[0] if series.fault else series.reason
            by_reason.setdefault(reason or "", []).append(series)
    lines = []
    for reason, skipped in by_reason.items():
        transports = dict.fromkeys(series.transport for series in skipped)
        patterns = dict.fromkeys(series.pattern for series in skipped)
        is_partial = any(
            s.transport in transports and s.pattern not in patterns for s in run.series
        )
        hosts = list(dict.fromkeys(s.fault.host for s in skipped if s.fault and s.fault.host))
        what = ", ".join(transports) + (f" ({', '.join(patterns)})" if is_partial else "")
        lines.append(f"Skipped {what}{' on ' * bool(hosts)}{phrases.host_list(hosts)}: {reason}")
    return lines


def sections(run: Run) -> list[Section]:
    found: dict[object, Section] = {}

    def section(hosts: list[str], interfaces: Mapping[str, Sequence[str]]) -> Section:
        key = frozenset((h, tuple(interfaces.get(h, ()) if len(hosts) > 1 else ())) for h in hosts)
        return found.setdefault(key, Section(hosts, interfaces))

    for link in lone_links(run):
        ends = link.sender, link.receiver
        section([] if ends == UNNAMED_HOSTS else list(ends), link.interfaces).links.append(link)
    for series in run.series:
        if series.status != "skipped":
            section(series.hosts, series.interfaces).series.append(series)
    # Each twin's own series follow their port's verdict.
    ports = [{(h, n) for h, own in one.interfaces.items() for n in own} for one in found.values()]
    port_pairs = [(at, own) for at, own in enumerate(ports) if len(own) > len(dict(own))]
    places = [
        next((t for t, whole in port_pairs if own and own <= whole), at)
        for at, own in enumerate(ports)
    ]
    return [
        one for _, one in sorted(zip(places, found.values(), strict=True), key=lambda pair: pair[0])
    ]
