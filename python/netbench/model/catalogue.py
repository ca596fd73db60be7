"""The transports and patterns that there are: one row each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Transport:
    name: str
    #: The role that its ranks take; see `agent.worker.ROLES`.
    role: str
    #: Whether it runs over an interface, and whether between the processes of a host without one.
    over_links: bool = False
    within_host: bool = False
    has_streams: bool = False
    #: Those that it can be asked for. The first is what it does otherwise.
    modes: tuple[str, ...] = ("copy",)
    #: What a host must have for it: "mpi", "nccl" or "torch".
    library: str | None = None
    #: Where its buffers can be. The first is the default.
    devices: tuple[str, ...] = ("cpu",)
    #: A library with threads of its own is left to the scheduler, as its users leave it.
    pinned: bool = True
    may_use_rdma: bool = False
    #: The layer that it is held against on a link.
    beneath: str | None = None
    default: bool = True
    aliases: tuple[str, ...] = ()

    def mode_for(self, wanted: str) -> str:
        return wanted if wanted in self.modes else self.modes[0]


@dataclass(frozen=True)
class Pattern:
    name: str
    #: For a collective, bus bandwidth over algorithm bandwidth on so many ranks, as in nccl-tests.
    bus_factor: Callable[[int], float] | None = None
    #: Whether the buffer is cut into a piece for each rank.
    in_pieces: bool = False
    #: Whether messages are sent without waiting for an answer.
    streaming: bool = False
    default: bool = False

    @property
    def is_collective(self) -> bool:
        return self.bus_factor is not None


DEVICES = ("cpu", "cuda")
MODES = ("copy", "zerocopy")

_mpi = partial(Transport, role="mpi", library="mpi", devices=DEVICES, beneath="tcp")
_torch = partial(Transport, role="torch", library="torch", default=False)
_on_gpus = partial(
    Transport, over_links=True, within_host=True, devices=("cuda",), pinned=False, may_use_rdma=True
)

TRANSPORTS = {
    transport.name: transport
    for transport in (
        Transport("tcp", role="tcp", over_links=True, has_streams=True, modes=MODES),
        Transport(
            "rdma",
            "rdma",
            over_links=True,
            has_streams=True,
            modes=("zerocopy",),
            may_use_rdma=True,
        ),
        Transport("shm", role="shm", within_host=True),
        Transport("cma", role="cma", within_host=True),
        _mpi("mpi", over_links=True, within_host=True, may_use_rdma=True, default=False),
        _mpi("mpi-tcp", over_links=True),
        _mpi("mpi-vader", within_host=True, aliases=("vader", "mpi-sm")),
        _mpi("mpi-cma", within_host=True),
        _on_gpus("nccl", role="nccl", library="nccl", beneath="tcp"),
        _torch("torch-gloo", over_links=True, devices=DEVICES, pinned=False, beneath="tcp"),
        _on_gpus("torch-nccl", role="torch", library="torch", beneath="nccl", default=False),
    )
}

TRANSPORT_NAMES = {
    name: row.name for row in TRANSPORTS.values() for name in (row.name, *row.aliases)
}

PATTERNS = {
    pattern.name: pattern
    for pattern in (
        Pattern("pingpong", default=True),
        Pattern("stream", streaming=True, default=True),
        Pattern("bidir", streaming=True),
        Pattern("allreduce", lambda n: 2 * (n - 1) / n, default=True),
        Pattern("allgather", lambda n: (n - 1) / n, in_pieces=True),
        Pattern("reducescatter", lambda n: (n - 1) / n, in_pieces=True),
        Pattern("broadcast", lambda n: 1),
        Pattern("alltoall", lambda n: (n - 1) / n, in_pieces=True),
    )
}

ELEMENT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
