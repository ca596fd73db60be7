from pathlib import Path
from typing import Annotated

import typer

from . import flags

FORMATS = ("text", "markdown", "html", "json")
_RUNS = "a file, a --name (all its runs count), latest or previous; or several, with commas"


def compare(
    old: Annotated[
        str | None, typer.Argument(metavar="[OLD", help=f"The earlier runs: {_RUNS}.")
    ] = None,
    new: Annotated[
        str | None, typer.Argument(metavar="NEW]", help="The later runs. Default: latest.")
    ] = None,
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="The least change that matters.")
    ] = "5%",
    iface: Annotated[
        flags.Texts, typer.Option(metavar="NAMES", help="Compare only these interfaces.")
    ] = None,
    transport: Annotated[
        flags.Texts, typer.Option(metavar="NAMES", help="Compare only these transports.")
    ] = None,
    format: Annotated[str, typer.Option(metavar="KIND", help=", ".join(FORMATS))] = "text",
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    redact: flags.Redact = False,
    results: flags.Results = Path("results"),
    out: flags.Export = None,
    force: flags.Force = False,
) -> None:
    """Say what changed between runs, beyond noise. Exits with 1 on a regression.

    With no arguments, it compares the last two runs on the same hosts.
    """
    import msgspec

    from ..analysis import outcome
    from ..commands import compare as job
    from ..report.export import markdown
    from ..report.terminal import comparison
    from . import exports

    by_suffix = {".html": "html", ".md": "markdown", ".json": "json"}
    format = (
        "json"
        if json
        else by_suffix.get(out.suffix, format)
        if out and format == "text"
        else format
    )
    exports.check(format, FORMATS, out, force)
    sides = job.load_sides(old, new, results, iface=iface, transport=transport, redact=redact)
    result = job.run(*sides, threshold)
    if format == "markdown":
        exports.write(markdown.comparison(result), out)
    elif format == "json":
        exports.write(msgspec.json.encode(result).decode() + "\n", out)
    else:
        exports.text(
            lambda console: comparison.show(result, console),
            out if format == "text" else None,
        )
    if format == "html":
        from ..report.html import page

        exports.write(
            page.overlay([*sides[0], *sides[1]], result),
            out or exports.new_page(results, "compare"),
        )
    raise typer.Exit(outcome.comparison_status(result))
