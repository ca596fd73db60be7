from pathlib import Path
from typing import Annotated

import typer

from . import flags


def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="- is standard input.")],
    pattern: Annotated[
        flags.Text,
        typer.Option(metavar="NAME", help="Which collective it is, if the file does not say."),
    ] = None,
    ranks: Annotated[
        flags.Text,
        typer.Option(
            metavar="N", help="How many ranks there were in all, if the file does not say."
        ),
    ] = None,
    hosts: Annotated[
        flags.Texts, typer.Option(metavar="A,B", help="The hosts that it ran on.")
    ] = None,
    expect: Annotated[
        flags.Text,
        typer.Option(metavar="RATE", help="Judge it against this line rate, such as 200G."),
    ] = None,
    min: flags.Min = None,
    name: flags.Name = None,
    out: flags.Out = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Turn another tool's output into a run.

    It reads nccl-tests, OSU, iperf3's JSON, perftest and the Intel MPI Benchmarks.
    """
    from ..commands import importing
    from .running import run_job

    job = importing.job(files, pattern, ranks)
    given = {"hosts": hosts, "expect": expect, "min": min, "name": name, "out": out}
    run_job("import", job, {**given, "force": force, "json": json})
