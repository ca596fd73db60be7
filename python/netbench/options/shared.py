"""The base classes of the commands' options. Code that several commands use is typed with these.

A field declared with `option` can be set by the user. A plain field cannot: it holds the value
that shared code uses for a command without that option, until a subclass declares it as one.
An empty or `None` value leaves the choice to netbench.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..model import catalogue
from ..model.catalogue import CONTROLS, PATTERN_NAMES, PATTERNS, TRANSPORTS, Pattern, Transport
from ..model.targets import SLURM, SSH, Controls, Expectations, HostSpec, Selector
from . import launchers, values
from .fields import Group, flag, option, with_help

DEFAULT_PASS_MARK = 0.9
_OPT_IN_TRANSPORTS = [name for name, transport in TRANSPORTS.items() if not transport.default]
_DEFAULT_PATTERNS = tuple(pattern for pattern in PATTERNS.values() if pattern.default)


# These options are shared by commands that have no base class in common.
def min_option() -> Any:
    help = (
        "The percentage of its ceiling (the line rate less protocol overhead) that a link must "
        "reach to pass. Default: 90%."
    )
    return option(DEFAULT_PASS_MARK, Group.LINKS, values.PERCENT, help)


def rate_option() -> Any:
    help = "Limit tcp and udp to this payload rate in each direction. Default: unlimited."
    return option(None, Group.CONTROLS, values.RATE, help)


def nccl_option() -> Any:
    help = (
        "The libnccl.so to load on the hosts, or its directory. Default: the one on "
        "LD_LIBRARY_PATH, or else pip's, or else the system's."
    )
    return option(None, Group.JOBS, values.free_text("PATH"), help)


@dataclass(frozen=True, kw_only=True)
class Options:
    #: The options that the user gave, as text. A run stores them as `run.options`.
    given: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        """Raises `UsageError` if the options contradict each other."""

    def from_environment(self) -> dict[str, Any]:
        """Returns new values for the fields that depend on where netbench was started."""
        return {}


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """For a command that writes a file."""

    out: str | None = option(
        None,
        Group.FILES,
        values.FILE,
        "The file or directory to store the run in. Default: results/.",
        recorded=False,
    )
    force: bool = option(
        False,
        Group.FILES,
        values.SWITCH,
        "Overwrite the --out file, or another file at the HTML report's path.",
        recorded=False,
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(FileOptions):
    """For a command that produces a run."""

    hosts: tuple[HostSpec, ...] = option(
        (), Group.HOSTS, values.HOSTS, "Hostnames, IP addresses, user@host:port or node[01-16]."
    )
    expect: Expectations = option(
        (), Group.LINKS, values.RATES, "The line rate that links should have: 200G, or qsfp0=100G."
    )
    name: str | None = option(None, Group.FILES, values.free_text("LABEL"), "A label for the run.")
    min: float = DEFAULT_PASS_MARK
    transport: tuple[Transport, ...] = ()

    @property
    def only_reads_logs(self) -> bool:
        """Whether the command looks at no host, not even this one or a Slurm allocation's."""
        return False


