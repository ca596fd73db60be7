"""A host's network stack, beyond its interfaces: `model.network.Network` describes the fields."""

import os
import socket
from typing import Any

from . import shapers
from .system import routing

NEIGHBOURS_KEPT = 8


def collect() -> dict[str, Any]:
    heard: dict[str, list[str]] = {}
    for (interface, address), neighbour in routing.neighbours().items():
        if neighbour["mac"]:
            heard.setdefault(interface, []).append(address)
    names = (name for _, name in socket.if_nameindex())
    # The client's address and port, and then the server's.
    ssh_port = "".join(os.environ.get("SSH_CONNECTION", "").split()[3:])
    return {
        "routes": routing.routes(),
        "rules": routing.rules(),
        "neighbours": {name: sorted(own)[:NEIGHBOURS_KEPT] for name, own in heard.items()},
        "strict_reverse_path": list(filter(routing.filters_reverse_path, names)),
        "shapers": shapers.collect(),
        "ssh_port": int(ssh_port) if ssh_port.isdecimal() else 22,
    }
