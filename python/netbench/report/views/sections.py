"""Groups a run's results into sections: one for each link, and one for each host."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ... import units
from ...checks import curves, labels
from ...checks.excess import above_ceiling
from ...checks.link_verdicts import MAX_CEILING_SHARE
from ...grouping import grouped
from ...model.catalogue import ALLREDUCE, CONTROLS, PINGPONG, STREAM, TCP, pattern_of, transport_of
from ...model.codes import SUM, Reason
from ...model.index import IndexedRun
from ...model.run import UNNAMED_HOSTS, Ceiling, Link, Series
from . import controls, datagrams, excess, phrases
from .fabric import links_outside_fabrics

COLUMNS = (
    "one-way latency",
    "stream peak",
    "share of ceiling",
    "size for half peak",
    "peak allreduce bus bandwidth",
)
# What to do next when an imported link has no verdict.
NEXT_STEPS = {
    Reason.ABOVE_CEILING: "Check the rate given with --expect.",
    Reason.BOTH_WAYS: "Test each direction alone.",
    Reason.DATAGRAMS_LOST: "Test the link with TCP, or with netbench verify.",
    Reason.DIRECTIONS_UNKNOWN: "Import it again with --pattern stream, or --pattern bidir for -b.",
    Reason.MAY_SHARE: "Start the tests at once in one terminal, or use netbench verify.",
    Reason.NO_CEILING: "To judge it, import it again with its line rate, such as --expect 10G.",
    Reason.OFFERED_RATE: "Test the link with TCP and no rate limit, or with netbench verify.",
    Reason.ONE_STREAM: "Test it with several streams (iperf's -P 8), or with netbench verify.",
    Reason.ONE_TWIN: "Test both of the port's RDMA devices at once, as netbench verify does.",
    Reason.SENDER_ONLY: "Import the receiver's output, or a longer test.",
    Reason.TOO_SHORT: "Test it for several seconds.",
    Reason.UNCONFIRMED: "Test it while no other link is loaded.",
}
# Explanations of the "?" mark, for when an option is the reason that a link has no verdict.
LIMITED_BY_OPTION = {
    Reason.OFFERED_RATE: "? means that the link reached --rate, which is too low for a verdict.",
    Reason.BUFFER_SET: "? means that --buffer may have limited the rate. Test without it.",
}


@dataclass(frozen=True)
class Row:
    """One transport's headline figures."""

    label: str
    #: By column heading. An empty string means not measured.
    figures: dict[str, str]
    #: The stream's rates by size.
    curve: list[float]
    #: The other patterns' figures, and notes.
    others: list[str]
    failures: list[str]


