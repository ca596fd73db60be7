"""Launch commands for PyTorch jobs: torchrun, DeepSpeed and Accelerate."""

from ....plan.steering import Variables
from ...bursts import STORE_PORT
from .spec import (
    TORCH_PREFIXES,
    LaunchSpec,
    Lines,
    command_line,
    command_line_with_file,
    file_path,
    long_options,
)

C10D_PORT = 29400
HOSTFILE = "netbench.hostfile"


def torch_store_variables(job: LaunchSpec) -> Variables:
    return {"MASTER_ADDR": job.master, "MASTER_PORT": str(STORE_PORT)} if job.links else {}


def torchrun_flags(job: LaunchSpec, **more: object) -> list[object]:
    given = {"nnodes": len(job.hosts), "nproc_per_node": job.per_host, **more}
    return long_options(**{name.replace("_", "-"): value for name, value in given.items()})


def torchrun(job: LaunchSpec) -> Lines:
    """Returns torchrun commands with `--master-addr`, since torchrun ignores `MASTER_ADDR`."""
    return {
        host.name: command_line(
            host,
            job.variables(host, *TORCH_PREFIXES),
            "torchrun",
            *torchrun_flags(job, node_rank=rank, master_addr=job.master, master_port=STORE_PORT),
        )
        for rank, host in enumerate(job.hosts)
    }


def torchrun_c10d(job: LaunchSpec) -> Lines:
    """Returns torchrun commands that use the c10d rendezvous.

    torchrun recognises the rendezvous host only by resolving its own hostname, and crashes if that
    fails. `is_host` makes the lookup unnecessary.
    """
    rendezvous = {
        "rdzv_backend": "c10d",
        "rdzv_id": "job",
        "rdzv_endpoint": job.endpoint(C10D_PORT),
    }
    return {
        host.name: command_line(
            host,
            job.variables(host, *TORCH_PREFIXES),
            "torchrun",
            *torchrun_flags(job, **rendezvous, local_addr=job.addresses[host.name]),
            *("--rdzv-conf", f"is_host={int(host is job.first)}"),
        )
        for host in job.hosts
    }


def deepspeed(job: LaunchSpec) -> Lines:
    """Returns a command for each host, which avoids pdsh and keeps each host's variables apart."""
    slots = [f"{address} slots={job.per_host}" for address in job.addresses.values()]
    path = file_path(job.first, HOSTFILE)
    rendezvous = long_options(hostfile=path, master_addr=job.master, master_port=STORE_PORT)
    return {
        host.name: command_line_with_file(
            host,
            path,
            slots,
            job.variables(host, *TORCH_PREFIXES),
            *map(str, ("deepspeed", *rendezvous, "--no_ssh", "--node_rank", rank)),
        )
        for rank, host in enumerate(job.hosts)
    }


def accelerate(job: LaunchSpec) -> Lines:
    sizes = long_options(num_machines=len(job.hosts), num_processes=len(job.hosts) * job.per_host)
    rendezvous = long_options(main_process_ip=job.master, main_process_port=STORE_PORT)
    return {
        host.name: command_line(
            host,
            job.variables(host, *TORCH_PREFIXES),
            "accelerate",
            *("launch", "--multi_gpu", *sizes, "--machine_rank", rank, *rendezvous),
        )
        for rank, host in enumerate(job.hosts)
    }
