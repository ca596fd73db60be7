"""The stored runs, a line each."""

from collections.abc import Sequence

from ...analysis import labels
from ...store.history import Entry
from ...textfile import one_line
from ..views import phrases

HEADINGS = ["started", "kind", "name", "hosts", "verdicts", "file"]


def table(entries: Sequence[Entry]) -> str:
    """Laid out by hand, since rich takes seconds over a thousand rows."""
    rows = [[one_line(cell) for cell in row] for row in [HEADINGS, *map(_row, entries)]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _row(entry: Entry) -> list[str]:
    run, hosts = entry.outline, labels.host_list(entry.hosts)
    started, tally = run.started[:16].replace("T", " "), phrases.tally(run.status, entry.verdicts)
    return [started, run.kind, run.name or "", hosts, tally, str(entry.path)]
