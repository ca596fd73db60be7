"""A host's routes, neighbours and traffic shapers, and the resource limits of a job on it."""

import functools
import ipaddress
from typing import Literal

from msgspec import Struct

from .logins import LoginBurst
from .names import Lookup, Resolver

MAIN_TABLE = 254

Subnet = ipaddress.IPv4Network | ipaddress.IPv6Network

_parse_subnet = functools.lru_cache(maxsize=1 << 16)(ipaddress.ip_network)


class Route(Struct, frozen=True):
    destination: str
    interface: str
    gateway: str | None = None
    table: int = MAIN_TABLE

    @property
    def subnet(self) -> Subnet:
        return _parse_subnet(self.destination, strict=False)

    @property
    def is_default(self) -> bool:
        """Returns whether this is a default route, or one of the two /1 routes that VPNs use as
        one.
        """
        return self.subnet.prefixlen <= 1


class Rule(Struct, frozen=True):
    priority: int
    #: Null for a rule that looks up no table, such as a blackhole rule.
    table: int | None
    destination: str


class Neighbour(Struct, frozen=True):
    """An entry in the ARP or IPv6 neighbour table."""

    #: Empty if the address could not be resolved.
    mac: str
    #: Whether the entry was confirmed recently, and whether it was added manually.
    confirmed: bool = True
    static: bool = False
    #: The host's other interfaces that have the same entry, and answer ARP for any address.
    also_on: tuple[str, ...] = ()


class ArpAnswer(Struct, frozen=True):
    """The MAC addresses that answered a host's ARP probe for its own address on `interface`."""

    interface: str
    address: str
    macs: tuple[str, ...] = ()


class Shaper(Struct, frozen=True):
    """A rate limit that was set with `tc`."""

    interface: str
    kind: str
    bits_per_s: float
    #: Whether the limit applies to all traffic, to traffic matched by a filter, or to each flow.
    scope: Literal["all", "some", "flow"] = "some"
    ingress: bool = False


class PacketRate(Struct, frozen=True):
    """What an interface received while netbench put no load on it."""

    interface: str
    packets_per_s: float
    bits_per_s: float
    #: A lower bound on the broadcast and multicast packets among them that no program read.
    flooded_per_s: float
    seconds: float = 0.0


class Forwarding(Struct, kw_only=True):
    """The settings that decide whether a host passes on the traffic of other hosts."""

    #: The interfaces whose incoming IPv4 packets are routed onwards, and whether IPv6 packets are.
    ipv4_interfaces: list[str] = []
    ipv6: bool = False
    #: The IP versions whose bridged packets go through the firewall's FORWARD chain.
    bridge_netfilter: list[int] = []
    #: The bridges that run the Spanning Tree Protocol (STP).
    stp_bridges: list[str] = []


class Changes(Struct, kw_only=True):
    """How a host's configuration at the end of a run differs from that at the start."""

    #: By interface, the addresses that it no longer has, and its new MTU.
    lost_addresses: dict[str, list[str]] = {}
    mtus: dict[str, int] = {}
    lost_routes: list[Route] = []
    new_routes: list[Route] = []


class Network(Struct, kw_only=True):
    #: The routes from all routing tables, except those that the kernel adds for an address, and
    #: default, link-local and multicast routes that have no gateway.
    routes: list[Route] = []
    #: Whether the routes were too many to list. Routes to the tested hosts are then looked up.
    has_more_routes: bool = False
    #: The policy routing rules, other than Linux's three default rules.
    rules: list[Rule] = []
    #: A few addresses from each interface's neighbour table.
    neighbours: dict[str, list[str]] = {}
    #: Empty without the privilege to send probes.
    arp_answers: list[ArpAnswer] = []
    #: The interfaces with strict reverse path filtering (rp_filter=1).
    strict_reverse_path: list[str] = []
    #: Null if they could not be read.
    shapers: list[Shaper] | None = None
    #: Null on macOS.
    forwarding: Forwarding | None = None
    #: Measured only if some host seemed to be receiving a broadcast storm.
    idle_rates: list[PacketRate] = []
    #: Null unless one of the host's links failed, and its configuration was read again.
    changes: Changes | None = None
    ssh_port: int = 22
    #: The hostname or address, user and TCP port that the user gave for reaching this host.
    called: str = ""
    called_user: str | None = None
    called_port: int | None = None
    #: From `doctor`: the source address of its default route, if another host cannot connect to it.
    unreachable_default: str | None = None
    #: From `doctor`: those of its own addresses that the host itself cannot connect to.
    unreachable_own: list[str] = []
    #: The name lookups that were timed on this host. `Host.names` has the answers.
    lookups: list[Lookup] = []
    resolver: Resolver = Resolver()
    #: From `doctor`: what happened when another host logged in to this one repeatedly.
    login_burst: LoginBurst | None = None

    @property
    def default_route(self) -> Route | None:
        """Returns the main table's default route, preferring IPv4."""
        defaults = (
            route for route in self.routes if route.is_default and route.table == MAIN_TABLE
        )
        return next(defaults, None)


class Limits(Struct, kw_only=True):
    """The resource limits of a launched process. Null means unknown or unlimited."""

    #: The number of CPUs on the host.
    processors: int | None = None
    #: The number of CPUs in a launched process's affinity mask, and the most that it could widen
    #: the mask to.
    allowed: int | None = None
    allowable: int | None = None
    #: The soft and hard limits on open files.
    open_files: int | None = None
    most_open_files: int | None = None
    #: Why a file cannot be written in /tmp, unless TMPDIR names a directory in which it can.
    tmp_error: str | None = None
    #: Whether Python then finds another directory for temporary files, such as /var/tmp.
    has_other_tmp: bool = True
    local_ports: tuple[int, int] | None = None
    keepalive_seconds: int | None = None
    #: The conntrack timeout of an idle connection, and whether conntrack picks one up mid-stream.
    tracking_seconds: int | None = None
    tracks_midstream: bool = True
    #: The variables that name a web proxy, and the exceptions to it.
    proxies: list[str] = []
    no_proxy: str = ""
    #: A lower bound on how far the host's clock is ahead of the controller's.
    clock_seconds: float | None = None
