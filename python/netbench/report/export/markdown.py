"""Renders a report's blocks as Markdown, to paste into a forum or an issue."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ...checks import labels
from ...checks.verdict import Verdict
from ...textfile import one_line, printable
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
)
from ..terminal.wrapping import COMMAND_INDENT
from ..views import changes
from ..views.run import Report


def of_reports(reports: Sequence[Report]) -> str:
    return "\n".join(
        document(f"netbench {report.run.kind}: {labels.run_label(report.run)}", report.blocks())
        for report in reports
    )


def escaped(text: str) -> str:
    """Escapes whatever would be read as markup, a tag, a mention or the end of a table cell."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]", r"\\\g<0>", one_line(text))


def document(title: str, blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, [f"## {escaped(title)}", *_paragraphs(blocks)])) + "\n"


def _paragraphs(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Verdict():
                yield f"**{block.word}:** {escaped(block.headline)}"
                if block.table:
                    yield _code(block.table_lines, "text")
                yield from _paragraphs(map(Text, block.details))
            case Section() if block.blocks:
                yield f"### {escaped(': '.join(filter(None, [block.title, block.facts])))}"
                yield from _paragraphs(block.blocks)
            case Details():
                yield from _paragraphs(block.blocks)
            case Text():
                yield from _text(block.text)
            case Status():
                yield escaped(str(block))
            case Lines():
                yield _bullets(
                    line.text if isinstance(line, Text) else str(line) for line in block.lines
                )
            case Table():
                yield _table(block.headings, block.rows)
            case Verdicts():
                yield _table(block.table.headings, block.table.rows)
            case Script():
                yield _code(block.lines, "sh")
            case FindingCard():
                yield from _finding(block)
            case StackGroups():
                yield from _stacks(block)
            case Changes():
                yield _table(changes.HEADINGS, list(map(changes.row, block.changes)))


def _text(text: str) -> Iterator[str]:
    for is_command, group in groupby(
        text.split("\n"), lambda line: line.startswith(COMMAND_INDENT)
    ):
        lines = list(group)
        yield _code(map(str.strip, lines), "sh") if is_command else escaped(" ".join(lines))


def _finding(card: FindingCard) -> Iterator[str]:
    yield f"**{escaped(card.label)}:** {escaped(card.finding.evidence)}"
    if card.finding.quotes:
        yield _code(card.finding.labelled_quotes, "text")
    yield _bullets(finding.evidence for finding in card.others)
    yield from (f"Try: {escaped(advice)}" for advice in card.advice)
    for commands in card.commands:
        yield escaped(commands.heading)
        yield _code(commands.lines, "sh")
    if card.differences:
        yield card.DIFFERENCES_HEADING
        yield _table(
            ("difference", "command"),
            [(text, " && ".join(lines)) for text, lines in card.differences],
        )


def _stacks(block: StackGroups) -> Iterator[str]:
    summary, whole = [], []
    for group in block.groups:
        summary += [group.heading, *(f"  {place.summary}" for place in group.places)]
        for place in group.places:
            whole.append(f"{group.heading}: {place.summary}")
            for trace in place.traces:
                whole += [f"  {trace.title}", *(f"    {line.text}" for line in trace.lines)]
    yield _code(summary, "text")
    yield from ("<details><summary>Whole stacks</summary>", _code(whole, "text"), "</details>")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [map(escaped, headings), ["---"] * len(headings), *(map(escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)


def _code(lines: Iterable[str], language: str) -> str:
    """Returns a code block whose fence is too long for any backticks in the text to close it."""
    text = printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
