"""The worker role that finds a host's cables and configures them."""

from __future__ import annotations

import errno
import ipaddress
import os
import sys
from typing import Any

from ...protocol.messages.setup import SetupRequests, Step, SudoResult
from .. import limits
from ..worker import Role, Shared
from . import as_root
from .announcements import Announcer
from .root_process import RootProcess

if sys.platform == "darwin":
    from . import macos as system
else:
    from . import linux as system


class Setup(Role, SetupRequests):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._announcer: Announcer | None = None
        self._root: RootProcess | None = None
        limits.allow_open_files()

    def listen(self, interfaces: list[str], port: int, token: str) -> bool:
        try:
            self._announcer = Announcer(interfaces, port, token)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        return True

    def announce(self, labels: dict[str, str], packet_bytes: int) -> None:
        assert self._announcer
        self._announcer.announce(labels, packet_bytes)

    def heard(self) -> dict[str, list[str]]:
        assert self._announcer
        return self._announcer.heard()

    def configuration(self, interfaces: dict[str, str], pools: list[str]) -> dict[str, Any]:
        networks = list(map(ipaddress.ip_network, pools))
        routes, uplinks = [], set()
        for destination, interface in system.routes():
            subnet = ipaddress.ip_network(destination.replace("default", "0.0.0.0/0"), strict=False)
            # A VPN replaces the default route with two routes of prefix length 1.
            if subnet.prefixlen <= 1:
                uplinks.add(interface)
            elif any(map(subnet.overlaps, networks)):
                routes.append({"destination": str(subnet), "interface": interface})
        # SSH_CONNECTION holds the client's address and port, and then the server's.
        ssh = [word.partition("%")[0] for word in os.environ.get("SSH_CONNECTION", "").split()[::2]]
        return {
            **system.collect(interfaces, self._read_files),
            "routes": routes,
            "uplinks": sorted(uplinks),
            "ssh_addresses": ssh,
            "ssh_interface": system.interface_towards(ssh[0]) if ssh else None,
        }

    def _read_files(self, patterns: list[str]) -> dict[str, str | None]:
        if not self._root:
            return as_root.read_files(patterns)
        return dict(self._root.call("read_files", patterns))

    def become_root(self, password: str | None) -> SudoResult:
        try:
            root = RootProcess(password)
        except FileNotFoundError:
            return SudoResult(granted=False, needs_password=False, message="sudo is not installed")
        self._root = root if root.result["granted"] else None
        return root.result

    def change(self, steps: list[Step], rollback: list[Step]) -> str | None:
        assert self._root
        failure: str | None = self._root.call("change", steps, rollback)
        return failure

    def commit(self) -> None:
        assert self._root
        self._root.call("commit")

    def roll_back(self) -> list[str]:
        return list(self._root.call("roll_back")) if self._root else []
