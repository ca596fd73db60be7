from ..options.table import Options, Output


def verify(options: Options, output: Output) -> int:
    """Check that every link reaches full bandwidth, in each direction.

    Exits with 0 if all pass, 1 if any fails, and 3 if one cannot be judged.
    """
    from ..commands.verify import run
    from .running import make_run

    return make_run("verify", run, options, output)
