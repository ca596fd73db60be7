from . import flags


def sweep(
    hosts: flags.Hosts = None,
    hostfile: flags.Hostfile = None,
    pairs: flags.Pairs = None,
    iface: flags.Iface = None,
    transport: flags.Transport = None,
    pattern: flags.Pattern = None,
    sizes: flags.Sizes = None,
    streams: flags.Streams = None,
    mode: flags.Mode = None,
    ranks: flags.Ranks = None,
    dtype: flags.Dtype = None,
    device: flags.Device = None,
    mpi_arg: flags.MpiArg = None,
    expect: flags.Expect = None,
    min: flags.Min = None,
    time: flags.Time = None,
    launcher: flags.Launcher = None,
    python: flags.Python = None,
    shell_init: flags.ShellInit = None,
    config: flags.Config = None,
    name: flags.Name = None,
    out: flags.Out = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Measure latency and bandwidth by transport, interface and size.

    With no hosts, it measures this machine over loopback and shared memory.
    """
    given = dict(locals())
    from ..commands import sweep as job
    from .running import run_job

    run_job("sweep", job.run, given)
