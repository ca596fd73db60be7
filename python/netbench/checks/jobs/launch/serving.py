"""Launch commands for engines that serve one model from several hosts."""

from .spec import TORCH_PREFIXES, LaunchSpec, Lines, command_line

RAY_PORT = 6379


def ray(job: LaunchSpec) -> Lines:
    """Returns `ray start` commands, whose variables the Ray workers inherit.

    Without `VLLM_HOST_IP`, vLLM would advertise the address of the default route.
    """
    head, joining = ["--head", "--port", RAY_PORT], ["--address", job.endpoint(RAY_PORT)]
    return {
        host.name: command_line(
            host,
            job.variables(host, *TORCH_PREFIXES) | {"VLLM_HOST_IP": job.addresses[host.name]},
            "ray",
            *("start", *(head if host is job.first else joining)),
            *("--node-ip-address", job.addresses[host.name]),
        )
        for host in job.hosts
    }


def vllm(job: LaunchSpec) -> Lines:
    """Returns the `vllm serve` command, with NCCL variables that differ between hosts unset.

    vLLM copies its own NCCL variables to the workers, overwriting theirs.
    """
    differing = job.split_variables("NCCL_")[1][job.first.name]
    variables = {
        name: value
        for name, value in job.variables(job.first, *TORCH_PREFIXES).items()
        if name not in differing
    }
    sizes = "--tensor-parallel-size", job.per_host, "--pipeline-parallel-size", len(job.hosts)
    serve = "serve", *sizes, "--distributed-executor-backend", "ray"
    variables["VLLM_HOST_IP"] = job.master
    if not differing:
        return {job.first.name: command_line(job.first, variables, "vllm", *serve)}
    unset = [word for name in differing for word in ("-u", name)]
    command = job.first.launchers.commands.get("vllm", "vllm")
    return {job.first.name: command_line(job.first, variables, "env", *unset, command, *serve)}
