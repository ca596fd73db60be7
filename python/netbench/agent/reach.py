"""Which of this host's cards reaches which of another's.

Both ends are bound to their device, so a call gets through only over the cable between the two.
"""

from __future__ import annotations

import errno
import os
import selectors
import socket
import time
from typing import Any

from .messages import Call, Dialled
from .system import sockets


def locate(interface: str, address: str, port: int) -> tuple[Any, ...]:
    if address.startswith("fe80:"):
        return (address, port, 0, socket.if_nametoindex(interface))
    return (address, port)


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def bound_socket(interface: str, address: str, kind: int = socket.SOCK_STREAM) -> socket.socket:
    bound = socket.socket(family_of(address), kind)
    try:
        sockets.bind_to_interface(bound, interface)
        bound.bind(locate(interface, address, 0))
    except OSError:
        bound.close()
        raise
    bound.setblocking(False)
    return bound


def listen(interface: str, address: str) -> socket.socket | None:
    """The kernel completes the handshakes, and nothing is ever read. None if it cannot be bound."""
    try:
        listener = bound_socket(interface, address)
    except PermissionError:
        raise PermissionError("binding to an interface needs Linux 5.7, or CAP_NET_RAW") from None
    except OSError:
        return None
    listener.listen(4096)
    return listener


def dial(calls: list[Call], timeout: float) -> list[Dialled]:
    errors = [errno.ETIMEDOUT] * len(calls)
    with selectors.DefaultSelector() as pending:
        for index, (interface, source, target, port) in enumerate(calls):
            try:
                caller = bound_socket(interface, source)
            except OSError as error:
                errors[index] = error.errno or errno.EINVAL
                continue
            status = caller.connect_ex(locate(interface, target, port))
            if status == errno.EINPROGRESS:
                pending.register(caller, selectors.EVENT_WRITE, (index, caller))
            else:
                errors[index] = status
                caller.close()
        deadline = time.monotonic() + timeout
        while pending.get_map() and (remaining := deadline - time.monotonic()) > 0:
            for key, _ in pending.select(remaining):
                index, caller = key.data
                errors[index] = caller.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                pending.unregister(caller)
                caller.close()
    return [
        {"error": os.strerror(error) if error else None, "routed_from": _routed_from(call)}
        for call, error in zip(calls, errors)
    ]


def _routed_from(call: Call) -> str | None:
    interface, _, target, port = call
    # Connecting a datagram socket consults the routing table, and sends nothing.
    with socket.socket(family_of(target), socket.SOCK_DGRAM) as unbound:
        try:
            unbound.connect(locate(interface, target, port))
        except OSError:
            return None
        return str(unbound.getsockname()[0]).partition("%")[0]
