"""Network interfaces, from `ifconfig`: `model.inventory.Interface` describes the fields."""

from __future__ import annotations

import re
from typing import Any

from netbench import _core

from .. import programs
from ..faults import AgentError, FaultKind

# All interfaces, with their types and the media that they support.
IFCONFIG = ("/sbin/ifconfig", "-a", "-v", "-m")
WIRELESS = ("Wi-Fi", "Bluetooth PAN", "Cellular")
# Only `en` is a port: vmenet, anpi and feth call themselves Ethernet too.
KINDS_BY_PREFIX = {"en": "ethernet", "bridge": "bridge", "bond": "bond", "vlan": "vlan"}


def collect() -> list[dict[str, Any]]:
    answer = programs.run(IFCONFIG, timeout=20)
    if answer.returncode:
        raise AgentError(FaultKind.SYSTEM, f"ifconfig failed: {answer.stderr.strip()}")
    return parse(answer.stdout, _core.interface_addresses())


def parse(listing: str, addresses: list[tuple[str, str, int]]) -> list[dict[str, Any]]:
    blocks = re.findall(r"^(\S+): flags=\w+(.*(?:\n\t.*)*)", listing, re.MULTILINE)
    ports = [_describe(name, block) for name, block in blocks]
    masters = {name: p["name"] for p in ports if p["kind"] != "vlan" for name in p["lower"]}
    for port in ports:
        port["master"] = masters.get(port["name"])
        port["addresses"] = [f"{ip}/{bits}" for name, ip, bits in addresses if name == port["name"]]
    return ports


def _describe(name: str, block: str) -> dict[str, Any]:
    def field(pattern: str) -> str:
        found = re.search(pattern, block)
        return found[1] if found else ""

    flags = field(r"^<(.*?)>").split(",")
    kind = _kind(name, flags, field(r"\ttype: (.*)"))
    carrier = "UP" in flags and field(r"\tstatus: (\w+)") != "inactive"
    # The medium in use follows the chosen one in brackets, if they differ. Thunderbolt names none.
    medium = field(r"\tmedia: .*\((.*)\)") or field(r"\tmedia: (.*)")
    supported = filter(None, map(_rate, re.findall(r"\t\tmedia (\S+)", block)))
    is_card = kind == "ethernet"
    return {
        "name": name,
        "kind": kind,
        "up": "UP" in flags,
        "carrier": carrier,
        "mtu": int(field(r"^.* mtu (\d+)") or 0) or None,
        "mac": field(r"\tether (\S+)") or None,
        "bits_per_s": _rate(medium) if is_card and carrier else None,
        "best_bits_per_s": max(supported, default=None) if is_card else None,
        "lower": [
            *re.findall(r"\tmember: (\w+)", block),
            *field(r"\t(?:vlan: \d+ parent interface|bond interfaces): (\w.*)").split(),
        ],
    }


def _kind(name: str, flags: list[str], hardware: str) -> str:
    if "LOOPBACK" in flags:
        return "loopback"
    if hardware in WIRELESS:
        return "wifi"
    if "BROADCAST" not in flags:
        return "tunnel"
    return KINDS_BY_PREFIX.get(name.rstrip("0123456789"), "virtual")


def _rate(medium: str) -> float | None:
    """From a name such as 1000baseT, 2500Base-T or 10Gbase-T."""
    found = re.match(r"(\d+)(G|(?=base))", medium, re.IGNORECASE)
    return int(found[1]) * (1e9 if found[2] else 1e6) if found else None
