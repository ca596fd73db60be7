"""The tables of transports and patterns. Other code reads their attributes, never their names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..protocol.faults import Code

DEVICES = ("cpu", "cuda")
MODES = ("copy", "zerocopy")
ELEMENT_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
_SHORT_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
DTYPE_NAMES = {name: name for name in ELEMENT_BYTES} | _SHORT_DTYPES
# The options that apply only to netbench's own sockets.
CONTROLS = ("rate", "congestion", "buffer", "dscp", "ports")
SCENARIOS = ("latency", "incast", "bisection", "paths")
LATENCY, INCAST, BISECTION, PATHS = SCENARIOS
#: The kinds of parallelism whose communication time `estimate` predicts.
SCHEMES = ("ddp", "fsdp", "tp", "pp")
#: The launchers that `--for` accepts.
LAUNCHERS = (
    "torchrun",
    "torchrun-c10d",
    "mpirun",
    "srun",
    "deepspeed",
    "accelerate",
    "vllm",
    "ray",
    "sglang",
    "llama.cpp",
    "mlx",
    "docker",
)
# A link counts as sustaining a UDP rate if it loses at most this share of the datagrams.
TOLERATED_LOSS = 0.001


class Library(Code):
    MPI = "mpi"
    NCCL = "nccl"
    TORCH = "torch"


@dataclass(frozen=True)
class Pattern:
    """A communication pattern: a point-to-point test or a collective."""

    name: str
    #: For a collective, maps the number of ranks to busbw / algbw, as nccl-tests defines them.
    bus_factor: Callable[[int], float] | None = None
    #: Whether the buffer is split into one chunk for each rank.
    is_chunked: bool = False
    #: Whether messages are sent without waiting for an answer.
    streaming: bool = False
    #: Whether the data travels only from the first host, or else with `to_root` only to it.
    one_way: bool = False
    to_root: bool = False
    #: Whether a rank might send, or receive, only its own chunk, depending on the algorithm.
    sends_one_chunk: bool = False
    receives_one_chunk: bool = False
    #: Whether `--ranks` pairs stream at once, and their messages are counted.
    many_pairs: bool = False
    #: Whether a rank has a connection to every other.
    full_mesh: bool = False
    default: bool = False
    #: Whether the second host's NIC accesses the first host's memory, which needs RDMA verbs.
    fetches: bool = False
    #: A fixed message size that overrides `--sizes`. The rate is then given in operations/s.
    fixed_size: int | None = None
    #: The companion pattern that measures the latency of one operation, and always runs with this.
    latency: "Pattern | None" = None

    @property
    def is_collective(self) -> bool:
        return self.bus_factor is not None

    @property
    def fills_ring(self) -> bool:
        """Returns whether this collective's bus bandwidth equals the rate on each host's link.

        That holds for one that runs as a ring, however many ranks each host has.
        """
        return self.is_collective and not (self.one_way or self.full_mesh)

    @property
    def is_latency(self) -> bool:
        return not (self.is_collective or self.streaming)

    @property
    def counts_messages(self) -> bool:
        return self.many_pairs or (self.streaming and bool(self.fixed_size))

    @property
    def is_duplex(self) -> bool:
        """Returns whether a rate is measured in each direction."""
        return self.streaming and not self.one_way

    @property
    def is_directed(self) -> bool:
        return self.streaming and self.one_way


def _unit_bus_factor(ranks: int) -> float:
    return 1


def _chunked_bus_factor(ranks: int) -> float:
    return (ranks - 1) / ranks


_PATTERNS = (
    PINGPONG := Pattern("pingpong", default=True),
    STREAM := Pattern("stream", streaming=True, one_way=True, default=True),
    Pattern("bidir", streaming=True),
    Pattern("msgrate", streaming=True, one_way=True, many_pairs=True),
    ALLREDUCE := Pattern("allreduce", lambda n: 2 * (n - 1) / n, default=True),
    ALLGATHER := Pattern("allgather", _chunked_bus_factor, is_chunked=True, sends_one_chunk=True),
    REDUCESCATTER := Pattern(
        "reducescatter", _chunked_bus_factor, is_chunked=True, receives_one_chunk=True
    ),
    BROADCAST := Pattern("broadcast", _unit_bus_factor, one_way=True),
    _ALLTOALL := Pattern("alltoall", _chunked_bus_factor, is_chunked=True, full_mesh=True),
    _REDUCE := Pattern("reduce", _unit_bus_factor, one_way=True, to_root=True),
    Pattern(
        "gather", _chunked_bus_factor, is_chunked=True, one_way=True, to_root=True, full_mesh=True
    ),
    Pattern("scatter", _chunked_bus_factor, is_chunked=True, one_way=True, full_mesh=True),
)
PATTERNS = {pattern.name: pattern for pattern in _PATTERNS}
_one_sided = partial(Pattern, one_way=True, fetches=True)
_ONE_SIDED_PATTERNS = (
    _READ_LATENCY := _one_sided("read-latency"),
    _READ := _one_sided("read", streaming=True, latency=_READ_LATENCY),
    _ATOMIC_LATENCY := _one_sided("atomic-latency", fixed_size=8),
    _one_sided("atomic", streaming=True, fixed_size=8, latency=_ATOMIC_LATENCY),
)
#: Every name that `--pattern` accepts: `PATTERNS`, and those that need RDMA verbs.
PATTERN_NAMES = PATTERNS | {pattern.name: pattern for pattern in _ONE_SIDED_PATTERNS}
# Patterns that a sweep never runs: a link's sustained rate, and collectives from imported results.
LINK = Pattern("link", streaming=True, one_way=True)
_UNSWEPT_PATTERNS = [LINK, Pattern("hypercube", _chunked_bus_factor)]
_KNOWN_PATTERNS = PATTERN_NAMES | {pattern.name: pattern for pattern in _UNSWEPT_PATTERNS}


def _collectives_except(*excluded: Pattern) -> tuple[Pattern, ...]:
    return tuple(row for row in _PATTERNS if row.is_collective and row not in excluded)


def pattern_of(name: str) -> Pattern:
    """Returns the pattern that a stored run names. An unknown name is treated as a collective."""
    return _KNOWN_PATTERNS.get(name) or Pattern(name, _unit_bus_factor)


@dataclass(frozen=True)
class Transport:
    """A way to move data between ranks, and what it supports."""

    name: str
    #: `module:Class`, in `agent.drivers`.
    driver: str = ""
    #: Whether it runs over a network interface, and whether it runs within a host without one.
    over_links: bool = False
    within_host: bool = False
    #: The maximum number of parallel streams on a rail. If 0, it cannot be used to verify a link.
    max_streams: int = 0
    #: The supported values of `--mode`. The first is the fallback.
    modes: tuple[str, ...] = ("copy",)
    #: The supported patterns. Empty means all.
    patterns: tuple[Pattern, ...] = ()
    #: The options in `CONTROLS` that it supports.
    controls: tuple[str, ...] = ()
    #: Whether its messages may be lost, and each has to fit a packet.
    datagrams: bool = False
    library: Library | None = None
    #: Where its buffers can be. The first is the default.
    devices: tuple[str, ...] = ("cpu",)
    #: The patterns that support GPU buffers. Empty means all.
    gpu_patterns: tuple[Pattern, ...] = ()
    #: The collectives that can run in place, and those that always do.
    in_place: tuple[Pattern, ...] = ()
    always_in_place: tuple[Pattern, ...] = ()
    cuda_graphs: bool = False
    #: Whether its reducescatter sends as much as an allreduce, and not half as much.
    full_reducescatter: bool = False
    #: Whether one process copies between a host's GPUs, so that it has no ranks.
    copies_gpus: bool = False
    #: Whether ranks are pinned to CPUs. Multi-threaded libraries are not, as in normal use.
    pinned: bool = True
    #: Whether its ranks can sleep in the kernel until their peers wake them.
    blocks: bool = False
    #: Whether it drives an RDMA device itself, and whether it or its library might use one.
    verbs: bool = False
    may_use_rdma: bool = False
    needs_linux: bool = False
    needs_cma: bool = False
    needs_open_mpi: bool = False
    #: The lower-level transport that its results are compared with on the same link.
    beneath: "Transport | None" = None
    default: bool = True
    aliases: tuple[str, ...] = ()

    def can_run(self, pattern: Pattern) -> bool:
        return not self.patterns or pattern in self.patterns

    def mode_for(self, wanted: str | None) -> str:
        return wanted if wanted and wanted in self.modes else self.modes[0]

    def in_place_for(self, pattern: Pattern, wanted: bool) -> bool | None:
        """Returns whether the pattern runs in place, or None if the distinction does not apply.

        It does not apply to most libraries' broadcast, which takes a single buffer on each rank.
        """
        if not pattern.is_collective or (pattern is BROADCAST and pattern not in self.in_place):
            return None
        return wanted or pattern in self.always_in_place


TCP = Transport(
    "tcp",
    "tcp:TcpRank",
    over_links=True,
    max_streams=32,
    modes=MODES,
    controls=CONTROLS,
    blocks=True,
)

_maybe_rdma = partial(Transport, over_links=True, may_use_rdma=True, needs_linux=True)
_on_gpus = partial(_maybe_rdma, within_host=True, devices=("cuda",), pinned=False)
_mpi = partial(
    Transport,
    driver="mpi.proxy:MpiProxy",
    library=Library.MPI,
    devices=DEVICES,
    beneath=TCP,
    in_place=_collectives_except(BROADCAST),
)
_TORCH: dict[str, Any] = {
    "driver": "pytorch:TorchRank",
    "library": Library.TORCH,
    "in_place": _collectives_except(BROADCAST, _ALLTOALL),
    "always_in_place": (ALLREDUCE, _REDUCE),
    "default": False,
}
_open_mpi = partial(_mpi, needs_open_mpi=True)

_TRANSPORTS = (
    TCP,
    RDMA := _maybe_rdma(
        "rdma",
        "rdma:RdmaRank",
        max_streams=8,
        modes=MODES[1:],
        verbs=True,
        controls=("dscp", "ports"),
        devices=DEVICES,
        gpu_patterns=(*(row for row in _PATTERNS if not row.is_collective), _READ, _READ_LATENCY),
    ),
    Transport("shm", "local:ShmRank", within_host=True),
    CMA := Transport("cma", "local:CmaRank", within_host=True, needs_linux=True),
    _mpi("mpi", over_links=True, within_host=True, may_use_rdma=True, default=False),
    _open_mpi("mpi-tcp", over_links=True),
    _open_mpi("mpi-vader", within_host=True, aliases=("vader", "mpi-sm")),
    _open_mpi("mpi-cma", within_host=True, needs_linux=True, needs_cma=True),
    NCCL := _on_gpus(
        "nccl",
        "nccl:NcclRank",
        library=Library.NCCL,
        in_place=_collectives_except(_ALLTOALL),
        cuda_graphs=True,
        beneath=TCP,
    ),
    Transport(
        "torch-gloo",
        **_TORCH,
        over_links=True,
        devices=DEVICES,
        gpu_patterns=(ALLREDUCE, BROADCAST),
        full_reducescatter=True,
        pinned=False,
        beneath=TCP,
    ),
    _on_gpus("torch-nccl", **_TORCH, beneath=NCCL),
    CUDA := Transport(
        "cuda",
        patterns=(STREAM,),
        devices=("cuda",),
        copies_gpus=True,
        needs_linux=True,
        default=False,
    ),
    Transport(
        "udp",
        "udp:UdpRank",
        over_links=True,
        patterns=(STREAM,),
        controls=("rate", "buffer", "dscp", "ports"),
        datagrams=True,
        blocks=True,
        default=False,
    ),
)
TRANSPORTS = {transport.name: transport for transport in _TRANSPORTS}
TRANSPORT_NAMES = {name: row for row in _TRANSPORTS for name in (row.name, *row.aliases)}


def transport_of(name: str) -> Transport:
    """Returns the transport that a stored run names, or a placeholder if this release lacks it."""
    return TRANSPORTS.get(name) or Transport(name)
