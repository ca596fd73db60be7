from ..options.table import Options, Output


def doctor(options: Options, output: Output) -> int:
    """Find what will break or slow a distributed job, and settings that work.

    It puts no load on the hosts, and changes nothing. Exits with 1 if it finds an error.
    """
    from ..commands.doctor import run
    from .running import make_run

    return make_run("doctor", run, options, output)
