"""The command line. A command imports what it needs only when it runs, to keep `--help` quick."""

import signal
import sys
from typing import Annotated

import typer

from ..errors import NetbenchError
from ..report.terminal.wrapping import wrap
from ..textfile import printable
from . import compare, estimate, report, run_commands, runs, setup, streams
from .flags import add_command
from .help import GroupWithHelp, width

app = typer.Typer(
    name="netbench",
    cls=GroupWithHelp,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
add_command(app, "setup", setup.setup)
add_command(app, "sweep", run_commands.sweep)
add_command(app, "verify", run_commands.verify)
add_command(app, "stress", run_commands.stress)
add_command(app, "watch", run_commands.watch)
add_command(app, "doctor", run_commands.doctor)
add_command(app, "estimate", estimate.estimate)
add_command(app, "compare", compare.compare, compare.FORMATS)
add_command(app, "report", report.report, report.FORMATS)
add_command(app, "runs", runs.runs)
add_command(app, "import", run_commands.import_)


def _show_version(requested: bool) -> None:
    if requested:
        from .. import _core

        print(f"netbench {_core.VERSION}")
        raise typer.Exit


@app.callback()
def _netbench(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure what each network link carries, compare that with its limit, and explain any gap.

    Examples:
      netbench doctor --hosts a,b
      netbench verify --hosts a,b
      netbench sweep --hosts a,b
      netbench compare --help
    """


def main() -> None:
    # Treat a scheduler's SIGTERM and a closed terminal like Ctrl-C, which keeps finished results.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    streams.reopen()
    try:
        app()
    except NetbenchError as error:
        print(*wrap(f"Error: {printable(str(error))}", width()), sep="\n", file=sys.stderr)
        sys.exit(error.exit_status)
