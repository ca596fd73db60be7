"""How each interface is configured now, and what `setup` has recorded about it."""

import ipaddress
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ...model.inventory import Host, Interface
from ...protocol.messages.setup import RECORD_DIRECTORY

Daemon = Literal["NetworkManager", "systemd-networkd"]
#: What holds an interface's settings. With `ip`, nothing does after a reboot.
Manager = Literal["netplan", "ip", "networksetup"] | Daemon


class InterfaceState(Struct, frozen=True, kw_only=True):
    index: int = 0
    up: bool = True
    carrier: bool = True
    mtu: int = 1500
    max_mtu: int | None = None
    #: All its addresses, those that expire (DHCP or SLAAC), and those that NetworkManager added.
    addresses: tuple[str, ...] = ()
    leased: tuple[str, ...] = ()
    from_daemon: tuple[str, ...] = ()
    #: The MAC address of each IPv4 neighbour.
    neighbours: dict[str, str] = {}
    #: Its arp_ignore and arp_announce sysctls.
    arp: dict[str, int] = {}
    has_ipv6: bool = True
    #: The bridge or bond that it is a member of.
    member_of: str | None = None
    #: The running daemon that would configure it, and the file that the daemon now uses for it.
    daemon: Daemon | None = None
    file_in_use: str | None = None
    #: A file that configures it, and that `setup` did not write.
    other_file: str | None = None
    #: On macOS, the name of its network service.
    service: str | None = None


class HostRoute(Struct, frozen=True):
    destination: str
    interface: str


class HostState(Struct, kw_only=True):
    interfaces: dict[str, InterfaceState]
    has_netplan: bool = False
    #: The paths of the network configuration files, and those of them that could not be read.
    files: list[str] = []
    unreadable: list[str] = []
    #: The text of each readable file that `setup` wrote, by its path.
    own_files: dict[str, str] = {}
    #: The IPv4 addresses in other files. A daemon sets them only once a cable is plugged in.
    addresses_in_files: list[str] = []
    #: The text of each `Record`, by its path.
    records: dict[str, str] = {}
    #: The IPv4 routes of all tables, as far as they overlap a subnet that `setup` might use.
    routes: list[HostRoute] = []
    #: The interfaces with an IPv4 default route.
    uplinks: list[str] = []
    #: Both ends of the ssh connection to this host, and the interface that its replies leave by.
    ssh_addresses: list[str] = []
    ssh_interface: str | None = None


class Settings(Struct, frozen=True, kw_only=True):
    """What `setup` gives an interface."""

    manager: Manager
    #: For netplan, the daemon that was running, if any.
    renderer: Daemon | None = None
    #: For netplan, whether a definition that matches by wildcard would otherwise win.
    precedes_catch_all: bool = False
    addresses: tuple[str, ...]
    #: The addresses that were set by hand, and would misroute traffic.
    removed_addresses: tuple[str, ...] = ()
    mtu: int
    #: Whether it answers ARP only for its own addresses.
    strict_arp: bool = False
    #: Without IPv6, the file asks for no link-local address, or a daemon would enable IPv6.
    has_ipv6: bool = True


class Original(Struct, frozen=True, kw_only=True):
    """What an interface had before `setup` first changed it."""

    up: bool
    mtu: int
    addresses: tuple[str, ...]
    arp: dict[str, int]


class Record(Struct, frozen=True, kw_only=True):
    """What `setup` has done to one interface. It is stored on the host, for `--undo`."""

    hostname: str
    interface: str
    mac: str
    settings: Settings
    original: Original

    @property
    def path(self) -> str:
        return f"{RECORD_DIRECTORY}/{self.interface}-{self.mac.replace(':', '')}.json"


@dataclass(frozen=True, eq=False)
class Nic:
    """One interface of one host. It may also be a bond, bridge or VLAN."""

    host: Host
    interface: Interface
    state: InterfaceState
    record: Record | None = None
    #: What depends on it, if `setup` must not touch it: "ssh" or "the default route".
    protected_for: str | None = None
    #: The IPv4 addresses of its neighbours that are none of the hosts.
    strangers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} on {self.host.name}"

    @property
    def name(self) -> str:
        return self.interface.name

    @property
    def key(self) -> tuple[str, str]:
        return self.host.name, self.name

    @property
    def physical_port(self) -> tuple[str, str]:
        """Returns an identifier that twin interfaces share."""
        return self.host.name, self.interface.port_id or self.name

    @property
    def pci_order(self) -> tuple[str, str]:
        """Returns a key that sorts a host's NICs as NCCL does."""
        return self.interface.pcie.address if self.interface.pcie else "", self.name

    @property
    def speed(self) -> float:
        """Returns the line rate in bit/s, or 0 if it is unknown."""
        nics = self.host.nics_under(self.interface)
        return max((nic.bits_per_s or nic.best_bits_per_s or 0 for nic in nics), default=0)

    @property
    def ipv4(self) -> list[ipaddress.IPv4Interface]:
        """Returns its IPv4 addresses, other than self-assigned ones."""
        texts = (text for text in self.state.addresses if ":" not in text)
        return [ip for ip in map(ipaddress.IPv4Interface, texts) if not ip.is_link_local]

    @property
    def claimed(self) -> list[ipaddress.IPv4Interface]:
        """Returns `ipv4`, or the recorded address that a reboot or an unplugged cable took."""
        recorded = self.record.settings.addresses[:1] if self.record else ()
        return self.ipv4 or list(map(ipaddress.IPv4Interface, recorded))

    @property
    def subnets(self) -> set[ipaddress.IPv4Network]:
        return {address.network for address in self.claimed}

    @property
    def original(self) -> Original:
        if self.record:
            return self.record.original
        state = self.state
        unowned = set(state.addresses) - {*state.leased, *state.from_daemon}
        addresses = tuple(text for text in state.addresses if text in unowned)
        return Original(up=state.up, mtu=state.mtu, addresses=addresses, arp=state.arp)


@dataclass(frozen=True)
class Survey:
    """The state of all the hosts at one moment."""

    hosts: list[Host]
    states: dict[str, HostState]
    nics: list[Nic]
    #: Each host's records, including those of interfaces that it no longer has.
    records: dict[str, list[Record]]

    def nic(self, host: str, name: str) -> Nic | None:
        return next((nic for nic in self.nics if nic.key == (host, name)), None)


class Remark(Struct, frozen=True):
    """Something that the user should know about a plan. An error keeps it from being applied."""

    severity: Literal["error", "warning", "note"]
    code: str
    text: str
