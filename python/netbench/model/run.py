"""A run, as it is stored. `docs/result-format.md` describes the fields. Units are base units."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from .. import units
from .catalogue import transport_of
from .codes import Reason
from .controls import SocketOptions
from .evidence import (
    DataCheck,
    Direction,
    Fault,
    Reach,
    TcpStats,
    Trial,
    UntestedInterface,
    is_corruption,
)
from .gpus import GpuCopy, GpuLinks
from .health import CarrierLoss
from .inventory import Host
from .jobs import JobTrial, Prediction
from .network import Shaper
from .scenarios import RoundTrips, ScenarioVerdict, Share, Spread
from .settings import HostSettings
from .short_repr import one_line_repr
from .stacks import Stacks
from .watch import Traffic, Watch

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

FORMAT = 1
# The ends of an imported link, if neither the file nor the user names them.
UNNAMED_HOSTS = ("first host", "second host")

RunKind = Literal["sweep", "verify", "stress", "watch", "doctor", "import"]
Verdict = Literal["pass", "fail", "unknown"]
Severity = Literal["error", "warning", "note"]
Certainty = Literal["proved", "suspected"]
# How the search for the highest UDP rate ended. found: it found a rate with under 0.1% loss.
# steady-loss: the network loses more than that even at a low rate. unsettled: no rate stayed under
# 0.1%.
Search = Literal["found", "steady-loss", "unsettled"]


class Ceiling(Struct, frozen=True):
    """The payload rate that healthy hardware would deliver, and what sets it."""

    bits_per_s: float
    limit: Literal["wire", "pcie", "usb", "stated", "thunderbolt", "nvlink"]
    #: The link's nominal rate, before protocol overhead.
    line_bits_per_s: float | None = None
    #: A lower bound where healthy hardware may deliver less: one bond member, a slow USB host, or
    #: Thunderbolt.
    least_bits_per_s: float | None = None

    @property
    def is_attainable(self) -> bool:
        """Whether healthy hardware can come near `bits_per_s`. Thunderbolt stays far below it."""
        return self.limit != "thunderbolt"

    @property
    def full_rate(self) -> float:
        """Returns the rate from which the link counts as full."""
        return self.bits_per_s if self.is_attainable else self.due

    @property
    def due(self) -> float:
        """Returns the rate that the pass mark is applied to."""
        return self.least_bits_per_s or self.bits_per_s

    def __repr__(self) -> str:
        return one_line_repr(self, units.bit_rate(self.bits_per_s), self.limit)


class Seconds(Struct, kw_only=True):
    """The time of one operation."""

    p50: float | None = None
    mean: float | None = None
    p99: float | None = None
    min: float | None = None
    max: float | None = None


class Datagrams(Struct, kw_only=True):
    """UDP statistics for one size. The point's `operations` counts the datagrams that arrived."""

    sent: int
    sent_bits_per_s: float
    #: The number of datagrams in each send, which is more than one with GSO.
    segments: int = 1
    #: Dropped by the sender's queue or firewall.
    dropped_by_sender: int = 0
    #: Dropped because the receive buffer was full. This and `lost_in_network` are null if the
    #: receiver's kernel does not count such drops.
    dropped_by_receiver: int | None = None
    lost_in_network: int | None = None
    reordered: int = 0
    duplicated: int = 0
    #: Without `--rate`: how the rate search ended, and the received rate with an unpaced sender.
    search: Search | None = None
    flat_out_bits_per_s: float | None = None


