"""Launch commands for engines that serve one model from several hosts."""

import math

from ....model.inventory import Host
from ... import labels
from .spec import TORCH_PREFIXES, LaunchSpec, Lines, command_line

RAY_PORT, SGLANG_STORE_PORT, LLAMA_RPC_PORT, LLAMA_API_PORT = 6379, 20000, 50052, 8080
# The APIs need no password. vLLM's listens on all addresses by default, and so does llama.cpp's in
# its container images, which set LLAMA_ARG_HOST.
LOOPBACK = "127.0.0.1"
LOCAL_API = "--host", LOOPBACK
# Most large models have a multiple of this many attention heads.
COMMON_HEAD_COUNT = 32
# More layers than any model has. Older versions of llama.cpp offload none by default.
ALL_LAYERS = 999


def _api_note(port: int) -> str:
    return (
        f"The API will be at http://{LOOPBACK}:{port} on the first host. To serve other machines, "
        "change --host."
    )


_SIZES_NOTE = (
    "The tensor-parallel size must divide the number of attention heads in the model. If it does "
    "not, lower it and raise the pipeline-parallel size by the same factor."
)
# Neither PyTorch's TCP store nor Ray has an option for the address to listen on.
_PORTS_NOTE = (
    "Some internal ports are always open on all addresses, so keep untrusted networks out with a "
    "firewall."
)
VLLM_NOTES = _api_note(8000), _PORTS_NOTE, _SIZES_NOTE
SGLANG_NOTES = _api_note(30000), _PORTS_NOTE, _SIZES_NOTE
RAY_NOTES = (
    "A recent Ray does not start without a token. Run 'ray get-auth-token --generate' on the first "
    "host, and copy ~/.ray/auth_token to the others.",
)
LLAMA_NOTES = (
    _api_note(LLAMA_API_PORT),
    "Build llama.cpp with -DGGML_RPC=ON. Older versions name ggml-rpc-server rpc-server.",
    "An RPC server has no authentication, so run it only on a network that you trust.",
)


def _parallel_sizes(job: LaunchSpec) -> tuple[object, ...]:
    """Returns the options that divide a model between the GPUs, for vLLM and SGLang.

    Tensor parallelism makes two allreduces in every layer, so it spans hosts only over RDMA. Its
    size must divide the attention heads, whereas a pipeline may have any number of stages.
    """
    gpus = job.per_host * len(job.hosts)
    spans_hosts = job.links and job.links.rdma and COMMON_HEAD_COUNT % gpus == 0
    tensor = gpus if spans_hosts else math.gcd(job.per_host, COMMON_HEAD_COUNT)
    return "--tensor-parallel-size", tensor, "--pipeline-parallel-size", gpus // tensor


def _variables(job: LaunchSpec, host: Host, address_variable: str) -> dict[str, str]:
    """Returns a host's variables, with the one that tells the engine which address to advertise.

    Without it, the engine would advertise the address of the default route.
    """
    return job.variables(host, *TORCH_PREFIXES) | {address_variable: job.addresses[host.name]}


def some_hosts_lack_gpus(job: LaunchSpec) -> str | None:
    without = [host.name for host in job.hosts if not (host.gpus or host.has_gpu)]
    if len(without) in (0, len(job.hosts)):
        return None
    return (
        f"it cannot mix hosts with and without GPUs, and none was found on "
        f"{labels.all_host_names(without)}. Name only the hosts that have a GPU."
    )


def link_lacks_ipv4(job: LaunchSpec) -> str | None:
    if not job.links or not (link := job.links.sockets[0]).is_ipv6:
        return None
    return (
        f"it supports only IPv4, and {labels.interface_names(link.hosts, link.interfaces)} joins "
        "the hosts by IPv6. Give that link IPv4 addresses, or choose another with --iface."
    )


def container_is_temporary(job: LaunchSpec) -> str | None:
    if not (job.first.container and job.first.container.temporary):
        return None
    return (
        "Ray and its job need one container that keeps running. Start one on each host with the "
        "line of --for docker, and name it with --container."
    )


def vllm(job: LaunchSpec) -> Lines:
    """Returns a `vllm serve` command for each host. Only the first host serves the API."""
    return {
        host.name: command_line(
            host,
            _variables(job, host, "VLLM_HOST_IP"),
            "vllm",
            *("serve", *_parallel_sizes(job), "--nnodes", len(job.hosts), "--node-rank", rank),
            *("--master-addr", job.master, *(["--headless"] if rank else LOCAL_API)),
        )
        for rank, host in enumerate(job.hosts)
    }


def ray(job: LaunchSpec) -> Lines:
    """Returns `ray start` commands, whose variables the Ray workers inherit."""
    head, joining = ["--head", "--port", RAY_PORT], ["--address", job.endpoint(RAY_PORT)]
    return {
        host.name: command_line(
            host,
            _variables(job, host, "VLLM_HOST_IP"),
            "ray",
            *("start", *(head if host is job.first else joining)),
            *("--node-ip-address", job.addresses[host.name]),
            is_daemon=True,
        )
        for host in job.hosts
    }


def vllm_on_ray(job: LaunchSpec) -> Lines:
    """Returns one `vllm serve` command, with NCCL variables that differ between hosts unset.

    vLLM copies its own NCCL variables to the workers, overwriting theirs.
    """
    differing = job.split_variables("NCCL_")[1][job.first.name]
    variables = {
        name: value
        for name, value in _variables(job, job.first, "VLLM_HOST_IP").items()
        if name not in differing
    }
    serve = "serve", *_parallel_sizes(job), "--distributed-executor-backend", "ray", *LOCAL_API
    if not differing:
        return {job.first.name: command_line(job.first, variables, "vllm", *serve)}
    unset = [word for name in differing for word in ("-u", name)]
    command = job.first.launchers.commands.get("vllm", "vllm")
    return {job.first.name: command_line(job.first, variables, "env", *unset, command, *serve)}


def sglang(job: LaunchSpec) -> Lines:
    """Returns an SGLang command for each host. Older versions have no `sglang serve`.

    Every host needs `--host`, since the others serve a health check on the API's port.
    """
    return {
        host.name: command_line(
            host,
            _variables(job, host, "SGLANG_HOST_IP"),
            "python3",
            *("-m", "sglang.launch_server", *_parallel_sizes(job)),
            *("--nnodes", len(job.hosts), "--node-rank", rank),
            *("--dist-init-addr", job.endpoint(SGLANG_STORE_PORT), *LOCAL_API, "--model-path"),
        )
        for rank, host in enumerate(job.hosts)
    }


def llama_cpp(job: LaunchSpec) -> Lines:
    """Returns an RPC server for each other host, and then the first host's `llama-server`.

    That is the order to start them in. The addresses alone choose the link, and its RDMA device.
    """
    lines, endpoints = {}, []
    for host in job.hosts[1:]:
        installed, address = host.launchers.commands, job.addresses[host.name]
        is_old = "rpc-server" in installed and "ggml-rpc-server" not in installed
        program = "rpc-server" if is_old else "ggml-rpc-server"
        lines[host.name] = command_line(
            host, {}, program, "--host", address, "--port", LLAMA_RPC_PORT
        )
        endpoints.append(f"{address}:{LLAMA_RPC_PORT}")
    rpc = ["--rpc", ",".join(endpoints)] if endpoints else []
    # The default port differs between versions.
    words = *rpc, "--n-gpu-layers", ALL_LAYERS, *LOCAL_API, "--port", LLAMA_API_PORT, "--model"
    return lines | {job.first.name: command_line(job.first, {}, "llama-server", *words)}
