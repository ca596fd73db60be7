"""Network interfaces, from sysfs: `model.inventory.Interface` describes the fields."""

from __future__ import annotations

import os
import socket
from typing import Any

from netbench import _core

from . import ethtool, link_name, listing, rdma, read, read_int, read_table

NET = "/sys/class/net"

IFF_UP = 1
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


def collect(net: str = NET) -> list[dict[str, Any]]:
    addresses: dict[str, list[str]] = {}
    for label, address, prefix in _core.interface_addresses():
        # An alias such as eth0:1 is one more address of eth0.
        addresses.setdefault(label.partition(":")[0], []).append(f"{address}/{prefix}")
    names = [name for name in listing(net) if os.path.isdir(f"{net}/{name}")]
    # Without sysfs, names and addresses are all that is known.
    names += [name for _, name in socket.if_nameindex() if name not in names]
    found = {name: {**_describe(net, name), "addresses": addresses.get(name, [])} for name in names}
    for name, port in rdma.by_interface(net).items():
        if name not in found and port["link_layer"] == "infiniband":
            found[name] = _without_ip(net, name, port)
        if name in found:
            found[name].update(rdma=port, port_id=_port_id(f"{net}/{name}", port["system_image"]))
            # IP over InfiniBand may be switched off, and then gives no speed.
            found[name]["bits_per_s"] = port.get("bits_per_s") or found[name].get("bits_per_s")
    for one in found.values():
        # VLANs on twins are twins themselves.
        beneath = [found.get(name, {}).get("port_id") for name in one.get("lower", [])]
        if one["kind"] == "vlan" and beneath and beneath[0]:
            one["port_id"] = f"{beneath[0]}/vlan"
    return list(found.values())


def _without_ip(net: str, name: str, port: dict[str, Any]) -> dict[str, Any]:
    device = os.path.realpath(f"{rdma.folder_of(net, port)}/../../device")
    return {"name": name, "kind": "infiniband", "carrier": port["active"], **_card(device)}


def _card(device: str) -> dict[str, Any]:
    node = read_int(f"{device}/numa_node")
    return {
        "driver": link_name(f"{device}/driver"),
        "pcie": _pcie(device),
        "node": node if node is not None and node >= 0 else None,
    }


def _port_id(folder: str, system_image: str | None = None) -> str | None:
    """The same for the interfaces of one physical port, whatever they are called."""
    card, port = read(f"{folder}/phys_switch_id") or system_image, read(f"{folder}/phys_port_name")
    return f"{card}/{port}" if card and port and os.path.exists(f"{folder}/device") else None


def _describe(net: str, name: str) -> dict[str, Any]:
    folder = f"{net}/{name}"
    if not os.path.isdir(folder):
        return {"name": name, "kind": "loopback" if name in ("lo", "lo0") else "virtual"}
    is_card = os.path.exists(f"{folder}/device")
    up = bool((read_int(f"{folder}/flags") or 0) & IFF_UP)
    # Only a card's speed is real: a veth always claims 10 Gb/s.
    megabits = read_int(f"{folder}/speed") if is_card else None
    return {
        "name": name,
        "kind": _kind(folder, is_card),
        "up": up,
        "carrier": up and read_int(f"{folder}/carrier") != 0,
        "mtu": read_int(f"{folder}/mtu"),
        "mac": read(f"{folder}/address"),
        "bits_per_s": megabits * 1e6 if megabits and 0 < megabits < 0xFFFFFFFF else None,
        "best_bits_per_s": ethtool.best_speed(name) if is_card else None,
        "firmware": ethtool.firmware(name) if is_card else None,
        **(_card(os.path.realpath(f"{folder}/device")) if is_card else {}),
        "port_id": _port_id(folder),
        "master": link_name(f"{folder}/master"),
        "lower": [entry[len("lower_") :] for entry in listing(folder) if entry[:6] == "lower_"],
        "bond_mode": _first_word(f"{folder}/bonding/mode"),
        "bond_hash": _first_word(f"{folder}/bonding/xmit_hash_policy"),
    }


def _kind(folder: str, is_card: bool) -> str:
    hardware_type = read_int(f"{folder}/type")
    devtype = read_table(f"{folder}/uevent", "=").get("DEVTYPE", "")
    if hardware_type == ARPHRD_LOOPBACK:
        return "loopback"
    if hardware_type == ARPHRD_INFINIBAND:
        return "infiniband"
    if os.path.exists(f"{folder}/wireless"):
        return "wifi"
    if devtype in KINDS_BY_DEVTYPE:
        return KINDS_BY_DEVTYPE[devtype]
    if hardware_type != ARPHRD_ETHER or os.path.exists(f"{folder}/tun_flags"):
        return "tunnel"
    return "ethernet" if is_card else "virtual"


def _pcie(device: str) -> dict[str, Any] | None:
    trained, card = _pcie_link(device, "current"), _pcie_link(device, "max")
    if not trained or not card:
        return None
    return {
        "address": os.path.basename(device),
        "trained": trained,
        "card": card,
        "slot": _pcie_link(os.path.dirname(device), "max"),
    }


def _pcie_link(device: str, which: str) -> dict[str, Any] | None:
    lanes = read_int(f"{device}/{which}_link_width")
    try:
        transfers = float(_first_word(f"{device}/{which}_link_speed") or "") * 1e9
    except ValueError:
        return None
    # A virtual function reports no lanes, or 255.
    return {"transfers_per_s": transfers, "lanes": lanes} if lanes and lanes <= 32 else None


def _first_word(path: str) -> str | None:
    return (read(path) or "").partition(" ")[0] or None
