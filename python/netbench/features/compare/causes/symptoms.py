"""Collects all that is wrong with a run: on each direction of a link, and at named places."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from ....checks import labels
from ....checks.bursts import burst_fails
from ....checks.failed_connections import is_blackhole, is_blocked
from ....checks.findings.engine import VAGUE_CODES, run_rules
from ....checks.findings.entry import Entry, Stage
from ....checks.findings.launch import START_CODES
from ....checks.host_differences import Unexplained
from ....checks.topology import Layout
from ....checks.verdict import Verdict
from ....logger import get_logger
from ....model.catalogue import pattern_of
from ....model.codes import Reason
from ....model.comparison import Change, Comparison
from ....model.evidence import Direction, Fault
from ....model.index import IndexedRun
from ....model.run import Finding, Run
from ....plan.networks import connected_components
from ....protocol.faults import FaultKind
from ... import registry
from .. import degradations
from ..renaming import Renaming, renaming

# The stages of the findings that cannot make a link slow or break it.
UNRELATED_TO_LINKS = (
    Stage.HOSTNAME,
    Stage.JOB_SETTINGS,
    Stage.JOB_ENVIRONMENT,
    Stage.LIBRARY,
    Stage.MEMORY,
)
# The findings of these stages may name an interface only because its setting is below a peer's.
RELATIVE_TO_PEERS = (Stage.MTU, Stage.LINE_RATE)
RATE_REASONS = (
    Reason.SLOW,
    Reason.SLOW_BOTH_WAYS,
    Reason.SLOWED,
    Reason.RATE_LIMITED,
    Reason.TWIN_IDLE,
)
HOST_LOSSES = (FaultKind.LOST, FaultKind.FROZEN, FaultKind.SILENT)

Interfaces = Mapping[str, Sequence[str]]

log = get_logger(__name__)


class End(NamedTuple):
    """An interface of a host, or with an empty name the whole host. Twins are `left+right`."""

    host: str
    interface: str = ""

    def covers(self, other: "End") -> bool:
        return self.host == other.host and self.interface in ("", other.interface)


#: A direction of a link: the sender, then the receiver.
Edge = tuple[End, End]


class Level(IntEnum):
    """How badly a direction is affected."""

    HEALTHY = auto()
    UNJUDGED = auto()
    SLOW = auto()
    BROKEN = auto()


@dataclass(frozen=True, eq=False)
class Symptom:
    code: str
    is_error: bool
    text: str
    level: Level = Level.SLOW
    #: Where it shows, if not on one direction of a link. Empty if that is not known.
    ends: tuple[End, ...] = ()
    finding: Finding | None = None
    #: Whether it can be the reason for what is wrong with the links at its end.
    explains_links: bool = True


class Evidence:
    """The graph of a run's links and its baseline's, with every symptom."""

    def __init__(
        self, old: Sequence[Run], run: IndexedRun, comparison: Comparison, verdict: Verdict
    ) -> None:
        self.run = run
        names = renaming(old[-1], run) if old else Renaming()
        earlier = [_renamed(link, names) for link in (old[-1].links if old else ())]
        current = [_renamed(each, Renaming()) for each in (*run.links, *run.reachability)]
        # Twins are one end, also on a night when one of them is unusable.
        twins = [
            (host, sorted({*group, *link.idle_twins.get(host, ())}))
            for link in run.links
            for host, group in link.interfaces.items()
        ]
        twins += [item for link in earlier for item in link.items()]
        self._end_names = {
            (host, name): "+".join(sorted(group))
            for host, group in twins
            if len(group) > 1
            for name in group
        }
        #: The directions that were tried in this run.
        self.tried = set(map(self.edge, current))
        self.peers: dict[End, set[End]] = defaultdict(set)
        for first, second in (*self.tried, *map(self.edge, earlier), *self._unlinked_cables()):
            self.peers[first].add(second)
            self.peers[second].add(first)
        pairs = [(end, peer) for end, peers in self.peers.items() for peer in peers]
        networks = (
            frozenset(end for end, _ in edges) for edges in connected_components(pairs, iter)
        )
        self.network_of = {end: network for network in networks for end in network}

        self.on_edges: dict[Edge, list[Symptom]] = defaultdict(list)
        #: Directions that are clearly slower, but by less than the threshold.
        self.nearly_slow: set[Edge] = set()
        #: The hosts that were unreachable or were lost, each with the symptom that says so.
        self.absences: list[Symptom] = list(self._lost_hosts())
        #: The findings and the lowered settings, which each say what is wrong and often where.
        self.clues: list[Symptom] = []
        #: The results that involve one host, or more than two.
        self.of_groups: list[Symptom] = []
        self._unsettled_ports: dict[str, set[tuple[str, str]]] = {}
        self._add_findings(old[-1] if old else None, names)
        self._add_results(verdict)
        # The largest slowdown comes first, and so describes its cause.
        for change in sorted(comparison.changes, key=lambda change: change.change or 0):
            self._add_change(change, comparison.threshold)

    def end(self, host: str, interface: str | None) -> End:
        return End(host, self._end_names.get((host, interface or ""), interface or ""))

    def ends(self, interfaces: Interfaces) -> tuple[End, ...]:
        return tuple(self.end(host, next(iter(names), "")) for host, names in interfaces.items())

    def edge(self, link: Direction | Interfaces) -> Edge:
        ends = self.ends(_renamed(link, Renaming()) if isinstance(link, Direction) else link)
        # An imported link may begin and end on one host.
        return ends[0], ends[-1]

    def level(self, edge: Edge) -> Level:
        return max((each.level for each in self.on_edges.get(edge, ())), default=Level.HEALTHY)

    def is_direct(self, end: End) -> bool:
        """Returns whether the interface has one peer, which has no other."""
        return len(self.network_of.get(end, ())) == 2

    def _unlinked_cables(self) -> Iterator[Edge]:
        """Yields the pairs of interfaces that have no link, and are evidently meant to have one."""
        for gap in self.run.derived(Layout).gaps if self.run.reachability else ():
            if gap.partner and gap.is_sure:
                yield self.end(*gap.port.key), self.end(*gap.partner.key)

    def _lost_hosts(self) -> Iterator[Symptom]:
        run = self.run
        faults: list[Fault | None] = [link.fault for link in run.links]
        faults += [series.fault for series in run.series]
        faults += [scenario.fault for scenario in run.scenarios]
        losses = {fault.host: fault for fault in faults if fault and fault.kind in HOST_LOSSES}
        for host, fault in losses.items():
            if host:
                yield Symptom("host-lost", True, fault.summary, Level.BROKEN, (End(host),))

    def _add_findings(self, baseline: Run | None, names: Renaming) -> None:
        entries = {(entry.code, entry.variant): entry for entry in registry.all_findings()}
        standing = {
            (finding.code, names.host(finding.host or ""))
            for finding in (baseline.findings if baseline else ())
            if finding.severity == "warning"
        }
        changes = degradations.setting_changes(baseline, self.run, names) if baseline else ()
        raised = {self.end(each.host, each.interface) for each in changes if each.new > each.old}
        for finding in (each for each in self.run.findings if each.severity != "note"):
            entry = entries.get((finding.code, finding.variant))
            stage, is_error = entry and entry.stage, finding.severity == "error"
            ends: tuple[End, ...] = ()
            if finding.host and not (entry and self._is_guess(finding, entry)):
                ends = (self.end(finding.host, finding.interface),)
                changed_peers = raised & self.peers.get(ends[0], set())
                if stage in RELATIVE_TO_PEERS and len(changed_peers) == 1:
                    ends = tuple(changed_peers)
            # A warning that the good runs have too is not why something got worse.
            is_old = not is_error and (finding.code, finding.host or "") in standing
            # A container's warnings are about its memory and devices.
            is_unrelated = stage in UNRELATED_TO_LINKS or (
                stage == Stage.CONTAINER and not is_error
            )
            symptom = Symptom(
                finding.code,
                is_error,
                finding.evidence,
                ends=ends,
                finding=finding,
                explains_links=not (is_unrelated or is_old),
            )
            is_absence = finding.code in START_CODES and is_error and ends
            (self.absences if is_absence else self.clues).append(symptom)

    def _is_guess(self, finding: Finding, entry: Entry) -> bool:
        """Returns whether a finding names one end of a link without evidence against the other."""
        if finding.code in VAGUE_CODES or (finding.certainty == "suspected" and entry.on_link):
            return True
        if entry.name not in self._unsettled_ports:
            faults: list[Unexplained] = []
            run_rules([entry], self.run, on_error=log.debug, on_unexplained=faults.append)
            self._unsettled_ports[entry.name] = {
                port for fault in faults if not fault.suspect for port in fault.direction.ports
            }
        return (finding.host, finding.interface) in self._unsettled_ports[entry.name]

    def _add_results(self, verdict: Verdict) -> None:
        run = self.run
        # A sweep is ok without a verdict on each link, and a run that was cut short lacks many.
        needs_verdicts = not verdict.ok and run.kind != "sweep" and run.status == "complete"
        for link in run.links:
            text = f"{labels.direction(link.hosts, link.interfaces)}: {link.reason}"
            if link.verdict == "fail":
                level = Level.SLOW if link.reason_code in RATE_REASONS else Level.BROKEN
                self.on_edges[self.edge(link)].append(Symptom("link-fails", True, text, level))
            elif link.verdict == "unknown" and needs_verdicts:
                symptom = Symptom("unjudged", True, text, Level.UNJUDGED)
                self.on_edges[self.edge(link)].append(symptom)
        # A failed probe matters only if a rule made an error of it.
        for probe in run.reachability if any(clue.is_error for clue in self.clues) else ():
            if is_blocked(run, probe) or is_blackhole(run, probe) or burst_fails(probe):
                text = f"{labels.direction(probe.hosts, probe.interfaces)}: connections fail"
                symptom = Symptom("link-fails", True, text, Level.BROKEN)
                self.on_edges[self.edge(probe)].append(symptom)
        for scenario in run.scenarios:
            if scenario.verdict == "fail":
                text, ends = f"{scenario.name}: {scenario.reason}", self.ends(scenario.interfaces)
                self.of_groups.append(Symptom("scenario-fails", True, text, ends=ends))

    def _add_change(self, change: Change, threshold: float) -> None:
        ends = self.ends(change.interfaces)
        edges = [(ends[0], ends[1])] if len(ends) == 2 else []
        if edges and not pattern_of(change.pattern).is_directed:
            edges.append((ends[1], ends[0]))
        if change.outcome != "regression":
            if change.interval and change.interval[1] < 0 and (change.change or 0) < -threshold / 2:
                self.nearly_slow.update(edges)
            return
        # What a run never got to says nothing about the network.
        if change.gone and self.run.status != "complete":
            return
        what = change.remark or f"{-(change.change or 0):.1%} slower than in the last good runs"
        text = f"{change.title}: {what}"
        if setting := degradations.SETTINGS.get(change.pattern):
            self.clues.append(Symptom(setting.code, False, text, ends=ends))
            return
        code = "latency-rose" if change.variant == degradations.LATENCY else "slower"
        level = Level.BROKEN if change.gone else Level.SLOW
        symptom = Symptom("missing" if change.gone else code, change.gone, text, level, ends)
        for edge in edges:
            self.on_edges[edge].append(symptom)
        if not edges:
            self.of_groups.append(symptom)


def _renamed(link: Direction, names: Renaming) -> dict[str, list[str]]:
    """Returns the sender's interfaces and then the receiver's, under their new names."""
    return {
        names.host(host): [names.interface(host, name) for name in link.interfaces.get(host, ())]
        for host in link.hosts
    }
