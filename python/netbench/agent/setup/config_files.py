"""Finds the files, other than netbench's own, that configure an interface.

A file counts if it names the interface or its MAC address. That needs no parser for each format,
and also finds a bond's members and a renamed NIC. A file that matches by wildcard counts only if it
is in use and sets an address, since a catch-all for DHCP is meant to be overridden.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ...protocol.messages.setup import FILE_MARK

NETPLAN = [f"/{root}/netplan/*.yaml" for root in ("etc", "run", "lib")]
PATTERNS = [
    *NETPLAN,
    "/etc/systemd/network/*.network",
    "/etc/NetworkManager/system-connections/*",
    "/etc/sysconfig/network-scripts/ifcfg-*",
    "/etc/sysconfig/network/ifcfg-*",
    "/etc/network/interfaces",
    "/etc/network/interfaces.d/*",
    "/run/systemd/network/*.network",
    "/run/NetworkManager/system-connections/netplan-*",
]
COMMENT = re.compile(r"(^|\s)#.*|^\s*;.*", re.MULTILINE)
CIDR = re.compile(r"\b\d{1,3}(?:\.\d{1,3}){3}/\d{1,2}\b")
STATIC_ADDRESS = re.compile(r"^\s*address\d*\s*=", re.IGNORECASE | re.MULTILINE)
# A profile that NetworkManager does not start, or the DHCP profile that it makes for any new NIC.
NEVER_STARTS = re.compile(r"^autoconnect=false", re.MULTILINE)
LOWEST_PRIORITY = re.compile(r"autoconnect-priority\W+-999")
ANY_STATIC_ADDRESS = re.compile(r"^\s*(address\d+=|addresses:)", re.MULTILINE)


def configuring(
    texts: Mapping[str, str | None], name: str, mac: str, in_use: str | None
) -> str | None:
    """Returns the first file that configures the interface. `in_use` is its daemon's file."""
    words = "|".join(map(re.escape, filter(None, (name, mac))))
    # A VLAN such as eth0.5 is another interface, but a file such as eth0.network is about this one.
    mention = re.compile(rf"(?<![\w.-])({words})(?![\w-]|\.\d)", re.IGNORECASE)
    has_own_netplan = any(_is_own(path) and f"-{name}.yaml" in path for path in texts)
    for path, raw in texts.items():
        is_generated = path.startswith("/run/") and "netplan-" in path
        if _is_own(path) or (is_generated and has_own_netplan and _is_named_after(path, name)):
            continue
        if raw is None:
            if is_generated and _is_named_after(path, name):
                return path
            continue
        text = COMMENT.sub("", raw)
        is_default = LOWEST_PRIORITY.search(text) and not ANY_STATIC_ADDRESS.search(text)
        if path == in_use and STATIC_ADDRESS.search(text):
            return path
        if mention.search(text) and not (is_default or NEVER_STARTS.search(text)):
            return path
    return None


def unreadable(texts: Mapping[str, str | None]) -> list[str]:
    """Returns the files that need root, leaving out those that netplan generates from others."""
    denied = (path for path, text in texts.items() if text is None and not _is_own(path))
    return [path for path in denied if not path.startswith("/run/")]


def own(texts: Mapping[str, str | None]) -> dict[str, str]:
    return {path: text for path, text in texts.items() if text and _is_own(path)}


def addresses(texts: Mapping[str, str | None]) -> list[str]:
    """Returns every IPv4 address with a prefix length in the files that others wrote."""
    others = (
        text for path, text in texts.items() if not (_is_own(path) or path.startswith("/run/"))
    )
    return sorted({each for text in others for each in CIDR.findall(COMMENT.sub("", text or ""))})


def _is_own(path: str) -> bool:
    return FILE_MARK in os.path.basename(path)


def _is_named_after(path: str, name: str) -> bool:
    return os.path.splitext(path)[0].endswith(f"netplan-{name}")
