"""Builds the report on a comparison as blocks, and exports it."""

from collections.abc import Sequence
from typing import Literal

from ... import units
from ...model.catalogue import pattern_of
from ...model.comparison import Cause, Change, Comparison, Difference
from ...report.blocks import Block, Changes, Lines, Section, Status, Text
from ...report.export import EXPORTERS, markdown
from ...report.views.changes import MARKS
from ...report.views.phrases import reworded
from . import verdict

MAX_GONE_LISTED = 8
MAX_NEW_LISTED = 6
MAX_CAUSES_LISTED = 12
# A speed change this close to the ratio of its row's figures passes for rounding.
MAX_UNEXPLAINED_DIFFERENCE = 0.01


def report(comparison: Comparison) -> list[Block]:
    # Missing results come first, because the table has no row for them.
    gone = Lines(
        [Text(f"Gone: {reworded(what)}", "fail") for what in comparison.gone], MAX_GONE_LISTED
    )
    table = Changes([change for change in sorted_changes(comparison) if not change.gone])
    notes = [Text(note, "quiet") for note in _median_note(comparison)]
    setup = [Text(difference(entry)) for entry in comparison.setup]
    return [
        verdict.judge(comparison),
        gone,
        causes_section(comparison.causes),
        Section(title(comparison), [table, *notes], f"threshold {comparison.threshold * 100:g}%"),
        Section("Configuration differences", setup),
        *map(Text, remarks(comparison) + advice(comparison)),
    ]


def causes_section(causes: Sequence[Cause]) -> Section:
    return Section(
        "Causes", [Lines(list(map(_cause, causes)), MAX_CAUSES_LISTED)] if causes else []
    )


def _cause(cause: Cause) -> Status:
    tone: Literal["fail", "warn"] = "fail" if cause.severity == "error" else "warn"
    return Status(tone, f"{cause.title}: {reworded(cause.summary)}")


def _median_note(comparison: Comparison) -> list[str]:
    """Returns an explanation if any row's old and new figures do not give its speed change."""
    for change in comparison.changes:
        if change.sizes and change.old and change.new and change.change is not None:
            is_latency = pattern_of(change.pattern).is_latency
            ratio = change.old / change.new if is_latency else change.new / change.old
            if abs(ratio - 1 - change.change) > MAX_UNEXPLAINED_DIFFERENCE:
                return [
                    "Old and new are for one size; speed change is the median over a row's sizes."
                ]
    return []


def title(comparison: Comparison) -> str:
    def side(labels: Sequence[str]) -> str:
        return labels[0] if len(labels) == 1 else f"{labels[-1]} and {len(labels) - 1} more"

    old = side(comparison.old) if comparison.old else "no good run"
    if comparison.last_good and comparison.old:
        old = f"{units.count(len(comparison.old), 'good run')} up to {comparison.old[-1]}"
    return f"{old} → {side(comparison.new)}"


def sorted_changes(comparison: Comparison) -> list[Change]:
    """Returns the changes sorted by outcome, regressions first, and then largest first."""
    order = list(MARKS)
    return sorted(
        comparison.changes,
        # A change with no figure, such as a new failure, counts as 900% so that it sorts first.
        key=lambda change: (order.index(change.outcome), -abs(change.change or 9)),
    )


def difference(entry: Difference) -> str:
    old, new = entry.old or "not set", entry.new or "not set"
    return f"{entry.host or ''} {entry.what}: {old} → {new}".strip()


def remarks(comparison: Comparison) -> list[str]:
    """Returns the comparison's notes, after a list of what only the new runs measured."""
    listed, rest = comparison.only_new[:MAX_NEW_LISTED], comparison.only_new[MAX_NEW_LISTED:]
    more = f", and {len(rest)} more" if rest else ""
    added = [f"Only in the new runs: {'; '.join(listed)}{more}."] if listed else []
    return added + comparison.notes


def advice(comparison: Comparison) -> list[str]:
    """Returns what to do next if there is no baseline, no match or an inconclusive change."""
    if not comparison.old:
        return [
            f"No earlier {comparison.kind} on these hosts was complete and free of failures. The "
            "first that is will be the baseline."
        ]
    if not comparison.changes and not comparison.incomplete:
        return [
            "These runs have no measurement in common. For an imported run, select the "
            "measurement to compare it with by --iface or --transport."
        ]
    inconclusive = [
        change for change in sorted_changes(comparison) if change.outcome == "inconclusive"
    ]
    if not inconclusive:
        return []
    return [
        "Noise could explain the inconclusive changes. To tell whether the largest is real, use "
        f"{inconclusive[0].remark}. Runs with the same --name are pooled:\n"
        "    netbench compare before after"
    ]


def export(comparison: Comparison, format: str) -> str:
    if format == "markdown":
        return markdown.document("netbench compare", report(comparison))
    text: str = EXPORTERS[format].module.of_comparison(comparison)
    return text
