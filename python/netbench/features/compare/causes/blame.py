"""Assigns every symptom to one suspect: a host, an interface, a link or a network.

The strongest evidence goes first, and takes the directions that it explains. The last step takes
whatever is left, so no symptom is lost.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ....grouping import grouped
from ....model.run import Finding, Run
from ....plan.networks import connected_components
from ... import registry
from .symptoms import Edge, End, Evidence, Level, Symptom

# Tracing findings to a suspect runs all the rules again, which takes seconds on a large cluster.
MAX_TRACED_SUSPECTS = 16


@dataclass(eq=False)
class Suspect:
    #: The places that may be at fault. Several mean that the evidence cannot tell them apart.
    ends: list[End]
    #: The symptoms that say what is wrong, the most telling first.
    clues: list[Symptom] = field(default_factory=list)
    #: The symptoms that only show that something is.
    effects: list[Symptom] = field(default_factory=list)
    edges: set[Edge] = field(default_factory=set)
    #: Whether it is what many hosts share, such as a switch, and none of them is to blame.
    is_shared: bool = False

    @property
    def symptoms(self) -> list[Symptom]:
        return [*self.clues, *self.effects]

    @property
    def leading(self) -> Symptom:
        """The symptom that names the cause."""
        if self.clues:
            return min(self.clues, key=lambda clue: not clue.is_error)
        counts = Counter(effect.code for effect in self.effects)
        return max(self.effects, key=lambda effect: (effect.is_error, counts[effect.code]))

    @property
    def hosts(self) -> tuple[str, ...]:
        return () if self.is_shared else tuple(sorted({end.host for end in self.ends} - {""}))

    @property
    def interfaces(self) -> tuple[str, ...]:
        return tuple(sorted({end.interface for end in self.ends} - {""}))

    def covers(self, end: End) -> bool:
        return any(own.covers(end) for own in self.ends)


def find_suspects(evidence: Evidence) -> list[Suspect]:
    blame = _Blame(evidence)
    blame.absent_hosts()
    for level in (Level.BROKEN, Level.SLOW, Level.UNJUDGED):
        blame.odd_interfaces(level)
    blame.named_places([clue for clue in evidence.clues if clue.ends])
    blame.remaining_links()
    blame.unplaced_findings([clue for clue in evidence.clues if not clue.ends])
    blame.group_results()
    return blame.suspects


class _Blame:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.suspects: list[Suspect] = []
        self._by_end: dict[End, Suspect] = {}
        self._unexplained = dict(evidence.on_edges)
        self._edges_at = grouped((end, edge) for edge in self._unexplained for end in edge)
        self._findings_without: dict[Suspect | None, set[object]] = {}

    def absent_hosts(self) -> None:
        """Blames each host that is unreachable or was lost, for everything that involves it."""
        evidence = self.evidence
        for symptom in evidence.absences:
            suspect = self._at(End(symptom.ends[0].host))
            suspect.clues.append(symptom)
            self._take(suspect, self._edges_of(suspect.ends[0]))
        # If only some pairs are tested, the loss of a host changes which ones.
        tried_ends = {end for edge in evidence.tried for end in edge}
        untried = self._unexplained.keys() - evidence.tried
        for suspect in self.suspects[:1]:
            self._take(suspect, [edge for edge in untried if tried_ends.issuperset(edge)])

    def odd_interfaces(self, level: Level) -> None:
        """Blames each interface that sends or receives badly with all of its peers.

        At least two of those peers must do well with another interface, which clears them.
        """
        evidence = self.evidence
        affected = {edge for edge in evidence.on_edges if evidence.level(edge) >= level}
        affected |= evidence.nearly_slow if level == Level.SLOW else set()
        # Each is an end, and 0 if it sends or 1 if it receives.
        cleared = {(edge[side], side) for edge in evidence.tried - affected for side in (0, 1)}
        against = grouped(((edge[side], side), edge) for edge in affected for side in (0, 1))
        for (end, side), edges in sorted(
            against.items(), key=lambda item: (-len(item[1]), item[0])
        ):
            witnesses = sum((edge[1 - side], 1 - side) in cleared for edge in edges)
            if (
                (end, side) in cleared
                or witnesses < 2
                or self._unexplained.keys().isdisjoint(edges)
            ):
                continue
            # Whatever keeps an interface from being judged does not break its links.
            limit = level if level == Level.UNJUDGED else Level.BROKEN
            self._take(self._at(end), self._edges_of(end, limit))

    def named_places(self, clues: Sequence[Symptom]) -> None:
        """Blames the places that findings and lowered settings name."""
        echoes = self._echoes([clue for clue in clues if not self._suspects_at(clue.ends[0])])
        for clue in clues:
            (end,) = clue.ends
            if not clue.explains_links:
                self.suspects.append(Suspect([end], [clue]))
                continue
            if clue in echoes:
                echoes[clue].clues.append(clue)
                continue
            for suspect in self._suspects_at(end) or [self._at(end)]:
                suspect.clues.append(clue)
                limit = Level.BROKEN if clue.is_error else Level.SLOW
                edges = self._edges_of(end, limit)
                # Whatever is wrong with an interface explains why none of its links was found.
                if end.interface and not any(end in edge for edge in self.evidence.tried):
                    edges = self._edges_of(end)
                self._take(suspect, edges + self._invalidated_by(clue))

    def remaining_links(self) -> None:
        """Blames each connected set of equally affected links on what its links have in common."""
        level = self.evidence.level
        by_level = grouped(
            (max(level(edge), level((edge[1], edge[0]))), edge) for edge in self._unexplained
        )
        for edges in (
            each for alike in by_level.values() for each in connected_components(alike, iter)
        ):
            ends = sorted({end for edge in edges for end in edge})
            common = [end for end in ends if all(end in edge for edge in edges)]
            if len(common) == 1:
                suspect = self._at(common[0])
            else:
                suspect = Suspect(ends, is_shared=not common)
                self.suspects.append(suspect)
            self._take(suspect, edges)

    def unplaced_findings(self, clues: Sequence[Symptom]) -> None:
        """Gives each finding without a certain host to the suspect whose links it is about."""
        for clue in clues:
            assert clue.finding
            interface = clue.finding.interface or ""
            candidates = [each for each in self.suspects if each.edges and clue.explains_links]
            owner = next((each for each in candidates if self._comes_from(clue, each)), None)
            end = self.evidence.end(clue.finding.host or "", interface)
            at_end = (each for each in candidates if each.edges.intersection(self._edges_of(end)))
            # A fault of the whole network, such as a loop, leaves no results to trace it to.
            unnamed = (
                suspect
                for suspect in candidates
                if all(each.code == clue.code for each in suspect.clues) and len(suspect.hosts) != 1
                if suspect.edges.isdisjoint(self.evidence.tried) or self._invalidated_by(clue)
                if not interface or interface in suspect.interfaces
            )
            if owner := owner or next(at_end, None) or next(unnamed, None):
                owner.clues.append(clue)
            else:
                self.suspects.append(Suspect([end], [clue]))

    def group_results(self) -> None:
        """Gives each result of a collective or a scenario to a suspect that took part in it."""
        for symptom in self.evidence.of_groups:
            owners = (
                suspect
                for suspect in self.suspects
                if any(each.explains_links for each in suspect.symptoms)
                if any(
                    suspect.covers(end) or End("", end.interface) in suspect.ends
                    for end in symptom.ends
                )
            )
            if not (owner := next(owners, None)):
                owner = Suspect(list(symptom.ends), is_shared=len(symptom.ends) > 2)
                self.suspects.append(owner)
            owner.effects.append(symptom)

    def _at(self, end: End) -> Suspect:
        if end not in self._by_end:
            self._by_end[end] = Suspect([end])
            self.suspects.append(self._by_end[end])
        return self._by_end[end]

    def _suspects_at(self, end: End) -> list[Suspect]:
        return [each for own, each in self._by_end.items() if own.covers(end) or end.covers(own)]

    def _edges_of(self, end: End, limit: Level = Level.BROKEN) -> list[Edge]:
        """Returns the affected directions at an interface or a host, up to a level."""
        ends = [end] if end.interface else filter(end.covers, self._edges_at)
        edges = (edge for each in ends for edge in self._edges_at.get(each, ()))
        return [edge for edge in edges if self.evidence.level(edge) <= limit]

    def _take(self, suspect: Suspect, edges: Iterable[Edge]) -> None:
        for edge in edges:
            if symptoms := self._unexplained.pop(edge, None):
                suspect.edges.add(edge)
                suspect.effects += symptoms

    def _invalidated_by(self, clue: Symptom) -> list[Edge]:
        """Returns the affected directions whose results this kind of fault makes random."""
        run = self.evidence.run
        rules = (entry for entry in registry.FEATURES[run.kind].rules if entry.code == clue.code)
        ports = (port for entry in rules if entry.invalidates for port in entry.invalidates(run))
        return [edge for port in ports for edge in self._edges_of(self.evidence.end(*port))]

    def _echoes(self, clues: Sequence[Symptom]) -> dict[Symptom, Suspect]:
        """Returns the findings on other hosts that only reflect a suspect's fault."""
        echoes: dict[Symptom, Suspect] = {}
        for suspect in self.suspects:
            traced = (clue for clue in clues if self._comes_from(clue, suspect))
            for alike in grouped((clue.code, clue) for clue in traced).values():
                # A finding on just one peer is more likely a fault of that peer.
                if len({clue.ends[0].host for clue in alike}) > 1:
                    echoes |= dict.fromkeys(alike, suspect)
            # A host that is off takes down the other end of its direct cables.
            for clue in clues if not suspect.interfaces else ():
                peers = self.evidence.peers.get(clue.ends[0])
                if peers and all(map(suspect.covers, peers)):
                    echoes[clue] = suspect
        return echoes

    def _comes_from(self, clue: Symptom, suspect: Suspect) -> bool:
        """Returns whether the rules no longer give this finding without the suspect's links."""
        if not clue.finding or suspect.edges.isdisjoint(self.evidence.tried):
            return False
        key = _identity(clue.finding)
        return key in self._rediagnose(None) and key not in self._rediagnose(suspect)

    def _rediagnose(self, suspect: Suspect | None) -> Collection[object]:
        known = self._findings_without
        if suspect not in known:
            if len(known) > MAX_TRACED_SUSPECTS:
                return known[None]
            run = self._without(suspect.edges if suspect else set())
            # A rule that cannot cope with the missing links only leaves its findings untraced.
            errors: list[str] = []
            found = set(map(_identity, registry.diagnose(run, on_error=errors.append)))
            known[suspect] = known[None] if errors and suspect else found
        return known[suspect]

    def _without(self, edges: set[Edge]) -> Run:
        run, edge_of = self.evidence.run, self.evidence.edge
        removed = edges | {(receiver, sender) for sender, receiver in edges}
        return replace(
            run,
            links=[link for link in run.links if edge_of(link) not in removed],
            reachability=[probe for probe in run.reachability if edge_of(probe) not in removed],
        )


def _identity(finding: Finding) -> object:
    return finding.code, finding.host or finding.evidence, finding.interface