@dataclass(frozen=True, kw_only=True)
class HostOptions(RunOptions):
    """For a command that starts agents on the hosts."""

    #: The parser puts the file's hosts in `hosts`, so this stays empty.
    hostfile: tuple[HostSpec, ...] = option(
        (), Group.HOSTS, values.HOSTFILE, "Read the hosts from an Open MPI, MPICH or DGL host file."
    )
    launcher: tuple[str, ...] = option(
        SSH,
        Group.HOSTS,
        values.LAUNCHER,
        "How to reach the hosts: ssh, slurm, or a command such as 'kubectl exec -i {host} --'. "
        "Default: ssh; or inside a Slurm allocation with no --hosts, slurm on its nodes.",
    )
    container: str | None = option(
        None,
        Group.HOSTS,
        values.CONTAINER,
        "Run in this Docker or Podman container, which is running on each host. If its name "
        "differs, give a glob such as 'node-*' or a list such as head,worker.",
    )
    image: str | None = option(
        None,
        Group.HOSTS,
        values.IMAGE,
        "Run in a temporary container of this image, with the host's network, GPUs and RDMA "
        "devices. The image is never pulled.",
    )
    sudo: bool = option(
        False,
        Group.HOSTS,
        values.SWITCH,
        "Start the agents, or Docker or Podman, with sudo. It must not need a password.",
    )
    python: str | None = option(
        None,
        Group.HOSTS,
        values.free_text("PATH"),
        "The Python to run on the hosts. Default: the same path as here, or else any Python 3.",
    )
    shell_init: str | None = option(
        None,
        Group.HOSTS,
        values.free_text("COMMAND"),
        "A shell command to run first on each host, for example to activate conda.",
        recorded=False,
    )
    config: str | None = option(
        None,
        Group.FILES,
        values.FILE,
        "Read options from a TOML file or a preset (quick, latency, full, qsfp, dgx-spark). "
        "Flags override them.",
    )
    iface: tuple[Selector, ...] = ()
    rate: float | None = None
    congestion: str | None = None
    buffer: int | None = None
    dscp: int | None = None
    ports: tuple[int, int] | None = None
    mpi_arg: tuple[str, ...] = ()
    #: The UID:GID with which to enter `container`, in place of the container's own user.
    container_user: str | None = None

    @property
    def controls(self) -> Controls:
        return Controls(self.rate, self.congestion, self.buffer, self.dscp, self.ports)

    @property
    def in_container(self) -> bool:
        return bool(self.container or self.image)

    def from_environment(self) -> dict[str, Any]:
        if self.container and self.image:
            raise UsageError(
                "--container uses a running container and --image starts one, so give only one."
            )
        is_explicit = "launcher" in self.given
        may_infer_hosts = not (self.hosts or self.only_reads_logs or is_explicit)
        launcher, hosts = launchers.resolve(self.launcher, self.hosts, may_infer_hosts)
        if launcher == SLURM and (self.in_container or self.sudo):
            raise UsageError(
                "--container, --image and --sudo do not work under Slurm. Name the nodes with "
                "--hosts, to reach them by ssh."
            )
        if launcher == SSH and not is_explicit:
            return {}
        # Only the program is recorded, because its arguments can hold a password.
        given = {**self.given, "launcher": launcher[0]}
        return {"launcher": launcher, "hosts": hosts, "given": given}


@dataclass(frozen=True, kw_only=True)
class LinkOptions(HostOptions):
    """For a command that discovers the links between the hosts."""

    pairs: str | None = option(
        None,
        Group.LINKS,
        values.one_of("choice of pairs", ("all", "ring", "sample")),
        "Which pairs of hosts to test. Default: all, or a sample if there are over 32 hosts.",
    )
    iface: tuple[Selector, ...] = option(
        (),
        Group.LINKS,
        values.INTERFACES,
        "The interfaces to test: names or globs, a:eth0,b:eth1, a subnet, or fastest. "
        "Default: every wired link between the hosts.",
    )
    ports: tuple[int, int] | None = option(
        None,
        Group.CONTROLS,
        values.PORTS,
        "Listen only on these TCP and UDP ports, such as 5201-5210. Default: any.",
    )

    @property
    def transports(self) -> list[Transport]:
        """The transports that the user named, or else the default ones."""
        defaults = (transport for transport in TRANSPORTS.values() if transport.default)
        return list(self.transport or defaults)


@dataclass(frozen=True, kw_only=True)
class LoadOptions(LinkOptions):
    """For a command that puts load on the links."""

    transport: tuple[Transport, ...] = option(
        (),
        Group.LINKS,
        values.TRANSPORTS,
        "rdma or tcp. Default: rdma where a job would use it, and otherwise tcp.",
    )
    mode: str | None = option(
        None,
        Group.LINKS,
        values.one_of("mode", catalogue.MODES),
        "How TCP data is sent. Default: zerocopy, and the receiver discards it without copying.",
    )
    min: float = min_option()
    congestion: str | None = option(
        None,
        Group.CONTROLS,
        values.CONGESTION_CONTROL,
        "The TCP congestion control algorithm, such as bbr. Default: the host's.",
    )
    buffer: int | None = option(
        None,
        Group.CONTROLS,
        values.BUFFER,
        "The size of each socket's send and receive buffers, such as 4M. Default: autotuned.",
    )
    dscp: int | None = option(
        None,
        Group.CONTROLS,
        values.DSCP,
        "The priority class (DSCP) of tcp, udp and RoCE packets, from 0 to 63.",
    )

    def check(self) -> None:
        # `--ports` always has an effect, because links are discovered over TCP.
        for name in (name for name in CONTROLS if name in self.given and name != "ports"):
            capable = [row for row in TRANSPORTS.values() if name in row.controls]
            if not any(transport in capable for transport in self.transports):
                names = " or ".join(transport.name for transport in capable)
                raise UsageError(f"{flag(name)}: it needs --transport {names}.")


