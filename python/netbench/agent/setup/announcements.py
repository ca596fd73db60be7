"""Finds which interfaces share an Ethernet segment, without root and without any IP address.

Each interface sends its label to the segment: by IPv6 link-local multicast, and by IPv4 broadcast
in case IPv6 is disabled. Neither crosses a router.
"""

from __future__ import annotations

import contextlib
import errno
import random
import selectors
import socket
import sys
import time

from ..connectivity import RESOURCE_ERRNOS
from ..mtu_probe import IP_AND_UDP_HEADERS
from ..system import sockets

ALL_NODES, BROADCAST = "ff02::1", "255.255.255.255"
IP_FREEBIND = 15
# Each announcement is repeated, in case of loss, at random times so that hosts do not all collide.
REPEATS, SECONDS_PER_REPEAT = 3, 0.1
MAX_HEADER_BYTES = 64


class Announcer:
    def __init__(self, interfaces: list[str], port: int, token: str) -> None:
        """Listens on the interfaces. Raises OSError if the UDP port is in use."""
        self._port, self._token = port, token
        self._selector = selectors.DefaultSelector()
        self._heard: dict[str, set[str]] = {}
        for interface in interfaces:
            for family in IP_AND_UDP_HEADERS:
                try:
                    listener = _open(interface, family)
                    listener.bind(("", port))
                except OSError as error:
                    # Otherwise IPv6 is disabled, or the interface has gone.
                    if error.errno in (errno.EADDRINUSE, *RESOURCE_ERRNOS):
                        raise
                    continue
                self._selector.register(listener, selectors.EVENT_READ, (interface, listener))

    def announce(self, labels: dict[str, str], packet_bytes: int) -> None:
        for _ in range(REPEATS):
            self._receive(random.uniform(0, 2 * SECONDS_PER_REPEAT))
            for interface, label in labels.items():
                for family, header_bytes in IP_AND_UDP_HEADERS.items():
                    text = f"{self._token} {label} ".ljust(packet_bytes - header_bytes)
                    # A packet that cannot be sent is one that is not heard.
                    with contextlib.suppress(OSError):
                        self._send(interface, family, text.encode())
        self._receive(SECONDS_PER_REPEAT)

    def heard(self) -> dict[str, list[str]]:
        self._receive(0)
        heard, self._heard = self._heard, {}
        return {interface: sorted(labels) for interface, labels in heard.items()}

    def _send(self, interface: str, family: socket.AddressFamily, payload: bytes) -> None:
        with _open(interface, family) as sender:
            sockets.disable_fragmentation(sender)
            if family == socket.AF_INET:
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                sender.sendto(payload, (BROADCAST, self._port))
                return
            index = socket.if_nametoindex(interface)
            if sys.platform == "linux":
                # The interface may have no link-local address. Nothing replies, so any will do.
                sender.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
                groups = (f"{random.getrandbits(16):x}" for _ in range(4))
                sender.bind((f"fe80::{':'.join(groups)}", 0, 0, index))
            sender.sendto(payload, (ALL_NODES, self._port, 0, index))

    def _receive(self, seconds: float) -> None:
        """Reads for that long, and then what is still queued, for at most one more second."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > -1:
            ready = self._selector.select(max(0, left))
            if not ready and left <= 0:
                return
            for key, _ in ready:
                interface, listener = key.data
                with contextlib.suppress(OSError):
                    words = listener.recv(MAX_HEADER_BYTES).decode(errors="replace").split()
                    if words[1:] and words[0] == self._token:
                        self._heard.setdefault(interface, set()).add(words[1])


def _open(interface: str, family: socket.AddressFamily) -> socket.socket:
    opened = socket.socket(family, socket.SOCK_DGRAM)
    opened.setblocking(False)
    # macOS needs this for sockets on different interfaces to have the same port.
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    if family == socket.AF_INET6:
        opened.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    sockets.bind_to_interface(opened, interface)
    return opened
