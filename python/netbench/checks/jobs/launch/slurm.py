"""The srun commands, which start a job through Slurm."""

import re
import shlex

from ....model.inventory import Host
from ....plan.steering import Variables
from ...bursts import STORE_PORT
from .mpi import DEFAULT_MPI
from .pytorch import torch_store_variables, torchrun_flags
from .spec import (
    MPI_PREFIXES,
    TORCH_PREFIXES,
    LaunchSpec,
    Lines,
    command_line,
    on_each_host,
)


def _in_slurm_order(job: LaunchSpec) -> LaunchSpec:
    """Returns the job with its hosts in Slurm's order, so that the master address is rank 0's."""

    # Zero-padding makes numbers sort by value, so that node2 comes before node10.
    def natural_key(index: int) -> list[str]:
        return [part.zfill(20) for part in re.split(r"(\d+)", _slurm_node(job.hosts[index]))]

    order = sorted(range(len(job.hosts)), key=natural_key)
    return LaunchSpec(
        [job.hosts[index] for index in order], job.links and job.links.reordered(order)
    )


def _slurm_node(host: Host) -> str:
    return host.launchers.slurm_node or host.hostname.partition(".")[0]


def _srun(
    job: LaunchSpec, submit_host: Host, tasks: int, variables: Variables, *words: object
) -> Lines:
    nodes = ",".join(map(_slurm_node, job.hosts))
    gpus = ["--gpus-per-node", job.per_host] if job.first.gpus else []
    flags = "-N", len(job.hosts), "--nodelist", nodes, "--ntasks-per-node", tasks, *gpus
    return {
        submit_host.name: command_line(
            submit_host, variables, "srun", *flags, "--export=ALL", *words
        )
    }


def srun_obstacle(job: LaunchSpec) -> str | None:
    if not job.first.container:
        return None
    return "srun starts its tasks on the hosts themselves, outside the containers."


def srun(given: LaunchSpec) -> Lines:
    job, launchers = _in_slurm_order(given), given.first.launchers
    common, specific = job.split_variables(
        *TORCH_PREFIXES, *MPI_PREFIXES, "OMPI_MCA_btl", "OMPI_MCA_pml"
    )
    plugin = "pmix" if (launchers.mpi or DEFAULT_MPI).is_open_mpi else "pmi2"
    # srun rejects an MPI plugin that it was not built with, even for a job that does not use MPI.
    mpi = (
        [f"--mpi={plugin}"]
        if plugin in launchers.srun_plugins or "srun" not in launchers.commands
        else []
    )
    words = *mpi, *on_each_host(job.hosts, specific)
    return _srun(job, given.first, job.per_host, common | torch_store_variables(job), *words)


def srun_torchrun(given: LaunchSpec) -> Lines:
    job = _in_slurm_order(given)
    common, specific = job.split_variables(*TORCH_PREFIXES)
    flags = torchrun_flags(job, master_addr=job.master, master_port=STORE_PORT)
    launch = shlex.join(
        [job.first.launchers.commands.get("torchrun", "torchrun"), *map(str, flags)]
    )
    task = "sh", "-c", f'exec {launch} --node-rank $SLURM_NODEID "$@"', "sh"
    return _srun(job, given.first, 1, common, *on_each_host(job.hosts, specific), *task)
