"""The role that loads a library to ask about it. It gets a process of its own, as it may crash."""

from __future__ import annotations

from . import libraries
from .worker import Role


class Prober(Role):
    gpus = staticmethod(libraries.gpus)
    mpi = staticmethod(libraries.mpi)
    nccl = staticmethod(libraries.nccl)
    torch = staticmethod(libraries.torch)
