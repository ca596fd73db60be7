"""Whole commands between two lab hosts."""

import contextlib
import select
import time
from pathlib import Path

from netbench import units
from support import cli
from support.lab import DOCKER0, Lab, first_child

FAST_LINK = "qsfp0,speed=2500,mtu=9000"
SWEEP = ("sweep", "--hosts", "a,b", "--transport", "tcp", "--json")
SYSTEM_MPI = ("--python", Path(__file__).parents[2] / "build/envs/system-mpi/bin/python")
KNOWN_RATES = {"mgmt0": 1e9 * 1448 / 1538, "qsfp0": 2.5e9 * 8948 / 9038}


def timed(lab, *args):
    start = time.monotonic()
    outcome = cli.in_lab(lab, *args)
    return outcome, time.monotonic() - start


def accuracy(board, _):
    with Lab(FAST_LINK) as lab:
        outcome, seconds = timed(lab, *SWEEP)
    board.check("TCP sweep of two links", f"{seconds:.1f} s", "30 s", seconds <= 30)
    for interface, known in KNOWN_RATES.items():
        for link in outcome.links(interface):
            error = link["bits_per_s"] / known - 1
            name = f"error on {interface}, {link['from']} to {link['to']}"
            board.check(
                name,
                f"{units.bit_rate(link['bits_per_s'])}, {error:+.2%}",
                "1%",
                abs(error) <= 0.01,
            )


def mpi_on_a_link(board, _):
    with Lab(FAST_LINK) as lab:
        for host in lab.hosts:
            host.sh(DOCKER0)
        flags = (
            "--hosts",
            "a,b",
            "--iface",
            "qsfp0",
            "--transport",
            "mpi-tcp",
            "--pattern",
            "stream",
        )
        outcome, _ = timed(
            lab, "sweep", *SYSTEM_MPI, *flags, "--sizes", "4M", "--time", "1s", "--json"
        )
    share = outcome.run["series"][0]["points"][0]["bits_per_s"] / KNOWN_RATES["qsfp0"]
    board.check(
        "mpi-tcp on a link, docker0 on both hosts",
        f"{share:.1%} of the ceiling",
        "90%",
        share >= 0.9,
    )


def memory(board, _):
    """Peak resident memory. The agent's is the sum over its processes, with 4 MiB of buffers."""
    peaks = {}
    with Lab(FAST_LINK) as lab:
        process = cli.start_in(lab, *SWEEP, "--sizes", "8:1M")
        time.sleep(0.2)
        controller = first_child(process.pid)
        on_b = Path(f"/proc/{lab['b'].pid}/root/proc")
        # The run is printed last, after the report has been drawn.
        finished = False
        while not finished:
            finished = bool(select.select([process.stdout], [], [], 0.1)[0])
            agent = sum(_peak(on_b / str(pid)) for pid in cli.agent_processes(lab["b"]))
            for name, size in {
                "controller": _peak(Path(f"/proc/{controller}")),
                "agent": agent,
            }.items():
                peaks[name] = max(size, peaks.get(name, 0))
        cli.finish(process)
    for name, limit in {"controller": 200e6, "agent": 60e6}.items():
        board.check(
            f"{name}'s memory",
            f"{peaks[name] / 1e6:.0f} MB",
            f"{limit / 1e6:.0f} MB",
            peaks[name] <= limit,
        )


def _peak(process):
    with contextlib.suppress(OSError, IndexError):
        return int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return 0