class Point(Struct, kw_only=True):
    """The measurements at one message size."""

    bytes: int
    seconds: Seconds
    bits_per_s: float
    bus_bits_per_s: float | None = None
    #: For `bidir`, the rate from the second host to the first.
    reverse_bits_per_s: float | None = None
    #: For `msgrate`, the total of all pairs.
    messages_per_s: float | None = None
    #: The mean time of one operation in each round, in seconds.
    rounds: list[float] = []
    operations: int | None = None
    #: Whether the percentiles are of batches' means, and not of single operations.
    batched: bool | None = None
    #: For datagrams, the share of those sent that did not arrive, and the jitter of RFC 3550.
    lost: float | None = None
    jitter_seconds: float | None = None
    datagrams: Datagrams | None = None
    #: The ceiling at this size. Set only for datagrams, whose header overhead depends on their
    #: size.
    ceiling_bits_per_s: float | None = None
    #: For a one-way stream on netbench's own transports, the CPU time for each 10^9 bytes.
    sender_cpu_seconds_per_gb: float | None = None
    receiver_cpu_seconds_per_gb: float | None = None

    def __repr__(self) -> str:
        seconds = self.seconds.p50 or self.seconds.mean
        time = units.duration(seconds) if seconds else None
        return one_line_repr(self, units.size(self.bytes), time, _rate(self.bits_per_s))


class Series(Struct, kw_only=True):
    """One pattern on one transport and path, over a range of sizes."""

    transport: str
    pattern: str
    #: A stream runs from the first to the second.
    hosts: list[str]
    interfaces: dict[str, list[str]] = {}
    addresses: dict[str, str] = {}
    streams: int = 1
    mode: str = "copy"
    ranks: int = 2
    dtype: str | None = None
    device: str = "cpu"
    #: Whether a collective's result replaced its input. Null if that means nothing, or is unknown.
    in_place: bool | None = None
    #: Whether the operations were captured in a CUDA graph, whose replay was timed.
    cuda_graph: bool = False
    #: Whether it ran as a job would: on every rail, with a rank on each GPU.
    job: bool = False
    #: By host, its ranks' GPUs in CUDA's order.
    gpus: dict[str, list[int]] = {}
    #: For the `cuda` transport, where the data was copied from and to.
    copy: GpuCopy | None = None
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    fault: Fault | None = None
    ceiling: Ceiling | None = None
    #: Whether the interfaces' byte counters showed the traffic. Null if that is unknown.
    path_confirmed: bool | None = None
    #: For each host, the job's interfaces that carried almost no traffic.
    idle: dict[str, list[str]] = {}
    #: Whether the data went by RDMA. Null if a library did not say.
    by_rdma: bool | None = None
    #: For each host, whether NCCL used GPUDirect RDMA. `unsupported`: no NIC can access GPU memory.
    gpu_direct: dict[str, Literal["on", "off", "unsupported"]] = {}
    tcp: TcpStats | None = None
    #: The `--rate` limit, if it applied.
    offered_bits_per_s: float | None = None
    #: The socket options of each host's last rank.
    sockets: dict[str, SocketOptions] = {}
    #: Whether the ranks busy-waited, which then counts towards their CPU time.
    spins: bool = False
    #: For each host with competing load, the share of the time that a rank waited for a CPU.
    busy: dict[str, float] = {}
    #: What a default sweep skipped to save time. rounds: the last rounds at sizes whose time was
    #: already stable. sizes: those rounds, and most of the sizes.
    thinned: Literal["rounds", "sizes"] | None = None
    #: What the library reported about itself and how it sent the data.
    details: dict[str, str] = {}
    points: list[Point] = []

    @property
    def sizes(self) -> NDArray[np.int64]:
        """Each point's message size, in bytes."""
        return _array([point.bytes for point in self.points], "int64")

    @property
    def bits_per_s(self) -> NDArray[np.float64]:
        return _array([point.bits_per_s for point in self.points])

    @property
    def bus_bits_per_s(self) -> NDArray[np.float64]:
        """NaN unless this is a collective."""
        return _array([point.bus_bits_per_s for point in self.points])

    def seconds(
        self, statistic: Literal["p50", "mean", "p99", "min", "max"] = "p50"
    ) -> NDArray[np.float64]:
        """The time of one operation at each size; NaN where an imported file does not give it."""
        return _array([getattr(point.seconds, statistic) for point in self.points])

    def __repr__(self) -> str:
        sizes = units.count(len(self.points), "size") if self.points else self.status
        return one_line_repr(self, f"{self.transport} {self.pattern}", sizes, _location(self))


