from ..options.table import Options, Output


def sweep(options: Options, output: Output) -> int:
    """Measure latency and bandwidth by transport, interface and size.

    With no hosts, it measures this machine over loopback and shared memory.
    """
    from ..commands.sweep import run
    from .running import make_run

    return make_run("sweep", run, options, output)
