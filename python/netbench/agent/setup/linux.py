"""Reads how a Linux host's interfaces are configured. `features.setup.state` has the fields."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...protocol.messages.setup import RECORD_DIRECTORY
from ..linux import neighbour_table, read_int, read_table, routing
from . import config_files, programs

FileReader = Callable[[list[str]], Mapping[str, "str | None"]]
NETWORK_MANAGER, NETWORKD = "NetworkManager", "systemd-networkd"
ROUTE_TYPES = ("local", "broadcast", "blackhole", "unreachable", "prohibit", "throw", "multicast")


def collect(interfaces: dict[str, str], read_files: FileReader) -> dict[str, Any]:
    texts = read_files(config_files.PATTERNS)
    neighbours = neighbour_table.entries()
    profiles = _network_manager_profiles()
    has_networkd = _is_running("org.freedesktop.network1")

    def describe(link: dict[str, Any]) -> dict[str, Any]:
        name, daemon, in_use = link["ifname"], None, None
        if name in profiles:
            daemon, in_use = NETWORK_MANAGER, profiles[name]
        elif has_networkd:
            state = read_table(f"/run/systemd/netif/links/{link['ifindex']}", "=")
            daemon, in_use = NETWORKD, state.get("NETWORK_FILE")
        is_in_vrf = link.get("linkinfo", {}).get("info_slave_kind") == "vrf"
        addresses = {f"{each['local']}/{each['prefixlen']}": each for each in link["addr_info"]}
        return {
            "index": link["ifindex"],
            "up": "UP" in link["flags"],
            "carrier": "LOWER_UP" in link["flags"],
            "mtu": link["mtu"],
            "max_mtu": link.get("max_mtu") or None,
            "addresses": list(addresses),
            "leased": [text for text, each in addresses.items() if each.get("dynamic")],
            # NetworkManager adds its addresses with this flag.
            "from_daemon": [text for text, each in addresses.items() if each.get("noprefixroute")],
            "neighbours": {
                address: neighbour["mac"]
                for (interface, address), neighbour in neighbours.items()
                if interface == name and neighbour["mac"] and ":" not in address
            },
            "arp": {
                setting: read_int(f"/proc/sys/net/ipv4/conf/{name}/{setting}") or 0
                for setting in ("arp_ignore", "arp_announce")
            },
            # NetworkManager disables IPv6 on an interface for a moment between two profiles.
            "has_ipv6": any(
                read_int(f"/proc/sys/net/ipv6/conf/{each}/disable_ipv6") == 0
                for each in (name, "default")
            ),
            "member_of": None if is_in_vrf else link.get("master"),
            "daemon": daemon,
            "file_in_use": in_use,
            "other_file": config_files.configuring(texts, name, interfaces[name], in_use),
        }

    links = json.loads(programs.output("ip", "-json", "-details", "address"))
    has_netplan_files = any(map(glob.glob, config_files.NETPLAN))
    records = read_files([f"{RECORD_DIRECTORY}/*.json"])
    return {
        "interfaces": {
            link["ifname"]: describe(link) for link in links if link["ifname"] in interfaces
        },
        "has_netplan": has_netplan_files and bool(programs.find("netplan")),
        "files": [*texts, *glob.glob("/etc/sysctl.d/*.conf")],
        "unreadable": config_files.unreadable(texts),
        "own_files": config_files.own(texts),
        "addresses_in_files": config_files.addresses(texts),
        "records": {path: text for path, text in records.items() if text},
    }


def routes() -> Iterator[tuple[str, str]]:
    """Yields the destination and interface of every IPv4 route, in every table."""
    for line in programs.output(
        "ip", "-4", "-oneline", "route", "show", "table", "all"
    ).splitlines():
        words = [word for word in line.split() if word not in ROUTE_TYPES]
        yield words[0], words[words.index("dev") + 1] if "dev" in words else ""


def interface_towards(address: str) -> str | None:
    route = routing.look_up(address, "")
    return route["interface"] if route else None


def _is_running(bus_name: str) -> bool:
    """Returns whether a service is on the system bus. Calling the service would start it."""
    bus = "org.freedesktop.DBus"
    call = "call", bus, "/org/freedesktop/DBus", bus, "NameHasOwner", "s", bus_name
    return "true" in programs.output("busctl", *call, required=False)


def _network_manager_profiles() -> dict[str, str | None]:
    """Returns the interfaces that NetworkManager manages, with the file of each active profile."""

    def table(fields: str, *subject: str) -> list[list[str]]:
        text = programs.output("nmcli", "--terse", "--fields", fields, *subject, required=False)
        return [re.split(r"(?<!\\):", line, maxsplit=1) for line in text.splitlines()]

    states = table("DEVICE,STATE", "device")
    files = {row[0]: row[1] for row in table("DEVICE,FILENAME", "connection", "show", "--active")}
    return {name: files.get(name) for name, state in states if state != "unmanaged"}
