"""Renders a report's blocks on the terminal."""

from collections.abc import Sequence

from rich.console import Console

from ...checks import labels
from ...checks.verdict import Verdict
from ..blocks import (
    Block,
    Changes,
    Details,
    FindingCard,
    Lines,
    Script,
    Section,
    StackGroups,
    Status,
    Table,
    Text,
    Verdicts,
    tone_of,
)
from . import changes, tables
from .screen import Screen

STYLES = {
    "plain": "",
    "quiet": "dim",
    "pass": "green",
    "warn": "yellow",
    "fail": "bold red",
    "unknown": "yellow",
    "error": "bold red",
    "warning": "yellow",
    "note": "cyan",
}
BARS = "▁▂▃▄▅▆▇█"
SPARKLINE_LENGTH = 8


def show(blocks: Sequence[Block], console: Console, verbose: bool = False) -> None:
    """Prints the blocks. `verbose` adds `Details` blocks and folded findings."""
    screen = Screen(console, verbose)
    for block in blocks:
        _show(block, screen, indent=0)


def _show(block: Block, screen: Screen, indent: int) -> None:
    match block:
        case Verdict():
            tone = tone_of(block)
            style = "bold" if tone == "unknown" else f"bold {STYLES[tone]}"
            screen.say(block.headline, "bold", label=f"{block.word}:", label_style=style)
            for row in block.table_lines:
                screen.verbatim(f"  {row}")
            for detail in block.details:
                screen.say(detail)
        case Section() if block.blocks:
            if block.needs_title:
                screen.heading(block.title, block.facts)
            for inner in block.blocks:
                _show(inner, screen, 2 if block.needs_title else 0)
        case Details() if screen.verbose:
            for inner in block.blocks:
                _show(inner, screen, indent)
        case Text():
            screen.say(block.text, STYLES[block.tone], indent)
        case Status():
            screen.say(str(block), STYLES[block.verdict])
        case Lines():
            for line in block.lines[: block.limit]:
                _show(line, screen, indent)
            _show_omitted_count(len(block.lines) - block.limit, screen, indent)
        case Table():
            _show_table(block, screen, indent)
        case Verdicts():
            screen.side_by_side(
                [(str(status), STYLES[status.verdict]) for status in block.statuses]
            )
        case Script():
            screen.script(block.lines)
        case FindingCard():
            _show_finding(block, screen)
        case StackGroups():
            _show_stacks(block, screen, indent)
        case Changes():
            changes.show(block.changes, screen)


def _show_omitted_count(count: int, screen: Screen, indent: int) -> None:
    """Prints how many lines were omitted. It points to JSON, since not every run has a report."""
    if count > 0:
        screen.say(f"… and {count:,} more in the JSON", "dim", indent)


def _show_table(table: Table, screen: Screen, indent: int) -> None:
    headings, rows = table.headings, table.rows[: table.limit]
    if any(sparklines := list(map(_sparkline, table.curves))):
        with_curves = [[*row, line] for row, line in zip(rows, sparklines, strict=True)]
        if tables.fits([*headings, "rate by size"], with_curves, screen.width - indent):
            headings, rows = [*headings, "rate by size"], with_curves
    screen.table(headings, rows, indent, table.align_right)
    _show_omitted_count(len(table.rows) - len(rows), screen, indent)


def _sparkline(rates: Sequence[float]) -> str:
    length = min(SPARKLINE_LENGTH, len(rates))
    if length < 2 or not max(rates):
        return ""
    picked = [rates[round(index * (len(rates) - 1) / (length - 1))] for index in range(length)]
    return "".join(BARS[round(rate / max(rates) * (len(BARS) - 1))] for rate in picked)


def _show_stacks(block: StackGroups, screen: Screen, indent: int) -> None:
    margin = " " * indent
    for group in block.groups:
        screen.verbatim(margin + group.heading, STYLES["fail"] if group.is_odd else "bold")
        for index, place in enumerate(group.places):
            screen.verbatim(f"{margin}  {place.summary}")
            # A terminal cannot fold, so it shows whole stacks only for each group's main place.
            for trace in () if index else place.traces:
                screen.verbatim(f"{margin}    {trace.title}", "dim")
                for line in trace.lines:
                    screen.verbatim(f"{margin}      {line.text}", "" if line.is_own else "dim")


def _show_finding(block: FindingCard, screen: Screen) -> None:
    finding = block.finding
    # A note is only a hint, so it takes one paragraph.
    is_brief = finding.severity == "note" and not finding.quotes
    text = " ".join([finding.evidence, *block.advice]) if is_brief else finding.evidence
    screen.say(text, label=f"{block.label}:", label_style=STYLES[finding.severity])
    for quote in finding.labelled_quotes:
        screen.quote(quote, indent=2)
    if screen.verbose:
        for other in block.others:
            screen.say(other.evidence, indent=2)
    elif block.others:
        hosts = labels.host_list(block.other_hosts)
        more = f"… and {len(block.others):,} more like it" + (f", on {hosts}" if hosts else "")
        screen.say(f"{more} (-v shows all)", "dim", indent=2)
    for advice in () if is_brief else block.advice:
        screen.say(advice, indent=2, label="Try:")
    for commands in block.commands:
        screen.say(commands.heading, indent=2)
        for line in commands.lines:
            screen.verbatim(f"    {line}")
    if screen.verbose and block.differences:
        screen.say(block.DIFFERENCES_HEADING, indent=2)
        for text, lines in block.differences:
            screen.say(text, indent=4, label="-")
            for line in lines:
                screen.verbatim(f"        {line}")
