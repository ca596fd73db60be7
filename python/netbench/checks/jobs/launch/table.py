"""The launchers that netbench writes commands for."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from . import serving
from .docker import docker
from .mlx import mlx
from .mpi import mpirun, mpirun_obstacle
from .pytorch import accelerate, deepspeed, torchrun, torchrun_c10d
from .slurm import srun, srun_obstacle, srun_torchrun
from .spec import LaunchSpec, Lines, ssh_obstacle


class Launcher(NamedTuple):
    lines: Callable[[LaunchSpec], Lines]
    #: What the user still has to do, printed above the command.
    instruction: str
    #: The values of `--for` that select it.
    names: tuple[str, ...]
    #: The launcher is shown without `--for` if these programs are installed. If there are none, it
    #: always needs `--for`.
    programs: tuple[str, ...] = ()
    #: Whether its ranks connect only to their neighbours, so that it needs `LaunchSpec.ring` and no
    #: network that joins all the hosts.
    uses_ring: bool = False
    #: The instruction for every host but the first, if it differs.
    on_other_hosts: str | None = None
    #: Sentences that are printed once, above the commands.
    notes: tuple[str, ...] = ()
    #: Returns the reason why it cannot run on the job's hosts and links, if there is one.
    obstacle: Callable[[LaunchSpec], str | None] = lambda _: None


LAUNCHERS = {
    "torchrun": Launcher(torchrun, "add your script", ("torchrun",), ("torchrun",)),
    "torchrun-c10d": Launcher(
        torchrun_c10d, "add your script", ("torchrun", "torchrun-c10d"), ("torchrun",)
    ),
    "mpirun": Launcher(
        mpirun, "add your program", ("mpirun",), ("mpirun",), obstacle=mpirun_obstacle
    ),
    "srun": Launcher(srun, "add your program", ("srun",), ("srun",), obstacle=srun_obstacle),
    "srun-torchrun": Launcher(
        srun_torchrun, "add your script", ("srun",), ("srun", "torchrun"), obstacle=srun_obstacle
    ),
    "deepspeed": Launcher(deepspeed, "add your script", ("deepspeed",)),
    "accelerate": Launcher(accelerate, "add your script", ("accelerate",)),
    "ray": Launcher(
        serving.ray,
        "start this one first",
        ("ray",),
        on_other_hosts="run it as it is",
        notes=serving.RAY_NOTES,
        obstacle=serving.container_is_temporary,
    ),
    "vllm": Launcher(
        serving.vllm,
        "add the model",
        ("vllm",),
        on_other_hosts="add the same model and options",
        notes=serving.VLLM_NOTES,
        obstacle=serving.some_hosts_lack_gpus,
    ),
    "sglang": Launcher(
        serving.sglang,
        "add the model",
        ("sglang",),
        on_other_hosts="add the same model and options",
        notes=serving.SGLANG_NOTES,
        obstacle=serving.some_hosts_lack_gpus,
    ),
    "llama.cpp": Launcher(
        serving.llama_cpp,
        "add the GGUF file of the model, and start this one last",
        ("llama.cpp",),
        on_other_hosts="run it as it is",
        notes=serving.LLAMA_NOTES,
        obstacle=serving.link_lacks_ipv4,
    ),
    "mlx": Launcher(
        mlx,
        "add your command, such as python job.py",
        ("mlx",),
        uses_ring=True,
        obstacle=ssh_obstacle,
    ),
    "docker": Launcher(docker, "add the image and its command", ("docker",)),
}
VLLM_ON_RAY = Launcher(
    serving.vllm_on_ray,
    "add the model, once Ray runs on every host",
    ("ray", "vllm"),
    notes=serving.VLLM_NOTES,
    obstacle=serving.container_is_temporary,
)


def launchers(names: Collection[str]) -> dict[str, Launcher]:
    """Returns the launchers by their keys in `Run.launch`. With Ray in `names`, vLLM runs on it."""
    return LAUNCHERS | {"vllm": VLLM_ON_RAY} if "ray" in names else LAUNCHERS


def _wanted(job: LaunchSpec, requested: Sequence[str]) -> dict[str, Launcher]:
    return {
        name: launcher
        for name, launcher in launchers(requested).items()
        if launcher.programs or {*launcher.names} & {*requested}
        if (job.ring if launcher.uses_ring else job.links)
    }


def launch_lines(job: LaunchSpec, requested: Sequence[str]) -> dict[str, Lines]:
    """Returns the commands of the default launchers, installed or not, and of those in `--for`."""
    return {
        name: launcher.lines(job)
        for name, launcher in _wanted(job, requested).items()
        if not launcher.obstacle(job)
    }


def missing_lines(job: LaunchSpec, requested: Sequence[str]) -> dict[str, str]:
    """Returns the reason for each launcher that `launch_lines` omits for its obstacle."""
    return {
        name: reason
        for name, launcher in _wanted(job, requested).items()
        if (reason := launcher.obstacle(job))
    }
