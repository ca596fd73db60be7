from collections.abc import Mapping
from typing import Any, TypedDict, final, type_check_only

__all__ = [
    "VERSION",
    "CoreError",
    "Flow",
    "Pumps",
    "RdmaConnections",
    "Session",
    "TcpConnections",
    "TcpListener",
    "allow_descendants_of",
    "interface_addresses",
    "nccl_unique_id",
    "nccl_version",
    "open_cma",
    "open_foreign",
    "open_mpi",
    "open_nccl",
    "open_shm",
    "survey_gpus",
]

VERSION: str

@type_check_only
class Setup(TypedDict):
    rank: int
    ranks: int
    pattern: str
    dtype: str
    capacity: int
    cpus: list[int | None]
    spin: bool
    stall_seconds: float

@type_check_only
class Summary(TypedDict):
    p50: float
    mean: float
    p99: float
    min: float
    max: float
    rounds: list[float]
    operations: int
    batched: bool

class CoreError(Exception): ...

@final
class Session:
    def round(self, size: int, seconds: float) -> Summary: ...

@final
class Pumps: ...

@final
class Flow:
    def __new__(cls, rails: list[Pumps], sending: bool) -> Flow: ...
    def by_stream(self) -> list[int]: ...
    def now(self) -> tuple[float, int]: ...
    def take_ticks(self) -> list[tuple[float, int]]: ...
    def check(self, timeout: float) -> None: ...

@final
class RdmaConnections:
    def __new__(
        cls, setup: Setup, choice: Mapping[str, object], one_way: bool
    ) -> RdmaConnections: ...
    def endpoints(self) -> list[Any]: ...
    def connect(self, endpoints: list[list[Any]], first_packet: int) -> int: ...
    def session(self) -> Session: ...
    def pumps(self) -> Pumps: ...

@final
class TcpConnections:
    def session(self, zerocopy: bool) -> Session: ...
    def pumps(self, zerocopy: bool) -> Pumps: ...
    def info(self) -> list[dict[str, Any]]: ...

@final
class TcpListener:
    def __new__(cls, address: str, device: str) -> TcpListener: ...
    @property
    def port(self) -> int: ...
    def connect(
        self, setup: Setup, endpoints: list[tuple[str, int]], token: bytes, timeout: float
    ) -> TcpConnections: ...

def allow_descendants_of(pid: int) -> None: ...
def interface_addresses() -> list[tuple[str, str, int]]: ...
def open_cma(setup: Setup, fd: int, pids: list[int]) -> Session: ...
def nccl_unique_id(library: str) -> bytes: ...
def nccl_version(library: str) -> int: ...
def open_foreign(setup: Setup, transport: object, queued: bool) -> Session: ...
def open_mpi(setup: Setup, handles: dict[str, Any], gpu: int | None) -> Session: ...
def open_nccl(setup: Setup, library: str, id: bytes, gpu: int) -> Session: ...
def survey_gpus() -> tuple[int, list[str]]: ...
def open_shm(setup: Setup, fd: int) -> Session: ...
