"""Whether a packet of a given size crosses a link whole. Unlike ping, UDP needs no privilege."""

from __future__ import annotations

import contextlib
import select
import socket
import time

from .messages import Call
from .reach import bound_socket, locate
from .system import sockets

COPIES = 5
IP_AND_UDP_HEADERS = {socket.AF_INET: 28, socket.AF_INET6: 48}


def send(call: Call, size: int, token: str) -> None:
    """Sends a few IP packets of `size` bytes, since one might be lost by chance."""
    interface, source, target, port = call
    with bound_socket(interface, source, socket.SOCK_DGRAM) as sender:
        sockets.send_whole_packets(sender)
        payload = token.encode().ljust(size - IP_AND_UDP_HEADERS[sender.family])
        for _ in range(COPIES):
            with contextlib.suppress(OSError):
                sender.sendto(payload, locate(interface, target, port))


def known_mtu(call: Call) -> int | None:
    """The path's MTU as the kernel has it, which a router's "too big" lowers."""
    interface, source, target, port = call
    with bound_socket(interface, source, socket.SOCK_DGRAM) as asker, contextlib.suppress(OSError):
        asker.connect(locate(interface, target, port))
        return sockets.path_mtu(asker)
    return None


def arrives(receiver: socket.socket, token: str, timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while (remaining := deadline - time.monotonic()) > 0:
        is_readable = select.select([receiver], [], [], remaining)[0]
        if is_readable and receiver.recv(64).startswith(token.encode()):
            return True
    return False
