"""Declares `watch`: its rules, what a pass needs, and its part of the report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ...checks import verdict
from ...checks.findings.entry import Entry, Rule
from ...checks.jobs.launch.table import LAUNCHERS
from ...checks.stacks import wording as stack_wording
from ...checks.verdict import GOOD, NOT_MEASURED, Criteria, Outcome, Verdict
from ...model.index import IndexedRun
from ...report.blocks import Block, Script, Section, Table, Text
from ...report.views.run import MAX_ROWS, Layout
from ..feature import Feature
from . import hangs, headlines, rank_states, rules, stack_view, view
from .conclusion import conclude
from .stack_positions import final_positions
from .timeline import Timeline
from .wording import rank_names

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def _if_sampled(entry: Entry) -> Entry:
    """Returns a copy whose rules find nothing in a run that ended before it took any samples."""

    def guarded(rule: Rule) -> Rule:
        return lambda run: rule(run) if run.watch else ()

    return replace(entry, rules=tuple(map(guarded, entry.rules)))


def _conclude(run: IndexedRun) -> Verdict:
    if run.watch and run.findings:
        fallback = headlines.word(run.findings[0]), f"{verdict.name_causes(run.findings)}."
        word, headline = headlines.first_line(run, run.findings) or fallback
        # A job that sends nothing may be hung, whichever rank is to blame.
        outcome: Outcome = (
            "incomplete" if rank_states.is_silent(run.derived(Timeline)) else "measured"
        )
        # A hang that the evidence cannot confirm is no verdict, and so must not exit with 0.
        status = NOT_MEASURED if word in ("HANG", "NO VERDICT") else GOOD
        return Verdict(outcome, word, headline, status, has_warnings=True, table=_ranks(run))
    is_conclusive, headline, explanation = conclude(run)
    details = (explanation,) if explanation else ()
    if is_conclusive:
        return Verdict("pass", "PASS", verdict.with_unchecked(run, headline), GOOD, details)
    return Verdict("incomplete", "NO VERDICT", headline, NOT_MEASURED, details, table=_ranks(run))


def _ranks(run: IndexedRun) -> Sequence[Sequence[str]]:
    """Returns the table of where the ranks of a silent job are, unless the network stopped it."""
    if not run.watch or hangs.has_network_fault(run):
        return ()
    positions = run.derived(final_positions)
    if not positions:
        return ()
    rows = stack_wording.table(positions.comparison)
    if positions.unread:
        rows.append((rank_names(positions.unread), "–", "no Python stack could be read"))
    return rows


def _results(run: IndexedRun) -> Iterator[Section]:
    if run.watch:
        rows = view.rows(run)
        traffic: Block = (
            Table(view.HEADINGS, rows, MAX_ROWS) if rows else Text("No traffic between hosts.")
        )
        charts = partial(_draw, run)
        yield Section(view.title(run), [traffic], view.facts(run), charts=charts, anchor="timeline")


def _launch_lines(run: IndexedRun) -> Iterator[Section]:
    """Yields the commands that restart the job on the best link, if a finding refers to them."""
    if not any(finding.code == "job-on-slower-link" for finding in run.findings):
        return
    for name, lines in run.launch.items():
        script = [
            text
            for host, line in lines.items()
            for text in (f"# {name}, on {host}: {LAUNCHERS[name].instruction}", line)
        ]
        yield Section("Launch lines", [Script(script)])


def _draw(run: IndexedRun) -> "list[Figure]":
    from . import charts

    return charts.draw(run)


FEATURE = Feature(
    kind="watch",
    package="watch",
    # `watch` probes no link, so it has the evidence for its own rules only.
    rules=tuple(map(_if_sampled, rules.ENTRIES)),
    criteria=Criteria(
        conclude=_conclude,
        name_failure=headlines.first_line,
        failure_table=_ranks,
        measures_links=False,
    ),
    layout=Layout(results=_results, stacks=stack_view.section, advice=_launch_lines, diagram=None),
)