@dataclass(frozen=True, kw_only=True)
class SeriesOptions(LoadOptions):
    """Which series to measure. A series is one pattern on one transport, over a range of sizes."""

    transport: tuple[Transport, ...] = with_help(
        LoadOptions,
        "transport",
        f"{', '.join(TRANSPORTS)}. "
        f"Default: all that are available, except {', '.join(_OPT_IN_TRANSPORTS)}.",
    )
    mode: str | None = with_help(LoadOptions, "mode", "How TCP data is sent. Default: copy.")
    pattern: tuple[Pattern, ...] = option(
        _DEFAULT_PATTERNS,
        Group.SERIES,
        values.some_of("pattern", PATTERN_NAMES),
        f"{', '.join(PATTERN_NAMES)}. "
        f"Default: {','.join(pattern.name for pattern in _DEFAULT_PATTERNS)}.",
    )
    sizes: tuple[int, ...] = option(
        (),
        Group.SERIES,
        values.SIZES,
        "Message sizes: a range that doubles (8:64M) or a list (8,4K,1M). Default: 8:64M, "
        "stopping where one message would take over 250ms.",
    )
    streams: int | None = option(
        None,
        Group.SERIES,
        values.STREAMS,
        "The number of parallel TCP connections or RDMA queue pairs. Default: auto.",
    )
    ranks: int | None = option(
        None,
        Group.SERIES,
        values.count(256),
        "Ranks per host for collectives (default: 1, or 2 on a single host), and the number of "
        "sender and receiver pairs for msgrate (default: 1).",
    )
    dtype: str = option(
        "float32",
        Group.SERIES,
        values.DTYPE,
        "The data type of collectives: float32, float16 or bfloat16 (or fp32, fp16 or bf16). "
        "Default: float32.",
    )
    device: str | None = option(
        None,
        Group.SERIES,
        values.one_of("device", catalogue.DEVICES),
        "Where to allocate the buffers. Default: cpu, or cuda for NCCL.",
    )
    in_place: bool = option(
        False, Group.SERIES, values.SWITCH, "Run MPI, NCCL and torch collectives in place."
    )
    cuda_graph: bool = option(
        False,
        Group.SERIES,
        values.SWITCH,
        "Capture nccl's operations in a CUDA graph, and time its replay.",
    )
    mpi_arg: tuple[str, ...] = option(
        (),
        Group.SERIES,
        values.ARGUMENTS,
        "Extra arguments for mpirun, such as '--mca btl_tcp_links 4'.",
        recorded=False,
    )


@dataclass(frozen=True, kw_only=True)
class StoreOptions(Options):
    """For a command that reads stored runs."""

    results: Path = option(
        Path("results"),
        Group.FILES,
        values.ValueType(Path, "DIR"),
        "The directory of stored runs. Default: results/.",
    )


@dataclass(frozen=True, kw_only=True)
class FilterOptions(StoreOptions):
    """For a command that can use only part of a stored run."""

    iface: tuple[Selector, ...] = option(
        (), Group.LINKS, values.INTERFACES, "Use only the results for these interfaces."
    )
    transport: tuple[Transport, ...] = option(
        (), Group.LINKS, values.TRANSPORTS, "Use only the results for these transports."
    )


@dataclass(frozen=True, kw_only=True)
class ExportOptions(FileOptions, StoreOptions):
    """For a command that exports stored runs."""

    out: str | None = with_help(
        FileOptions,
        "out",
        "Write to this file. Default: the results directory for HTML, and else standard output.",
    )