def _rate(bits_per_s: float | None) -> str | None:
    return None if bits_per_s is None else units.bit_rate(bits_per_s)


def _location(item: Series | Link | Scenario, separator: str = ", ") -> str:
    labels = dict.fromkeys("+".join(names) for names in item.interfaces.values())
    hosts = separator.join(item.hosts) if len(item.hosts) <= 4 else f"{len(item.hosts)} hosts"
    return f"{hosts} {'/'.join(labels)}"


def _array(values: list[Any], dtype: str = "float64") -> NDArray[Any]:
    import numpy as np

    return np.array(values, dtype=dtype)


class Link(Direction, kw_only=True):
    """One direction between two physical ports, and the verdict on it."""

    transport: str = "tcp"
    mode: str = "copy"
    #: Whether the TCP receiver discarded the data without copying it, except for a checked sample.
    discards: bool = False
    streams: int | None = None
    #: The values of `--rate` and `--buffer`, if they applied.
    offered_bits_per_s: float | None = None
    buffer: int | None = None
    #: Null if no rate could be measured.
    bits_per_s: float | None = None
    #: The rate while the other direction was loaded too.
    both_ways_bits_per_s: float | None = None
    ceiling: Ceiling | None = None
    verdict: Verdict = "unknown"
    #: If the link was judged by RDMA, its TCP result.
    tcp: Link | None = None
    #: If the link was judged by TCP, the result of RoCE that was available but not requested.
    rdma: Link | None = None
    #: The QoS settings of the sender's RDMA packets.
    traffic_class: int | None = None
    service_level: int | None = None
    #: For each host, the interfaces that share this physical port but could not be used. The
    #: physical port needs them to reach its full rate.
    idle_twins: dict[str, list[str]] = {}
    #: A `tc` limit below the pass mark that applies to all traffic on the sender's interface.
    shaper: Shaper | None = None
    #: A host that was slow with other peers too. It explains the low rate, so this direction was
    #: not retested alone.
    blamed_on: str | None = None
    #: Why the verdict is not a pass, in words and as a code.
    reason: str | None = None
    reason_code: Reason | None = None
    fault: Fault | None = None
    trials: list[Trial] = []
    #: For an imported result, the tool that measured it and how that tool defines the rate.
    details: dict[str, str] = {}
    #: For each host, the increase in its interface's error counters during the test.
    counters: dict[str, dict[str, int]] = {}
    #: The interfaces at its ends that lost their carrier at any time after the run began to send
    #: load.
    carrier_losses: list[CarrierLoss] = []
    #: The hosts whose counters could not be read after a load, so a link flap may have been missed.
    unread_hosts: list[str] = []
    #: How its data check ended, and the bytes that were compared with what was sent. Both are null
    #: for an imported link, and in runs of versions that had no data check.
    data_check: DataCheck | None = None
    checked_bytes: int | None = None
    #: For each host, the transceiver's diagnostics. They are read only if the link falls short.
    modules: dict[str, dict[str, str]] = {}

    @property
    def by_rdma(self) -> bool:
        return transport_of(self.transport).verbs

    @property
    def is_damaged(self) -> bool:
        """Returns whether data was corrupted on this link."""
        return is_corruption(self.fault)

    @property
    def is_down(self) -> bool:
        """Returns whether an interface lost its carrier during the run and did not recover."""
        return any(loss.state != "up" for loss in self.carrier_losses)

    @property
    def soak(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.timeline), None)

    @property
    def rails(self) -> int:
        """Returns how many interfaces of one physical port were loaded together."""
        return max(map(len, self.interfaces.values()), default=1)

    @property
    def share_of_ceiling(self) -> float | None:
        if self.bits_per_s is None or self.ceiling is None:
            return None
        return self.bits_per_s / self.ceiling.bits_per_s

    def __repr__(self) -> str:
        rate = _rate(self.bits_per_s)
        return one_line_repr(self, self.verdict, rate, self.transport, _location(self, " → "))


