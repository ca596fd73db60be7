"""The transports and patterns that there are: one row each."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Transport:
    name: str
    #: The role that its ranks take; see `agent.worker.ROLES`.
    role: str
    #: Whether it runs over an interface, and whether between the processes of a host without one.
    over_links: bool = False
    within_host: bool = False
    #: Whether it has parallel streams and a zerocopy mode.
    tunable: bool = False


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


TRANSPORTS = {
    transport.name: transport
    for transport in (
        Transport("tcp", role="tcp", over_links=True, tunable=True),
        Transport("shm", role="shm", within_host=True),
        Transport("cma", role="cma", within_host=True),
    )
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
MODES = ("copy", "zerocopy")
