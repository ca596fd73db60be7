"""Completes the containers' inventories with what only a comparison of the hosts can show."""

import ipaddress
from collections.abc import Sequence

from ..model.inventory import Host, Interface

# The default bridges of Docker and Podman.
DEFAULT_BRIDGE_SUBNETS = ("172.17.0.0/16", "10.88.0.0/16")


def mark_private_interfaces(hosts: Sequence[Host]) -> None:
    """Sets `Interface.private`, so that no probe goes to an address that leads to a stranger."""
    for host in (host for host in hosts if host.has_own_network):
        peers = [peer for peer in hosts if peer is not host]
        for nic in host.interfaces:
            nic.private = _is_private(host, nic, peers)


def _is_private(host: Host, nic: Interface, peers: Sequence[Host]) -> bool:
    view, default = host.container_view, host.network.default_route
    if view and nic.name in view.taps:
        return bool(default and default.interface == nic.name)
    if not view or nic.name not in view.veths:
        return False

    def is_in(subnets: Sequence[str]) -> bool:
        networks = list(map(ipaddress.ip_network, subnets))
        return any(address.ip in network for address in nic.ips for network in networks)

    if not (host.container and host.container.outer):
        # Containers of one machine reach each other over its bridge.
        boot_id = host.identity.partition("/")[0]
        is_alone = all(peer.identity.partition("/")[0] != boot_id for peer in peers)
        return is_alone and is_in(DEFAULT_BRIDGE_SUBNETS)
    outers = [peer.container.outer for peer in peers if peer.container and peer.container.outer]
    if is_in(host.container.outer.bridge_subnets):
        # A wide route to elsewhere does not count on a host that has that subnet on its own bridge.
        return not any(
            is_in(outer.routed_subnets) and not is_in(outer.bridge_subnets) for outer in outers
        )
    # A rootless engine keeps its bridges in a network namespace of its own.
    return host.user_namespace


def forget_common_packages(hosts: Sequence[Host]) -> None:
    """Keeps only the Python packages in which containers differ. An image has hundreds."""
    views = [host.container_view for host in hosts if host.container_view]
    common = set.intersection(*(set(view.packages.items()) for view in views)) if views else set()
    for view in views:
        view.packages = dict(item for item in view.packages.items() if item not in common)
