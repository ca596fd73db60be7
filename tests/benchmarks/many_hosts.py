"""Time and the controller's memory, on many lab hosts and on a thousand simulated ones."""

import subprocess
import sys
import time

from support import cli
from support.lab import Lab

# The controller's own peak, which leaves out the ssh processes that it starts.
WITH_PEAK = """
import atexit, resource, sys
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
atexit.register(lambda: print(peak(), file=sys.stderr))
"""
COMMAND = WITH_PEAK + "import runpy; runpy.run_module('netbench', run_name='__main__')"
SIMULATION = (
    WITH_PEAK
    + """
from rich.console import Console
from netbench.options.parsing import parse_options
from netbench.plan.series import plan_series
from netbench.report.html import page
from netbench.report.terminal import summary
from netbench import store
from support import simulation
hosts = simulation.rack(1024)
plan_series(parse_options({}), hosts, simulation.cabling(hosts)[0])
run = simulation.verified(hosts, lambda link: 0.5 if "node0700" in link.interfaces else 1)
assert simulation.alarms(run) == [("slow-host", "node0700")]
store.encode(run), page.render(run), summary.show(run, Console())
"""
)


def run(board, _):
    for count, limit in ((6, None), (24, 60), (60, None)):
        with Lab("lan0,speed=100", hosts=count) as lab:
            lab["switch"].sh(lab.links[1].shaper("l1h5", 50))
            lab["e"].sh(lab.links[1].shaper("lan0", 50))
            flags = (
                "--hosts",
                ",".join(host.name for host in lab.hosts),
                "--iface",
                "lan0",
                "--json",
            )
            start = time.monotonic()
            outcome = cli.finish(
                cli.start(lab.command([sys.executable, "-c", COMMAND, "verify", *flags]))
            )
            seconds = time.monotonic() - start
        board.check(
            f"verifying {count} hosts, one of them slow",
            f"{seconds:.0f} s, {_megabytes(outcome.stderr):.0f} MB, {outcome.alarms()}",
            "only that host" + f", {limit} s" * bool(limit),
            outcome.alarms() == [("slow-host", "e")] and seconds <= (limit or seconds),
        )
    start = time.monotonic()
    done = subprocess.run([sys.executable, "-c", SIMULATION], capture_output=True, text=True)
    seconds = time.monotonic() - start
    assert done.returncode == 0, done.stderr
    board.check(
        "planning, judging and reporting 1,024 simulated hosts",
        f"{seconds:.1f} s, {_megabytes(done.stderr):.0f} MB",
        "10 s, 1,000 MB",
        seconds <= 10 and _megabytes(done.stderr) <= 1000,
    )


def _megabytes(stderr):
    return int(stderr.split()[-1]) / 1e6
