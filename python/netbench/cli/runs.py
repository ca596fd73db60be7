from pathlib import Path
from typing import Annotated

import typer

from . import flags


def runs(
    results: flags.Results = Path("results"),
    json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False,
) -> None:
    """List the stored runs with their verdicts, oldest first."""
    import sys

    import msgspec

    from ..report.views import phrases
    from ..store import history
    from ..textfile import printable

    entries, unreadable = history.entries(results)
    listed = [
        {
            "started": entry.outline.started,
            "kind": entry.outline.kind,
            "status": entry.outline.status,
            "name": entry.outline.name,
            "hosts": entry.hosts,
            "verdicts": [link.verdict for link in entry.outline.links],
            "path": str(entry.path),
        }
        for entry in entries
    ]
    rows = [
        [
            entry.outline.started[:16].replace("T", " "),
            entry.outline.kind,
            entry.outline.name or "",
            phrases.host_list(entry.hosts),
            phrases.tally(entry.outline.status, [link.verdict for link in entry.outline.links]),
            str(entry.path),
        ]
        for entry in entries
    ]
    if json:
        print(msgspec.json.encode(listed).decode())
    elif rows:
        # Laid out by hand, since rich takes seconds over a thousand rows.
        table = [
            [" ".join(printable(cell).split()) for cell in row]
            for row in [["started", "kind", "name", "hosts", "verdicts", "file"], *rows]
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
    else:
        print(printable(f"There are no runs in {results}/. Make one with: netbench sweep"))
    for path in unreadable:
        print(printable(f"Not a run, or damaged: {path}"), file=sys.stderr)
