"""`make bench`: checks speed, accuracy and memory against their targets, on an idle machine.

Everything runs inside the lab, so that no other tool can choose an interface of this machine.
"""

import argparse
import sys

from . import (
    comparisons,
    estimates,
    lab_links,
    large_imports,
    large_logs,
    many_hosts,
    page_sizes,
    peers,
    races,
    soft_roce,
    start_up,
    under_load,
    verdicts,
    watching,
)
from .scoreboard import Scoreboard

GROUPS = {
    "races": races.run,
    "accuracy": lab_links.accuracy,
    "sweep": lab_links.sweep_time,
    "allreduce": lab_links.allreduce_on_a_link,
    "rdma": soft_roce.run,
    "hosts": many_hosts.run,
    "start": start_up.run,
    "mpi": lab_links.mpi_on_a_link,
    "memory": lab_links.memory,
    "repeatability": verdicts.repeatability,
    "faults": verdicts.time_to_diagnose,
    "stress": under_load.false_alarms,
    "growth": under_load.growth,
    "watch": watching.cpu_usage,
    "watched": watching.waiting_job,
    "watched-cpu": watching.computing_job,
    "alarms": comparisons.error_rates,
    "history": comparisons.speed,
    "pages": page_sizes.run,
    "logs": large_logs.run,
    "imports": large_imports.run,
    "estimates": estimates.run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--pairs", type=int, default=7, help="interleaved pairs for each race")
    parser.add_argument(
        "--only", default="", help="run only the races or estimates with this in their name"
    )
    parser.add_argument("--iperf3", default="iperf3", help="the path of another build")
    parser.add_argument("--osu-latency", help="its path, built against the system's Open MPI")
    args = parser.parse_args()
    peers.PROGRAMS.update(iperf3=args.iperf3, osu_latency=args.osu_latency)
    board = Scoreboard()
    for group in args.groups or GROUPS:
        GROUPS[group](board, args)
    print(f"{board.missed} of {board.checked} targets missed")
    return 1 if board.missed else 0


sys.exit(main())
