"""Reports what a host has that its container may lack. It runs in the host's shell."""

import ipaddress
from collections.abc import Mapping

from ..model.containers import OuterHost, OuterNic
from .script import fact

# A BGP router has far more. Routes to the other hosts' containers are then not recognised.
MAX_ROUTES = 1000

# The speed of a NIC without a carrier is unreadable, or -1.
_LIST_NICS = """
    set +f
    for nic in /sys/class/net/*; do
        [ -e "$nic/device" ] && read -r speed <"$nic/speed" && read -r index <"$nic/ifindex" &&
            echo "${nic##*/}:$index:$speed"
    done 2>/dev/null"""
# Docker and Podman name every port of their bridges veth-something.
_LIST_PRIVATE_BRIDGES = """
    set +f
    for ports in /sys/devices/virtual/net/*/brif; do
        [ -d "$ports" ] && ! ls "$ports" | grep -qv '^veth' && bridge=${ports%/*} &&
            echo "${bridge##*/}"
    done"""
_LIST_ROUTES = f"""
    head -n {MAX_ROUTES} /proc/net/route | while read -r nic subnet gateway _ _ _ _ mask _; do
        [ "$nic" = Iface ] || echo "$nic:$subnet:$mask:$gateway"
    done"""
REPORT_FACTS = f"""
    {fact("network", "$(readlink /proc/self/ns/net)")}
    {fact("hostname", "$(uname -n)")}
    {fact("ipc", "$(readlink /proc/self/ns/ipc)")}
    {fact("rdma", "$(ls /dev/infiniband 2>/dev/null | grep uverbs)")}
    {fact("gpu", "$(ls /dev/nvidiactl 2>/dev/null)")}
    {fact("nics", f"$({_LIST_NICS})")}
    {fact("bridges", f"$({_LIST_PRIVATE_BRIDGES})")}
    {fact("routes", f"$({{ {_LIST_ROUTES}; }} 2>/dev/null)")}
"""


def describe(facts: Mapping[str, str]) -> OuterHost:
    nics = (word.rsplit(":", 2) for word in facts["nics"].split())
    routes = [word.rsplit(":", 3) for word in facts["routes"].split()]
    bridges = facts["bridges"].split()
    return OuterHost(
        hostname=facts["hostname"],
        ipc_namespace=_inode(facts["ipc"]),
        rdma_files=[f"/dev/infiniband/{name}" for name in facts["rdma"].split()],
        has_gpu=bool(facts["gpu"]),
        nics=[
            OuterNic(name, int(index), int(speed) * 1e6)
            for name, index, speed in nics
            if 0 < int(speed) < 0xFFFFFFFF
        ],
        bridge_subnets=[_subnet(*route[1:3]) for route in routes if route[0] in bridges],
        routed_subnets=[
            _subnet(subnet, mask)
            for nic, subnet, mask, gateway in routes
            if int(gateway, 16) and int(mask, 16) and nic not in bridges
        ],
    )


def shares_network(facts: Mapping[str, str], identity: str) -> bool:
    """Returns whether the agent with this `Host.identity` is in the host's network namespace."""
    return str(_inode(facts["network"])) == identity.rpartition("/")[2]


def _inode(link: str) -> int | None:
    """Returns the number in a namespace's link, such as net:[4026531840]. A Mac has none."""
    number = link.partition("[")[2].rstrip("]")
    return int(number) if number.isdecimal() else None


def _subnet(address: str, mask: str) -> str:
    """Converts the words of /proc/net/route, which are little-endian on x86 and Arm."""
    first, netmask = (
        ipaddress.IPv4Address(int(word, 16).to_bytes(4, "little")) for word in (address, mask)
    )
    return str(ipaddress.IPv4Network(f"{first}/{netmask}", strict=False))
