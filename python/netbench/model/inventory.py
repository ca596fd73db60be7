"""The hardware and configuration that a host reports. All quantities are in base units."""

import functools
import ipaddress
from typing import Literal

from msgspec import Struct, field, structs

from ..protocol.messages.survey import UnreadSubject
from .containers import Container, ContainerView
from .locations import Location
from .network import Limits, Network
from .pci_isolation import PciIsolation
from .short_repr import one_line_repr
from .software import Launchers, Mpi, Program

Address = ipaddress.IPv4Interface | ipaddress.IPv6Interface
InterfaceKind = Literal[
    "ethernet", "infiniband", "bond", "vlan", "bridge", "virtual", "wifi", "tunnel", "loopback"
]

# Devices that are listed as interfaces but connect to no other host: a VRF, an Open vSwitch
# datapath, or the representor of an SR-IOV virtual function.
Role = Literal["vrf", "datapath", "representor"]
# The bonding modes that can spread traffic between two hosts over several members.
SPREADING_MODES = ("balance-rr", "balance-xor", "802.3ad")
# The drivers for IP over a Thunderbolt or USB4 cable, on Linux and macOS.
THUNDERBOLT_DRIVERS = ("thunderbolt-net", "AppleThunderboltIP")
# The PCI vendor and device ID of the GB10's Gen5 x4 root port.
GB10_ROOT_PORT = "10de:22ce"
# These GPUs connect to a Grace CPU by NVLink-C2C.
C2C_GPUS = ("GH200", "GB200", "GB300")

_parse_address = functools.lru_cache(maxsize=1 << 16)(ipaddress.ip_interface)


class PcieLink(Struct, frozen=True):
    transfers_per_s: float
    lanes: int

    def __str__(self) -> str:
        return f"{self.transfers_per_s / 1e9:g} GT/s x{self.lanes}"


# Each of the two links between a GB10 and its built-in ConnectX-7.
SPARK_PCIE_LINK = PcieLink(32e9, 4)


class Pcie(Struct, frozen=True):
    """A NIC's negotiated PCIe link, and the maximum that the NIC and its slot support."""

    address: str
    #: The negotiated link.
    trained: PcieLink
    #: The fastest link that the NIC supports, and the fastest that its slot supports.
    card: PcieLink
    slot: PcieLink | None = None
    #: The uplink of each PCIe switch between the NIC and its root port, nearest first.
    above: "tuple[Pcie, ...]" = ()
    #: Whether the path goes through Thunderbolt, whose reported link speeds are meaningless.
    tunnelled: bool = False
    #: The PCI vendor and device ID of the port that it is plugged into, such as 10de:22ce.
    slot_id: str | None = None
    #: For a built-in NIC, the link that the machine is designed to have. Faulty firmware may
    #: advertise less.
    designed: PcieLink | None = None

    @property
    def path(self) -> "tuple[Pcie, ...]":
        """Returns every PCIe link between the NIC and the host's memory."""
        return self, *self.above

    @property
    def link(self) -> str:
        """Returns the PCI address without the function. A device's functions share one link."""
        return self.address.partition(".")[0]

    @property
    def capable(self) -> PcieLink:
        """Returns the fastest link that both the NIC and its slot support."""
        if self.designed:
            return self.designed
        slot = self.slot or self.card
        return PcieLink(
            min(self.card.transfers_per_s, slot.transfers_per_s), min(self.card.lanes, slot.lanes)
        )


class Gid(Struct, frozen=True):
    """An entry in the GID table of a RoCE port."""

    index: int
    address: str
    #: The RoCE version. Only version 2 runs over IP.
    version: int


class Rdma(Struct, kw_only=True):
    """The port of an RDMA device that an interface belongs to."""

    device: str
    port: int = 1
    #: ethernet (RoCE) or infiniband.
    link_layer: str = "ethernet"
    active: bool = True
    #: The InfiniBand physical state, such as Polling or LinkUp.
    physical_state: str | None = None
    #: Whether it is Soft-RoCE, which runs on the CPU.
    software: bool = False
    #: Whether the RDMA port has byte counters of its own.
    counted: bool = False
    #: Whether its bytes are in the interface's statistics instead, as on a switchdev uplink.
    in_statistics: bool = False
    #: The counters that are saturated or not numeric.
    stuck_counters: list[str] = []
    #: The board ID, which is the same for NICs of one model.
    board: str | None = None
    gids: list[Gid] = []
    #: For InfiniBand: the port's LID.
    lid: int | None = None
    #: For InfiniBand: "subnet prefix/subnet manager's LID", which is the same throughout a fabric.
    fabric: str | None = None
    #: The share of the nominal rate that is left after line encoding, such as 0.8 for 8b/10b.
    coding: float = 1.0
    #: The negotiated InfiniBand width and generation, such as 4 and NDR.
    lanes: int | None = None
    generation: str | None = None

    @property
    def is_visible(self) -> bool:
        """Returns whether any byte counter includes this RDMA port's traffic.

        Soft-RoCE traffic appears in the interface's own counters.
        """
        return self.counted or self.software or self.in_statistics

    def gid_for(self, address: str) -> int | None:
        if self.link_layer == "infiniband":
            return 0
        return next(
            (gid.index for gid in self.gids if gid.version == 2 and gid.address == address), None
        )


