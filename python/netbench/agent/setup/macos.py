"""Reads how a Mac's interfaces are configured. `features.setup.state` has the fields."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..macos import interfaces as ifconfig
from . import programs


def collect(interfaces: dict[str, str], _read_files: object) -> dict[str, Any]:
    services = parse_services(programs.output("networksetup", "-listnetworkserviceorder"))
    return {
        "interfaces": {
            link["name"]: {
                "up": link["up"],
                "carrier": link["carrier"],
                "mtu": link["mtu"] or 1500,
                "addresses": link["addresses"],
                "service": services.get(link["name"]),
            }
            for link in ifconfig.collect()
            if link["name"] in interfaces
        }
    }


def parse_services(text: str) -> dict[str, str]:
    """Returns the first enabled network service of each interface."""
    rows = re.findall(r"^\(\d+\) (.+)\n\(Hardware Port: .*, Device: (\w+)\)", text, re.MULTILINE)
    return {device: service for service, device in reversed(rows)}


def routes() -> Iterator[tuple[str, str]]:
    return parse_routes(programs.output("netstat", "-rn", "-f", "inet"))


def parse_routes(text: str) -> Iterator[tuple[str, str]]:
    """Yields each route's destination and interface. netstat writes 10.8.0.0/16 as 10.8."""
    for destination, length, flags, interface in re.findall(
        r"^(default|[\d.]+)(/\d+)? +\S+ +(\S+) +(\S+)", text, re.MULTILINE
    ):
        octets = destination.split(".")
        if destination != "default":
            padded = ".".join([*octets, "0", "0", "0"][:4])
            yield padded + (length or f"/{8 * len(octets)}"), interface
        # Every interface has a default route with the flag I, for the sockets bound to it.
        elif "I" not in flags:
            yield destination, interface


def interface_towards(address: str) -> str | None:
    family = "-inet6" if ":" in address else "-inet"
    route = programs.output("route", "-n", "get", family, address, required=False)
    match = re.search(r"interface: (\S+)", route)
    return match[1] if match else None
