from pathlib import Path
from typing import Annotated

import typer

from . import flags


def verify(
    hosts: flags.Hosts = None,
    hostfile: flags.Hostfile = None,
    pairs: flags.Pairs = None,
    iface: flags.Iface = None,
    transport: flags.JudgedBy = None,
    expect: flags.Expect = None,
    min: flags.Min = None,
    duration: flags.Duration = None,
    mode: flags.Mode = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the verdicts as JUnit XML.")
    ] = None,
    launcher: flags.Launcher = None,
    python: flags.Python = None,
    shell_init: flags.ShellInit = None,
    config: flags.Config = None,
    name: flags.Name = None,
    out: flags.Out = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Check that every link reaches full bandwidth, in each direction.

    Exits with 0 if all pass, 1 if any fails, and 3 if one cannot be judged.
    """
    given = dict(locals())
    from ..commands import verify as job
    from .running import run_job

    run_job("verify", job.run, given)