class Scenario(Struct, kw_only=True):
    """One kind of load on one network."""

    name: str
    transport: str
    hosts: list[str]
    interfaces: dict[str, list[str]]
    #: The sum of the rates in `flows`. In `paths` it is their median, and in `bisection` the rate
    #: of the worst pairing.
    bits_per_s: float | None = None
    ceiling: Ceiling | None = None
    flows: list[Share] = []
    #: Jain's fairness index of the flows' rates: 1 if they are equal, and lower otherwise.
    fairness: float | None = None
    #: The round-trip times without and with load, for the pair of hosts that load slows most.
    idle_seconds: Spread | None = None
    loaded_seconds: Spread | None = None
    round_trips: list[RoundTrips] = []
    #: For `bisection`: the flows of each pairing, and the groups of hosts with no bottleneck
    #: inside.
    pairings: list[list[Share]] = []
    groups: list[list[str]] = []
    #: For each host, the increase in its drop and pause counters during `incast`.
    counters: dict[str, dict[str, int]] = {}
    verdict: ScenarioVerdict = "unknown"
    reason: str | None = None
    fault: Fault | None = None

    def __repr__(self) -> str:
        return one_line_repr(self, self.name, self.verdict, _rate(self.bits_per_s), _location(self))


class Command(Struct, frozen=True):
    """A command that a finding asks the user to run."""

    #: Null for the machine that netbench was started on.
    host: str | None
    argv: tuple[str, ...]
    root: bool = False

    @property
    def line(self) -> str:
        """Returns the command as it would be typed into a shell."""
        program, *arguments = ("sudo", *self.argv) if self.root else self.argv
        return " ".join([shlex.quote(program), *map(_quote_argument, arguments)])


def _quote_argument(word: str) -> str:
    """Quotes only the value of NAME=VALUE, as the manuals of sysctl and the shells do."""
    name, equals, value = word.partition("=")
    if name and value and shlex.quote(name) == name:
        prefix, word = name + equals, value
    else:
        prefix = ""
    quoted = shlex.quote(word)
    # zsh and tcsh would expand a leading =, which NCCL's interface lists have.
    return prefix + (f"'{word}'" if quoted.startswith("=") else quoted)


class Snippet(Struct, frozen=True):
    """Part of a fix that is added to a command or a file, and is not run by itself."""

    kind: Literal["flags", "compose", "dockerfile"]
    #: Where to add it, as a sentence that ends with a colon.
    heading: str
    lines: tuple[str, ...]


class Lead(Struct, frozen=True, kw_only=True):
    """A setting in which a host differs from healthy hosts, its peer or the kernel's default."""

    host: str
    interface: str | None = None
    setting: str
    value: str
    expected: str
    #: Whether such a difference can cause this kind of fault. It is never proof.
    likely: bool
    #: The difference, as a clause.
    text: str
    #: What gives the setting its expected value. Empty if no command can.
    commands: tuple[Command, ...] = ()


class Finding(Struct, frozen=True, kw_only=True):
    code: str
    #: Distinguishes the cases of a code that covers several problems.
    variant: str | None = None
    severity: Severity
    certainty: Certainty
    host: str | None = None
    interface: str | None = None
    evidence: str
    #: The whole fix as text: `advice`, followed by `commands` and `snippets`.
    fix: str
    #: The fix without its snippets and commands. Null if it has none, or was stored only as text.
    advice: str | None = None
    snippets: tuple[Snippet, ...] = ()
    commands: tuple[Command, ...] = ()
    #: The log lines that support it, each prefixed with its line number, or a rank's stack.
    quotes: tuple[str, ...] = ()
    #: If the cause is unknown, every difference that comparing the hosts found, likeliest first.
    leads: tuple[Lead, ...] = ()

    @property
    def labelled_quotes(self) -> list[str]:
        return [f"line {quote}" if quote[:1].isdigit() else quote for quote in self.quotes]

    def __repr__(self) -> str:
        return one_line_repr(self, f"{self.severity} {self.code}", self.host, self.evidence)


