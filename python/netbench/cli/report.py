from pathlib import Path
from typing import Annotated

import typer

from ..errors import UsageError, suggestion
from . import flags

FORMATS = ("html", "text")


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A stored run's JSON file.")],
    format: Annotated[
        str, typer.Option(metavar="html|text", help="html also shows the summary as text.")
    ] = "html",
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Default: the page beside the run; text on the terminal."
        ),
    ] = None,
    force: flags.Force = False,
) -> None:
    """Show a stored run again."""
    import io

    from rich.console import Console

    from ..report import terminal
    from ..results import store

    if format not in FORMATS:
        raise UsageError(f"--format: there is no format '{format}'. {suggestion(format, FORMATS)}")
    stored = store.load(run)
    if out:
        store.refuse_overwrite(out, force)
    if format == "text" and out:
        text = io.StringIO()
        terminal.show(stored, Console(file=text, width=100))
        store.replace(out, text.getvalue().encode())
        return
    console = Console(highlight=False)
    terminal.show(stored, console)
    if format == "html":
        from ..report import page

        out = out or store.report_path(run)
        store.replace(out, page.render(stored).encode())
        console.print(terminal.plain(str(out)), soft_wrap=True)
