from __future__ import annotations

import glob
import os
import re
from typing import Any

from netbench import _core

from ..protocol import AgentError
from . import Rank


def steer_nccl(rank: Rank) -> None:
    """Keeps NCCL to the series' link, and has it log its choices. It reads these only once."""
    settings = rank.settings
    variables = {
        "NCCL_SOCKET_IFNAME": f"={settings.get('interface', 'lo')}",
        "NCCL_SOCKET_FAMILY": "AF_INET6" if ":" in settings.get("address", "") else "AF_INET",
        "NCCL_DEBUG": "INFO",
        # Not the subsystems that write a line for every operation.
        "NCCL_DEBUG_SUBSYS": "INIT,ENV,P2P,SHM",
        "NCCL_DEBUG_FILE": f"{rank.scratch}/nccl{rank.setup['rank']}.log",
    }
    if settings.get("rdma_device"):
        variables["NCCL_IB_HCA"] = f"={settings['rdma_device']}"
    else:
        # Otherwise it would take any RDMA card that it finds, which is another link.
        variables["NCCL_NET"] = "Socket"
    if len(settings["addresses"]) > 1:
        variables["NCCL_MNNVL_ENABLE"] = "0"
    if settings["shares_gpu"]:
        # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
        variables["NCCL_HOSTID"] = f"netbench-{settings['token']}-{rank.setup['rank']}"
    os.environ.update(variables)


def nccl_details(rank: Rank) -> dict[str, str]:
    """From NCCL's own log. Only the channels' lines show which way the data really went."""
    ways: set[str] = set()
    for path in glob.glob(f"{glob.escape(rank.scratch)}/nccl{rank.setup['rank']}.log"):
        with open(path, errors="replace") as log:
            for line in log:
                found = re.search(
                    r" via (NET/[^/\s]+|P2P|SHM|COLLNET)\S*?(/GDRDMA)?(?:\s|$|/Shared)", line
                )
                ways.update([found[1] + (found[2] or "")] if found else [])
    if not ways:
        raise AgentError("wrong-transport", "NCCL's log does not say which way the data went")
    return {"via": "+".join(sorted(ways))}


class NcclRank(Rank):
    def endpoint(self) -> str | None:
        steer_nccl(self)
        library = self.settings["nccl_library"]
        return _core.nccl_unique_id(library).hex() if self.setup["rank"] == 0 else None

    def connect(self, endpoints: list[str]) -> None:
        library, unique_id = self.settings["nccl_library"], bytes.fromhex(endpoints[0])
        self.session = _core.open_nccl(self.setup, library, unique_id, self.settings["gpu"])

    def evidence(self) -> dict[str, Any]:
        return {"details": {"library": f"NCCL {self.settings['nccl']}", **nccl_details(self)}}
