"""Requests to the worker that inspects a host and probes its connectivity."""

from __future__ import annotations

from typing import Any, Literal, Protocol, TypedDict

from .agent import ProcessOutput

# A TCP connection to attempt: (local interface, local address, remote address, remote port).
ConnectionAttempt = tuple[str, str, str, int]
# How one connection of a burst failed. `model.evidence.BurstRound` describes the values.
BurstFailure = Literal[
    "silent",
    "refused",
    "unreachable",
    "denied",
    "no-port",
    "reset",
    "stalled",
    "wrong-reply",
    "other",
]
# The first and last TCP or UDP port that may be listened on.
Ports = tuple[int, int]
# Why a host cannot use a congestion control algorithm.
Refusal = Literal["absent", "forbidden", "unsupported"]
# The link state of an interface. off: administratively down. missing: it no longer exists.
PortState = Literal["up", "no-carrier", "off", "missing"]
# What an agent can report that it failed to read.
UnreadSubject = Literal[
    "files",
    "interfaces",
    "neighbours",
    "packet counters",
    "route lookups",
    "routes",
    "routing rules",
    "shapers",
    "speeds and carriers",
]


class PortHealth(TypedDict):
    """An interface's link state, and its error, drop and pause counters."""

    #: None if the host does not report it.
    state: PortState | None
    counters: dict[str, int]


class Route(TypedDict):
    destination: str
    interface: str
    gateway: str | None
    table: int


class Neighbour(TypedDict):
    """An ARP or IPv6 neighbour entry. `model.network.Neighbour` describes the fields."""

    mac: str
    confirmed: bool
    static: bool
    also_on: list[str]


class Unread(TypedDict):
    """Something that the agent failed to read on its host, and why."""

    subject: UnreadSubject
    reason: str


class ArpAnswer(TypedDict):
    interface: str
    address: str
    macs: list[str]


class ArpAnswers(TypedDict):
    answers: list[ArpAnswer]
    #: Why the host could not probe at all.
    error: str | None


class ConnectionResult(TypedDict, total=False):
    """The result of a connection attempt, as fields of `model.evidence.Reach`."""

    error: str
    failure: Literal["refused", "silent", "unreachable", "other"]
    #: The source address that the routing table selects for an unbound socket.
    routed_from: str | None
    route: Route | None
    source_route: Route | None
    next_hops: list[str]
    window_limits: dict[str, int]
    gateway: str | None
    neighbour: Neighbour | None


class BurstListeners(TypedDict):
    ports: list[int]
    #: The kernel's limit on the backlog of each, if it is known.
    listen_queue: int | None
    #: How many connections the limit on open files lets the host accept.
    max_connections: int


class BurstRequest(TypedDict):
    #: The interface and the address to bind to: "" and the wildcard address for unbound sockets.
    interface: str
    source: str
    target: str
    #: The source and destination port of each connection. The kernel chooses a source port of 0.
    port_pairs: list[tuple[int, int]]
    token: str


class BurstConnection(TypedDict):
    """The result of one connection of a burst."""

    #: The source and destination port.
    ports: tuple[int, int]
    failure: BurstFailure | None
    #: How long the handshake took, if it finished.
    seconds: float
    #: The source address that the kernel chose, and the one that the listener saw.
    source: str | None
    seen_as: str | None


class Lookup(TypedDict):
    """A name lookup. `model.names.Lookup` describes the other fields."""

    query: str
    reverse: bool
    outcome: Literal["found", "failed", "unanswered"]
    seconds: float
    #: What a hostname resolved to.
    addresses: list[str]


class Resolver(TypedDict):
    """The resolver's settings. `model.names.Resolver` describes the fields."""

    servers: list[str]
    search_domains: int
    reads_hosts_first: bool


class LookupResults(TypedDict):
    lookups: list[Lookup]
    resolver: Resolver


class Login(ProcessOutput):
    """The result of an ssh command. `output` is what ssh would have printed without -v."""

    #: A `FaultKind`, or None if the command succeeded.
    fault: str | None
    detail: str
    seconds: float
    #: Why this login should not be repeated many times.
    obstacle: str | None


class Shells(TypedDict):
    #: Each program's paths, as fields of `model.software.Program`.
    programs: dict[str, dict[str, str | None]]
    #: The environment variables that an interactive login shell adds or changes.
    variables: dict[str, str]


