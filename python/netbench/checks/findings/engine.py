"""Runs rules on a run, and decides which of their findings are reported and in what order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from ... import units
from ...grouping import grouped
from ...logger import get_logger
from ...model.catalogue import PATHS
from ...model.codes import Reason
from ...model.index import IndexedRun, indexed
from ...model.run import Finding, Link, Run
from ..bursts import burst_fails
from ..failed_connections import is_blackhole, is_blocked
from ..host_differences import Unexplained
from ..link_verdicts import flapped_hosts
from . import fabric, leads, rate_limits, unexplained
from .entry import Diagnosis, Entry, Stage
from .fixes import as_text
from .placement import placed

SEVERITIES = ("error", "warning", "note")
# The stages whose rules interpret probes and measurements of links.
LINK_STAGES = (
    Stage.CONNECTION,
    Stage.MTU,
    Stage.RDMA,
    Stage.ROUTING,
    Stage.CONTENTION,
    Stage.SLOW_LINK,
)
# The other stages whose rules assume that every host is on the network.
NETWORK_STAGES = (Stage.INTERFACE, Stage.CABLE, Stage.LINE_RATE, Stage.HOSTNAME, Stage.JOB_SETTINGS)
# These say less about a slow host than `slow-host` does.
VAGUE_CODES = (unexplained.slow_link.code, unexplained.slow_one_way.code)

log = get_logger(__name__)


def run_rules(
    entries: Iterable[Entry],
    recorded: Run,
    observed: Sequence[Finding] = (),
    on_error: Callable[[str], None] | None = None,
    on_unexplained: Callable[[Unexplained], None] | None = None,
) -> list[Finding]:
    """Returns `observed` and the rules' findings: most severe first, then causes before symptoms.

    With `on_error`, a rule that raises an exception is reported to it, and the others still run.
    `on_unexplained` is given each fault that has no known cause, whose hosts are to be compared.
    """
    ordered = by_precedence(entries)
    if not ordered:
        return _by_severity(observed)
    run, isolated = indexed(recorded), partial(_isolated, on_error)
    findings, faulty_interfaces = list(observed), set()
    # `run` loses the results that a fault has made random. The rule for that fault still sees them,
    # and so do the rules that are not about links.
    whole_run, seen_by = run, {}
    for entry in ordered:
        if entry.isolates:
            with isolated(entry.code):
                run = _without_hosts(run, entry.isolates(whole_run))
    seen_at = dict.fromkeys(NETWORK_STAGES, run)
    for entry in ordered:
        if entry.invalidates:
            seen_by[entry.name] = run
            with isolated(entry.code):
                run = _without(run, entry.invalidates(run))
    seen_at |= dict.fromkeys(LINK_STAGES, run)

    def report(entry: Entry, diagnosis: Diagnosis) -> Finding:
        if on_unexplained and diagnosis.unexplained:
            on_unexplained(diagnosis.unexplained)
        with isolated(entry.code):
            diagnosis = leads.with_leads(run, diagnosis)
        return entry.finding(diagnosis)

    for entry in ordered:
        with isolated(entry.code):
            evidence = seen_by.get(entry.name, seen_at.get(entry.stage, whole_run))
            for diagnosis in (diagnosis for rule in entry.rules for diagnosis in rule(evidence)):
                findings.append(report(entry, diagnosis))
                if entry.explains_port and diagnosis.severity == "error":
                    faulty_interfaces.add((diagnosis.host, diagnosis.interface))

    link_rules = [(entry, entry.on_link) for entry in ordered if entry.on_link]

    def root_cause(link: Link) -> Finding | None:
        causes = []
        for entry, rule in link_rules:
            with isolated(entry.code):
                if diagnosis := rule(run, link):
                    causes.append((entry, diagnosis))
        # A warning does not explain a failure, whatever its precedence.
        if link.verdict == "fail":
            causes.sort(key=lambda cause: SEVERITIES.index(cause[1].severity))
        return report(*causes[0]) if causes else None

    pending = {id(link): link for link in run.links}
    with isolated("link"):
        pending = {
            id(link): link for link in run.links if not _is_explained(run, link, faulty_interfaces)
        }
    with isolated(fabric.slow_host.code):
        for diagnosis, links in fabric.slow_hosts(run):
            if slow_links := [pending.pop(id(link)) for link in links if id(link) in pending]:
                slow_host = report(fabric.slow_host, diagnosis)
                causes = list(filter(None, map(root_cause, slow_links)))
                findings += _limits_on_peers(slow_host, causes)
                findings.append(_cause_on_host(slow_host, causes))
    for directions in grouped((frozenset(link.ports), link) for link in pending.values()).values():
        causes = list(filter(None, map(root_cause, directions)))
        # A fault in one direction also slows the other, whose acknowledgements it carries.
        errors = [cause for cause in causes if cause.severity == "error"]
        # While both directions are loaded, a known cause in one explains the other's rate too.
        if any(link.reason_code in (Reason.SLOW_BOTH_WAYS, Reason.SLOWED) for link in directions):
            known = [cause for cause in errors if cause.code != unexplained.slow_link.code]
            errors = known or errors
        findings += errors or causes
    scopes = {entry.code: entry.scope for entry in ordered if entry.scope}
    return _by_severity(
        placed(whole_run, finding, scopes.get(finding.code)) for finding in _deduplicated(findings)
    )


def by_precedence(entries: Iterable[Entry]) -> list[Entry]:
    """Sorts entries by stage, rank and name, but keeps each one before those that it supersedes."""
    remaining = sorted(entries, key=lambda entry: (entry.stage, entry.rank, entry.name))
    ordered = []
    while remaining:
        superseded = {name for entry in remaining for name in entry.supersedes}
        ready = [index for index, entry in enumerate(remaining) if entry.name not in superseded]
        if not ready:
            raise ValueError(f"findings supersede each other in a cycle: {sorted(superseded)}")
        ordered.append(remaining.pop(ready[0]))
    return ordered


def _without(run: IndexedRun, ports: Set[tuple[str, str]]) -> IndexedRun:
    """Returns the run without the probes and the tests of these interfaces."""
    if not ports:
        return run

    def is_clear(interfaces: Mapping[str, Sequence[str]]) -> bool:
        return ports.isdisjoint((host, name) for host in interfaces for name in interfaces[host])

    return indexed(
        replace(
            run,
            reachability=[reach for reach in run.reachability if is_clear(reach.interfaces)],
            links=[link for link in run.links if is_clear(link.interfaces)],
            scenarios=[scenario for scenario in run.scenarios if is_clear(scenario.interfaces)],
        )
    )


def _without_hosts(run: IndexedRun, names: Collection[str]) -> IndexedRun:
    """Returns the run as if these hosts had not been named."""
    if not names:
        return run
    kept = run.positions.keys() - names
    return indexed(
        replace(
            run,
            hosts=[host for host in run.hosts if host.name in kept],
            reachability=[reach for reach in run.reachability if kept.issuperset(reach.hosts)],
            links=[link for link in run.links if kept.issuperset(link.hosts)],
            series=[series for series in run.series if kept.issuperset(series.hosts)],
            scenarios=[each for each in run.scenarios if kept.issuperset(each.hosts)],
            untested=[entry for entry in run.untested if entry.host in kept],
            compared={name: run.compared[name] for name in run.compared if name in kept},
            probe_drops={name: run.probe_drops[name] for name in run.probe_drops if name in kept},
        )
    )


@contextmanager
def _isolated(on_error: Callable[[str], None] | None, check: str) -> Iterator[None]:
    """Passes an exception in the block to `on_error` as a message, if there is an `on_error`."""
    try:
        yield
    except Exception as error:
        if not on_error:
            raise
        log.debug("the %s check raised an exception", check, exc_info=True)
        on_error(f"The {check} check could not be made, because of a bug in netbench: {error!r}")


def _by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _limits_on_peers(slow_host: Finding, causes: Iterable[Finding]) -> list[Finding]:
    """Returns the tc limits on a slow host's peers, one of which may forward all of its traffic."""
    limits = (cause for cause in causes if cause.code == rate_limits.rate_limited.code)
    return [limit for limit in limits if limit.host not in (None, slow_host.host)]


