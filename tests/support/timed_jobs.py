"""Times real Gloo jobs in a lab, to check estimates against."""

from typing import NamedTuple

from . import jobs, needs


class Step(NamedTuple):
    seconds: float
    compute: float


def time_step(lab, link, *args):
    """Runs timed_steps.py on every host, over that link, and returns the slowest rank's step."""
    python = needs.environment("torch") / "bin/python"
    variables = f"OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME={link} MASTER_ADDR=a MASTER_PORT=29500"
    lines = {
        host.name: f"{variables} WORLD_SIZE={len(lab.hosts)} RANK={rank} {python}"
        for rank, host in enumerate(lab.hosts)
    }
    program = " ".join(map(str, (jobs.FOLDER / "timed_steps.py", *args)))
    outcomes = jobs.run_lines(lab, lines, program)
    return max(Step(*map(float, outcome.stdout.split())) for outcome in outcomes)
