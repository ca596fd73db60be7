"""Reads network interfaces from sysfs. `model.inventory.Interface` describes the fields."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
from typing import Any

from netbench import _core

from ...protocol.messages.survey import UnreadSubject
from .. import unread
from . import (
    buses,
    container,
    ethtool,
    link_name,
    listing,
    rdma,
    read,
    read_int,
    read_table,
    switching,
)

NET = "/sys/class/net"

SIOCGIFHWADDR = 0x8927
IFF_UP, IFF_NOARP, IFF_MASTER = 0x1, 0x80, 0x400
ARPHRD_ETHER, ARPHRD_INFINIBAND, ARPHRD_LOOPBACK = 1, 32, 772
KINDS_BY_DEVTYPE = {
    "wlan": "wifi",
    "wwan": "wifi",
    "bridge": "bridge",
    "bond": "bond",
    "vlan": "vlan",
    "vxlan": "tunnel",
    "geneve": "tunnel",
}
# On Azure and EC2 the instance size limits the bandwidth, whatever the hardware is.
METERED_DRIVERS = ("hv_netvsc", "ena")
# The longest time that each driver takes to refresh its statistics.
COUNTER_LAG_SECONDS = {"bnxt_en": 1.0, "atlantic": 2.0}
# A switchdev uplink's statistics are one read behind: each read only starts a refresh.
UPLINK_COUNTER_LAG_SECONDS = 1.0


def collect(net: str = NET) -> list[dict[str, Any]]:
    addresses: dict[str, list[str]] = {}
    for label, address, prefix in _core.interface_addresses():
        # An alias such as eth0:1 is one more address of eth0.
        addresses.setdefault(label.partition(":")[0], []).append(f"{address}/{prefix}")
    names = [name for name in listing(net) if os.path.isdir(f"{net}/{name}")]
    present = [name for _, name in socket.if_nameindex()]
    if net == NET and container.is_inside():
        # A container may have its host's /sys mounted, and not its host's interfaces.
        names = [name for name in names if name in present]
    # Without sysfs, names and addresses are all that is known.
    names += [name for name in present if name not in names]
    interfaces = {name: _describe(net, name) for name in names}
    for name, interface in interfaces.items():
        # The extension gives a name with replacement characters for the bytes that are not UTF-8.
        label = name.encode(errors="surrogateescape").decode(errors="replace")
        interface.update(addresses=addresses.get(label, []), undecodable_name=label != name)
    for name, port in rdma.by_interface(net).items():
        if name not in interfaces and port["link_layer"] == "infiniband":
            interfaces[name] = _describe_without_ipoib(net, name, port)
        if name in interfaces:
            interfaces[name].update(
                rdma=port, port_id=_port_id(f"{net}/{name}", port["system_image"])
            )
            # IP over InfiniBand may be switched off, and then gives no speed.
            interfaces[name]["bits_per_s"] = port.get("bits_per_s") or interfaces[name].get(
                "bits_per_s"
            )
            if port["in_statistics"]:
                interfaces[name]["counter_lag_seconds"] = UPLINK_COUNTER_LAG_SECONDS
            if port["link_layer"] == "infiniband":
                interfaces[name]["internal"] = buses.manages_nvswitches(_device_of(net, port))
    switching.join_ovs_bridges(interfaces)
    for interface in interfaces.values():
        # VLANs on interfaces that share a physical port also share that port.
        lower_ids = [interfaces.get(name, {}).get("port_id") for name in interface.get("lower", [])]
        if interface["kind"] == "vlan" and lower_ids and lower_ids[0]:
            interface["port_id"] = f"{lower_ids[0]}/vlan"
    return list(interfaces.values())


def ethernet_address(name: str) -> bytes | None:
    """Returns an interface's MAC address, if it is Ethernet and is still there. Needs no sysfs."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control_socket:
            reply = fcntl.ioctl(
                control_socket, SIOCGIFHWADDR, struct.pack("16s24x", os.fsencode(name))
            )
    except OSError:
        return None
    # `struct ifreq`: the 16-byte name, and then the hardware type and the address.
    hardware_type, address = struct.unpack_from("16xH6s", reply)
    return bytes(address) if hardware_type == ARPHRD_ETHER else None


def _device_of(net: str, port: dict[str, Any]) -> str:
    return os.path.realpath(f"{rdma.port_directory(net, port)}/../../device")


def _describe_without_ipoib(net: str, name: str, port: dict[str, Any]) -> dict[str, Any]:
    nic = _describe_nic(_device_of(net, port))
    return {"name": name, "kind": "infiniband", "carrier": port["active"], **nic}