class Interface(Struct, kw_only=True):
    name: str
    kind: InterfaceKind
    up: bool = True
    carrier: bool = True
    #: Whether a physical NIC has the NOARP flag.
    arp_off: bool = False
    #: The ifindex. Libraries that pick the first interface go by this order.
    index: int | None = None
    mtu: int | None = None
    mac: str | None = None
    #: IP addresses in CIDR notation.
    addresses: list[str] = []
    #: The negotiated line rate, known only for a physical NIC, and the highest that it supports.
    bits_per_s: float | None = None
    best_bits_per_s: float | None = None
    #: Whether auto-negotiation is supported but turned off.
    rate_forced: bool = False
    #: Whether a cloud provider's bandwidth limit sets its rate, regardless of the reported speed.
    metered: bool = False
    #: How far its byte counters may lag, if its driver refreshes them only now and then.
    counter_lag_seconds: float = 0.0
    driver: str | None = None
    firmware: str | None = None
    pcie: Pcie | None = None
    #: For a USB adapter, the bus's signalling rate.
    usb_bits_per_s: float | None = None
    #: The NUMA node.
    node: int | None = None
    rdma_device: str | None = None
    rdma: Rdma | None = None
    #: Identifies its physical port. Interfaces that share a physical port are called twins.
    port_id: str | None = None
    #: The bond, bridge, VRF or datapath that this belongs to.
    master: str | None = None
    #: The interfaces that a bond, bridge or VLAN is built on.
    lower: list[str] = []
    #: Whether it is known to lead only to the host's own NVSwitches.
    internal: bool = False
    #: Whether it is a container's interface on a network that exists only within its host. On
    #: another host, its address would lead to some other container.
    private: bool = False
    bond_mode: str | None = None
    bond_hash: str | None = None
    #: Whether it is a backup member of a bond.
    standby: bool = False
    role: Role | None = None
    #: For an SR-IOV virtual function, the PCI address of the function that it belongs to.
    physical_function: str | None = None
    #: How many SR-IOV virtual functions it has enabled.
    virtual_functions: int = 0
    #: Whether its real name is not UTF-8. `name` then has `?` for those bytes, and cannot be used.
    undecodable_name: bool = False

    def __post_init__(self) -> None:
        # `rdma_device` is part of the published result format, so it is kept in step with `rdma`.
        self.rdma_device = self.rdma.device if self.rdma else self.rdma_device

    @property
    def ips(self) -> list[Address]:
        return list(map(_parse_address, self.addresses))

    @property
    def configured_ips(self) -> list[Address]:
        """Returns the addresses other than the automatic link-local IPv6 one."""
        return [ip for ip in self.ips if not (ip.version == 6 and ip.is_link_local)]

    @property
    def has_software_rdma(self) -> bool:
        return bool(self.rdma and self.rdma.software)

    @property
    def is_thunderbolt(self) -> bool:
        """Whether it is IP over a Thunderbolt cable. Its speed is then only a signalling rate."""
        return self.driver in THUNDERBOLT_DRIVERS

    @property
    def is_nic(self) -> bool:
        return self.kind in ("ethernet", "infiniband")


class Core(Struct, frozen=True):
    """A physical core, represented by one of its usable logical CPUs."""

    cpu: int
    #: The NUMA node.
    node: int | None = None
    #: The kernel's relative speed rating (`cpu_capacity`), and the maximum clock frequency.
    capacity: int | None = None
    khz: int | None = None


