"""netbench against its peers, in interleaved pairs. A ratio above 1 is netbench's advantage."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from netbench import units
from support import cli
from support.lab import Lab

from . import peers
from .lab_links import SYSTEM_MPI

LARGE = 4 << 20


@dataclass
class Race:
    name: str
    ours: Callable
    theirs: dict[str, Callable]
    is_time: bool = False
    target: float = 0.95


def points(lab, transport, pattern, sizes, *flags):
    command = ("--transport", transport, "--pattern", pattern, "--sizes", sizes, "--time", "1s")
    outcome = cli.in_lab(lab, "sweep", *command, *flags, "--json")
    assert outcome.status == 0, outcome.stderr
    return [point for series in outcome.run["series"] for point in series["points"]]


def rate(transport, sizes, *flags):
    return lambda lab: max(p["bits_per_s"] for p in points(lab, transport, "stream", sizes, *flags))


def latency(transport, *flags):
    # The mean, as the peers report it, and not the lower median that the summary shows.
    return lambda lab: points(lab, transport, "pingpong", "8", *flags)[0]["seconds"]["mean"]


def best_iperf3(*flags):
    return lambda lab: max(peers.iperf3(lab, "-l", size, *flags) for size in ("128K", "1M"))


RACES = [
    Race("one TCP stream, copy", rate("tcp", "128K,1M"), {"iperf3": best_iperf3()}),
    Race(
        "one TCP stream, zerocopy",
        rate("tcp", "128K,1M", "--mode", "zerocopy"),
        {"iperf3 -Z": best_iperf3("-Z")},
    ),
    Race(
        "TCP latency, 8 B",
        latency("tcp"),
        {
            "NetPIPE": lambda lab: peers.netpipe(lab, "tcp", 8),
            "UCX": lambda lab: peers.ucx_latency(lab, "tcp"),
        },
        is_time=True,
    ),
    Race(
        "shared-memory latency, 8 B",
        latency("shm"),
        {
            "NetPIPE": lambda lab: peers.netpipe(lab, "vader", 8),
            "UCX": lambda lab: peers.ucx_latency(lab, "sm"),
        },
        is_time=True,
    ),
    Race(
        "mpi-vader latency, 8 B",
        latency("mpi-vader", *SYSTEM_MPI),
        {"NetPIPE": lambda lab: peers.netpipe(lab, "vader", 8)},
        is_time=True,
        target=0.91,
    ),
    Race(
        "local bandwidth, 4 MiB",
        rate("shm,cma", LARGE),
        {
            "NetPIPE": lambda lab: LARGE * 8 / peers.netpipe(lab, "vader", LARGE, "-s"),
            "UCX": lambda lab: peers.ucx_bandwidth(lab, LARGE),
        },
    ),
]


def run(board, args):
    with Lab(hosts=1) as lab:
        for race in RACES:
            if args.only in race.name:
                _race(board, lab, race, args.pairs)


def _race(board, lab, race, pairs):
    runners = {"netbench": race.ours, **race.theirs}
    figures = {name: [] for name in runners}
    for pair in range(pairs):
        for name in list(runners)[:: -1 if pair % 2 else 1]:
            figures[name].append(runners[name](lab))
    ratios = {
        peer: [
            theirs / ours if race.is_time else ours / theirs
            for ours, theirs in zip(figures["netbench"], figures[peer], strict=True)
        ]
        for peer in race.theirs
    }
    best = min(ratios, key=lambda peer: statistics.median(ratios[peer]))
    median = statistics.median(ratios[best])
    spread = f"{min(ratios[best]):.2f} to {max(ratios[best]):.2f}"
    board.check(
        race.name, f"{median:.2f}× {best} ({spread})", f"{race.target}×", median >= race.target
    )
    write = units.duration if race.is_time else units.bit_rate
    board.note(
        ", ".join(f"{name} {write(statistics.median(own))}" for name, own in figures.items())
    )
