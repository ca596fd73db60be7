from pathlib import Path
from typing import Annotated

import typer

from . import flags

FORMATS = ("html", "text", "markdown", "csv", "json")


def report(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="A run's file, its --name, latest or previous."),
    ],
    format: Annotated[
        str, typer.Option(metavar="KIND", help=f"{', '.join(FORMATS)}. html shows the text too.")
    ] = "html",
    redact: flags.Redact = False,
    results: flags.Results = Path("results"),
    out: flags.Export = None,
    force: flags.Force = False,
) -> None:
    """Show stored runs again. Several are overlaid, with their trend over time."""
    from rich.console import Console

    from .. import store
    from ..errors import UsageError
    from ..report.export import csv, markdown
    from ..report.redaction import Redactor
    from ..report.terminal import summary
    from ..store import history
    from . import exports

    exports.check(format, FORMATS, out, force)
    paths = [path for reference in runs for path in history.resolve(reference, results)]
    stored = list(map(store.load, paths))
    if redact:
        stored = list(map(Redactor().redact, stored))
    if format == "json" and len(stored) > 1:
        raise UsageError("--format json takes one run, since a file holds one.")

    def show(console: Console) -> None:
        summary.show_each(stored, console)

    if format == "html":
        from ..report.html import page

        exports.text(show, None)
        is_own_page = len(stored) == 1 and not redact
        default = (
            store.report_path(paths[0]) if is_own_page else exports.new_page(results, "report")
        )
        exports.write(
            page.render(stored[0]) if len(stored) == 1 else page.overlay(stored), out or default
        )
    elif format == "text":
        exports.text(show, out)
    elif format == "json":
        exports.write(store.encode(stored[0]).decode(), out)
    else:
        exports.write((markdown.runs if format == "markdown" else csv.render)(stored), out)
