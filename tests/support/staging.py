"""A real sweep in a lab of its own, with one series finished and the next under way."""

import contextlib
import json
import os
import pty
import re
import select
import subprocess
import threading
import time
from pathlib import Path

from . import cli
from .lab import first_child

# allgather rounds these sizes down to one, so it is brief. pingpong then takes them all.
PATTERNS = ("--pattern", "allgather,pingpong", "--time", "150ms")
FIRST_SIZE = 32


class Sweep:
    """The controller is on a. Its progress goes to a terminal, which shows when to strike."""

    def __init__(self, lab, flags, sizes):
        self.lab = lab
        listed = ",".join(map(str, range(FIRST_SIZE, FIRST_SIZE + sizes)))
        spare = lab["a"].folder / "spare"
        spare.mkdir()
        environment = ("env", "TERM=xterm", "COLUMNS=200", f"TMPDIR={spare}")
        sweep = ("sweep", *flags, *PATTERNS, "--sizes", listed, "--out", "run.json")
        self._terminal, far_end = pty.openpty()
        self.process = subprocess.Popen(
            lab.command([*environment, cli.NETBENCH, *sweep]),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=far_end,
            text=True,
        )
        os.close(far_end)
        self._shown = b""
        self._reader = threading.Thread(target=self._read_terminal, daemon=True)
        self._reader.start()

    def _read_terminal(self):
        with contextlib.suppress(OSError):
            while select.select([self._terminal], [], [], 120)[0]:
                self._shown += os.read(self._terminal, 1 << 16)
        os.close(self._terminal)

    def await_second_series(self):
        def has_begun():
            assert self.process.poll() is None, self.process.stdout.read()
            return re.search(rb"pingpong: round \d", self._shown)

        cli.wait_until(has_begun, seconds=90)

    @property
    def controller(self):
        """Its process id outside the lab."""
        return first_child(self.process.pid)

    def finish(self, seconds):
        try:
            stdout, _ = self.process.communicate(timeout=seconds)
        finally:
            self.process.kill()
        complaints = "Traceback" if b"Traceback" in self._shown else ""
        return cli.Outcome(self.process.returncode, stdout, complaints)

    def stored(self, path="run.json"):
        """A run's file, as host a sees it."""
        a = self.lab["a"]
        return json.loads(Path(f"/proc/{a.pid}/root{a.home / path}").read_text())


def netbench_processes(host):
    """The agent and its surveyor, then the workers, and last the ranks that mpirun started."""
    commands = host.processes()
    forked = [pid for pid in sorted(commands) if "@netbench@" in commands[pid]]
    launched = [pid for pid in sorted(commands) if "import join" in commands[pid]]
    return forked + launched


def sleep_until(moment):
    time.sleep(max(0, moment - time.monotonic()))
