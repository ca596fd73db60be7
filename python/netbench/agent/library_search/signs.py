"""Decides whether a container or an image is likely to be a job's. No variable's value is kept."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

_FRAMEWORK = re.compile(
    r"(?<![a-z])(?:(?:py)?torch(?:run)?|vllm|sglang|trt-?llm|tensorrt-?llm|nccl|nemo|megatron"
    r"|deepspeed|axolotl|unsloth|(?:open)?mpi|ray(?:project)?)(?![a-z])"
)
# Recipes number their containers: node-123 in vLLM's, and NAME_node_0 in sparkrun.
_JOB_NAME = re.compile(r"^node-\d+$|_node_\d+$|^job(?![-_]?[a-z]{2})|(?<![a-z])train(?:ing|er)?\b")
_VARIABLE = re.compile(
    r"NCCL_\w+|(?:NVIDIA_)?PYTORCH_\w*VERSION|TORCH_CUDA_ARCH_LIST|GLOO_SOCKET_IFNAME"
    r"|(?:VLLM|SGLANG)_HOST_IP|VLLM_USAGE_SOURCE|(?:OPENMPI|HPCX)_VERSION"
)
# A launcher, a module that Python runs, or the title that a worker gives itself.
_PROGRAM = re.compile(
    r"(torchrun|torch\.distributed|vllm|sglang|trtllm|deepspeed|accelerate|raylet|ray(?=::)"
    r"|mpirun|mpiexec|orted|prted|hydra_pmi_proxy)(?![a-z0-9])",
    re.IGNORECASE,
)
# What keeps a container alive while its job is started by `exec` or by hand.
_IDLE_PROGRAMS = {"sleep", "tail", "cat", "sh", "bash", "zsh", "sshd"}
_INIT_PROGRAMS = {"tini", "docker-init", "podman-init", "catatonit", "dumb-init"}


def is_idle(process_names: Collection[str]) -> bool:
    """Returns whether a container runs no service of its own."""
    return bool(process_names) and set(process_names) <= _IDLE_PROGRAMS | _INIT_PROGRAMS


def job_program(command_lines: Iterable[list[str]]) -> str | None:
    """Returns the name of a launcher or a serving engine that one of the processes runs."""
    for program, *rest in command_lines:
        is_python = program.rpartition("/")[2].startswith("python")
        script = [word for word in rest if not word.startswith("-")][:1] if is_python else []
        for word in (program, *script):
            if match := _PROGRAM.match(word.rpartition("/")[2]):
                return match[1].lower()
    return None


def job_variable(assignments: Iterable[str]) -> str | None:
    """Returns the name of a variable that only a job's images and containers set."""
    names = (assignment.partition("=")[0] for assignment in assignments)
    return min(filter(_VARIABLE.fullmatch, names), default=None)


def is_job_image(image: str) -> bool:
    return bool(_FRAMEWORK.search(image.lower()))


def is_job_name(container: str) -> bool:
    return is_job_image(container) or bool(_JOB_NAME.search(container.lower()))


def device(descriptions: str) -> str | None:
    """Returns the kind of device that a container's mounts or device settings give it."""
    if re.search(r"/dev/nvidia|/libcuda\.so|/dev/kfd|nvidia\.com/gpu|\"gpu\"", descriptions):
        return "a GPU"
    return "RDMA devices" if "/dev/infiniband" in descriptions else None
