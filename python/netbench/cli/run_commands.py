"""The commands that produce a run. Each docstring is that command's `--help` text."""

from pathlib import Path
from typing import Annotated

import typer

from ..features.doctor.options import DoctorOptions
from ..features.importers.options import ImportOptions
from ..features.stress.options import StressOptions
from ..features.sweep.options import SweepOptions
from ..features.verify.options import VerifyOptions
from ..features.watch.options import WatchOptions
from .output import Output

Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="The tool's output, or - for standard input."),
]


def sweep(options: SweepOptions, output: Output) -> int:
    """Measure latency and bandwidth by transport, interface and message size.

    With no hosts, it measures this machine over loopback and shared memory.

    Examples:
      netbench sweep --hosts a,b
      netbench sweep --hosts a,b --transport tcp --sizes 8:1M --by-size
      netbench sweep --hosts a,b --pattern allreduce --dtype bf16
    """
    from .running import make_run

    return make_run("sweep", options, output)


def verify(options: VerifyOptions, output: Output) -> int:
    """Check that every link reaches full bandwidth, in each direction.

    Exits with 0 if all pass, 1 if any fails, and 3 if one is inconclusive.

    Examples:
      netbench verify --hosts a,b
      netbench verify --hosts 'node[01-16]' --expect 200G
      netbench verify --hosts a,b --duration 30m
    """
    from .running import make_run

    return make_run("verify", options, output)


def stress(options: StressOptions, output: Output) -> int:
    """Test the network under load, as when many hosts send at once.

    It looks for queueing delay (latency under load), incast (many hosts overloading one receiver),
    oversubscription (switches that cannot carry every host at full rate: the bisection scenario)
    and bad paths (one faulty cable or route among parallel ones).

    Exits with 0 if all pass, 1 if a link or a scenario fails, and 3 if one is inconclusive.

    Examples:
      netbench stress --hosts a,b,c
      netbench stress --hosts a,b --scenario latency
    """
    from .running import make_run

    return make_run("stress", options, output)


def watch(options: WatchOptions, output: Output) -> int:
    """Find what is slowing a running job: the network, one host, or the program.

    The job needs no restart, and no load is added to its links. Exits with 1 if it finds an
    error, and 3 if it finds no job.

    Examples:
      netbench watch --hosts a,b
      netbench watch --hosts a,b,c --match train.py --duration 2m
    """
    from .running import make_run

    return make_run("watch", options, output)


def doctor(options: DoctorOptions, output: Output) -> int:
    """Find what will break or slow a distributed job, and print launch commands that work.

    It changes nothing. Apart from short copies between a host's idle GPUs, it puts load on the
    hosts only with --try. Exits with 1 if it finds an error.

    Examples:
      netbench doctor --hosts a,b
      netbench doctor --hosts a,b --for torchrun --try
      netbench doctor --log slurm-1234.out
    """
    from .running import make_run

    return make_run("doctor", options, output)


def import_(options: ImportOptions, output: Output, files: Files) -> int:
    """Convert another benchmark's output to a run. Exits with 1 if it is slower than --expect.

    It reads iperf3, iperf 2, nccl-tests, rccl-tests, perftest, qperf, ucx_perftest, OSU, the
    Intel MPI Benchmarks, nvbandwidth and p2pBandwidthLatencyTest.

    Examples:
      netbench import iperf3.json --expect 10G
      netbench import all_reduce_perf.log --by-size
    """
    from .running import make_run

    return make_run("import", options, output, files)