@dataclass
class Section:
    """The link tests and series that ran on one set of hosts and interfaces."""

    hosts: list[str]
    interfaces: Mapping[str, Sequence[str]]
    links: list[Link] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    is_job: bool = False
    is_imported: bool = False

    @property
    def title(self) -> str:
        if not self.hosts:
            return "imported"
        if len(self.hosts) == 1:
            return f"inside host {self.hosts[0]}"
        if self.is_job:
            return f"{labels.host_names(self.hosts)}  as a job runs"
        interfaces = labels.interface_names(self.hosts, self.interfaces)
        return f"{labels.host_names(self.hosts)}  {interfaces}".strip()

    @property
    def ceiling(self) -> Ceiling | None:
        ceilings = [link.ceiling for link in self.links] + [
            series.ceiling for series in self.series
        ]
        return next(filter(None, ceilings), None)

    @property
    def advice(self) -> str | None:
        """What the user can do about a link that has no verdict."""
        if self.is_imported:
            # A link without timed trials was derived from series, which have their own notes.
            timed = [link for link in self.links if any(trial.seconds for trial in link.trials)]
            sums = [
                f"The link's rate is {link.details[SUM]}."
                for link in self.links
                if SUM in link.details
            ]
            steps = [NEXT_STEPS.get(link.reason_code) for link in self.links if link.reason_code]
            return (
                " ".join(dict.fromkeys(filter(None, [*map(_origin, timed), *sums, *steps]))) or None
            )
        reasons = [link.reason_code for link in self.links if link.reason_code]
        if explanation := next(filter(None, map(LIMITED_BY_OPTION.get, reasons)), None):
            return explanation
        if not any(link.reason_code == Reason.NO_CEILING for link in self.links):
            return None
        name = self.interfaces[self.hosts[0]][0]
        how = f"Give its line rate with --expect, such as --expect {name}=10G."
        return f"This link does not report a real speed, so it has no ceiling. {how}"

    def facts(self, run: IndexedRun) -> str:
        """Returns the heading's details, such as the line rate and the MTU."""
        if self.is_job:
            return _job_facts(self.series[0])
        if len(self.hosts) == 1:
            has_tcp = any(transport_of(series.transport) is TCP for series in self.series)
            return "TCP is over loopback" if has_tcp else ""
        hosts = [
            run.host(name)
            for name in self.hosts
            if name in run.positions and name in self.interfaces
        ]
        nics = [host.interface(self.interfaces[host.name][0]) for host in hosts]
        facts = []
        if (ceiling := self.ceiling) and ceiling.line_bits_per_s:
            source = {"stated": " as stated", "thunderbolt": " signalling"}.get(ceiling.limit, "")
            facts.append(units.line_rate(ceiling.line_bits_per_s) + source)
        if mtus := "/".join(dict.fromkeys(str(nic.mtu) for nic in nics if nic.mtu)):
            facts.append(f"MTU {mtus}")
        if ceiling_fact := phrases.ceiling_fact(self.links):
            facts.append(ceiling_fact)
        addresses = [link.addresses for link in self.links] + [
            series.addresses for series in self.series
        ]
        if any(":" in address for by_host in addresses for address in by_host.values()):
            facts.append("IPv6")
        is_twin = any(host.twins_of(nic) for host, nic in zip(hosts, nics, strict=True))
        if is_twin and (not self.links or self.links[0].rails > 1):
            facts.append("twins together" if self.links else "one twin alone")
        facts += [f"--{name} {run.options[name]}" for name in CONTROLS if name in run.options]
        if not run.is_imported and any(link.by_rdma for link in self.links):
            is_software = any(nic.has_software_rdma for nic in nics)
            facts.append("judged by software RDMA" if is_software else "judged by RDMA")
        return ", ".join(facts)

    def rows(self) -> list[Row]:
        """Returns a table row for each transport."""
        # An imported file can hold the same test several times, and each gets a row.
        by_transport: dict[tuple[str, int], list[Series]] = {}
        seen: Counter[tuple[str, str]] = Counter()
        for series in self.series:
            seen[series.transport, series.pattern] += 1
            repeat = seen[series.transport, series.pattern]
            by_transport.setdefault((series.transport, repeat), []).append(series)
        return [self._row(group) for group in by_transport.values()]

    def _row(self, group: list[Series]) -> Row:
        measured = {series.pattern: series for series in group if series.points}
        stream = measured.get(STREAM.name)
        is_unpaced = stream and not stream.offered_bits_per_s
        half = (
            curves.half_peak_bytes(curves.sustained_points(stream))
            if stream and is_unpaced
            else None
        )
        figures = {pattern: _headline(series) for pattern, series in measured.items()}
        collectives = (
            series for series in measured.values() if pattern_of(series.pattern).is_collective
        )
        ranks = {series.ranks for series in collectives if series.ranks > max(2, len(self.hosts))}
        streaming = (series for series in measured.values() if pattern_of(series.pattern).streaming)
        cells = (
            figures.pop(PINGPONG.name, ""),
            figures.pop(STREAM.name, ""),
            self._of_ceiling(stream) if stream else "",
            units.size(round(half)) if half else "",
            figures.pop(ALLREDUCE.name, ""),
        )
        if self.is_job:
            figures = {pattern: job_outcome(series) for pattern, series in measured.items()}
        return Row(
            label=phrases.row_label(stream or next(streaming, group[0])),
            figures=dict(zip(COLUMNS, cells, strict=True)),
            curve=[point.bits_per_s for point in stream.points] if stream else [],
            others=[f"{pattern} {figure}" for pattern, figure in figures.items()]
            + [f"collectives on {count} ranks" for count in ranks]
            + _variants(measured.values())
            + list(filter(None, map(self.losses, measured.values())))
            + (controls.cost(stream, self.links) if stream else [])
            + excess.of_peaks(measured.values())
            + self._remarks(measured.values()),
            failures=_failures(group),
        )

    def _of_ceiling(self, stream: Series) -> str:
        """Returns the stream's peak as a percentage of the ceiling, with any explanation."""
        if not stream.ceiling:
            return ""
        peak = curves.reported_point(stream)
        ceiling = peak.ceiling_bits_per_s or stream.ceiling.bits_per_s
        share = units.percent(peak.bits_per_s / ceiling)
        if above_ceiling(stream):
            return f"{share} (above the ceiling)"
        if peak.bits_per_s > MAX_CEILING_SHARE * ceiling:
            return f"{share} ({'framing' if peak.datagrams else 'burst'})"
        if (stream.offered_bits_per_s or ceiling) < ceiling:
            return f"{share} (--rate)"
        links = [test for link in self.links for test in (link, link.tcp) if test]
        same_transport = [link for link in links if link.transport == stream.transport]
        note = phrases.limit(same_transport[0]) if same_transport else stream.ceiling.limit
        return f"{share} ({note})" if note in ("cpu", "pcie") else share

    losses = staticmethod(datagrams.losses)

    def _remarks(self, measured: Iterable[Series]) -> list[str]:
        """Returns what the libraries reported, where the transport's name does not imply it."""
        relevant = (
            series
            for series in measured
            if self.is_imported or transport_of(series.transport).may_use_rdma
        )
        remarks = dict.fromkeys(phrases.proof(series) for series in relevant if series.details)
        return [
            remark
            for remark in remarks
            if not any(other.startswith(f"{remark}, ") for other in remarks)
        ]


