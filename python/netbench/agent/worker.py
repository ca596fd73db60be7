"""A worker's loop. Its first request picks a role, and the later ones call that role's methods."""

from __future__ import annotations

import errno
import importlib
import socket
import traceback
from typing import Any, NamedTuple

from netbench import _core

from .protocol import AgentError, Decoder, Message, encode, failure

ROLES = {
    "surveyor": ("surveyor", "Surveyor"),
    "prober": ("prober", "Prober"),
    "tcp": ("drivers.tcp", "TcpRank"),
    "rdma": ("drivers.rdma", "RdmaRank"),
    "flow": ("drivers.flow", "FlowEnd"),
    "shm": ("drivers.local", "ShmRank"),
    "cma": ("drivers.local", "CmaRank"),
    "mpi": ("drivers.mpi.proxy", "MpiProxy"),
    "mpi-rank": ("drivers.mpi.rank", "MpiRank"),
    "nccl": ("drivers.nccl", "NcclRank"),
    "torch": ("drivers.pytorch", "TorchRank"),
}
# These load no library, and are taken again and again. The others are imported by their workers.
LIGHT_ROLES = ("surveyor", "flow", "tcp", "rdma", "shm", "cma")


class Shared(NamedTuple):
    """What the workers that were started together share: a memory file, and perhaps a folder."""

    shared_memory: int | None
    scratch: str | None


class Role:
    def __init__(self, shared: Shared) -> None:
        self.shared = shared


def load_role(role: str) -> type[Role]:
    module, name = ROLES[role]
    found: type[Role] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return found


def serve(channel: socket.socket, shared: Shared) -> None:
    role: Role | None = None

    def perform(op: str, args: dict[str, Any]) -> Any:
        nonlocal role
        if op != "become":
            return getattr(role, op)(**args)
        role = load_role(args["role"])(shared)
        return None

    def answer(request: Message) -> Message:
        try:
            return {"id": request["id"], "result": perform(request["op"], request["args"])}
        except (_core.CoreError, AgentError) as error:
            return failure(request["id"], *error.args)
        except OSError as error:
            is_full = error.errno == errno.ENOSPC and shared.scratch
            where = f", in {shared.scratch}" if is_full else ""
            return failure(request["id"], "system", f"{error}{where}")
        except Exception as error:
            return failure(request["id"], "crashed", f"{error!r}\n{traceback.format_exc()}")

    decoder = Decoder()
    while data := channel.recv(1 << 16):
        for request in decoder.feed(data):
            channel.sendall(encode(answer(request)))
