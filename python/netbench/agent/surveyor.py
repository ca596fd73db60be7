"""The role that looks at the host and puts no load on it."""

from __future__ import annotations

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import inventory, mtu_probe, reach, session
from .system import counters, module
from .worker import Role, Shared


class Surveyor(Role):
    inventory = staticmethod(inventory.inventory)
    traffic = staticmethod(counters.traffic)
    faults = staticmethod(counters.faults)
    module = staticmethod(module.describe)
    resolve = staticmethod(session.resolve)
    programs = staticmethod(session.programs)
    dial = staticmethod(reach.dial)
    known_mtu = staticmethod(mtu_probe.known_mtu)
    throw = staticmethod(mtu_probe.send)

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._ports: list[socket.socket] = []

    def listen(self, ends: list[tuple[str, str]]) -> list[int | None]:
        """Opens a TCP port on each (interface, address)."""
        opened = [reach.listen(interface, address) for interface, address in ends]
        self._ports += filter(None, opened)
        return [listener.getsockname()[1] if listener else None for listener in opened]

    def open_catcher(self, interface: str, address: str) -> int:
        """Opens a UDP port, for another host's `throw`."""
        self._ports.append(reach.bound_socket(interface, address, socket.SOCK_DGRAM))
        return int(self._ports[-1].getsockname()[1])

    def catch(self, token: str, timeout: float) -> bool:
        return mtu_probe.arrives(self._ports[-1], token, timeout)

    def close_ports(self) -> None:
        while self._ports:
            self._ports.pop().close()

    def try_ssh(self, commands: list[list[str]], timeout: float) -> list[dict[str, Any] | None]:
        """For each command, how it failed, if it did."""

        def attempt(command: list[str]) -> dict[str, Any] | None:
            try:
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
                )
            except subprocess.TimeoutExpired:
                return {"kind": "silent", "detail": f"no answer in {timeout:.0f} s", "output": ""}
            except OSError as error:
                return {
                    "kind": "no-launcher",
                    "detail": f"cannot run ssh: {error.strerror}",
                    "output": "",
                }
            output = done.stderr[-4096:].decode(errors="replace").strip()
            return {"kind": "lost", "detail": "", "output": output} if done.returncode else None

        with ThreadPoolExecutor(32) as pool:
            return list(pool.map(attempt, commands))
