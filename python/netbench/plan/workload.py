"""Describes the traffic to generate, for a series, a probe or a continuous flow on a link."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..model.catalogue import Pattern, Transport
from ..model.inventory import Host, Interface
from ..model.targets import Controls
from ..model.topology import JobLinks, Path, PortPair

# The memory that an RDMA connection locks for its slots and queues, in addition to its buffers.
LOCKED_BYTES_PER_CONNECTION = 640 << 10
# The data on a GPU is written and checked through two host buffers of at most this size.
STAGING_BYTES = 8 << 20


@dataclass(frozen=True, eq=False)
class Workload:
    """A group of ranks that communicate in one pattern over one transport."""

    transport: Transport
    pattern: Pattern
    hosts: tuple[Host, ...]
    #: Empty within a host. There are several only for a job, or a physical port with several
    #: interfaces.
    rails: tuple[Path, ...]
    #: Message sizes in bytes, in ascending order.
    sizes: tuple[int, ...]
    #: The number of parallel streams on each rail.
    streams: int = 1
    mode: str = "copy"
    ranks_per_host: int = 1
    dtype: str = "float32"
    device: str = "cpu"
    #: None if the pattern has no such choice.
    in_place: bool | None = None
    cuda_graph: bool = False
    mpi_args: tuple[str, ...] = ()
    #: Environment variables for a library, besides those that keep it to its links.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The links that a library is restricted to, and whether they are all that a job would use.
    links: JobLinks | None = None
    is_job: bool = False
    #: Whether the first host sends continuously until stopped, instead of in timed rounds.
    steady: bool = False
    #: Whether its streams start paused, to be run one at a time.
    held: bool = False
    #: Whether its receiver discards data without copying it, except for the bytes that it verifies.
    discards: bool = False
    #: Whether its receiver keeps checking a little of the data while the rate is measured.
    sampled: bool = False
    #: Whether the link's data check follows the measurement.
    checked: bool = False
    #: How long it runs before the measurement, to use up a rate limiter's burst allowance.
    drain_seconds: float = 0
    #: Whether RDMA waits out an outage for as long as a job would.
    patient: bool = False
    #: Whether it uses fewer sizes and rounds, to leave more time for a faster link.
    sparse: bool = False
    #: Why some of the sizes that were asked for cannot be sent.
    sizes_left_out: str | None = None

    @property
    def ranks(self) -> int:
        return self.ranks_per_host * len(self.hosts)

    @property
    def flows(self) -> int:
        """Returns the number of concurrent flows, whose rates add up to the reported rate."""
        return self.ranks // 2 if self.pattern.many_pairs else self.streams

    def offered(self, controls: Controls) -> float | None:
        """Returns the `--rate` limit, if it applies. Only streams are paced."""
        is_paced = self.pattern.streaming and "rate" in self.transport.controls
        return controls.rate if is_paced else None

    def device_bytes(self, size: int) -> int:
        """Returns the GPU memory that one rank needs for messages of `size` bytes."""
        return self._buffer_bytes(size) if self.device == "cuda" else 0

    def host_bytes(self, size: int) -> int:
        """Returns the host memory that one rank needs for messages of `size` bytes."""
        return 2 * min(size, STAGING_BYTES) if self.device == "cuda" else self._buffer_bytes(size)

    def _buffer_bytes(self, size: int) -> int:
        """Counts a receive buffer for each stream and, unless in place, a send buffer."""
        return size * self.streams * (1 if self.in_place else 2)

    @property
    def names(self) -> list[str]:
        return [host.name for host in self.hosts]

    @cached_property
    def interfaces(self) -> dict[str, list[str]]:
        return PortPair(self.rails).interfaces

    @property
    def connection_paths(self) -> tuple[Path, ...]:
        """Returns the paths on which netbench connects the ranks itself. A library opens the
        others.
        """
        return self.links.sockets[:1] if self.links else self.rails

    @property
    def nics(self) -> list[Interface]:
        return [nic for rail in self.rails for _, nic in rail.nics(self.hosts)]

    def covers(self, other: "Workload") -> bool:
        """Returns whether `other` is the same test on the same hosts, or on a subset of them."""
        is_same_test = self.transport is other.transport and self.pattern is other.pattern
        return is_same_test and self.is_job == other.is_job and self._ends >= other._ends

    @cached_property
    def _ends(self) -> set[tuple[str, ...]]:
        return {(host, *self.interfaces.get(host, ())) for host in self.names}

    def shares_gpu(self, host: Host) -> bool:
        return self.device == "cuda" and self.ranks_per_host > len(host.gpus)
