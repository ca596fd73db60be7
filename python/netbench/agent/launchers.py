"""Finds the installed job launchers. `model.software.Launchers` describes the fields."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from typing import Any

from ..protocol import programs
from . import mpi_installs

LAUNCHER_NAMES = (
    "torchrun",
    "mpirun",
    "srun",
    "deepspeed",
    "accelerate",
    "ray",
    "vllm",
    "llama-server",
    "ggml-rpc-server",
    "rpc-server",
    "mlx.launch",
    "docker",
)
STANDARD_DIRECTORIES = ("/bin", "/usr/bin", "/usr/local/bin")


def collect(known: dict[str, str]) -> dict[str, Any]:
    """Returns the launchers, preferring those in this Python's environment even if inactive."""
    search_path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    paths = {
        name: shutil.which(name, path=search_path) or known.get(name) for name in LAUNCHER_NAMES
    }
    # SGLang is started as a module of this Python.
    paths["python3"] = sys.executable
    mpirun = paths["mpirun"] = known.get("mpi4py") or paths["mpirun"]
    mpi = None
    if mpirun and (name := mpi_installs.owner(mpirun)):
        mpi = {"name": name, "launcher": mpirun, **mpi_installs.configuration(name, mpirun)}
    plugins = _srun_plugins(paths["srun"]) if paths["srun"] else None
    if plugins is None:
        paths["srun"] = None
    return {
        "commands": {name: _portable_command(path) for name, path in paths.items() if path},
        "mpi": mpi,
        "srun_plugins": plugins or [],
        "as_root": os.getuid() == 0,
    }


def _portable_command(path: str) -> str:
    """Returns a program's bare name if every shell would find it, and otherwise its path."""
    directory, name = os.path.split(path)
    on_path = shutil.which(name)
    is_standard = directory in STANDARD_DIRECTORIES and on_path and os.path.samefile(on_path, path)
    return name if is_standard else path


def _srun_plugins(srun: str) -> list[str] | None:
    """Returns the PMI plugins that srun supports, or None if it cannot reach a cluster."""
    try:
        result = programs.run([srun, "--mpi=list"], timeout=3)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return (
        None
        if result.returncode
        else re.findall(r"\b(pmix|pmi2)$", result.stdout + result.stderr, re.M)
    )
