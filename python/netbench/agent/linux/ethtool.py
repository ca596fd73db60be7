"""What the ethtool program shows, asked of the kernel directly, since a host may not have it.

The layouts are those of Linux's `uapi/linux/ethtool.h`. None of these calls needs root.
"""

from __future__ import annotations

import array
import fcntl
import os
import socket
import struct

SIOCETHTOOL = 0x8946
GDRVINFO, GSTRINGS, GSTATS, GSSET_INFO, GLINKSETTINGS = 0x03, 0x1B, 0x1D, 0x37, 0x4C
STATISTIC_NAMES, LINK_MODE_NAMES = 1, 9
NAME_LENGTH = 32
LINK_SETTINGS_LENGTH = 48
# Where the settings say whether negotiation is on, and the mode that says whether it can be.
AUTONEG_OFFSET, AUTONEG_BIT = 11, 6
# The kernel writes as many entries as it has now, which may be more than it had a moment ago.
SPARE_ENTRIES = 4096


def driver(interface: str) -> str | None:
    reply = _ask(interface, struct.pack("I", GDRVINFO), 196)
    return _text(reply[4:36]) if reply else None


def firmware(interface: str) -> str | None:
    reply = _ask(interface, struct.pack("I", GDRVINFO), 196)
    return _text(reply[68:100]) or None if reply else None


def statistics(interface: str) -> dict[str, int]:
    """The driver's own counters, as `ethtool -S` lists them."""
    names = _names(interface, STATISTIC_NAMES)
    room = 8 + 8 * (len(names) + SPARE_ENTRIES)
    reply = _ask(interface, struct.pack("II", GSTATS, len(names)), room) if names else None
    if not reply or struct.unpack_from("I", reply, 4)[0] != len(names):
        return {}
    return dict(zip(names, struct.unpack_from(f"{len(names)}Q", reply, 8)))


def is_rate_forced(interface: str) -> bool:
    reply, _ = _link_settings(interface)
    if not reply:
        return False
    (first_modes,) = struct.unpack_from("I", reply, LINK_SETTINGS_LENGTH)
    return bool(first_modes >> AUTONEG_BIT & 1) and not reply[AUTONEG_OFFSET]


def best_speed(interface: str) -> float | None:
    """The fastest mode that the port supports, in bits a second."""
    reply, words = _link_settings(interface)
    if not reply:
        return None
    supported = struct.unpack_from(f"{words}I", reply, LINK_SETTINGS_LENGTH)
    modes = _names(interface, LINK_MODE_NAMES)[: 32 * words]
    speeds = [
        int(name.partition("base")[0]) * 1e6
        for bit, name in enumerate(modes)
        if supported[bit // 32] >> bit % 32 & 1 and name.endswith("/Full")
    ]
    return max(speeds, default=None)


def _link_settings(interface: str) -> tuple[memoryview | None, int]:
    """With the length, in words, of each of the masks of modes that follow them."""
    # Asked with no room for the masks, the kernel answers with minus their length.
    sizing = _ask(interface, struct.pack("I", GLINKSETTINGS), LINK_SETTINGS_LENGTH)
    words = -struct.unpack_from("b", sizing, 15)[0] if sizing else 0
    if words <= 0:
        return None, 0
    request = struct.pack("I11xb", GLINKSETTINGS, words)
    return _ask(interface, request, LINK_SETTINGS_LENGTH + 3 * 4 * words), words


def _names(interface: str, string_set: int) -> list[str]:
    sizes = _ask(interface, struct.pack("IIQ", GSSET_INFO, 0, 1 << string_set), 20)
    count = struct.unpack_from("I", sizes, 16)[0] if sizes else 0
    room = 12 + NAME_LENGTH * (count + SPARE_ENTRIES)
    reply = _ask(interface, struct.pack("III", GSTRINGS, string_set, count), room)
    if not reply:
        return []
    return [_text(reply[12 + NAME_LENGTH * index :][:NAME_LENGTH]) for index in range(count)]


def _ask(interface: str, command: bytes, room: int) -> memoryview | None:
    buffer = array.array("B", command.ljust(room, b"\0"))
    request = struct.pack("16sP16x", os.fsencode(interface), buffer.buffer_info()[0])
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            fcntl.ioctl(handle, SIOCETHTOOL, request)
    except OSError:
        return None
    return memoryview(buffer)


def _text(field: memoryview) -> str:
    return bytes(field).partition(b"\0")[0].decode(errors="replace")
