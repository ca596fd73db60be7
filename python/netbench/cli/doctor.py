from . import flags


def doctor(
    hosts: flags.Hosts = None,
    hostfile: flags.Hostfile = None,
    log: flags.Log = None,
    pairs: flags.Pairs = None,
    iface: flags.Iface = None,
    expect: flags.Expect = None,
    launcher: flags.Launcher = None,
    python: flags.Python = None,
    shell_init: flags.ShellInit = None,
    config: flags.Config = None,
    name: flags.Name = None,
    out: flags.Out = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Find what will break or slow a distributed job, and settings that work.

    It puts no load on the hosts, and changes nothing. Exits with 1 if it finds an error.
    """
    given = dict(locals())
    from ..commands import doctor as job
    from .running import run_job

    run_job("doctor", job.run, given)
