"""Builds the report on one run as blocks. The run's feature adds its own through a `Layout`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from ...checks import labels
from ...checks.verdict import Verdict
from ...grouping import grouped
from ...model.catalogue import Library
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Run, Scenario
from ..blocks import Block, Details, Lines, Section, Text
from . import containers, controls, findings, gpus, links, phrases, stacks
from .fabric import fabrics
from .sections import copy_sections, sections, skips

# Beyond these, the terminal only counts the rest and the HTML page folds it.
MAX_ROWS = 16
MAX_UNCHECKED = 3


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a feature adds to the sections that every report has."""

    #: Returns the blocks that come between the links and the findings.
    results: Callable[[IndexedRun], Iterable[Block]] = lambda _run: ()
    #: Returns the section that shows the run's Python stacks, if it has any.
    stacks: Callable[[IndexedRun], Section | None] = stacks.last_seen
    #: Returns the blocks that come after the findings.
    advice: Callable[[IndexedRun], Iterable[Block]] = lambda _run: ()
    #: Returns a scenario's result as one line.
    describe_scenario: Callable[[Scenario], str] = lambda scenario: scenario.verdict
    #: What the HTML page's diagram shows: each link's rate, or only whether it connects.
    diagram: Literal["rates", "connectivity"] | None = "rates"
    #: Whether `results` lists each host's libraries, so that the Hosts section need not.
    results_list_libraries: bool = False


@dataclass(frozen=True)
class Report:
    """A run with its verdict and layout, which is all that an output format needs."""

    run: IndexedRun
    verdict: Verdict
    #: Whether anything failed. An interrupted run's outcome is `incomplete` even then.
    has_failure: bool
    layout: Layout

    def blocks(self, by_size: bool = False) -> list[Block]:
        run, places = self.run, sections(self.run)
        return [
            self.verdict,
            *([Text(where)] if (where := containers.where_tested(run)) else []),
            *(links.of_place(run, place) for place in places if place.is_job),
            *map(links.of_fabric, fabrics(run)),
            *(links.of_place(run, place) for place in places if not place.is_job),
            *gpus.sections(run, run.series),
            Details([Text(_pass_mark(run), "quiet")] if run.links else []),
            *self.layout.results(run),
            findings_section(run),
            *([Details([section])] if (section := self.layout.stacks(run)) else []),
            Section("What this run does not cover", list(_not_covered(run)), needs_title=False),
            *self.layout.advice(run),
            Details([Section("Hosts", list(map(Text, self._describe_hosts())))]),
            *(links.by_message_size([*places, *copy_sections(run.series)]) if by_size else ()),
        ]

    def _describe_hosts(self) -> Iterator[str]:
        hosts = [host for host in self.run.hosts if host.kernel]
        by_platform = grouped(
            (f"{host.system} {host.kernel}, {host.processor}", host.name) for host in hosts
        )
        for platform, names in by_platform.items():
            yield f"{labels.host_list(names)}: {platform}"
        if hosts and not self.layout.results_list_libraries:
            yield from installed_libraries(self.run)


def findings_section(run: IndexedRun) -> Section:
    return Section("Findings", findings.cards(run.findings), needs_title=False)


def installed_libraries(run: Run) -> Iterator[str]:
    """Returns lines that list the hosts' libraries and GPUs. Identical hosts share a line."""

    def describe(host: Host) -> str:
        versions = host.libraries.items()
        parts = [f"{name} {version}" for name, version in versions if name != Library.MPI]
        parts += [host.mpi.name] if host.mpi else []
        return ", ".join(
            [*parts, *dict.fromkeys(host.gpus), *(f"no {name}" for name in host.missing)]
        )

    hosts_by_text = grouped((describe(host), host.name) for host in run.hosts)
    return (f"{labels.host_list(hosts)}: {text}" for text, hosts in hosts_by_text.items())


def _pass_mark(run: IndexedRun) -> str:
    return (
        "The ceiling is the line rate less the headers that every packet needs. A link passes at "
        f"{run.pass_mark * 100:g}% of it."
    )


def _not_covered(run: IndexedRun) -> Iterator[Block]:
    yield from (
        Text(skip, "warn" if "transport" in run.options else "quiet") for skip in skips(run)
    )
    if note := controls.zerocopy_note(run):
        yield Details([Text(note, "quiet")])
    if run.untested:
        yield Text(f"Not tested: {phrases.untested(run)}")
    if run.not_checked:
        unchecked = [
            Text(f"Not checked: {phrases.reworded(what)}", "quiet") for what in run.not_checked
        ]
        yield Lines(unchecked, MAX_UNCHECKED)
