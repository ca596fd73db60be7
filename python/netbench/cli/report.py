from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import UsageError
from ..features.runs.options import ReportOptions
from ..report.export import EXPORTERS
from .output import Output

if TYPE_CHECKING:
    from ..model.run import Run

FORMATS = ("html", "text", *EXPORTERS)
_HELP = "A run's file, its --name, latest or previous."
Runs = Annotated[list[str] | None, typer.Argument(metavar="RUN...", help=_HELP)]


def report(options: ReportOptions, output: Output, runs: Runs = None) -> int:
    """Show or export stored runs. Several runs are overlaid, with their trend over time.

    Examples:
      netbench report latest
      netbench report latest --by-size
      netbench report before after --out trend.html
      netbench report --last 30 --out history.html
      netbench report latest --format prometheus --out netbench.prom
    """
    from ..store.ownership import HISTORY_MARK
    from . import exports

    if not (runs or options.last):
        raise UsageError("Name a run, or give --last N:\n    netbench report latest")
    format = output.format or (
        "text" if output.by_size else exports.implied_format(options, FORMATS)
    )
    if output.by_size and format != "text":
        raise UsageError("--by-size is for --format text. html, csv and json have every size.")
    out = exports.check_destination(
        format, FORMATS, options, HISTORY_MARK if options.last else None
    )
    with exports.clear_metrics_on_error(out, format):
        _write_report(runs or ["latest"], format, out, options, output)
    return 0


def _write_history(runs: "list[Run]", count: int, out: Path) -> None:
    """Writes the page of the last `count` runs, and prints the verdict on the newest."""
    from ..features.compare import nights, pages, view
    from ..report.terminal.render import show
    from . import exports

    judged = nights.judge_last(runs, count)
    newest = judged[-1]
    exports.write_text(partial(show, [newest.verdict, view.causes_section(newest.causes)]), None)
    exports.write(pages.nights_page(judged), out, "html")


def _write_report(
    names: list[str], format: str, out: Path | None, options: ReportOptions, output: Output
) -> None:
    from .. import store
    from ..features.registry import report_of
    from ..report.redaction import redacted
    from ..report.terminal import summary
    from ..store import ownership, references
    from . import exports

    if options.last:
        stored = references.load_job(names, options.results)
    else:
        stored = [entry for name in names for entry in references.load(name, options.results)]
    runs = [entry.run for entry in stored]
    if output.redact:
        runs = redacted(runs)
    elif format == "html" and not out and len(runs) == 1 and not options.last:
        out = store.report_path(stored[0].path)
        ownership.check_replaceable(out, ownership.page_mark(runs[0].kind), options.force)
    if options.last and format == "html":
        _write_history(runs, options.last, out or exports.new_html_path(options.results, "report"))
        return
    runs = runs[-(options.last or len(runs)) :]
    exporter = EXPORTERS.get(format)
    if exporter and not exporter.needs_verdict:
        exports.write(exporter.module.of_runs(runs), out, format)
        return
    reports = list(map(report_of, runs))
    if exporter:
        exports.write(exporter.module.of_reports(reports), out, format)
    else:
        show = partial(summary.show, reports, by_size=output.by_size, verbose=output.verbose)
        exports.write_text(show, out if format == "text" else None)
    if format == "html":
        from ..features.compare.pages import history_page
        from ..report.html import page

        html = page.render(reports[0]) if len(runs) == 1 else history_page(runs)
        exports.write(html, out or exports.new_html_path(options.results, "report"), format)
