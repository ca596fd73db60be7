from typing import Any, TypedDict, final, type_check_only

__all__ = [
    "VERSION",
    "CoreError",
    "Flow",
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

class CoreError(Exception): ...

@final
class Session:
    def round(self, size: int, seconds: float) -> dict[str, Any]: ...

@final
class Flow:
    def now(self) -> tuple[float, int]: ...
    def take_ticks(self) -> list[tuple[float, int]]: ...
    def check(self, timeout: float) -> None: ...

@final
class TcpConnections:
    def session(self, zerocopy: bool) -> Session: ...
    def flow(self, zerocopy: bool) -> Flow: ...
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
