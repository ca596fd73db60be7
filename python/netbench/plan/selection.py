"""Selects interfaces, by default or from the patterns in `--iface` and `--expect`."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ..errors import UsageError, suggestion
from ..model.inventory import Address, Host, Interface
from ..model.targets import Expectations, Selector
from ..model.topology import End, Path

# A special interface name, which selects the wired interfaces with the highest supported speed.
FASTEST = "fastest"


def matches(selector: Selector, host: Host, interface: Interface) -> bool:
    if selector.subnet:
        return any(address.ip in selector.subnet for address in interface.ips)
    if selector.glob == FASTEST and selector.applies_to(host.name):
        max_speed = max(_max_speed(host, other) for other in host.interfaces)
        # While a DGX Spark hides its ConnectX NIC, its management NIC would be the fastest.
        return 0 < max_speed == _max_speed(host, interface) and not is_spark_nic_hidden(host)
    return selector.applies_to(host.name) and fnmatchcase(interface.name, selector.glob)


def _max_speed(host: Host, interface: Interface) -> float:
    nics = host.nics_under(interface) if is_wired(host, interface) else []
    return max((nic.best_bits_per_s or nic.bits_per_s or 0 for nic in nics), default=0)


def is_spark_nic_hidden(host: Host) -> bool:
    """Returns whether a DGX Spark's ConnectX NIC is off the PCI bus, as it is without a cable."""
    return host.is_spark and not any(nic.driver == "mlx5_core" for nic in host.interfaces)


def is_external(interface: Interface) -> bool:
    """Returns whether the interface could connect to another host at all."""
    return not (interface.internal or interface.private or interface.role)


def _is_subordinate(host: Host, interface: Interface) -> bool:
    """Returns whether the interface only carries traffic for a bond, bridge or VLAN above it.

    Membership of a VRF does not count.
    """
    others = host.interfaces if interface.master else []
    master = next((other for other in others if other.name == interface.master), None)
    if set(interface.configured_ips) - set(master.ips if master else ()):
        return False
    if interface.master and not (master and master.role == "vrf"):
        return True
    above = (other for other in host.interfaces if interface.name in other.lower)
    return any(other.configured_ips and is_external(other) for other in above)


def is_wired(host: Host, interface: Interface) -> bool:
    """Returns whether the interface is tested by default. Wi-Fi, VPNs and container bridges are
    not.
    """
    if not is_external(interface) or _is_subordinate(host, interface):
        return False
    if interface.kind == "bridge":
        return bool(host.nics_under(interface))
    return interface.kind not in ("wifi", "tunnel", "loopback")


def selected(host: Host, selectors: Sequence[Selector]) -> list[Interface]:
    """Returns the host's interfaces that match `selectors`, or the wired ones if no selector
    applies.
    """
    applicable = [selector for selector in selectors if selector.applies_to(host.name)]
    if not applicable:
        return [interface for interface in host.interfaces if is_wired(host, interface)]
    # An internal interface, VRF or representor must be named exactly. A glob does not select it.
    eligible = (
        nic
        for nic in host.interfaces
        if is_external(nic) or any(selector.glob == nic.name for selector in applicable)
        if not nic.private
    )
    chosen = (
        nic for nic in eligible if any(matches(selector, host, nic) for selector in applicable)
    )
    return list(
        {owner.name: owner for owner in (_address_owner(host, nic) for nic in chosen)}.values()
    )


def _address_owner(host: Host, nic: Interface) -> Interface:
    """Returns the bond or bridge that holds the IP address for `nic`, or else `nic` itself."""
    master = next((other for other in host.interfaces if other.name == nic.master), None)
    return (
        _address_owner(host, master)
        if master and is_external(master) and not nic.configured_ips
        else nic
    )


