"""The `docker run` command, which gives a container the host's network and devices."""

from ....model.inventory import Host
from .spec import MPI_PREFIXES, LaunchSpec, Lines, command_line


def docker(job: LaunchSpec) -> Lines:
    # Unlimited locked memory and a 64 MiB stack, as NVIDIA recommends for its containers.
    limits = "--ulimit", "memlock=-1", "--ulimit", "stack=67108864"
    devices = ["--device", "/dev/infiniband"] if job.links and job.links.rdma else []

    def words(host: Host) -> list[str]:
        gpus = ["--gpus", "all"] if host.gpus or host.has_gpu else []
        variables = job.variables(host, "NCCL_", "GLOO_", *MPI_PREFIXES).items()
        passed = [word for name, value in variables for word in ("-e", f"{name}={value}")]
        return ["run", *gpus, "--network", "host", "--ipc", "host", *devices, *limits, *passed]

    return {host.name: command_line(host, {}, "docker", *words(host)) for host in job.hosts}
