"""Which launcher starts the agents, and what that means for the hosts."""

import os
from collections.abc import Sequence

from ..errors import UsageError, suggestion
from .hosts import HostSpec

SSH: tuple[str, ...] = ("ssh",)
SLURM: tuple[str, ...] = ("slurm",)
HOST = "{host}"


def parse_launcher(words: tuple[str, ...]) -> tuple[str, ...]:
    if words in (SSH, SLURM) or any(HOST in word for word in words[1:]):
        return words
    if len(words) == 1:
        choices = ["ssh", "slurm", f"'CMD {HOST}'"]
        raise UsageError(f"there is no launcher '{words[0]}'. {suggestion(words[0], choices)}")
    raise UsageError(f"a command needs {HOST} among its arguments, as in 'docker exec -i {HOST}'.")


def allocated_nodes() -> str | None:
    """Inside a Slurm allocation, its nodes, such as `gpu[01-04],login`."""
    return os.environ.get("SLURM_JOB_NODELIST") if os.environ.get("SLURM_JOB_ID") else None


def is_one_of_many_tasks() -> bool:
    """Under `srun netbench sweep`, each task is meant to measure its own node."""
    return os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"


def check_hosts(
    launcher: tuple[str, ...], hosts: Sequence[HostSpec], allocated: Sequence[HostSpec]
) -> None:
    if launcher == SSH:
        return
    if not hosts:
        where = ", or run netbench inside an allocation (salloc)" if launcher == SLURM else ""
        raise UsageError(f"--launcher: name the hosts with --hosts{where}.")
    inside = set(allocated)
    for host in hosts:
        if host.user or host.port:
            raise UsageError(
                f"--launcher: only ssh takes a user or a port. Call the host '{host.address}'."
            )
        if launcher == SLURM and inside and host not in inside:
            raise UsageError(
                f"--hosts: '{host.name}' is not in this allocation. "
                + suggestion(host.name, (node.name for node in allocated))
            )
