"""The one-screen summary."""

from collections.abc import Iterator, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..results.model import Finding, Link, Run
from ..textfile import printable
from . import phrases
from .sections import Row, Section, sections

BARS = "▁▂▃▄▅▆▇█"
SPARK_LENGTH = 8
VERDICT_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}
SEVERITY_STYLES = {"error": "bold red", "warning": "yellow", "note": "cyan"}
COLUMNS = {
    "latency": "latency",
    "peak": "peak",
    "of_ceiling": "of ceiling",
    "half_peak": "half peak at",
    "allreduce": "allreduce",
}


def plain(text: str, style: str = "") -> Text:
    """Names and messages from elsewhere are neither markup nor escape codes."""
    return Text(printable(text), style)


def show(run: Run, console: Console) -> None:
    for section in sections(run):
        for part in _section(section, run):
            console.print(part)
    for finding in run.findings:
        _show_finding(finding, console)
    for problem in run.problems:
        console.print(plain(problem, "yellow"), soft_wrap=True)
    if run.status == "interrupted":
        console.print(plain("The run was interrupted. What had finished is kept.", "yellow"))


def _show_finding(finding: Finding, console: Console) -> None:
    doubt = " (suspected)" if finding.certainty == "suspected" else ""
    label = plain(f"{finding.severity} {finding.code}{doubt}: ", SEVERITY_STYLES[finding.severity])
    # The terminal does the wrapping, so that a command stays one line when it is copied.
    console.print(Text.assemble(label, plain(finding.evidence)), soft_wrap=True)
    console.print(Text.assemble(("  Try: ", "bold"), plain(finding.fix)), soft_wrap=True)


def _section(section: Section, run: Run) -> Iterator[RenderableType]:
    yield Text.assemble(plain(section.title, "bold"), plain(f"  {section.facts(run)}".rstrip()))
    rows = section.rows()
    if figures := [row for row in rows if any(getattr(row, column) for column in COLUMNS)]:
        yield _indented(_table(figures))
    for row in rows:
        if row.others:
            yield _indented(plain(f"{row.label}: {', '.join(row.others)}"))
        for excuse in row.excuses:
            yield _indented(plain(f"{row.label} {excuse}", "yellow"))
    if section.links:
        yield Text("     ").join(map(_verdict, section.links))
    if section.advice:
        yield _indented(plain(section.advice))


def _indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)


def _table(rows: Sequence[Row]) -> Table:
    shown = [column for column in COLUMNS if any(getattr(row, column) for row in rows)]
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("transport", *(COLUMNS[column] for column in shown), ""):
        # In a narrow terminal a figure is folded, and never cut short.
        table.add_column(heading, overflow="fold")
    for row in rows:
        cells = [row.label, *(getattr(row, column) or "–" for column in shown)]
        table.add_row(*map(plain, cells), Text(_sparkline(row.curve), "cyan"))
    return table


def _sparkline(rates: Sequence[float]) -> str:
    length = min(SPARK_LENGTH, len(rates))
    if length < 2:
        return ""
    picked = [rates[round(index * (len(rates) - 1) / (length - 1))] for index in range(length)]
    return "".join(BARS[round(rate / max(rates) * (len(BARS) - 1))] for rate in picked)


def _verdict(link: Link) -> Text:
    note = phrases.limit_note(link)
    text = (
        f"{phrases.MARKS[link.verdict]} {link.sender} → {link.receiver} {phrases.link_rate(link)}"
    )
    return plain(
        text + (f" ({note})" if note in ("cpu", "pcie") else ""), VERDICT_STYLES[link.verdict]
    )
