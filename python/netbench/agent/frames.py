"""Whether a packet of a given size crosses a link whole. Unlike ping, UDP needs no privilege."""

from __future__ import annotations

import contextlib
import select
import socket
import sys
import time

from .reach import Call, bound_socket, locate

COPIES = 5
IP_AND_UDP_HEADERS = {socket.AF_INET: 28, socket.AF_INET6: 48}
if sys.platform == "linux":
    # IP_MTU_DISCOVER and IPV6_MTU_DISCOVER, set to PROBE: no fragments, whatever was learnt before.
    DONT_FRAGMENT = {
        socket.AF_INET: (socket.IPPROTO_IP, 10, 3),
        socket.AF_INET6: (socket.IPPROTO_IPV6, 23, 3),
    }
else:
    # macOS's IP_DONTFRAG and IPV6_DONTFRAG.
    DONT_FRAGMENT = {
        socket.AF_INET: (socket.IPPROTO_IP, 28, 1),
        socket.AF_INET6: (socket.IPPROTO_IPV6, 62, 1),
    }


def send(call: Call, size: int, token: str) -> None:
    """Sends a few IP packets of `size` bytes, since one might be lost by chance."""
    interface, source, target, port = call
    with bound_socket(interface, source, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(*DONT_FRAGMENT[sender.family])
        payload = token.encode().ljust(size - IP_AND_UDP_HEADERS[sender.family])
        for _ in range(COPIES):
            with contextlib.suppress(OSError):
                sender.sendto(payload, locate(interface, target, port))


def known_mtu(call: Call) -> int | None:
    """The path's MTU as the kernel has it, which a router's "too big" lowers."""
    interface, source, target, port = call
    # Linux's IP_MTU and IPV6_MTU.
    options = {socket.AF_INET: (socket.IPPROTO_IP, 14), socket.AF_INET6: (socket.IPPROTO_IPV6, 24)}
    with bound_socket(interface, source, socket.SOCK_DGRAM) as asker, contextlib.suppress(OSError):
        asker.connect(locate(interface, target, port))
        return asker.getsockopt(*options[asker.family]) if sys.platform == "linux" else None
    return None


def arrives(catcher: socket.socket, token: str, timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while (remaining := deadline - time.monotonic()) > 0:
        if select.select([catcher], [], [], remaining)[0] and catcher.recv(64).startswith(
            token.encode()
        ):
            return True
    return False
