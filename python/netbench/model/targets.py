"""The hosts and interfaces that the user names, and how the hosts are reached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network

from ..protocol.faults import FaultKind

# A launcher is SSH, SLURM, or the argv of a custom command that contains HOST.
SSH: tuple[str, ...] = ("ssh",)
SLURM: tuple[str, ...] = ("slurm",)
HOST = "{host}"
#: The container engines, in the order in which they are asked.
ENGINES = ("docker", "podman")


@dataclass(frozen=True)
class HostSpec:
    address: str
    user: str | None = None
    port: int | None = None

    @property
    def name(self) -> str:
        """Returns the name that identifies this host in the run."""
        if self.port is None:
            return self.address
        address = f"[{self.address}]" if ":" in self.address else self.address
        return f"{address}:{self.port}"


@dataclass(frozen=True)
class Unreached:
    """A host whose agent did not start, or that another host cannot ssh to."""

    spec: HostSpec
    kind: FaultKind
    detail: str
    #: What the launcher and the host's shell printed.
    output: str
    launcher: tuple[str, ...] = SSH
    #: The host that tried to connect, if it was not the controller.
    caller: str | None = None
    #: The options of the same names.
    container: str | None = None
    image: str | None = None
    python: str | None = None
    sudo: bool = False
    #: What the launch scripts reported about the host, on the way into a container.
    facts: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_about_container(self) -> bool:
        """Whether the host was reached, and `--container` or `--image` then failed."""
        return bool(self.facts and (self.container or self.image))


@dataclass(frozen=True)
class Selector:
    """Selects interfaces by subnet, or by name or glob on one host or all."""

    host: str | None = None
    glob: str = "*"
    subnet: IPv4Network | IPv6Network | None = None

    def applies_to(self, host: str) -> bool:
        return self.host in (None, host)


# The `--expect` options, as (selector, line rate). A selector of None means every interface.
Expectations = Sequence[tuple[Selector | None, float]]


@dataclass(frozen=True)
class Controls:
    """The options for netbench's own sockets. None leaves the kernel's default."""

    #: The payload rate of each direction, over all its streams and rails.
    rate: float | None = None
    congestion: str | None = None
    buffer: int | None = None
    dscp: int | None = None
    #: The first and last TCP or UDP port that may be used.
    ports: tuple[int, int] | None = None


NO_CONTROLS = Controls()
