"""Builds the stand-ins for NCCL, NVML and the CUDA driver, from `libraries/doubles`."""

import functools
import subprocess
from pathlib import Path

from . import needs

DOUBLES = Path(__file__).parents[1] / "libraries/doubles"


def wheels():
    return next(needs.environment("nccl").glob("lib/*/site-packages/nvidia"))


def flags(tmp_path_factory, settings=""):
    """What gives the agents the doubles, with these variables set."""
    folder = _build(tmp_path_factory.getbasetemp() / "doubles")
    return "--shell-init", f"export LD_LIBRARY_PATH={folder} PYTHONPATH={folder} {settings}"


@functools.cache
def _build(folder):
    """A folder in which the doubles are found as the real libraries would be."""
    nvidia = wheels()
    (folder / "nvidia/nccl/lib").mkdir(parents=True)
    # All that nccl.h needs of CUDA's runtime, whose headers need its compiler's.
    (folder / "cuda_runtime.h").write_text(
        "#include <cstddef>\ntypedef struct CUstream_st* cudaStream_t;\ntypedef struct "
        "CUevent_st* cudaEvent_t;"
    )
    for name in ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h"):
        (folder / name).touch()
    includes = [f"-I{path}" for path in (folder, nvidia / "nccl/include", nvidia / "cu13/include")]
    build = [needs.program("g++"), "-std=c++20", "-O1", "-shared", "-fPIC", *includes]
    driver = ["-Wl,-soname,libcuda.so.1", DOUBLES / "libcuda.cpp", "-o", "libcuda.so.1"]
    library = [DOUBLES / "libnccl.cpp", "libcuda.so.1", "-o", "nvidia/nccl/lib/libnccl.so.2"]
    management = [DOUBLES / "libnvidia-ml.cpp", "-o", "libnvidia-ml.so.1"]
    for target in (driver, library, management):
        subprocess.run([*build, *target], cwd=folder, check=True)
    return folder
