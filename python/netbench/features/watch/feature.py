"""Declares `watch`: its rules, what a pass needs, and its part of the report."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ...checks import verdict
from ...checks.findings.entry import Entry, Rule
from ...checks.jobs.launch.table import LAUNCHERS
from ...checks.verdict import GOOD, NOT_MEASURED, Criteria, Outcome, Verdict
from ...model.index import IndexedRun
from ...report.blocks import Block, Script, Section, Table, Text
from ...report.views.run import MAX_ROWS, Layout
from ..feature import Feature
from . import headlines, rank_states, rules, view
from .conclusion import conclude
from .timeline import Timeline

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
        return Verdict(outcome, word, headline, GOOD, has_warnings=True)
    is_conclusive, headline, explanation = conclude(run)
    details = (explanation,) if explanation else ()
    if is_conclusive:
        return Verdict("pass", "PASS", verdict.with_unchecked(run, headline), GOOD, details)
    return Verdict("incomplete", "NO VERDICT", headline, NOT_MEASURED, details)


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
    criteria=Criteria(conclude=_conclude, name_failure=headlines.first_line, measures_links=False),
    layout=Layout(results=_results, advice=_launch_lines, diagram=None),
)
