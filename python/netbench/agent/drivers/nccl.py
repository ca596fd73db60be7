from __future__ import annotations

import contextlib
import os
import re

from netbench import _core

from ..faults import AgentError, FaultKind
from ..messages import Evidence
from . import Rank

_CHANNEL = re.compile(r" via (NET/[^/\s]+|P2P|SHM|COLLNET)\S*?(/GDRDMA)?(?:\s|$|/Shared)")


def _log_path(rank: Rank) -> str:
    return f"{rank.scratch}/nccl{rank.setup['rank']}.log"


def log_nccl(rank: Rank) -> None:
    """Has NCCL log its choices, but not the subsystems that write a line for every operation."""
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,ENV,P2P,SHM")
    os.environ["NCCL_DEBUG_FILE"] = _log_path(rank)


def nccl_details(rank: Rank) -> dict[str, str]:
    """From NCCL's own log. Only the channels' lines show which way the data really went."""
    ways: set[str] = set()
    with contextlib.suppress(FileNotFoundError), open(_log_path(rank), errors="replace") as log:
        ways = {found[1] + (found[2] or "") for found in map(_CHANNEL.search, log) if found}
    if not ways:
        message = "NCCL's log does not say which way the data went"
        raise AgentError(FaultKind.WRONG_TRANSPORT, message)
    return {"via": "+".join(sorted(ways))}


class NcclRank(Rank):
    def endpoint(self) -> dict[str, str] | None:
        os.environ.update(self.settings["variables"])
        log_nccl(self)
        if self.setup["rank"] != 0:
            return None
        # Whoever has the id can join, and under this name it is kept out of logs.
        return {"token": _core.nccl_unique_id(self.settings["library_path"]).hex()}

    def connect(self, endpoints: list[dict[str, str]]) -> None:
        library, gpu = self.settings["library_path"], self.settings["gpu"] or 0
        unique_id = bytes.fromhex(endpoints[0]["token"])
        self.session = _core.open_nccl(self.setup, library, unique_id, gpu)

    def evidence(self) -> Evidence:
        return {"details": {"library": f"NCCL {self.settings['library']}", **nccl_details(self)}}
