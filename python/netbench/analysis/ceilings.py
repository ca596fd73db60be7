"""The payload rate that healthy hardware would deliver."""

from collections.abc import Sequence

from ..grouping import grouped
from ..model.inventory import Host, Interface, PcieLink
from ..model.run import Ceiling, Series
from ..model.targets import Expectations
from ..model.topology import PortPair
from ..plan.selection import stated_rate
from ..plan.workload import Workload

# Ethernet's preamble, header, checksum and gap. IP over InfiniBand comes to the same.
FRAMING = 38
VLAN_TAG = 4
# IP and TCP headers, with the timestamps that Linux sends by default.
IPV4_HEADERS, IPV6_HEADERS = 52, 72
# What an RDMA packet takes on the wire beyond its payload; RoCE's is over IPv4, with the framing.
ROCE_OVERHEAD, INFINIBAND_OVERHEAD = 82, 26
# What the kernel keeps of an interface's MTU for RoCE's headers, and the largest path MTU.
ROCE_RESERVE, LARGEST_PATH_MTU = 96, 4096
# A 256-byte PCIe packet takes about 280 on the bus.
PCIE_PAYLOAD_SHARE = 256 / 280

# Each host, with the interfaces that it uses.
Ends = Sequence[tuple[Host, Sequence[Interface]]]


def pcie_bits_per_s(link: PcieLink) -> float:
    transfers = link.transfers_per_s
    coding = 8 / 10 if transfers <= 5e9 else 128 / 130 if transfers <= 32e9 else 242 / 256
    return transfers * link.lanes * coding * PCIE_PAYLOAD_SHARE


def tcp_ceiling(
    hosts: Sequence[Host],
    way: PortPair,
    expectations: Expectations,
    mss: int | None = None,
    streams: int | None = None,
) -> Ceiling | None:
    """None if an end's line rate is unknown. `streams` matters only to a bond; None is plenty."""
    ends, headers = _ends(hosts, way), _headers(way)
    mtu = _mtu(hosts, way)
    payload = mss or mtu - headers
    # A clamped MSS makes the whole packet smaller, not its headers larger.
    packet = min(mtu, payload + headers) + FRAMING + _tag(ends)
    return _ceiling(ends, expectations, payload / packet, streams)


def rdma_ceiling(
    hosts: Sequence[Host],
    way: PortPair,
    expectations: Expectations,
    path_mtu: int | None = None,
    streams: int | None = None,
) -> Ceiling | None:
    ends = _ends(hosts, way)
    if any(port.kind == "infiniband" for _, ports in ends for port in ports):
        payload, overhead = path_mtu or LARGEST_PATH_MTU, INFINIBAND_OVERHEAD
    else:
        fitting = 1 << max(256, _mtu(hosts, way) - ROCE_RESERVE).bit_length() - 1
        payload = path_mtu or min(fitting, LARGEST_PATH_MTU)
        overhead = ROCE_OVERHEAD + _tag(ends) + _headers(way) - IPV4_HEADERS
    return _ceiling(ends, expectations, payload / (payload + overhead), streams)


def series_ceiling(plan: Workload, series: Series, expectations: Expectations) -> Ceiling | None:
    """That of the protocol which the series is known to have used, if it is known."""
    # With several ranks on a host, part of a collective never crosses the wire.
    if not plan.rails or plan.ranks_per_host > 1:
        return None
    way, details = PortPair(plan.rails), series.details
    streams = series.streams if plan.transport.most_streams else None
    if plan.transport.verbs or details.get("via", "").startswith("NET/IB"):
        mtu = int(details["mtu"]) if details.get("mtu", "").isdecimal() else None
        return rdma_ceiling(plan.hosts, way, expectations, mtu, streams)
    is_proved = details.get("via") == "NET/Socket" or details.get("btl") == "tcp"
    if plan.transport.may_use_rdma and any(card.rdma for card in plan.cards) and not is_proved:
        return None
    return tcp_ceiling(
        plan.hosts, way, expectations, series.tcp.mss if series.tcp else None, streams
    )


def _headers(way: PortPair) -> int:
    return IPV6_HEADERS if way.rails[0].is_ipv6 else IPV4_HEADERS


def _ends(hosts: Sequence[Host], way: PortPair) -> Ends:
    """Idle twins count: a port that cannot use them is not healthy."""
    names = grouped([*way.ports, *way.idle])
    return [(host, list(map(host.interface, names[host.name]))) for host in hosts]


def _mtu(hosts: Sequence[Host], way: PortPair) -> int:
    return min(port.mtu or 1500 for rail in way.rails for _, port in rail.cards(hosts))


def _tag(ends: Ends) -> int:
    return VLAN_TAG if any(port.kind == "vlan" for _, ports in ends for port in ports) else 0


def _ceiling(
    ends: Ends, expectations: Expectations, payload_share: float, streams: int | None
) -> Ceiling | None:
    """Each port and each PCIe link counts once, however many interfaces share it."""
    if len(ends) < 2:
        return None
    stated = stated_rate([(host, port) for host, ports in ends for port in ports], expectations)

    def line_of(host: Host, ports: Sequence[Interface]) -> float:
        rates: dict[str, float] = {}
        for port in ports:
            key = port.port_id or port.name
            rates[key] = max(rates.get(key, 0), stated or line_rate(host, port, streams) or 0)
        return sum(rates.values())

    line = min(line_of(*end) for end in ends)
    if not line:
        return None
    coding = min((port.rdma.coding for _, ports in ends for port in ports if port.rdma), default=1)
    wire, pcie = line * coding * payload_share, min(pcie_bound(*end) for end in ends)
    if pcie < wire:
        return Ceiling(pcie, "pcie", line)
    return Ceiling(wire, "stated" if stated else "wire", line)


def slowest_line_rate(ends: Sequence[tuple[Host, Interface]], streams: int | None = None) -> float:
    """0 if any end's is unknown."""
    return min(line_rate(host, interface, streams) or 0 for host, interface in ends)


def line_rate(host: Host, interface: Interface, streams: int | None = None) -> float | None:
    """A card's own rate, or that of the cards beneath a VLAN, bridge or bond."""
    if interface.is_card:
        return interface.bits_per_s
    lower = [other for other in host.interfaces if other.name in interface.lower and other.carrier]
    by_port = {other.port_id or other.name: line_rate(host, other, streams) for other in lower}
    rates = sorted(filter(None, by_port.values()), reverse=True)
    return sum(rates[: _members_used(interface, len(rates), streams)]) or None


def _members_used(interface: Interface, members: int, streams: int | None) -> int:
    if interface.bond_mode == "balance-rr":
        return members
    # Only a hash that takes in the ports can spread the traffic between two hosts.
    is_hashed = interface.bond_mode in ("802.3ad", "balance-xor")
    return (streams or members) if is_hashed and "3+4" in (interface.bond_hash or "") else 1


def pcie_bound(host: Host, interfaces: Sequence[Interface]) -> float:
    """From what the card and slot can do, not what they trained to: a bad slot must not pass."""
    cards = [card for interface in interfaces for card in host.cards_under(interface)]
    if not cards or not all(card.pcie for card in cards):
        return float("inf")
    links = {card.pcie.link: card.pcie.capable for card in cards if card.pcie}
    return sum(map(pcie_bits_per_s, links.values()))
