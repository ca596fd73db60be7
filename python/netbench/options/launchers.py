"""Which launcher starts the agents, and what that means for the hosts."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ..errors import UsageError, suggestion
from ..model.targets import SLURM, SSH, HostSpec
from . import values
from .table import Options


def allocated_nodes() -> str | None:
    """Inside a Slurm allocation, its nodes, such as `gpu[01-04],login`."""
    return os.environ.get("SLURM_JOB_NODELIST") if os.environ.get("SLURM_JOB_ID") else None


def with_launcher(options: Options) -> Options:
    """Inside a Slurm allocation of several nodes, those are the hosts unless others are named."""
    launcher, hosts = options.launcher, options.hosts
    left_open = not (hosts or options.log or "launcher" in options.given)
    # Under `srun netbench sweep`, each task is meant to measure its own node.
    is_only_task = os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1"
    allocated: tuple[HostSpec, ...] = ()
    if (left_open and is_only_task) or launcher == SLURM:
        try:
            allocated = values.HOSTS.parse(nodes) if (nodes := allocated_nodes()) else ()
        except UsageError as error:
            if not hosts:
                raise UsageError(f"SLURM_JOB_NODELIST: {error}") from None
        if len(allocated) > 1 or not left_open:
            launcher, hosts = SLURM, hosts or allocated
    if launcher == SSH and "launcher" not in options.given:
        return options
    if launcher != SSH:
        _check_hosts(launcher, hosts, allocated)
    # The rest of a command can hold a password.
    given = {**options.given, "launcher": launcher[0]}
    return replace(options, launcher=launcher, hosts=hosts, given=given)


def _check_hosts(
    launcher: tuple[str, ...], hosts: Sequence[HostSpec], allocated: Sequence[HostSpec]
) -> None:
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
            advice = suggestion(host.name, (node.name for node in allocated))
            raise UsageError(f"--hosts: '{host.name}' is not in this allocation. {advice}")
