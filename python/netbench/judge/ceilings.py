"""The payload rate that healthy hardware would deliver."""

from collections.abc import Sequence

from ..plan.paths import Path
from ..plan.selection import Selector, stated_rate
from ..results.inventory import Host, Interface, PcieLink
from ..results.model import Ceiling

# Ethernet's preamble, header, checksum and gap. IP over InfiniBand comes to the same.
FRAMING = 38
VLAN_TAG = 4
# IP and TCP headers, with the timestamps that Linux sends by default.
IPV4_HEADERS, IPV6_HEADERS = 52, 72
# A 256-byte PCIe packet takes about 280 on the bus.
PCIE_PAYLOAD_SHARE = 256 / 280


def pcie_bits_per_s(link: PcieLink) -> float:
    transfers = link.transfers_per_s
    coding = 8 / 10 if transfers <= 5e9 else 128 / 130 if transfers <= 32e9 else 242 / 256
    return transfers * link.lanes * coding * PCIE_PAYLOAD_SHARE


def tcp_ceiling(
    hosts: Sequence[Host],
    path: Path,
    expectations: Sequence[tuple[Selector | None, float]],
    mss: int | None = None,
    streams: int | None = None,
) -> Ceiling | None:
    """None if an end's line rate is unknown. `streams` matters only to a bond; None is plenty."""
    ends = [
        (host, host.interface(end.interface)) for host, end in zip(hosts, path.ends, strict=True)
    ]
    if len(ends) < 2:
        return None
    stated = stated_rate(ends, expectations)
    line = stated or slowest_line_rate(ends, streams)
    if not line:
        return None
    wire = line * _payload_share(ends, IPV6_HEADERS if path.is_ipv6 else IPV4_HEADERS, mss)
    pcie = min(_pcie_bound(host, interface) for host, interface in ends)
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
    rates = sorted(filter(None, (line_rate(host, other, streams) for other in lower)), reverse=True)
    return sum(rates[: _members_used(interface, len(rates), streams)]) or None


def _members_used(interface: Interface, members: int, streams: int | None) -> int:
    if interface.bond_mode == "balance-rr":
        return members
    # Only a hash that takes in the ports can spread the traffic between two hosts.
    by_port = interface.bond_mode in ("802.3ad", "balance-xor") and "3+4" in (
        interface.bond_hash or ""
    )
    return (streams or members) if by_port else 1


def _payload_share(ends: Sequence[tuple[Host, Interface]], headers: int, mss: int | None) -> float:
    mtu = min(interface.mtu or 1500 for _, interface in ends)
    payload = mss or mtu - headers
    # A clamped MSS makes the whole packet smaller, not its headers larger.
    packet = min(mtu, payload + headers)
    is_tagged = any(interface.kind == "vlan" for _, interface in ends)
    return payload / (packet + FRAMING + (VLAN_TAG if is_tagged else 0))


def _pcie_bound(host: Host, interface: Interface) -> float:
    """From what the card and slot can do, not what they trained to: a bad slot must not pass."""
    cards = host.cards_under(interface)
    if not cards or not all(card.pcie for card in cards):
        return float("inf")
    # The functions of one PCI device share its link.
    links = {card.pcie.address.partition(".")[0]: card.pcie.capable for card in cards if card.pcie}
    return sum(map(pcie_bits_per_s, links.values()))
