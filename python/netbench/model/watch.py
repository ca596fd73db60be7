"""The observations of `watch`. Times are seconds since it started, on a common clock."""

from typing import Literal

from msgspec import Struct, field

from .. import units
from ..protocol.messages.gpu_clocks import ClockSample
from ..protocol.messages.watch import Carrier, DeviceFault, Library, ProcessState
from .roll_call import Exit, NcclStatus, RollCall
from .short_repr import one_line_repr


class Sample(Struct, array_like=True, frozen=True, gc=False):
    """The bytes transferred and segments retransmitted in one sampling interval."""

    at: float
    sent: int
    received: int
    retransmitted: int


class Usage(Struct, array_like=True, frozen=True, gc=False):
    """The state of a process's main thread, and the cumulative CPU time of all its threads."""

    at: float
    state: ProcessState
    user_seconds: float
    system_seconds: float


class Process(Struct, kw_only=True):
    """One of the job's ranks. Its launchers are left out."""

    host: str
    pid: int
    #: The program's name, without its arguments.
    name: str
    rank: int | None = None
    library: Library | None = None
    variables: dict[str, str] = {}
    #: Whether a process title has overwritten its environment. If so, `variables` are those of the
    #: ancestor with this name and PID, or are unknown if that is null.
    is_environment_lost: bool = False
    variables_from: tuple[str, int] | None = None
    uid: int | None = None
    #: Whether the user who logged in needs sudo to send it a signal.
    needs_sudo: bool = False
    #: The name and engine of its container, if it was watched from the host.
    container: str | None = None
    engine: str | None = None
    #: Why it cannot open an RDMA device. Null if it can, or if that is unknown.
    device_fault: DeviceFault | None = None
    #: Its locked memory limit in bytes. Null if none applies, or if that is unknown.
    memlock: int | None = None
    usage: list[Usage] = []
    #: For each entry of `usage`, the bytes that it and its descendants had read and written, in
    #: files and pipes. Empty if they were not recorded.
    io_bytes: list[int] = []
    #: Null if it was still running at the end, or if that was not checked.
    exit: Exit | None = None

    @property
    def key(self) -> tuple[str, int | None]:
        return self.host, self.pid


class TrafficChannel(Struct, kw_only=True):
    """The traffic of a process to one host over one interface, or that of a whole interface."""

    host: str
    #: Where the byte counts come from.
    by: Carrier = "tcp"
    pid: int | None = None
    interface: str
    address: str = ""
    #: The peer's name, or its address if it was not watched. Null for interface counters.
    peer: str | None = None
    peer_interface: str | None = None
    samples: list[Sample] = []
    #: How long data waited in the send queue, and how long received data stayed unread.
    backlog_seconds: float = 0.0
    unread_seconds: float = 0.0
    #: For RDMA, the number of ACK timeouts.
    timeouts: int = 0

    @property
    def key(self) -> tuple[str, int | None]:
        return self.host, self.pid

    @property
    def sent(self) -> int:
        return sum(sample.sent for sample in self.samples)

    @property
    def received(self) -> int:
        return sum(sample.received for sample in self.samples)


class Connection(Struct, kw_only=True):
    """The state of one end of a TCP connection when watching ended."""

    host: str
    pid: int
    interface: str
    peer: str
    #: Whether it carries only control traffic, as for a launcher or PyTorch's TCPStore.
    is_control: bool = False
    #: `calling` is SYN_SENT, and `peer-closed` is CLOSE_WAIT.
    state: Literal["open", "calling", "peer-closed"] = "open"
    #: When it last sent data. That may be before the watch.
    last_sent: float = 0.0
    #: Bytes that are not yet acknowledged, and not yet read.
    queued: int = 0
    unread: int = 0
    #: Retransmissions or probes in a row that got no answer.
    retries: int = 0
    #: The segments received while watching.
    segments_in: int = 0

    @property
    def key(self) -> tuple[str, int | None]:
        return self.host, self.pid


class Lag(Struct, frozen=True):
    """A rank that has launched fewer collectives than the leading rank, according to NCCL."""

    rank: int | None
    host: str | None
    #: How many collectives this rank has launched, and how many the leading rank has.
    launched: int
    most: int


class GpuClocks(Struct, kw_only=True):
    """The clock of a GPU on which ranks of the job compute."""

    host: str
    #: Its number in NVML and nvidia-smi, which may not be its number in CUDA.
    index: int
    name: str
    #: The PIDs of those ranks.
    pids: list[int]
    power_limit_watts: float | None = None
    #: The SM clock in MHz and what limited it, for each sample in which the GPU was not idle.
    samples: list[ClockSample] = []


class Watch(Struct, kw_only=True):
    seconds: float = 0.0
    #: The longest mean sampling interval of any host, and the maximum clock offset between hosts.
    tick_seconds: float = 0.0
    clock_error_seconds: float = 0.0
    #: Whether a rank variable, a communication library or `--match` identifies the processes as a
    #: parallel job.
    is_marked: bool = True
    #: Whether it has ranks on hosts that were not watched.
    is_partial: bool = False
    #: The hosts that stopped answering netbench, each with the time at which its samples end.
    lost: dict[str, float] = {}
    processes: list[Process] = []
    #: The sampled traffic, for each process and peer or for each interface.
    lanes: list[TrafficChannel] = []
    connections: list[Connection] = []
    gpus: list[GpuClocks] = []
    #: The ranks that were behind in two queries, between which no count changed. This and `nccl`
    #: are null if NCCL was not asked, or did not answer.
    lags: list[Lag] | None = None
    nccl: NcclStatus | None = None
    roll_call: RollCall | None = None
    #: The CPU time that watching used on each host.
    cpu_seconds: dict[str, float] = {}


class Traffic(Struct, kw_only=True):
    """The job's bytes in one direction."""

    sender: str = field(name="from")
    #: Null if only the counters of an interface were read, and it connects to several hosts.
    receiver: str | None = field(name="to")
    interfaces: dict[str, list[str]]
    #: Where the byte counts come from.
    by: Carrier = "tcp"
    #: The mean rate, including idle periods.
    bits_per_s: float
    ceiling_bits_per_s: float | None = None
    #: The larger of two shares of the time: that needed to send this data at the ceiling rate, and
    #: that for which data waited in the send queue.
    busy_share: float | None = None

    def __repr__(self) -> str:
        direction = f"{self.sender} → {self.receiver or '?'}"
        return one_line_repr(self, units.bit_rate(self.bits_per_s), self.by, direction)