def _cause_on_host(slow_host: Finding, causes: Iterable[Finding]) -> Finding:
    """Returns the first error that is on the slow host itself, or else `slow_host`."""
    for cause in causes:
        # A cause that names one of the host's peers is only a symptom.
        is_on_host = (cause.host, cause.severity) == (slow_host.host, "error")
        if is_on_host and cause.code not in VAGUE_CODES:
            return cause
    return slow_host


def _is_explained(run: IndexedRun, link: Link, faulty_interfaces: Collection[object]) -> bool:
    """Returns whether a finding about the whole run already explains this link's result."""
    if flapped_hosts(link):
        return False
    probes = run.reaches_of(link)
    is_cut = any(is_blocked(run, probe) or is_blackhole(run, probe) for probe in probes)
    # The test's own connections meet whatever makes a job's connections fail.
    is_cut |= not (link.bits_per_s or link.is_damaged) and any(map(burst_fails, probes))
    is_rdma_broken = link.by_rdma and any(probe.rdma_fault for probe in probes)
    # If some paths are bad, the rate of a link's few connections depends on which they hash to.
    has_bad_paths = any(
        link.interfaces.items() <= scenario.interfaces.items()
        for scenario in run.scenarios
        if scenario.name == PATHS and scenario.verdict == "fail"
    )
    has_faulty_end = any(end in faulty_interfaces for end in link.ports)
    return is_cut or is_rdma_broken or has_bad_paths or has_faulty_end


def _deduplicated(findings: Sequence[Finding]) -> list[Finding]:
    """Merges the repeats that come from a link's two directions or an interface's several links."""
    repeats: dict[object, list[Finding]] = {}
    for finding in findings:
        names_interface = finding.host and finding.interface
        key = (finding.code, finding.host, finding.interface) if names_interface else finding
        repeats.setdefault((key, finding.severity), []).append(finding)
    return [finding for group in repeats.values() for finding in _merged(group)]


def _merged(repeats: Sequence[Finding]) -> Iterator[Finding]:
    """Yields the first of these findings, without losing a command that only a later one has.

    Such a command joins the first finding that has the same advice.
    """
    seen = set(repeats[0].commands)
    needed = [repeats[0]]
    for finding in repeats[1:]:
        if not seen.issuperset(finding.commands):
            seen.update(finding.commands)
            needed.append(finding)
    for first, *others in grouped((finding.advice, finding) for finding in needed).values():
        if not others:
            yield first
            continue
        commands = tuple(dict.fromkeys(step for case in (first, *others) for step in case.commands))
        more = units.count(len(others), "similar case")
        yield replace(
            first,
            evidence=f"{first.evidence} The fix also covers {more} on this interface.",
            fix=as_text(first.advice or "", commands),
            commands=commands,
        )
