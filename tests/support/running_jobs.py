"""Starts jobs that run until the lab shuts down, for testing `watch`."""

import json
import subprocess
import sys

from . import cli, needs
from .jobs import FOLDER
from .scenes import named

LINK = "cx0,speed=1000,mtu=9000"
PROGRAM = FOLDER / "stepping.py"


def _start(lab, host, command, log):
    """Starts the command in the background on a lab host, and returns the path of its log."""
    with open(lab[host].folder / log, "w") as file:
        words = lab.command(["setsid", "--fork", *command], on=host)
        subprocess.run(words, stdin=subprocess.DEVNULL, stdout=file, stderr=file, check=True)
    return lab[host].folder / log


def _wait_until_running(logs, ranks):
    def printed():
        return "".join(log.read_text() for log in logs)

    try:
        cli.wait_until(lambda: printed().count("running") == ranks, 60)
    except AssertionError:
        raise AssertionError(f"the job did not start: {printed()}") from None


def gloo(lab, flags="", per_host=1, link="cx0", port=29500, program=PROGRAM):
    """Starts a Gloo job with torchrun's variables, but without torchrun, which is slow to load."""
    python, ranks = needs.python("torch")[1], per_host * len(lab.hosts)
    shared = f"WORLD_SIZE={ranks} MASTER_ADDR=a MASTER_PORT={port} GLOO_SOCKET_IFNAME={link}"
    command = [*shared.split(), "OMP_NUM_THREADS=1", "HF_TOKEN=hf_not_for_storing", python, program]
    logs = [
        _start(
            lab,
            lab.hosts[rank // per_host].name,
            ["env", f"RANK={rank}", *command, "gloo", *flags.split()],
            f"{port}-{rank}.log",
        )
        for rank in range(ranks)
    ]
    _wait_until_running(logs, ranks)


def open_mpi(lab, flags="", per_host=1, link="cx0", program=PROGRAM):
    folder = needs.environment("openmpi5") / "bin"
    hosts = ",".join(f"{host.name}:{per_host}" for host in lab.hosts)
    words = f"""--allow-run-as-root --host {hosts} --bind-to none --mca pml ob1
        --mca btl self,sm,tcp --mca btl_tcp_if_include {link}"""
    command = [folder / "mpirun", *words.split(), folder / "python", program, "mpi", *flags.split()]
    _wait_until_running([_start(lab, "a", command, "mpi.log")], per_host * len(lab.hosts))


def mlx(lab, flags="", link=1, program=PROGRAM):
    """Starts an MLX job on the link of that number, with mlx.launch's variables.

    mlx.launch itself would keep a CPU busy for each rank, and end the job when one rank dies.
    """
    hostfile = lab["a"].folder / "ring.json"
    ring = [[f"198.18.{link}.{number}:32323"] for number, _ in enumerate(lab.hosts, 1)]
    hostfile.write_text(json.dumps(ring))
    command = [f"MLX_HOSTFILE={hostfile}", needs.python("mlx")[1], program, "mlx", *flags.split()]
    logs = [
        _start(lab, host.name, ["env", f"MLX_RANK={rank}", *command], "mlx.log")
        for rank, host in enumerate(lab.hosts)
    ]
    _wait_until_running(logs, len(logs))


def plain_sockets(lab, flags="", link=1):
    """Starts a server on b and its client on a, on the link of that number."""
    program = [sys.executable, FOLDER / "plain_sockets.py"]
    arguments = [f"198.18.{link}.2", *flags.split()]
    server = _start(lab, "b", [*program, "server", *arguments], "plain.log")
    cli.wait_until(lambda: "listening" in server.read_text(), 60)
    client = _start(lab, "a", [*program, "client", *arguments], "plain.log")
    _wait_until_running([server, client], 2)


def signal_ranks(host, name):
    """Sends the named signal to the job's newest process on the host."""
    pids = [pid for pid, command in host.processes().items() if f"python {PROGRAM}" in command]
    host.sh(f"kill -{name} {max(pids)}")


def watch(lab, *flags, seconds=2):
    return cli.in_lab(lab, "watch", *named(lab), "--duration", f"{seconds}s", *flags)


def pretend_nccl(lab, flags="", variables=""):
    """Starts a test double of a two-rank NCCL job, which has a RAS port."""
    program = [sys.executable, FOLDER / "pretend_nccl.py", *flags.split()]
    settings = ["WORLD_SIZE=2", *variables.split()]
    logs = [
        _start(lab, host, ["env", f"RANK={rank}", *settings, *program], "nccl.log")
        for rank, host in enumerate("ab")
    ]
    _wait_until_running(logs, 2)