def _describe_nic(device: str) -> dict[str, Any]:
    driver = link_name(f"{device}/driver")
    nic = {"driver": driver, "node": buses.numa_node(device)}
    if driver in METERED_DRIVERS:
        return {**nic, "metered": True, "bits_per_s": None, "best_bits_per_s": None}
    return {
        **nic,
        "pcie": buses.pcie(device, driver),
        "usb_bits_per_s": buses.usb_rate(device),
        "physical_function": link_name(f"{device}/physfn"),
        "virtual_functions": read_int(f"{device}/sriov_numvfs") or 0,
        "counter_lag_seconds": COUNTER_LAG_SECONDS.get(driver or "", 0.0),
    }


def _port_id(directory: str, system_image: str | None = None) -> str | None:
    """Returns an ID that is the same for all interfaces of one physical port."""
    nic_id, port_name = (
        read(f"{directory}/phys_switch_id") or system_image,
        read(f"{directory}/phys_port_name"),
    )
    return (
        f"{nic_id}/{port_name}"
        if nic_id and port_name and os.path.exists(f"{directory}/device")
        else None
    )


def _describe(net: str, name: str) -> dict[str, Any]:
    directory = f"{net}/{name}"
    if net == NET and container.is_inside() and not os.path.isdir(directory):
        directory = f"{container.VIRTUAL_INTERFACES}/{name}"
    if name in ("lo", "lo0") and not os.path.isdir(directory):
        return {"name": name, "kind": "loopback"}
    flags = read_int(f"{directory}/flags")
    if flags is None:
        # Without its flags, the interface would wrongly appear to be down.
        subject: UnreadSubject = "interfaces" if os.path.isdir(directory) else "speeds and carriers"
        unread.report(subject, f"{directory} is missing or unreadable")
        mac = ethernet_address(name)
        return {"name": name, "kind": "virtual", "mac": mac.hex(":") if mac else None}
    up, role = bool(flags & IFF_UP), _role(directory, flags)
    is_nic = os.path.exists(f"{directory}/device") and not role
    # Only a physical NIC's speed is real: a veth always reports 10 Gb/s.
    megabits = read_int(f"{directory}/speed") if is_nic else None
    return {
        "name": name,
        "kind": _kind(directory, is_nic),
        "up": up,
        "carrier": up and read_int(f"{directory}/carrier") != 0,
        "arp_off": is_nic and bool(flags & IFF_NOARP),
        "index": read_int(f"{directory}/ifindex"),
        "mtu": read_int(f"{directory}/mtu"),
        "mac": read(f"{directory}/address"),
        "bits_per_s": megabits * 1e6 if megabits and 0 < megabits < 0xFFFFFFFF else None,
        "best_bits_per_s": ethtool.best_speed(name) if is_nic else None,
        "rate_forced": is_nic and ethtool.is_rate_forced(name),
        "firmware": ethtool.firmware(name) if is_nic else None,
        **(_describe_nic(os.path.realpath(f"{directory}/device")) if is_nic else {}),
        "port_id": _port_id(directory),
        "master": link_name(f"{directory}/master"),
        "lower": [entry[len("lower_") :] for entry in listing(directory) if entry[:6] == "lower_"],
        "bond_mode": _first_word(f"{directory}/bonding/mode"),
        "bond_hash": _first_word(f"{directory}/bonding/xmit_hash_policy"),
        "standby": _is_standby(directory),
        "role": role,
    }


def _role(directory: str, flags: int) -> str | None:
    """Returns "datapath", "representor" or "vrf" for those special interfaces, and else None."""
    if os.path.basename(directory) == switching.DATAPATH:
        return "datapath"
    if switching.is_representor(directory):
        return "representor"
    # A bond is a master too, and may have ARP turned off.
    is_vrf = flags & IFF_MASTER and flags & IFF_NOARP and not os.path.isdir(f"{directory}/bonding")
    return "vrf" if is_vrf else None


def _is_standby(directory: str) -> bool:
    """Returns whether a bond member is a backup (in 802.3ad, outside the active aggregator)."""
    mode = _first_word(f"{directory}/master/bonding/mode")
    if mode == "active-backup":
        active = read(f"{directory}/master/bonding/active_slave")
        return bool(active) and active != os.path.basename(directory)
    return mode == "802.3ad" and read(f"{directory}/bonding_slave/state") == "backup"


def _kind(directory: str, is_nic: bool) -> str:
    hardware_type = read_int(f"{directory}/type")
    devtype = read_table(f"{directory}/uevent", "=").get("DEVTYPE", "")
    if hardware_type == ARPHRD_LOOPBACK:
        return "loopback"
    if hardware_type == ARPHRD_INFINIBAND:
        return "infiniband"
    if os.path.exists(f"{directory}/wireless"):
        return "wifi"
    if devtype in KINDS_BY_DEVTYPE:
        return KINDS_BY_DEVTYPE[devtype]
    if hardware_type != ARPHRD_ETHER or os.path.exists(f"{directory}/tun_flags"):
        return "tunnel"
    return "ethernet" if is_nic else "virtual"


def _first_word(path: str) -> str | None:
    return (read(path) or "").partition(" ")[0] or None
