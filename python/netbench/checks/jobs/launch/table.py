"""The launchers that netbench writes commands for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .docker import docker
from .mlx import mlx
from .mpi import mpirun
from .pytorch import accelerate, deepspeed, torchrun, torchrun_c10d
from .serving import ray, vllm
from .slurm import srun, srun_torchrun
from .spec import LaunchSpec, Lines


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


LAUNCHERS = {
    "torchrun": Launcher(torchrun, "add your script", ("torchrun",), ("torchrun",)),
    "torchrun-c10d": Launcher(
        torchrun_c10d, "add your script", ("torchrun", "torchrun-c10d"), ("torchrun",)
    ),
    "mpirun": Launcher(mpirun, "add your program", ("mpirun",), ("mpirun",)),
    "srun": Launcher(srun, "add your program", ("srun",), ("srun",)),
    "srun-torchrun": Launcher(srun_torchrun, "add your script", ("srun",), ("srun", "torchrun")),
    "deepspeed": Launcher(deepspeed, "add your script", ("deepspeed",)),
    "accelerate": Launcher(accelerate, "add your script", ("accelerate",)),
    "ray": Launcher(ray, "a recent Ray needs the same ~/.ray/auth_token on each", ("ray", "vllm")),
    "vllm": Launcher(vllm, "add the model, once Ray runs on every host", ("ray", "vllm")),
    "mlx": Launcher(mlx, "add your command, such as python job.py", ("mlx",), uses_ring=True),
    "docker": Launcher(docker, "add the image and its command", ("docker",)),
}


def launch_lines(job: LaunchSpec, requested: Sequence[str]) -> dict[str, Lines]:
    """Returns the commands of the default launchers, installed or not, and of those in `--for`."""
    wanted = (
        (name, launcher)
        for name, launcher in LAUNCHERS.items()
        if launcher.programs or {*launcher.names} & {*requested}
        if (job.ring if launcher.uses_ring else job.links)
    )
    return {name: launcher.lines(job) for name, launcher in wanted}
