"""The `setup` command. Its docstring is its `--help` text."""

from ..features.setup.options import SetupOptions
from .output import Output


def setup(options: SetupOptions, output: Output) -> int:
    """Give newly cabled interfaces IP addresses and an MTU that last through a reboot.

    By itself it changes nothing and needs no root: it prints the cabling and a plan, and exits with
    1 if that cannot be applied. With --apply it exits as verify does, or with 3 after a rollback.

    Examples:
      netbench setup --hosts a,b
      netbench setup --hosts a,b --apply
      netbench setup --hosts a,b --undo
    """
    from .setup_session import run_setup

    return run_setup(options, output)
