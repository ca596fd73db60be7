"""The role that looks at the host and puts no load on it."""

from __future__ import annotations

import socket
from typing import Any

from . import reach
from .facts import counters, host
from .worker import Role


class Surveyor(Role):
    def __init__(self, shared_memory: int | None) -> None:
        super().__init__(shared_memory)
        self._listeners: list[socket.socket] = []

    def inventory(self) -> dict[str, Any]:
        return host.inventory()

    def traffic(self) -> dict[str, tuple[int, int]]:
        return counters.traffic()

    def listen(self, ends: list[tuple[str, str]]) -> list[int | None]:
        """Opens a port on each (interface, address), and closes those opened before."""
        for old in self._listeners:
            old.close()
        opened = [reach.listen(interface, address) for interface, address in ends]
        self._listeners = [listener for listener in opened if listener]
        return [listener.getsockname()[1] if listener else None for listener in opened]

    def dial(self, calls: list[reach.Call], timeout: float) -> list[dict[str, Any]]:
        return reach.dial(calls, timeout)