class GrantedOptions(TypedDict):
    """The congestion control algorithm and socket buffer sizes that the kernel allows."""

    refusal: Refusal | None
    #: The host's algorithms, and those that unprivileged users may select.
    available: list[str]
    allowed: list[str]
    #: The send and receive buffer sizes, if a size was requested.
    buffers: list[int]


class SurveyRequests(Protocol):
    """Requests that inspect a host and probe its connectivity, without loading it."""

    def inventory(self) -> dict[str, Any]:
        """Returns the fields of `model.inventory.Host`, which the controller validates."""

    def traffic(self) -> dict[str, tuple[int, int]]:
        """Returns (bytes received, bytes sent) for each interface."""

    def packet_rates(self) -> list[dict[str, Any]]:
        """Returns each interface's `model.network.PacketRate` since the last such request."""

    def busy_cpus(self) -> list[int]: ...
    def faults(self, interface: str) -> dict[str, int]:
        """Returns the interface's error, drop and pause counters."""

    def drops(self) -> dict[str, int] | None:
        """Returns the kernel's drop and error counters that are not 0, or None if it cannot."""

    def packet_counts(self) -> dict[str, int] | None:
        """Returns `drops` with the totals of IP packets that `model.evidence.TracedHost` names."""

    def settings(self, peers: dict[str, list[str]]) -> dict[str, Any]:
        """Returns the fields of `model.settings.HostSettings`.

        `peers` has the interfaces to read, each with the addresses whose routes are to be read.
        """

    def health(self, interfaces: list[str]) -> dict[str, PortHealth]: ...
    def module(self, interface: str) -> dict[str, str]:
        """Returns the diagnostics of the interface's transceiver, from `ethtool -m`."""

    def pci_isolation(self, addresses: list[str]) -> dict[str, Any]:
        """Returns a `model.pci_isolation.PciIsolation` for each PCI address that exists."""

    def begin_lookups(self, names: list[str], addresses: list[str]) -> None:
        """Starts forward lookups of `names` and reverse lookups of `addresses`, without waiting."""

    def lookup_results(self) -> LookupResults | None:
        """Returns the lookups, or None if none were begun. It waits briefly for slow ones."""

    def shells(self) -> Shells: ...
    def connect_all(
        self, attempts: list[ConnectionAttempt], timeout: float, tries: int
    ) -> list[ConnectionResult]:
        """Attempts each TCP connection, and returns the results in the same order.

        An attempt fails only if it does so from each of up to `tries` source ports.
        """

    def listen_for_burst(
        self, interface: str, address: str, ports: Ports | None, count: int, token: str
    ) -> BurstListeners:
        """Listens on up to `count` TCP ports, and answers `connect_burst` until `close_ports`."""

    def connect_burst(self, request: BurstRequest, timeout: float) -> list[BurstConnection]:
        """Makes the connections at once, or as many as the limit on open files allows."""

    def known_mtu(self, attempt: ConnectionAttempt) -> int | None:
        """Returns the kernel's cached path MTU to the remote address."""

    def send_probe(self, attempt: ConnectionAttempt, size: int, token: str) -> None:
        """Sends UDP packets of `size` bytes that carry `token`, for the peer's `await_probe`."""

    def await_probe(self, token: str, timeout: float) -> bool: ...
    def limits(self) -> dict[str, Any]: ...
    def try_out(self, congestion: str | None, buffer: int | None) -> GrantedOptions:
        """Applies the options to a test socket, and returns what the kernel granted."""

    def clock(self) -> float: ...
    def close_ports(self) -> None: ...

    def listen(self, ends: list[tuple[str, str]], ports: Ports | None) -> list[int | None]:
        """Listens on each (interface, address), and returns the TCP ports.

        An empty interface name accepts connections from any interface.
        """

    def unread(self) -> list[Unread]:
        """Returns what could not be read since the inventory, or since the last such request."""

    def routes_to(self, addresses: list[str]) -> list[Route]:
        """Searches the whole routing table, for a host whose inventory lists only a part."""

    def send_arp_probes(self, questions: list[tuple[str, str]]) -> None:
        """Starts an ARP probe for each (interface, IPv4 address). `arp_answers` has the results."""

    def arp_answers(self) -> ArpAnswers: ...

    def open_probe_port(self, interface: str, address: str, ports: Ports | None) -> int:
        """Opens a UDP port, for another host's `send_probe`."""

    def try_ssh(self, commands: list[list[str]], timeout: float) -> list[Login]:
        """Runs the ssh commands at the same time. They must have the flag -v."""
