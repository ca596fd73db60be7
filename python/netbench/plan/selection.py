"""Which interfaces are meant, by default or by `--iface` and `--expect`."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ..errors import UsageError, suggestion
from ..model.inventory import Address, Host, Interface
from ..model.targets import Expectations, Selector
from ..model.topology import End, Path

# In place of a name: the wired ports that can do the most on each host.
FASTEST = "fastest"


def matches(selector: Selector, host: Host, interface: Interface) -> bool:
    if selector.subnet:
        return any(address.ip in selector.subnet for address in interface.ips)
    if selector.glob == FASTEST and selector.applies_to(host.name):
        top = max(_capability(host, other) for other in host.interfaces)
        # Without its card, a Spark's fastest port would be the one that it is managed by.
        return 0 < top == _capability(host, interface) and not lacks_its_card(host)
    return selector.applies_to(host.name) and fnmatchcase(interface.name, selector.glob)


def _capability(host: Host, interface: Interface) -> float:
    cards = host.cards_under(interface) if is_wired(host, interface) else []
    return max((card.best_bits_per_s or card.bits_per_s or 0 for card in cards), default=0)


def lacks_its_card(host: Host) -> bool:
    """A DGX Spark takes its ConnectX card off the PCI bus while no cable is plugged in."""
    return host.is_spark and not any(port.driver == "mlx5_core" for port in host.interfaces)


def is_port(interface: Interface) -> bool:
    """Whether it could lead to another host at all."""
    return not (interface.internal or interface.role)


def _is_spoken_for(host: Host, interface: Interface) -> bool:
    """By its bond or bridge, or by a VLAN that it only carries. A VRF speaks for nothing."""
    others = host.interfaces if interface.master else []
    master = next((other for other in others if other.name == interface.master), None)
    if set(interface.configured_ips) - set(master.ips if master else ()):
        return False
    if interface.master and not (master and master.role == "vrf"):
        return True
    above = (other for other in host.interfaces if interface.name in other.lower)
    return any(other.configured_ips and is_port(other) for other in above)


def is_wired(host: Host, interface: Interface) -> bool:
    """Wi-Fi, VPNs and container bridges are not."""
    if not is_port(interface) or _is_spoken_for(host, interface):
        return False
    if interface.kind == "bridge":
        return bool(host.cards_under(interface))
    return interface.kind not in ("wifi", "tunnel", "loopback")


def selected(host: Host, selectors: Sequence[Selector]) -> list[Interface]:
    own = [selector for selector in selectors if selector.applies_to(host.name)]
    if not own:
        return [interface for interface in host.interfaces if is_wired(host, interface)]
    # What is no port takes its very name, and a pattern that happens to fit it is not enough.
    ports = (i for i in host.interfaces if is_port(i) or any(s.glob == i.name for s in own))
    chosen = (port for port in ports if any(matches(selector, host, port) for selector in own))
    return list({one.name: one for one in (_speaker(host, port) for port in chosen)}.values())


def _speaker(host: Host, port: Interface) -> Interface:
    """The bond or bridge that holds a card's address, or else the card."""
    master = next((other for other in host.interfaces if other.name == port.master), None)
    return (
        _speaker(host, master) if master and is_port(master) and not port.configured_ips else port
    )


def usable_addresses(
    host: Host, interface: Interface, selectors: Sequence[Selector]
) -> list[Address]:
    """A subnet picks the address as well as the interface, which is how IPv6 is asked for."""
    subnets = [s.subnet for s in selectors if s.subnet and matches(s, host, interface)]
    addresses = interface.ips
    return [a for a in addresses if any(a.ip in subnet for subnet in subnets)] or addresses


def loopback(host: Host, selectors: Sequence[Selector]) -> Path | None:
    for interface in host.interfaces:
        addresses = usable_addresses(host, interface, selectors)
        if interface.kind == "loopback" and interface.up and addresses:
            address = min(addresses, key=lambda address: (not address.is_loopback, address.version))
            return Path((End(host.name, interface.name, str(address.ip)),))
    return None


def rdma_devices(host: Host, selectors: Sequence[Selector]) -> Iterator[Path]:
    """For RDMA between two processes of one host: those that `--iface` names."""
    for port in selected(host, selectors) if selectors else []:
        if port.rdma:
            usable = usable_addresses(host, port, selectors)
            best = min(usable, key=lambda one: (one.is_link_local, one.version), default=None)
            address = str(best.ip) if best else "no address"
            yield Path((End(host.name, port.name, address),), rdma_only=True)


def stated_rate(ends: Sequence[tuple[Host, Interface]], expectations: Expectations) -> float | None:
    """The line rate that `--expect` gives a link.

    One that names an interface wins. Next is one that names a card beneath it, which in a bond
    stands for each member.
    """
    named = [rate for at, rate in expectations if at and any(matches(at, *end) for end in ends)]
    # A link has the rate of its narrower end, and the last rate in a list is the one that counts.
    widest_first = sorted(ends, key=lambda end: -end[0].width_of(end[1])) if expectations else []
    by_card = [
        rate * host.width_of(port)
        for at, rate in expectations
        for host, port in widest_first
        if at and any(matches(at, host, card) for card in host.cards_under(port))
    ]
    general = [rate for where, rate in expectations if where is None]
    return next(reversed(named or by_card or general), None)


def check_selectors(flag: str, selectors: Sequence[Selector], hosts: Sequence[Host]) -> None:
    """Refuses a selector that matches nothing, which is almost always a misspelling."""
    for selector in selectors:
        addressed = [host for host in hosts if selector.applies_to(host.name)]
        if not addressed:
            advice = suggestion(selector.host or "", (host.name for host in hosts))
            raise UsageError(f"{flag}: '{selector.host}' is not one of the hosts. {advice}")
        if not any(matches(selector, host, i) for host in addressed for i in host.interfaces):
            raise _no_match(flag, selector, addressed)


def check_each_host_is_selected(selectors: Sequence[Selector], hosts: Sequence[Host]) -> None:
    for host in hosts:
        own = [selector for selector in selectors if selector.applies_to(host.name)]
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
        choices = [str(a.network) for interface in interfaces for a in interface.ips]
    else:
        choices = [interface.name for interface in interfaces]
    wanted = str(selector.subnet or selector.glob)
    where = ", ".join(host.name for host in hosts[:4])
    return UsageError(
        f"{flag}: no interface on {where} matches '{wanted}'. {suggestion(wanted, choices)}"
    )
