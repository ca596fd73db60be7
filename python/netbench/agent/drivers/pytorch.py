"""torch.distributed, called from Python as a training job calls it."""

from __future__ import annotations

import ctypes
import importlib
import os
import socket
from typing import Any, NamedTuple

from netbench import _core

from ..faults import AgentError, FaultKind
from ..messages import Evidence
from ..reach import family_of, locate
from . import Rank
from .nccl import log_nccl, nccl_details

# Messages in flight each way, as for MPI.
WINDOW = 64


class TorchRank(Rank):
    def endpoint(self) -> tuple[str, int] | None:
        self._backend = self.settings["transport"].partition("-")[2]
        os.environ.update(self.settings["variables"])
        if self.settings["local_ranks"] > 1:
            os.environ.setdefault("OMP_NUM_THREADS", "1")
        if self._backend == "nccl":
            log_nccl(self)
        self._torch: Any = importlib.import_module("torch")
        distributed = self._torch.distributed
        lack = None
        has_backend = f"is_{self._backend}_available"
        if not (distributed.is_available() and getattr(distributed, has_backend)()):
            lack = f"has no {self._backend}"
        elif self.settings["gpu"] is not None and not self._torch.cuda.is_available():
            lack = "cannot use the GPU"
        if lack:
            message = f"this build of torch {lack}: pip install torch"
            raise AgentError(FaultKind.UNSUPPORTED, message)
        if self.setup["rank"] != 0:
            return None
        # Rank 0 keeps the store, as torchrun's agent does, but on the test address alone.
        interface, address = self.rail["interface"], self.rail["address"]
        listener = socket.create_server(locate(interface, address, 0), family=family_of(address))
        port = listener.getsockname()[1]
        self._store = distributed.TCPStore(
            address,
            port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return address, port

    def connect(self, endpoints: list[tuple[str, int]]) -> None:
        address, port = endpoints[0]
        torchruns = {
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
            "RANK": self.setup["rank"],
            "WORLD_SIZE": self.setup["ranks"],
            "LOCAL_RANK": self.settings["local_rank"],
            "LOCAL_WORLD_SIZE": self.settings["local_ranks"],
            "TORCHELASTIC_USE_AGENT_STORE": True,
            "TORCHELASTIC_RESTART_COUNT": 0,
        }
        os.environ.update({name: str(value) for name, value in torchruns.items()})
        gpu = self.settings["gpu"]
        if gpu is not None:
            self._torch.cuda.set_device(gpu)
        self._torch.distributed.init_process_group(self._backend)
        calls = TorchCalls(self._torch, self.setup, on_gpu=gpu is not None)
        self.session = _core.open_foreign(self.setup, calls, queued=gpu is not None)

    def evidence(self) -> Evidence:
        details = nccl_details(self) if self._backend == "nccl" else {}
        return {"details": {"library": f"torch {self._torch.__version__}", **details}}


class Views(NamedTuple):
    """The tensors for one size, cut beforehand so that cutting them is not timed."""

    source: Any
    sink: Any
    own_source: Any
    own_sink: Any


class TorchCalls:
    """What `_core.open_foreign` calls."""

    def __init__(self, torch: Any, setup: Any, on_gpu: bool) -> None:
        self._torch, self._distributed, self._setup = torch, torch.distributed, setup
        self._device = "cuda" if on_gpu else "cpu"
        is_pair = setup["pattern"] in ("pingpong", "stream", "bidir")
        self._dtype = torch.uint8 if is_pair else getattr(torch, setup["dtype"])
        self._views: dict[int, Views] = {}

    def attach(self, addresses: list[int]) -> None:
        torch, raw = self._torch, ctypes.c_uint8 * self._setup["capacity"]
        self._host = [torch.frombuffer(raw.from_address(at), dtype=torch.uint8) for at in addresses]
        self._source, self._sink = (buffer.to(self._device) for buffer in self._host)

    def upload(self, is_sink: bool, start: int, end: int) -> None:
        self._cut(end)
        if self._device != "cpu":
            (self._source, self._sink)[is_sink][start:end].copy_(self._host[is_sink][start:end])
            self.complete()

    def download(self, size: int) -> None:
        if self._setup["pattern"] == "allreduce":
            # It works in place, so the timed calls summed their own results. One more is checked.
            self._cut(size).sink.copy_(self._cut(size).source)
            self.allreduce(size)
        if self._device != "cpu":
            self._host[1][:size].copy_(self._sink[:size])

    def complete(self) -> None:
        self._torch.cuda.synchronize()

    def agree(self, values: list[int]) -> list[int]:
        tensor = self._torch.tensor(values, dtype=self._torch.int64, device=self._device)
        self._distributed.all_reduce(tensor, self._distributed.ReduceOp.MAX)
        return list(tensor.tolist())

    def send(self, peer: int, size: int) -> None:
        self._distributed.send(self._cut(size).source, peer)

    def recv(self, peer: int, size: int) -> None:
        self._distributed.recv(self._cut(size).sink, peer)

    def window(self, peer: int, size: int, incoming: int, outgoing: int) -> None:
        distributed, (source, sink, _, _) = self._distributed, self._cut(size)
        for done in range(0, max(incoming, outgoing), WINDOW):
            receive = distributed.P2POp(distributed.irecv, sink, peer)
            send = distributed.P2POp(distributed.isend, source, peer)
            batch = [receive] * min(WINDOW, incoming - done) + [send] * min(WINDOW, outgoing - done)
            for request in distributed.batch_isend_irecv(batch):
                request.wait()

    def allreduce(self, size: int) -> None:
        self._distributed.all_reduce(self._cut(size).sink)

    def allgather(self, size: int) -> None:
        views = self._cut(size)
        self._distributed.all_gather_into_tensor(views.sink, views.own_source)

    def reducescatter(self, size: int) -> None:
        views = self._cut(size)
        self._distributed.reduce_scatter_tensor(views.own_sink, views.source)

    def broadcast(self, size: int) -> None:
        views = self._cut(size)
        self._distributed.broadcast(views.sink if self._setup["rank"] else views.source, 0)

    def alltoall(self, size: int) -> None:
        views = self._cut(size)
        self._distributed.all_to_all_single(views.sink, views.source)

    def _cut(self, size: int) -> Views:
        if size not in self._views:
            source, sink = (whole[:size].view(self._dtype) for whole in (self._source, self._sink))
            piece = len(source) // self._setup["ranks"]
            own = slice(self._setup["rank"] * piece, (self._setup["rank"] + 1) * piece)
            self._views[size] = Views(source, sink, source[own], sink[own])
        return self._views[size]
