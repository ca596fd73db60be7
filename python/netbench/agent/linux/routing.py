"""Routes, rules and neighbours, in the layouts of `uapi/linux/rtnetlink.h` and its neighbours."""

from __future__ import annotations

import ipaddress
import itertools
import socket
import struct
from collections.abc import Iterator
from typing import Any

from ..messages import Neighbour, Route
from . import netlink, read_int

GET_ROUTE, GET_NEIGHBOUR, GET_RULE = 26, 30, 34
# Routes and rules start alike: family, the two prefix lengths, tos, table, two more, type, flags.
ROUTE = struct.Struct("=8BI")
NEXT_HOP, NEIGHBOUR = struct.Struct("=HBBi"), struct.Struct("=B3xiHBB")
DESTINATION, SOURCE, INTERFACE, GATEWAY, PRIORITY, MULTIPATH, TABLE = 1, 2, 4, 5, 6, 9, 15
LINK_ADDRESS = 2
UNICAST = TO_TABLE = 1
# The entry that matched, and its table.
WHICH_ENTRY = 0x3000
BUILT_IN_RULES = (0, 32766, 32767)
INCOMPLETE, REACHABLE, FAILED, NO_ARP, PERMANENT = 0x01, 0x02, 0x20, 0x40, 0x80
# A host that speaks BGP may have a million.
MOST_ROUTES = 512
FAMILIES = (socket.AF_INET, socket.AF_INET6)


def routes() -> list[Route]:
    """Those that lead through a gateway."""
    dumps = (netlink.ask(GET_ROUTE, _header(family), dump=True) for family in FAMILIES)
    found = (one for dump in dumps for entry in dump for one in _next_hops(entry))
    return [one for one in itertools.islice(found, MOST_ROUTES) if one["gateway"]]


def look_up(target: str, card: str, source: str | None = None, bound: bool = False) -> Route | None:
    """Where the kernel would send a packet. Of several next hops, the one on `card` is given."""
    to = ipaddress.ip_address(target)
    asked = netlink.attribute(DESTINATION, to.packed)
    if source:
        asked += netlink.attribute(SOURCE, ipaddress.ip_address(source).packed)
    if bound:
        asked += netlink.attribute(INTERFACE, struct.pack("=I", socket.if_nametoindex(card)))
    family = socket.AF_INET if to.version == 4 else socket.AF_INET6
    header = _header(family, to.max_prefixlen, to.max_prefixlen if source else 0, WHICH_ENTRY)
    hops = (hop for entry in netlink.ask(GET_ROUTE, header + asked) for hop in _next_hops(entry))
    return min(hops, key=lambda hop: hop["interface"] != card, default=None)


def rules() -> list[dict[str, Any]]:
    """Those that someone has added: `model.network.Rule` describes the fields."""
    found = []
    for family in FAMILIES:
        for entry in netlink.ask(GET_RULE, _header(family), dump=True):
            _, length, _, _, _, _, _, action, _ = ROUTE.unpack_from(entry)
            fields = netlink.attributes(entry[ROUTE.size :])
            priority = netlink.number(fields.get(PRIORITY, bytes(4)))
            table = netlink.number(fields[TABLE]) if action == TO_TABLE else None
            if priority not in BUILT_IN_RULES:
                to = _network(family, fields, length)
                found.append({"priority": priority, "table": table, "destination": to})
    return found[:MOST_ROUTES]


def neighbours() -> dict[tuple[str, str], Neighbour]:
    """By interface and address, those that have been asked for."""
    found = {}
    for entry in netlink.ask(GET_NEIGHBOUR, bytes(NEIGHBOUR.size), dump=True):
        family, index, state, _, _ = NEIGHBOUR.unpack_from(entry)
        fields = netlink.attributes(entry[NEIGHBOUR.size :])
        is_asked_for = fields.get(LINK_ADDRESS) or state & (INCOMPLETE | FAILED)
        if family in FAMILIES and is_asked_for and not state & NO_ARP:
            found[_name(index), str(ipaddress.ip_address(fields[DESTINATION]))] = Neighbour(
                mac=fields.get(LINK_ADDRESS, b"").hex(":"),
                confirmed=bool(state & REACHABLE),
                static=bool(state & PERMANENT),
            )
    return found


def filters_reverse_path(interface: str) -> bool:
    """Strictly. The larger of the two settings counts, and 2 is loose."""
    paths = (f"/proc/sys/net/ipv4/conf/{name}/rp_filter" for name in ("all", interface))
    return max(read_int(path) or 0 for path in paths) == 1


def _header(family: int, destination_bits: int = 0, source_bits: int = 0, flags: int = 0) -> bytes:
    return ROUTE.pack(family, destination_bits, source_bits, 0, 0, 0, 0, 0, flags)


def _next_hops(entry: bytes) -> Iterator[Route]:
    family, length, _, _, table, _, _, kind, _ = ROUTE.unpack_from(entry)
    fields = netlink.attributes(entry[ROUTE.size :])
    hops = [(netlink.number(fields[INTERFACE]), fields)] if INTERFACE in fields else []
    several = fields.get(MULTIPATH, b"")
    while several:
        size, _, _, index = NEXT_HOP.unpack_from(several)
        hops.append((index, netlink.attributes(several[NEXT_HOP.size : size])))
        several = several[netlink.aligned(size) :]
    for index, hop in hops if kind == UNICAST else []:
        yield Route(
            destination=_network(family, fields, length),
            interface=_name(index),
            gateway=str(ipaddress.ip_address(hop[GATEWAY])) if GATEWAY in hop else None,
            table=netlink.number(fields[TABLE]) if TABLE in fields else table,
        )


def _network(family: int, fields: dict[int, bytes], length: int) -> str:
    anywhere = bytes(4 if family == socket.AF_INET else 16)
    return f"{ipaddress.ip_address(fields.get(DESTINATION, anywhere))}/{length}"


def _name(index: int) -> str:
    try:
        return socket.if_indextoname(index)
    except OSError:
        # It has just been removed.
        return ""
