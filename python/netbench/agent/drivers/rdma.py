from __future__ import annotations

import os
from typing import Any

from netbench import _core

from ..linux import listing
from ..protocol import AgentError
from . import Rank

# Set on a host, this replaces the GID that its interface's address leads to.
GID_OVERRIDE = "NETBENCH_GID_INDEX"


class RdmaRank(Rank):
    def endpoint(self) -> list[Any]:
        self._choice = {**self.settings["rdma"], "gid_index": self._gid_index()}
        try:
            self._connections = _core.RdmaConnections(
                self.setup, self._choice, self.settings.get("one_way", False)
            )
        except _core.CoreError as error:
            kind, message = error.args
            if kind == "rdma-unusable" and not listing("/dev/infiniband"):
                message += ", and there is no /dev/infiniband"
            raise AgentError(kind, message) from None
        return self._connections.cards()

    def connect(self, endpoints: list[list[Any]]) -> None:
        self._mtu = self._connections.connect(endpoints, int(self.settings["token"][:6], 16))

    def begin(self) -> None:
        self.session = self._connections.session()

    def pumps(self) -> _core.Pumps:
        return self._connections.pumps()

    def evidence(self) -> dict[str, Any]:
        details = {"device": self._choice["device"], "GID": str(self._choice["gid_index"])}
        if self._choice["software"]:
            details["caveat"] = "software RDMA"
        return {"details": {**details, "mtu": str(self._mtu)}, "path_mtu": self._mtu}

    def _gid_index(self) -> int:
        choice, override = self.settings["rdma"], os.environ.get(GID_OVERRIDE)
        if override and not (override.isdecimal() and int(override) < 256):
            raise AgentError("rdma-unusable", f"{GID_OVERRIDE} is not a number from 0 to 255")
        if not override and choice["gid_index"] is None:
            message = f"{choice['device']} has no RoCE v2 GID for {self.settings['address']}"
            raise AgentError("rdma-unusable", message)
        return int(override or choice["gid_index"])