class Run(Struct, kw_only=True):
    format: int = FORMAT
    kind: RunKind
    status: Literal["complete", "interrupted", "failed"] = "interrupted"
    name: str | None = None
    #: In ISO 8601, with the offset from UTC.
    started: str = ""
    seconds: float | None = None
    #: The version of netbench.
    version: str = ""
    #: The name that netbench generated for its file. Null if the user chose the name.
    file_name: str | None = None
    #: The options as the user gave them.
    options: dict[str, Any] = {}
    #: The options that were also given, but whose values may hold a password.
    unrecorded_options: list[str] = []
    #: Extra names for `--redact` to remove: the accounts used, and each host's HostName in
    #: ssh_config.
    users: list[str] = []
    ssh_hostnames: dict[str, str] = {}
    #: The same for containers and images that only the messages name.
    other_containers: list[str] = []
    #: The share of its ceiling that a link had to reach.
    pass_mark: float = 0.9
    #: Whether `--transport` named RDMA.
    rdma_asked_for: bool = False
    #: What was asked for and could not be done.
    problems: list[str] = []
    hosts: list[Host] = []
    series: list[Series] = []
    links: list[Link] = []
    scenarios: list[Scenario] = []
    gpu_links: list[GpuLinks] = []
    #: From `doctor`: its short copies and allreduces between each host's own GPUs.
    gpu_checks: list[Series] = []
    findings: list[Finding] = []
    reachability: list[Reach] = []
    untested: list[UntestedInterface] = []
    #: The hosts whose links were not looked for, because no other host can reach their container.
    cut_off: list[str] = []
    not_checked: list[str] = []
    #: By host, the kernel's drop and error counters that rose while the connections were probed.
    probe_drops: dict[str, dict[str, int]] = {}
    #: By host, the settings that were read because a fault had no known cause.
    compared: dict[str, HostSettings] = {}
    #: The line rates that `--expect` gave, by host and interface.
    expected: dict[str, dict[str, float]] = {}
    #: By host, the interfaces that `--expect` or `--iface` gave by exact name, not by a glob.
    named: dict[str, list[str]] = {}
    #: From `doctor`: the hosts that another host tried to ssh to. Null in runs that do not say.
    ssh_tried: list[str] | None = None
    #: From `doctor`: by host, the variables that put a job on the fastest working link.
    settings: dict[str, dict[str, str]] = {}
    #: From `doctor`: by launcher, and by the host to run it on, the command that starts a job.
    launch: dict[str, dict[str, str]] = {}
    #: From `doctor`: by launcher, why it has no command, such as one that would leave a container.
    no_launch: dict[str, str] = {}
    #: From `doctor`: the link that each library would use, and the results of `--try`.
    predictions: list[Prediction] = []
    job_trials: list[JobTrial] = []
    #: From `doctor`: whether RDMA works between the devices of different rails that NCCL would
    #: pair. Null if it was not tried.
    rails_connect: bool | None = None
    #: From `watch`: the job's traffic, and the samples that it and the findings are derived from.
    traffic: list[Traffic] = []
    watch: Watch | None = None
    #: Where each rank was in its Python program.
    stacks: Stacks | None = None

    def host(self, name: str) -> Host:
        return {host.name: host for host in self.hosts}[name]

    @property
    def is_imported(self) -> bool:
        """Whether another tool measured it, in which case it has no inventory of its hosts."""
        return self.kind == "import"
