"""Tells the user's own source files from those of libraries, wherever each host has them."""

import functools
import re
import sys
from typing import Literal, NamedTuple

# Packages that are often run from a checkout, and that py-spy prints without their directory.
_PACKAGES = (
    "torch|vllm|sglang|mlx|mlx_lm|mpi4py|transformers|accelerate|deepspeed|lightning|"
    "pytorch_lightning|ray|triton|flashinfer|safetensors|numpy|zmq|uvloop|tqdm"
)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")
_STANDARD = re.compile(r".*/lib(?:64)?/python\d[\d.]*t?/(.+)")
# The subpackage is required, since a user's own directory may also be called `torch`.
_CHECKOUT = re.compile(
    r".*/(torch/(?:_\w+|amp|autograd|cuda|distributed|fx|multiprocessing|nn|optim|utils)/.+"
    r"|torch/(?:_\w+|serialization)\.py|sglang/(?:srt/.+|launch_server\.py)"
    r"|vllm/(?:v1|compilation|distributed|engine|entrypoints|executor|model_executor|worker)/.+"
    r"|mpi4py/.+\.px[dix]|mpi4py/.+\.pyx)"
)
_RELATIVE = re.compile(rf"(?:{_PACKAGES})/.+")
# py-spy also prints the standard library's files without its directory. Only these are taken for
# its packages, since a user's directory may be named like one of its modules, as in code/train.py.
_STANDARD_PACKAGE = re.compile(
    r"(?:asyncio|collections|concurrent|ctypes|email|encodings|http|importlib|json|logging"
    r"|multiprocessing|pathlib|re|sqlite3|unittest|urllib|xml|xmlrpc|zipfile)/.+"
)
# Frozen modules and `python -c`, torch.compile's output, and commands such as bin/torchrun.
_GENERATED = re.compile(r"<(?!stdin>|ipython).*|.*/torchinductor_.*|(?:.*/)?bin/[^./]+")


class SourceFile(NamedTuple):
    origin: Literal["user", "library", "standard", "generated"]
    #: The path within its package, such as `torch/nn/init.py`, or else only the file's name.
    name: str


@functools.lru_cache(maxsize=1 << 14)
def identify(path: str) -> SourceFile:
    if found := _INSTALLED.fullmatch(path):
        return SourceFile("library", found[1])
    if found := _STANDARD.fullmatch(path):
        return SourceFile("standard", found[1])
    if _RELATIVE.fullmatch(path):
        return SourceFile("library", path)
    if found := _CHECKOUT.fullmatch(path):
        return SourceFile("library", found[1])
    if _STANDARD_PACKAGE.fullmatch(path) or path.removesuffix(".py") in sys.stdlib_module_names:
        return SourceFile("standard", path)
    origin: Literal["generated", "user"] = "generated" if _GENERATED.fullmatch(path) else "user"
    return SourceFile(origin, path.rpartition("/")[2])


def is_public(path: str) -> bool:
    """Returns whether the file belongs to Python or to a well-known package.

    An installed package may be the user's own.
    """
    origin, name = identify(path)
    return origin == "standard" or (origin == "library" and bool(_RELATIVE.fullmatch(name)))


def without_directories(path: str) -> str:
    """Returns a path that `identify` reads in the same way, without the host's directories."""
    origin, name = identify(path)
    if origin == "generated":
        return name if name.startswith("<") else f"<{name}>"
    directory = {"library": "site-packages/", "standard": "lib/python3/", "user": ""}[origin]
    return f".../{directory}{name}"
