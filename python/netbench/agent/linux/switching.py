"""Switches within a host: a card's own (switchdev), and Open vSwitch."""

from __future__ import annotations

import re
from typing import Any

from . import ethtool, listing, read

# The port names of a card's stand-ins for its functions, such as pf0vf1 or c1pf0sf2.
REPRESENTOR = re.compile(r"(c\d+)?(p\d+)?pf\d+([vs]f\d+)?")
# Open vSwitch has one datapath in the kernel for all its bridges.
DATAPATH = "ovs-system"


def is_representor(folder: str) -> bool:
    return bool(REPRESENTOR.fullmatch(read(f"{folder}/phys_port_name") or ""))


def switchdev_cards(net: str) -> set[str | None]:
    """The `phys_switch_id` of each. An uplink has one in either mode, so it takes a representor."""
    representors = filter(is_representor, (f"{net}/{name}" for name in listing(net)))
    return {read(f"{folder}/phys_switch_id") for folder in representors} - {None}


def join_ovs_bridges(found: dict[str, dict[str, Any]]) -> None:
    """Sysfs does not say which bridge has which card, so each with an address is given them all."""
    members = [one for one in found.values() if one.get("master") == DATAPATH]
    uplinks = [one for one in members if one["kind"] in ("ethernet", "bond", "vlan")]
    for one in found.values() if uplinks else []:
        if one["kind"] != "virtual" or one.get("master") or one.get("role") or one.get("lower"):
            continue
        # A bridge takes the hardware address of one of its cards, unless it is given another.
        has_their_mac = any(one.get("mac") == uplink["mac"] for uplink in uplinks)
        if has_their_mac or ethtool.driver(one["name"]) == "openvswitch":
            is_addressed = any(not address.startswith("fe80:") for address in one["addresses"])
            one.update(kind="bridge", lower=[up["name"] for up in uplinks] if is_addressed else [])
