"""Requests to the worker that samples another program's traffic for `watch`."""

from __future__ import annotations

from typing import Literal, Protocol, TypedDict

from .roll_call import Presence, RasReport

# The communication library of a watched job. `torch` means that its threads reveal no backend.
Library = Literal["nccl", "gloo", "mpi", "mlx", "torch"]
# Where `watch` gets its byte counts: TCP sockets, an RDMA port's counters, or an interface's
# counters. It has nothing to do with an interface's carrier (link state).
Carrier = Literal["tcp", "rdma", "counters"]
# blocked: waiting for another thread or a socket. asleep: waiting for anything else. idle: either,
# on a kernel that does not report which.
ProcessState = Literal["running", "blocked", "asleep", "idle", "stopped", "gone"]
# Why a process cannot open an RDMA device. absent: it has no /dev/infiniband/uverbs*. denied: it
# may not open them. mounted: its container has them as a volume, which grants no access to them.
DeviceFault = Literal["absent", "denied", "mounted"]
# A TCP connection's local address and port, and its peer's.
Addresses = tuple[str, int, str, int]

# Lower TCP ports are privileged, and belong to servers rather than ranks.
MIN_RANK_PORT = 1024
LAUNCHERS = ("torchrun", "pt_elastic", "mpirun", "prterun", "prted", "orted", "hydra_pmi_proxy")


class Socket(TypedDict):
    """A TCP socket. `watch/sock_diag.rs` in the Rust core documents the fields."""

    inode: int
    uid: int
    #: `calling` is SYN_SENT, and `peer-closed` is CLOSE_WAIT.
    state: Literal["open", "calling", "peer-closed", "listening"]
    address: str
    port: int
    peer_address: str
    peer_port: int
    sent: int
    received: int
    segments_in: int
    queued: int
    unread: int
    retries: int
    silent_seconds: float


class OwnedSocket(TypedDict):
    """A socket and the process that owns it."""

    pid: int
    socket: Socket
    #: The interface that the routing table selects for the socket's packets.
    routed_by: str | None


class JobContainer(TypedDict):
    """The container of a process, as seen from its host."""

    #: docker or podman, or None for any other.
    engine: str | None
    #: Its name, or the start of its ID if the engine does not tell this user.
    name: str
    #: Whether `--container` can enter it by that name as the user who logged in, or with `--sudo`.
    entry: Literal["user", "sudo"] | None


class JobProcess(TypedDict):
    """A process that may belong to the watched job."""

    pid: int
    parent: int
    name: str
    uid: int
    #: Whether the user who logged in needs sudo to send it a signal.
    needs_sudo: bool
    container: JobContainer | None
    #: Whether its title is that of a vLLM or SGLang worker.
    is_worker: bool
    rank: int | None
    ranks: int | None
    #: A hash that is the same for all of one job's processes, if its launcher identifies the job.
    job: str | None
    #: The TCP port of PyTorch's rendezvous store.
    store_port: int | None
    library: Library | None
    #: Whether it has an RDMA device open.
    has_verbs: bool
    #: Whether it listens on NCCL's RAS port.
    has_ras: bool
    #: Whether `--match` is its PID or occurs in its command line, and the same for its ancestors.
    matches: bool
    ancestor_matches: bool
    variables: dict[str, str]
    #: Whether a title has overwritten its environment. If so, `variables` are those of the ancestor
    #: with this name and PID, or else empty.
    is_environment_lost: bool
    variables_from: tuple[str, int] | None
    device_fault: DeviceFault | None
    memlock: int | None


class Unseen(TypedDict):
    """Processes of one user that may be a job, and whose sockets the agent cannot sample."""

    #: denied: the agent lacks the rights. outside: they are in no PID namespace that it can see.
    #: network: they have a network namespace of their own.
    reason: Literal["denied", "outside", "network"]
    owner: str
    #: Their UID:GID, one program's name, and their container, as far as they are known.
    user: str | None
    name: str | None
    container: JobContainer | None
    #: Whether a title, a thread's name or a launcher's name shows that they are a job.
    is_job: bool
    #: Whether `--match` selects one of them, or None if their command lines are hidden.
    matches: bool | None
    #: The connections that they may hold. Only the user and the network namespace are certain.
    connections: list[Addresses]


class JobDiscovery(TypedDict):
    """What `watch` found on one host while looking for the job."""

    #: The processes that have a rank, a connection to a watched host, or an RDMA device open.
    holders: list[JobProcess]
    sockets: list[OwnedSocket]
    unseen: list[Unseen]
    #: Whether /proc hides other users' processes, and whether the agent runs as root.
    has_hidepid: bool
    is_root: bool


class Source(TypedDict):
    """One stream of traffic that `watch` samples: a group of sockets, or a whole interface."""

    by: Carrier
    interface: str
    #: The sockets' inodes, if `by` is `tcp`.
    inodes: list[int]


class TrafficDelta(TypedDict):
    """The traffic of one source since the last update, as fields of the record in `model.watch`."""

    #: Samples of (time, bytes sent, bytes received, segments retransmitted).
    samples: list[tuple[float, int, int, int]]
    #: How long data waited in the send queue, and how long received data stayed unread.
    backlog_seconds: float
    unread_seconds: float


class Update(TypedDict):
    """What `watch` sampled since the last `WatchRequests.update`. `Updates` is unrelated."""

    #: The time of this update, by the host's monotonic clock.
    at: float
    #: How many sampling intervals it covers.
    ticks: int
    #: The traffic of each source, in the order given to `WatchRequests.begin`.
    lanes: list[TrafficDelta]
    #: For each process, the fields of `model.watch.Usage` that follow its time.
    states: list[tuple[ProcessState, float, float, int]]
    #: The cumulative CPU time of the watcher itself.
    cpu_seconds: float


class FinalState(TypedDict):
    """The state of the sockets and interfaces when watching ends."""

    at: float
    sockets: list[Socket]
    #: For each interface: (is up, has a carrier).
    ports: dict[str, tuple[bool, bool]]
    #: For each RDMA interface, the number of ACK timeouts while watching.
    rdma_timeouts: dict[str, int]


class WatchRequests(Protocol):
    def find(self, peers: list[str], match: str | None) -> JobDiscovery | None:
        """Returns the ranks and other processes connected to `peers`, or None if not on Linux."""

    def clock(self) -> float: ...

    def begin(self, pids: list[int], sources: list[Source], tick: float | None) -> None:
        """Starts sampling every `tick` seconds.

        If `tick` is None, the sources are interfaces, which are read only at each update.
        """

    def update(self) -> Update: ...
    def finish(self) -> FinalState: ...

    def ask_nccl(self) -> RasReport | None:
        """Returns NCCL's report, or None if no RAS port exclusive to this job answers."""

    def presence(self, pids: list[int]) -> Presence:
        """Returns which of the job's processes `pids` are left, and how its ranks exited."""
