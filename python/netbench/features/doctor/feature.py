"""Declares `doctor`: its rules, what a pass needs, and its part of the report."""

from collections.abc import Iterator

from ...checks import verdict
from ...checks.findings import locations
from ...checks.gaps import Gap
from ...checks.verdict import GOOD, Criteria, Verdict
from ...model.index import IndexedRun
from ...model.jobs import PredictedResult
from ...report.blocks import Block, Details, Script, Section, Table, Text
from ...report.views.run import MAX_ROWS, Layout
from ..feature import Feature
from . import gpu_view, job_view, view
from .rules import RULES


def _coverage_gaps(run: IndexedRun) -> Iterator[Gap]:
    if not run.hosts and "log" not in run.options:
        yield Gap("No host was inspected.")
    elif len(run.hosts) > 1 and not run.reachability:
        yield Gap("No link between the hosts was tried.")
    elif run.reachability and not run.settings and (reason := job_view.why_not_recommended(run)):
        yield Gap(reason, False)
    elif run.reachability and not (run.settings or run.launch):
        yield Gap("No one network joins all the hosts, so no job on them all was planned.", False)
    if text := locations.unchecked_container(run):
        yield Gap(text, False)


def _conclude(run: IndexedRun) -> Verdict:
    if "log" in run.options:
        hosts = "the hosts show no fault" if run.hosts else "no host was inspected"
        headline = f"The log shows no known failure, and {hosts}."
        caveat = "A job can hang without printing an error, so this is not a pass."
        return Verdict("incomplete", "NO ERROR FOUND", headline, GOOD, (caveat,))
    misconfigured = dict.fromkeys(
        prediction.library.label
        for prediction in run.predictions
        if prediction.installed and prediction.outlook.rank < PredictedResult.UNKNOWN.rank
    )
    caveats = []
    if any(finding.code == locations.CODE for finding in run.findings):
        caveats.append(f"Your job's libraries were not checked: see {locations.CODE} below.")
    if names := " or ".join(misconfigured):
        caveats.append(f"The hosts can connect, but {names} needs a launch line to use it well.")
    meaning = " ".join(caveats) or "Nothing was found that would break or slow a job."
    return verdict.passed(run, meaning)


def _results(run: IndexedRun) -> Iterator[Section]:
    if not run.hosts:
        return
    yield Section("Checks", [*view.checks(run), *gpu_view.blocks(run)], needs_title=False)
    tables = _tables(job_view.prediction_table(run), job_view.trial_table(run))
    yield Section("Which link a job uses", tables, needs_title=False)


def _tables(*tables: view.Table) -> list[Block]:
    """Returns a block for each table that is not empty. A table's first row is its headings."""
    return [Table(table[0], table[1:], MAX_ROWS) for table in tables if table]


def _advice(run: IndexedRun) -> list[Block]:
    """Returns the launch lines and shell settings. The terminal shows them only if needed."""
    scripts: list[Block] = list(_scripts(run))
    if not scripts or view.shows_launch_lines(run):
        return scripts
    return [Text(view.LAUNCH_HINT, "quiet"), Details(scripts)]


def _scripts(run: IndexedRun) -> Iterator[Section]:
    if lines := list(job_view.launch_script(run)):
        yield Section("Launch lines", [Script(lines)])
    if run.settings and "for" not in run.options:
        script = Script(list(job_view.settings_script(run)))
        caveat = Text(job_view.settings_caveat(run), "quiet")
        yield Section("Settings for a shell's start-up file", [script, caveat])


FEATURE = Feature(
    kind="doctor",
    package="doctor",
    rules=RULES,
    criteria=Criteria(conclude=_conclude, coverage_gaps=_coverage_gaps, measures_links=False),
    layout=Layout(
        results=_results, advice=_advice, diagram="connectivity", results_list_libraries=True
    ),
)
