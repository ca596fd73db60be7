"""A comparison, on one screen."""

from collections.abc import Sequence
from functools import partial

from rich.console import Console

from ...model.comparison import Comparison
from ..views import changes
from .summary import print_line

OUTCOME_STYLES = {
    "regression": "bold red",
    "improvement": "green",
    "inconclusive": "",
    "same": "dim",
}
CHANGES_ON_A_SCREEN = 8


def show(comparison: Comparison, console: Console) -> None:
    """Every clear change, and of the rest as many as fit a screen."""
    say = partial(print_line, console)
    say(changes.title(comparison), "bold")
    ordered = changes.clear_first(comparison)
    clear = sum(change.outcome in ("regression", "improvement") for change in ordered)
    shown = ordered[: max(clear, CHANGES_ON_A_SCREEN)]
    # Each series' name gets a line of its own, so that the figures fit 80 columns.
    rows = {id(change): changes.row(change) for change in shown}
    measured = [changes.HEADINGS, *(rows[id(change)] for change in shown if change.interval)]
    widths = [max(map(len, column)) for column in zip(*measured, strict=True)]

    def figures(cells: Sequence[str]) -> str:
        return "  ".join([f"  {cells[0]:1}", *map(str.ljust, cells[3:], widths[3:])]).rstrip()

    if len(measured) > 1:
        say(figures(changes.HEADINGS), "dim")
    for subject in dict.fromkeys(tuple(row[1:3]) for row in rows.values()):
        say(" ".join(subject).strip())
        for change in (one for one in shown if tuple(rows[id(one)][1:3]) == subject):
            say(figures(rows[id(change)]), OUTCOME_STYLES[change.outcome])
    if len(shown) < len(ordered):
        more = f"… and {len(ordered) - len(shown)} more, none of them a clear change."
        say(f"{more} --format markdown lists all.", "dim")
    if comparison.setup:
        say("What differs in the set-up:", "bold")
    for difference in comparison.setup:
        say(f"  {changes.difference(difference)}")
    for remark in changes.remarks(comparison):
        say(remark)
    for number, line in enumerate(changes.conclusion(comparison)):
        say(line, "" if number else "bold")