class Gpu(Struct, frozen=True):
    #: The NUMA node, and the uplink of each PCIe switch above it.
    node: int | None = None
    switches: tuple[str, ...] = ()
    memory: int = 0
    #: Whether that memory is the host's own, as on a DGX Spark.
    integrated: bool = False
    #: Its PCI address, in lower case, and its PCIe link as sysfs shows it at rest.
    address: str = ""
    pcie: Pcie | None = None


class Unread(Struct, frozen=True):
    """Something that could not be read on a host, so its absence from the record proves nothing."""

    subject: UnreadSubject
    reason: str


class Host(Struct, kw_only=True):
    #: The name that the user gave, which identifies the host throughout the run.
    name: str
    hostname: str = ""
    #: An ID that two agents share only if they run in the same network namespace of one machine.
    identity: str = ""
    #: With `--container` or `--image`, the container that the other fields describe.
    container: Container | None = None
    #: docker or podman, if the agent saw that engine's marker file, however it got there.
    inside: str | None = None
    #: Set in any container, even one of an unknown engine, such as a Kubernetes pod.
    container_view: ContainerView | None = None
    system: str = ""
    kernel: str = ""
    architecture: str = ""
    #: The CPU's model name.
    processor: str = ""
    #: The firmware's name for the machine.
    product: str = ""
    product_family: str = ""
    #: The cloud that the firmware names, if any.
    cloud: str | None = None
    #: Whether it is a virtual machine, whose speed depends on its neighbours.
    virtual: bool = False
    cores: list[Core] = []
    #: The cgroup's CPU quota, as a number of CPUs.
    cpu_quota: float | None = None
    memory_available: int = 0
    shm_available: int | None = None
    #: The locked memory limit (`ulimit -l`) in bytes. Null if there is no limit.
    memlock: int | None = None
    #: Whether the kernel has set memory aside for kexec handover, which RDMA cannot pin.
    handover_memory: bool = False
    #: Whether NVIDIA's driver lists a GPU. `gpus` is filled only by the commands that use them.
    has_gpu: bool = False
    #: For GPUDirect: whether a peer-memory module is loaded, and whether the driver has dma-buf.
    peer_memory: bool = False
    open_gpu_driver: bool = False
    interfaces: list[Interface] = []
    network: Network = field(default_factory=Network)
    #: Which of `nft` and `iptables-save` are installed, and of `ufw` and `firewalld` are active.
    firewall_tools: list[str] = []
    #: The user's login shell on the host itself, even if the agent ran in a container.
    shell: str = ""
    python: str = ""
    libraries: dict[str, str] = {}
    #: The reason why each requested library cannot be used.
    missing: dict[str, str] = {}
    #: Other places with libraries. They are looked for only if some host lacks one.
    locations: list[Location] = []
    mpi: Mpi | None = None
    nccl_library: str | None = None
    #: Whether `--nccl` named it.
    nccl_chosen: bool = False
    #: The pip package of the NCCL that matches the host's PyTorch, or else its GPU driver.
    nccl_package: str = "nvidia-nccl-cu13"
    #: Whether NCCL would find a network plugin, such as EFA's.
    nccl_plugin: bool = False
    #: The GPUs' names and details, in CUDA device order.
    gpus: list[str] = []
    gpu_devices: list[Gpu] = []
    #: From `doctor`: whether peer-to-peer between them proved broken, so that jobs must avoid it.
    p2p_broken: bool = False
    #: By PCI address, the IOMMU and ACS settings of those GPUs and of the RDMA NICs.
    pci_isolation: dict[str, PciIsolation] = {}
    variables: dict[str, str] = {}
    sysctls: dict[str, str] = {}
    ptrace_scope: int | None = None
    seccomp: bool = False
    user_namespace: bool = False
    #: Whether cross memory attach (CMA) between two processes worked when it was tried.
    cma: bool | None = None
    #: Collected only by `doctor`: what the hostnames resolve to here, and the installed programs.
    names: dict[str, list[str]] = {}
    programs: dict[str, Program] = {}
    #: From `doctor`: the addresses that other hosts' names lead to first, and to which this host
    #: cannot connect, each with a `Reach.failure`.
    dead_addresses: dict[str, str] = {}
    #: The environment variables that an interactive login shell adds or changes.
    prompt_variables: dict[str, str] = {}
    launchers: Launchers = field(default_factory=Launchers)
    limits: Limits | None = None
    unread: list[Unread] = []

    def __post_init__(self) -> None:
        for nic in self.interfaces if self.is_spark else ():
            if nic.pcie and nic.driver == "mlx5_core":
                nic.pcie = structs.replace(nic.pcie, designed=SPARK_PCIE_LINK)

    def __repr__(self) -> str:
        return one_line_repr(self, self.name, ", ".join(nic.name for nic in self.interfaces))

    @property
    def is_mac(self) -> bool:
        return self.system == "Darwin"

    @property
    def is_spark(self) -> bool:
        """Returns whether this is a DGX Spark, or another vendor's GB10 system of that family."""
        name = f"{self.product} {self.product_family}".lower().replace("_", " ")
        # Each vendor words the firmware's names differently, but all have the same PCI devices.
        connectx = (nic.pcie for nic in self.interfaces if nic.pcie and nic.driver == "mlx5_core")
        return (
            "dgx spark" in name
            or "gb10" in name.split()
            or any(pcie.slot_id == GB10_ROOT_PORT for pcie in connectx)
        )

    def has_c2c(self, gpu: int) -> bool:
        return any(model in self.gpus[gpu] for model in C2C_GPUS)

    @property
    def in_container(self) -> bool:
        return bool(self.container or self.container_view)

    @property
    def has_own_network(self) -> bool:
        """Returns whether this is a container that does not share its host's network."""
        if self.container:
            return not self.container.host_network
        # An InfiniBand port without IPoIB has no index, and shows in every network namespace.
        nics = (nic for nic in self.interfaces if nic.is_nic or nic.kind == "wifi")
        return self.in_container and not any(nic.index for nic in nics)

    @property
    def is_cut_off(self) -> bool:
        """Returns whether this is a container with no address that another host could reach."""
        public = (nic for nic in self.interfaces if not nic.private and nic.kind != "loopback")
        return self.has_own_network and not any(nic.addresses for nic in public)

    @property
    def job_variables(self) -> dict[str, str]:
        """Returns the environment of a job started from an interactive shell."""
        return self.variables | self.prompt_variables

    @property
    def job_mpi(self) -> Mpi | None:
        return self.launchers.mpi or self.mpi

    def nccl_predates(self, *version: int) -> bool:
        """Returns whether NCCL is older than `version`, or False if not found (in a container)."""
        installed = self.libraries.get("nccl")
        return bool(installed) and tuple(map(int, str(installed).split("."))) < version

    def interface(self, name: str) -> Interface:
        return next(interface for interface in self.interfaces if interface.name == name)

    @property
    def answers_arp_on_any_nic(self) -> bool:
        return self.sysctls.get("net.ipv4.conf.all.arp_ignore") == "0"

    def twins_of(self, interface: Interface) -> list[Interface]:
        """Returns the other interfaces that share the physical port of `interface`."""
        same = (other for other in self.interfaces if other.port_id == interface.port_id)
        return [other for other in same if other is not interface] if interface.port_id else []

    def beneath(self, interface: Interface) -> list[Interface]:
        """Returns the interfaces that a bond, bridge or VLAN is directly built on."""
        names = set(interface.lower)
        return [other for other in self.interfaces if other.name in names] if names else []

    def nics_under(self, interface: Interface) -> list[Interface]:
        """Returns the physical NICs beneath `interface`, or itself if it is one."""
        if interface.is_nic:
            return [interface]
        return [nic for other in self.beneath(interface) for nic in self.nics_under(other)]

    def members_in_use(self, interface: Interface) -> list[Interface]:
        """Returns the lower interfaces in use. Bonds and bridges skip down and backup members."""
        members = self.beneath(interface)
        if interface.kind in ("bond", "bridge"):
            return [member for member in members if member.carrier and not member.standby]
        return members

    def nics_in_use(self, interface: Interface) -> list[Interface]:
        """Returns the physical NICs that can currently carry the traffic of `interface`."""
        if interface.is_nic:
            return [interface]
        return [
            nic for member in self.members_in_use(interface) for nic in self.nics_in_use(member)
        ]

    def bonds_under(self, interface: Interface) -> list[Interface]:
        """Returns the bonds beneath `interface`, or itself if it is one."""
        if interface.kind == "bond":
            return [interface]
        return [bond for other in self.beneath(interface) for bond in self.bonds_under(other)]

    def bond_width(self, interface: Interface) -> int:
        """Returns how many physical ports a bond aggregates for `interface`, or 1 without one."""
        spreading = (
            bond for bond in self.bonds_under(interface) if bond.bond_mode in SPREADING_MODES
        )
        ports = (
            {member.port_id or member.name for member in self.beneath(bond)} for bond in spreading
        )
        return max([1, *map(len, ports)])
