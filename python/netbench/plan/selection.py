"""Which interfaces are meant, by default or by `--iface` and `--expect`."""

import functools
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Interface, IPv4Network, IPv6Interface, IPv6Network

from ..errors import UsageError, suggestion
from ..model.inventory import Host, Interface
from ..options import quantities

Address = IPv4Interface | IPv6Interface

# In place of a name: the wired ports that can do the most on each host.
FASTEST = "fastest"


@dataclass(frozen=True)
class Selector:
    """A name or glob, on one host or on all, or else a subnet."""

    host: str | None = None
    glob: str = "*"
    subnet: IPv4Network | IPv6Network | None = None

    def applies_to(self, host: Host) -> bool:
        return self.host in (None, host.name)

    def matches(self, host: Host, interface: Interface) -> bool:
        if self.subnet:
            return any(address.ip in self.subnet for address in addresses_of(interface))
        if self.glob == FASTEST and self.applies_to(host):
            top = max(_capability(host, other) for other in host.interfaces)
            # Without its card, a Spark's fastest port would be the one that it is managed by.
            return 0 < top == _capability(host, interface) and not lacks_its_card(host)
        return self.applies_to(host) and fnmatchcase(interface.name, self.glob)


def _capability(host: Host, interface: Interface) -> float:
    cards = host.cards_under(interface) if is_wired(host, interface) else []
    return max((card.best_bits_per_s or card.bits_per_s or 0 for card in cards), default=0)


def lacks_its_card(host: Host) -> bool:
    """A DGX Spark takes its ConnectX card off the PCI bus while no cable is plugged in."""
    is_spark = "dgx spark" in host.product.lower().replace("_", " ")
    return is_spark and not any(port.driver == "mlx5_core" for port in host.interfaces)


def parse_selector(text: str) -> Selector:
    if "/" in text:
        try:
            return Selector(subnet=ipaddress.ip_network(text, strict=False))
        except ValueError:
            raise UsageError(f"'{text}' is not a subnet. Write it like 10.0.0.0/24.") from None
    host, _, glob = text.rpartition(":")
    return Selector(host or None, glob)


def parse_expectation(text: str) -> tuple[Selector | None, float]:
    where, _, rate = text.rpartition("=")
    return parse_selector(where) if where else None, quantities.rate(rate)


@functools.lru_cache(maxsize=1 << 16)
def _parse_address(text: str) -> Address:
    return ipaddress.ip_interface(text)


def addresses_of(interface: Interface) -> list[Address]:
    return list(map(_parse_address, interface.addresses))


def configured_addresses(interface: Interface) -> list[Address]:
    """Its addresses, but for the link-local IPv6 one that every port gives itself."""
    return [a for a in addresses_of(interface) if not (a.version == 6 and a.is_link_local)]


def is_wired(host: Host, interface: Interface) -> bool:
    """Wi-Fi, VPNs and container bridges are not, and a bond or bridge speaks for its members."""
    if interface.master:
        return False
    # A card that is there only to carry a VLAN is spoken for by that.
    if not configured_addresses(interface) and any(
        interface.name in other.lower and configured_addresses(other) for other in host.interfaces
    ):
        return False
    if interface.kind == "bridge":
        return bool(host.cards_under(interface))
    return interface.kind not in ("wifi", "tunnel", "loopback")


def selected(host: Host, selectors: Sequence[Selector]) -> list[Interface]:
    own = [selector for selector in selectors if selector.applies_to(host)]
    if not own:
        return [interface for interface in host.interfaces if is_wired(host, interface)]
    return [i for i in host.interfaces if any(selector.matches(host, i) for selector in own)]


def usable_addresses(
    host: Host, interface: Interface, selectors: Sequence[Selector]
) -> list[Address]:
    """A subnet picks the address as well as the interface, which is how IPv6 is asked for."""
    subnets = [s.subnet for s in selectors if s.subnet and s.matches(host, interface)]
    addresses = addresses_of(interface)
    return [a for a in addresses if any(a.ip in subnet for subnet in subnets)] or addresses


def stated_rate(
    ends: Sequence[tuple[Host, Interface]], expectations: Sequence[tuple[Selector | None, float]]
) -> float | None:
    """The line rate that `--expect` gives a link. One that names an interface wins."""
    named = [rate for where, rate in expectations if where and any(where.matches(*e) for e in ends)]
    general = [rate for where, rate in expectations if where is None]
    return next(reversed(named or general), None)


def check_selectors(flag: str, selectors: Sequence[Selector], hosts: Sequence[Host]) -> None:
    """Refuses a selector that matches nothing, which is almost always a misspelling."""
    for selector in selectors:
        addressed = [host for host in hosts if selector.applies_to(host)]
        if not addressed:
            advice = suggestion(selector.host or "", (host.name for host in hosts))
            raise UsageError(f"{flag}: '{selector.host}' is not one of the hosts. {advice}")
        if not any(selector.matches(host, i) for host in addressed for i in host.interfaces):
            raise _no_match(flag, selector, addressed)


def check_each_host_is_selected(selectors: Sequence[Selector], hosts: Sequence[Host]) -> None:
    for host in hosts:
        own = [selector for selector in selectors if selector.applies_to(host)]
        if own and not selected(host, own):
            raise _no_match("--iface", own[0], [host])


def _no_match(flag: str, selector: Selector, hosts: Sequence[Host]) -> UsageError:
    if bare := next(filter(lacks_its_card, hosts), None):
        return UsageError(
            f"{flag}: {bare.name} shows no QSFP port. A DGX Spark hides them until a cable is "
            "in: plug in the cable, at both ends."
        )
    interfaces = [interface for host in hosts for interface in host.interfaces]
    if selector.subnet:
        choices = [str(a.network) for interface in interfaces for a in addresses_of(interface)]
    else:
        choices = [interface.name for interface in interfaces]
    wanted = str(selector.subnet or selector.glob)
    where = ", ".join(host.name for host in hosts[:4])
    return UsageError(
        f"{flag}: no interface on {where} matches '{wanted}'. {suggestion(wanted, choices)}"
    )
