"""The `docker run` command, which gives a container the host's network and devices."""

from ....model.inventory import Host
from ... import shell_syntax
from ...container_commands import job_flags
from .spec import MPI_PREFIXES, LaunchSpec, Lines, program_path, variable_flags

# A 64 MiB stack, as NVIDIA recommends for its containers.
LARGE_STACK = "--ulimit", "stack=67108864"


def docker(job: LaunchSpec) -> Lines:
    """Returns commands for the hosts themselves, even if containers were tested."""

    def line(host: Host) -> str:
        engine = [program_path(host, "docker")]
        if container := host.container:
            engine = [*(["sudo"] if container.needs_sudo else []), container.engine]
        flags = job_flags(host, uses_rdma=bool(job.links and job.links.rdma))
        variables = variable_flags(job.variables(host, "NCCL_", "GLOO_", *MPI_PREFIXES))
        words = [*engine, "run", *flags, *LARGE_STACK, *variables]
        return shell_syntax.of(host.shell).command({}, words)

    return {host.name: line(host) for host in job.hosts}
