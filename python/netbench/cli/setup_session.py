"""Runs `setup` at a terminal: shows the plan, asks the user, and then runs `verify`."""

import getpass
import json
import sys
from collections.abc import Iterable, Sequence

from .. import store
from ..checks import labels
from ..errors import NetbenchError, UsageError
from ..features.setup import command, export, view
from ..features.setup.options import SetupOptions
from ..features.setup.plan import Plan
from ..features.verify.options import VerifyOptions
from ..grouping import grouped
from ..model.targets import Selector
from ..report.blocks import Block
from ..report.terminal import render
from .output import Output
from .progress import PlainProgress
from .running import run_and_show
from .streams import console


class TerminalUser:
    def __init__(self, options: SetupOptions, output: Output) -> None:
        self._has_agreed, self._output = options.yes, output
        self._has_terminal = bool(sys.stdin) and sys.stdin.isatty()

    def show(self, blocks: Iterable[Block]) -> None:
        render.show(list(blocks), console(stderr=self._output.json), self._output.verbose)

    def confirm(self, question: str) -> None:
        if self._has_agreed:
            return
        if not self._has_terminal:
            raise UsageError("There is no terminal to confirm this on. In a script, add --yes.")
        print(f"\n{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise NetbenchError("Cancelled.")

    def ask_password(self, hosts: Sequence[str], is_retry: bool) -> str | None:
        if not self._has_terminal:
            return None
        retry = "That password was not accepted. " if is_retry else ""
        try:
            return getpass.getpass(f"{retry}Password for sudo on {labels.all_host_names(hosts)}: ")
        except EOFError:
            raise NetbenchError("Cancelled.") from None


def run_setup(options: SetupOptions, output: Output) -> int:
    user = TerminalUser(options, output)
    result = command.run(options, user, PlainProgress())
    status, verified = result.exit_status, None
    if result.plan and result.is_ready:
        user.show([view.BLANK])
        run, status = run_and_show("verify", _verify_options(options, result.plan), output)
        verified = json.loads(store.encode(run))
        user.show(view.next_step(options, has_passed=not status))
    if output.json:
        print(json.dumps({**export.as_json(result), "verify": verified}, indent=2))
    return status


def _verify_options(options: SetupOptions, plan: Plan) -> VerifyOptions:
    """Returns the options that test the plan's links, and leave the management network idle."""
    names = grouped(nic.key for nic in plan.cabling.nics)
    if len({frozenset(each) for each in names.values()}) == 1:
        selectors = [Selector(None, name) for name in next(iter(names.values()))]
    else:
        selectors = [Selector(*nic.key) for nic in plan.cabling.nics]
    given = {name: value for name, value in options.given.items() if name in view.HOST_OPTIONS}
    given["iface"] = ",".join(":".join(filter(None, (each.host, each.glob))) for each in selectors)
    return VerifyOptions(
        hosts=options.hosts,
        launcher=options.launcher,
        python=options.python,
        shell_init=options.shell_init,
        ports=options.ports,
        iface=tuple(selectors),
        given=given,
    )