def usable_addresses(
    host: Host, interface: Interface, selectors: Sequence[Selector]
) -> list[Address]:
    """Returns the interface's addresses in a selected subnet, or else all of them.

    Selecting by subnet is how a user asks for IPv6.
    """
    subnets = [
        selector.subnet
        for selector in selectors
        if selector.subnet and matches(selector, host, interface)
    ]
    addresses = interface.ips
    return [
        address for address in addresses if any(address.ip in subnet for subnet in subnets)
    ] or addresses


def loopback(host: Host, selectors: Sequence[Selector]) -> Path | None:
    for interface in host.interfaces:
        addresses = usable_addresses(host, interface, selectors)
        if interface.kind == "loopback" and interface.up and addresses:
            address = min(addresses, key=lambda address: (not address.is_loopback, address.version))
            return Path((End(host.name, interface.name, str(address.ip)),))
    return None


def rdma_devices(host: Host, selectors: Sequence[Selector]) -> Iterator[Path]:
    """Yields a single-host path for each RDMA device that `--iface` selects."""
    for nic in selected(host, selectors) if selectors else []:
        if nic.rdma:
            usable = usable_addresses(host, nic, selectors)
            best = min(usable, key=lambda ip: (ip.is_link_local, ip.version), default=None)
            address = str(best.ip) if best else "no address"
            yield Path((End(host.name, nic.name, address),), rdma_only=True)


def stated_rate(ends: Sequence[tuple[Host, Interface]], expectations: Expectations) -> float | None:
    """Returns the line rate that `--expect` gives the link with these ends, if any.

    A rate for the interface itself takes precedence. Next is a rate for a NIC beneath it, which in
    a bond applies to each member, and last a rate for all interfaces.
    """
    named = [
        rate
        for selector, rate in expectations
        if selector and any(matches(selector, *end) for end in ends)
    ]
    # The last rate in a list wins, and a link has the rate of the end with fewer bond members.
    widest_first = sorted(ends, key=lambda end: -end[0].bond_width(end[1])) if expectations else []
    by_member = [
        rate * host.bond_width(nic)
        for selector, rate in expectations
        for host, nic in widest_first
        if selector and any(matches(selector, host, member) for member in host.nics_under(nic))
    ]
    general = [rate for selector, rate in expectations if selector is None]
    return next(reversed(named or by_member or general), None)


def check_selectors(flag: str, selectors: Sequence[Selector], hosts: Sequence[Host]) -> None:
    """Raises UsageError for a selector that matches nothing, which is almost always a typo."""
    for selector in selectors:
        targets = [host for host in hosts if selector.applies_to(host.name)]
        if not targets:
            advice = suggestion(selector.host or "", (host.name for host in hosts))
            raise UsageError(f"{flag}: '{selector.host}' is not one of the hosts. {advice}")
        if not any(matches(selector, host, nic) for host in targets for nic in host.interfaces):
            raise _no_match_error(flag, selector, targets)


def check_each_host_is_selected(selectors: Sequence[Selector], hosts: Sequence[Host]) -> None:
    for host in hosts:
        applicable = [selector for selector in selectors if selector.applies_to(host.name)]
        if applicable and not selected(host, applicable):
            raise _no_match_error("--iface", applicable[0], [host])


def _no_match_error(flag: str, selector: Selector, hosts: Sequence[Host]) -> UsageError:
    if spark := next(filter(is_spark_nic_hidden, hosts), None):
        return UsageError(
            f"{flag}: {spark.name} shows no QSFP port. A DGX Spark hides its QSFP ports while "
            "they have no cable: plug in the cable at both ends."
        )
    interfaces = [interface for host in hosts for interface in host.interfaces]
    if selector.subnet:
        choices = [str(address.network) for interface in interfaces for address in interface.ips]
    else:
        choices = [interface.name for interface in interfaces]
    wanted = str(selector.subnet or selector.glob)
    where = ", ".join(host.name for host in hosts[:4])
    advice = suggestion(wanted, choices)
    if any(host.has_own_network for host in hosts):
        advice += " A container sees its host's interfaces only with --network host."
    return UsageError(f"{flag}: no interface on {where} matches '{wanted}'. {advice}")