def _headline(series: Series) -> str:
    """Returns `phrases.headline`, plus a collective's message size and kind of bandwidth."""
    pattern, figure = pattern_of(series.pattern), phrases.headline(series)
    if not pattern.is_collective:
        return figure
    best = curves.peak(curves.sustained_points(series))
    # Allreduce's column heading already says that it is bus bandwidth.
    which = " (algorithm)" if not best.bus_bits_per_s else "" if pattern is ALLREDUCE else " (bus)"
    return f"{figure}{which} at {units.size(best.bytes)}"


def _origin(link: Link) -> str:
    """Returns a sentence that names the tool and settings that an imported link came from."""
    facts = [
        value if key in ("library", "definition") else f"{key} {value}"
        for key, value in link.details.items()
    ]
    return f"From {', '.join(facts)}." if facts else ""


def _job_facts(series: Series) -> str:
    per_host = units.count(series.ranks // len(series.hosts), "GPU" if series.gpus else "rank")
    names = series.interfaces.get(series.hosts[0], [])
    rails = "+".join(names) if len(names) <= 2 else f"{len(names)} rails"
    return ", ".join(filter(None, [f"{per_host} a host", rails]))


def job_outcome(series: Series) -> str:
    """Returns a job's peak bus bandwidth, as in nccl-tests, and its share of all rails' rate."""
    if not series.points:
        return f"failed: {series.reason}"
    best = curves.peak(curves.sustained_points(series))
    text = f"{units.byte_rate(curves.rate_of(best))} at {units.size(best.bytes)}"
    if not curves.levels_off(series):
        return f"{text}; larger --sizes may give more"
    if not series.ceiling or not pattern_of(series.pattern).fills_ring:
        return text
    share = units.percent(curves.rate_of(best) / series.ceiling.bits_per_s)
    return f"{text}, {share} of the rails' {units.byte_rate(series.ceiling.bits_per_s)}"


def _variants(measured: Iterable[Series]) -> list[str]:
    patterns = grouped(
        (labels.variant(series.in_place, series.cuda_graph), series.pattern) for series in measured
    )
    return [", ".join(names) + variant for variant, names in patterns.items() if variant]


def _failures(group: list[Series]) -> list[str]:
    patterns = grouped(
        (series.reason, series.pattern) for series in group if series.status == "failed"
    )
    return [f"{', '.join(names)} failed: {reason}" for reason, names in patterns.items()]


def skips(run: IndexedRun) -> list[str]:
    """Returns notes on what was skipped, shortened or disturbed, with one line for each reason."""
    all_skipped = (series for series in run.series if series.status == "skipped")
    by_reason = grouped((s.fault.headline if s.fault else s.reason or "", s) for s in all_skipped)
    lines = []
    for reason, skipped in by_reason.items():
        transports = dict.fromkeys(series.transport for series in skipped)
        patterns = dict.fromkeys(series.pattern for series in skipped)
        is_partial = any(s.pattern not in patterns for s in run.series if s.transport in transports)
        hosts = list(dict.fromkeys(s.fault.host for s in skipped if s.fault and s.fault.host))
        what = ", ".join(transports) + (f" ({', '.join(patterns)})" if is_partial else "")
        where = f" on {labels.host_list(hosts)}" if hosts else ""
        lines.append(f"Skipped {what}{where}: {reason}")
    lines += controls.unsupported_option_notes(run)
    return lines + _busy_hosts(run) + _shortened_sweep_note(run)


def _busy_hosts(run: IndexedRun) -> list[str]:
    if not (slowed := [series for series in run.series if series.busy]):
        return []
    hosts = labels.host_list(list(dict.fromkeys(host for series in slowed for host in series.busy)))
    worst = units.percent(max(share for series in slowed for share in series.busy.values()))
    names = ", ".join(dict.fromkeys(series.transport for series in slowed))
    waited = f"A rank waited for a CPU up to {worst} of the time."
    return [f"Other processes kept {hosts} busy, so {names} may read slow. {waited}"]


def _shortened_sweep_note(run: IndexedRun) -> list[str]:
    """Returns a note if the sweep measured fewer rounds or sizes to save time."""
    if not any(series.thinned for series in run.series):
        return []
    sparse = [series for series in run.series if series.thinned == "sizes"]
    names = (labels.interface_names(series.hosts, series.interfaces) for series in sparse)
    places = dict.fromkeys(f"on {name}" if name else "within a host" for name in names)
    sizes = f", and fewer sizes ran {' and '.join(places)}" if places else ""
    return [
        f"To save time, stable measurements stopped early{sizes}. --config full keeps everything."
    ]


def sections(run: IndexedRun) -> list[Section]:
    """Returns the run's sections in display order, with jobs first."""
    by_interfaces: dict[object, Section] = {}

    def section(hosts: list[str], interfaces: Mapping[str, Sequence[str]]) -> Section:
        key = frozenset(
            (host, tuple(interfaces.get(host, ()) if len(hosts) > 1 else ())) for host in hosts
        )
        return by_interfaces.setdefault(
            key, Section(hosts, interfaces, is_imported=run.is_imported)
        )

    for link in links_outside_fabrics(run):
        named = [] if link.sender in UNNAMED_HOSTS else link.hosts
        section(named, link.interfaces).links.append(link)
    measured = [series for series in run.series if series.status != "skipped"]
    for series in measured:
        if not (series.job or series.copy):
            section(series.hosts, series.interfaces).series.append(series)
    jobs = grouped(
        (str((series.hosts, series.interfaces)), series) for series in measured if series.job
    )
    job_sections = [
        Section(job[0].hosts, job[0].interfaces, series=job, is_job=True) for job in jobs.values()
    ]
    return job_sections + _with_twins_adjacent(list(by_interfaces.values()))


def copy_sections(all_series: Iterable[Series]) -> list[Section]:
    """Returns a section for each host's GPU copies, which `sections` leaves to `views.gpus`."""
    by_host = grouped((tuple(series.hosts), series) for series in all_series if series.copy)
    return [Section(list(hosts), {}, series=copies) for hosts, copies in by_host.items()]


def _with_twins_adjacent(unsorted: list[Section]) -> list[Section]:
    """Moves each twin interface's section next to the section for its whole physical port.

    Twins are interfaces that share one physical port, each through its own PCIe link.
    """
    nics = [
        {(host, name) for host, names in section.interfaces.items() for name in names}
        for section in unsorted
    ]
    # These sections use more than one interface on some host.
    combined = [(index, used) for index, used in enumerate(nics) if len(used) > len(dict(used))]

    def position(index: int) -> int:
        return next(
            (other for other, used in combined if nics[index] and nics[index] <= used), index
        )

    return [unsorted[index] for index in sorted(range(len(unsorted)), key=position)]
