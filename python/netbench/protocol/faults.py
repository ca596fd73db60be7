"""The kinds of failure. Code branches on these, never on the text of a message."""

from __future__ import annotations

from enum import Enum


class Code(str, Enum):
    """A string enum that is stored, printed and compared as its value."""

    __str__, __repr__ = str.__str__, str.__repr__

    @classmethod
    def _missing_(cls, value: object) -> Code:
        """Accepts an unknown value, since a later release may have stored a new code."""
        unknown = str.__new__(cls, value)
        unknown._name_, unknown._value_ = "UNKNOWN", str(value)
        return unknown


class FaultKind(Code):
    # From `_core` and the drivers.
    CLOSED = "closed"
    CMA_DENIED = "cma-denied"
    CONNECT = "connect"
    CORRUPT = "corrupt"
    CRASHED = "crashed"
    INVALID = "invalid"
    LIBRARY = "library"
    MEMLOCK_LOW = "memlock-low"
    MPI_NOT_CUDA_AWARE = "mpi-not-cuda-aware"
    NO_FREE_PORT = "no-free-port"
    RDMA = "rdma"
    RDMA_UNUSABLE = "rdma-unusable"
    STALLED = "stalled"
    SYSTEM = "system"
    UNSUPPORTED = "unsupported"
    WRONG_TRANSPORT = "wrong-transport"
    # From starting an agent.
    NO_CACHE = "no-cache"
    NO_CALLBACK = "no-callback"
    NO_CONTAINER = "no-container"
    NO_IMAGE = "no-image"
    NO_INVENTORY = "no-inventory"
    NO_LAUNCHER = "no-launcher"
    NO_NODE = "no-node"
    NO_PYTHON = "no-python"
    NO_SUDO = "no-sudo"
    NOT_INSTALLED = "not-installed"
    SEVERAL_CONTAINERS = "several-containers"
    SHELL_INIT = "shell-init"
    SILENT = "silent"
    SLURM = "slurm"
    WRONG_ARCHITECTURE = "wrong-architecture"
    # From the controller. `ENDED` means that the run stopped the agent, not that the host failed.
    CARRIER_LOST = "carrier-lost"
    ENDED = "ended"
    FROZEN = "frozen"
    LOST = "lost"
    NO_RDMA = "no-rdma"
    TIMEOUT = "timeout"
    TOO_FEW_GPUS = "too-few-gpus"
    WRONG_PATH = "wrong-path"


class FaultDetail(Code):
    """Why an RDMA device is unusable."""

    NO_LIBIBVERBS = "no-libibverbs"
    NO_DEVICE_FILES = "no-device-files"
    DEVICE_NOT_LISTED = "device-not-listed"
    NO_GID = "no-gid"
    CANNOT_PIN = "cannot-pin"


class AgentError(Exception):
    """A failure to report to the controller. It takes the same arguments as `_core.CoreError`."""

    def __init__(self, kind: FaultKind, message: str, detail: FaultDetail | None = None) -> None:
        super().__init__(kind, message, detail)
