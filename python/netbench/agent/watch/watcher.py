"""The role that watches a running job. It opens no connection to another host."""

from __future__ import annotations

import ipaddress
import os
import sys
import time
from typing import Any

from netbench import _core

from ...protocol.messages.roll_call import Presence, RasReport
from ...protocol.messages.watch import (
    LAUNCHERS,
    FinalState,
    JobDiscovery,
    OwnedSocket,
    Socket,
    Source,
    TrafficDelta,
    Update,
    WatchRequests,
)
from ..linux import counters as linux_counters
from ..linux import rdma
from ..linux.interfaces import NET
from ..system import counters, interfaces, routing
from ..worker import Role, Shared
from . import lineage, presence, processes, ras, unseen
from .process_tree import ProcessTree

RDMA_TIMEOUT_COUNTERS = ("local_ack_timeout_err", "completer_retry_err")


class Watcher(Role, WatchRequests):
    clock = staticmethod(time.monotonic)

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._files: dict[int, processes.Files] = {}
        self._ras_ports: dict[int, int] = {}
        self._pids: list[int] = []
        self._exits = presence.ExitWatcher([])
        self._tree = ProcessTree([])
        self._sources: list[Source] = []
        self._sampler: _core.Sampler | None = None
        self._totals: dict[str, tuple[int, int]] = {}
        self._timeouts: dict[str, int] = {}
        self._cpu_seconds = 0.0

    def find(self, peers: list[str], match: str | None) -> JobDiscovery | None:
        if sys.platform != "linux":
            return None
        sockets = {entry["inode"]: entry for entry in _core.tcp_sockets()}
        peer_addresses = set(peers)
        to_peers = {
            inode for inode, entry in sockets.items() if entry["peer_address"] in peer_addresses
        }
        table = processes.read_table()
        result = JobDiscovery(
            holders=[],
            sockets=[],
            unseen=unseen.find(table, (sockets[inode] for inode in to_peers), match),
            has_hidepid=unseen.are_processes_hidden(),
            is_root=os.geteuid() == 0,
        )
        for pid, files in table.files.items():
            process_sockets = [sockets[inode] for inode in files.sockets if inode in sockets]
            if not (process_sockets or files.has_verbs):
                continue
            settings = processes.environment(pid)
            # An MPI rank may reach the other hosts only through another rank of its own host, and a
            # launcher reaches none once their ranks have exited.
            is_of_job = processes.is_rank(pid, settings) or lineage.name(pid) in LAUNCHERS
            if not (files.sockets & to_peers or files.has_verbs or is_of_job):
                continue
            process = processes.describe(pid, files, settings, match)
            self._files[pid], self._ras_ports[pid] = files, ras.port_of(settings.variables)
            listening = [
                entry["port"] for entry in process_sockets if entry["state"] == "listening"
            ]
            process["has_ras"] = self._ras_ports[pid] in listening
            process["library"] = "nccl" if process["has_ras"] else process["library"]
            result["holders"].append(process)
            result["sockets"] += [
                _with_route(pid, entry) for entry in process_sockets if _is_connection(entry)
            ]
        return result

    def begin(self, pids: list[int], sources: list[Source], tick: float | None) -> None:
        self._pids, self._sources = pids, sources
        self._exits, self._tree = presence.ExitWatcher(pids), ProcessTree(pids)
        self._timeouts = self._count_timeouts()
        if tick:
            self._sampler = _core.Sampler(list(map(_sampler_config, sources)), tick)
        else:
            self._totals = counters.traffic()
        self._cpu_seconds = time.process_time()

    def update(self) -> Update:
        ticks, traffic = self._sampler.take() if self._sampler else (1, self._read_counters())
        families = self._tree.descendants() if self._pids else {}
        return Update(
            at=time.monotonic(),
            ticks=ticks,
            lanes=traffic,
            states=[
                (*processes.state(pid), processes.io_bytes([pid, *families[pid]]))
                for pid in self._pids
            ],
            cpu_seconds=time.process_time() - self._cpu_seconds,
        )

    def finish(self) -> FinalState:
        self._sampler = None
        sockets, at = self._sockets(), time.monotonic()
        timeouts = {
            name: count - self._timeouts[name] for name, count in self._count_timeouts().items()
        }
        ports = {nic["name"]: (nic["up"], nic["carrier"]) for nic in interfaces.collect()}
        return FinalState(at=at, sockets=sockets, ports=ports, rdma_timeouts=timeouts)

    def ask_nccl(self) -> RasReport | None:
        sockets = _core.tcp_sockets()
        for port in {self._ras_ports[pid] for pid in self._pids}:
            if address := ras.listener(sockets, port, self._inodes()):
                return ras.ask(address, port)
        return None

    def presence(self, pids: list[int]) -> Presence:
        return presence.take(pids, self._exits)

    def _inodes(self) -> set[int]:
        return {inode for pid in self._pids for inode in self._files[pid].sockets}

    def _sockets(self) -> list[Socket]:
        inodes = self._inodes()
        return (
            [entry for entry in _core.tcp_sockets() if entry["inode"] in inodes] if inodes else []
        )

    def _count_timeouts(self) -> dict[str, int]:
        ports = (source["interface"] for source in self._sources if source["by"] == "rdma")
        faults = {name: linux_counters.faults(name) for name in ports}
        return {
            name: sum(counts.get(key, 0) for key in RDMA_TIMEOUT_COUNTERS)
            for name, counts in faults.items()
        }

    def _read_counters(self) -> list[TrafficDelta]:
        before, self._totals = self._totals, counters.traffic()

        def moved(name: str) -> TrafficDelta:
            readings = zip(before.get(name, ()), self._totals.get(name, ()))
            received, sent = [max(0, now - then) for then, now in readings] or (0, 0)
            samples = [(time.monotonic(), sent, received, 0)] if sent or received else []
            return TrafficDelta(samples=samples, backlog_seconds=0, unread_seconds=0)

        return [moved(source["interface"]) for source in self._sources]


def _is_connection(entry: Socket) -> bool:
    return entry["state"] != "listening" and not ipaddress.ip_address(entry["address"]).is_loopback


def _with_route(pid: int, entry: Socket) -> OwnedSocket:
    route = routing.look_up(entry["peer_address"], "", entry["address"])
    return OwnedSocket(pid=pid, socket=entry, routed_by=route["interface"] if route else None)


def _sampler_config(source: Source) -> dict[str, Any]:
    """Returns the sockets or sysfs counters that `_core.Sampler` should read for a source."""
    if source["by"] == "tcp":
        return {"inodes": source["inodes"]}
    name = source["interface"]
    port = rdma.by_interface(NET)[name]
    if port["counted"]:
        directory = f"{rdma.port_directory(NET, port, name)}/counters"
        return {
            "sent": f"{directory}/port_xmit_data",
            "received": f"{directory}/port_rcv_data",
            # These counters are in units of four bytes.
            "unit": 4,
        }
    directory = f"{NET}/{name}/statistics"
    return {"sent": f"{directory}/tx_bytes", "received": f"{directory}/rx_bytes", "unit": 1}
