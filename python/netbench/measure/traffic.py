"""Confirming from both ends' counters that the bytes took the path that they are labelled with."""

import time
from collections.abc import Mapping

from .. import units
from ..cluster.agent import RemoteError
from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan.port_pairs import PortPair

RECEIVED, SENT = 0, 1
# Some drivers refresh their counters only every two seconds.
RETRY_DELAYS = (0.0, 0.3, 1.0, 1.2)
ENOUGH = 0.9


class TrafficCheck:
    def __init__(self, cluster: Cluster, way: PortPair, by_rdma: bool = False) -> None:
        self._cluster, self._interfaces = cluster, way.interfaces
        self._before = self._read()
        ports = [cluster.host(host).interface(name).rdma for host, name in way.ports]
        # Within one host, RDMA never leaves the card. Soft-RoCE's packets are the interface's own.
        is_hidden = by_rdma and (
            len(way.hosts) == 1 or any(p and not (p.counted or p.software) for p in ports)
        )
        self._is_counted = not is_hidden and all(n in self._before[h] for h, n in way.ports)

    def confirm(self, sent: Mapping[str, float], received: Mapping[str, float]) -> bool | None:
        """Takes the least that each host must have moved. None means that it has no counters."""
        if not self._is_counted:
            return None
        for delay in RETRY_DELAYS:
            time.sleep(delay)
            after = self._read()
            problem = self._shortfall(after, SENT, sent) or self._shortfall(
                after, RECEIVED, received
            )
            if not problem:
                return True
        assert problem
        raise problem

    def _read(self) -> dict[str, dict[str, list[int]]]:
        replies = (self._cluster.survey(host, "traffic") for host in self._interfaces)
        readings = gather(replies, QUICK_SECONDS, "reading the counters")
        return dict(zip(self._interfaces, readings, strict=True))

    def _shortfall(
        self, after: dict[str, dict[str, list[int]]], column: int, least: Mapping[str, float]
    ) -> RemoteError | None:
        for host, names in self._interfaces.items():
            before, now = self._before[host], after[host]
            moved = {name: now[name][column] - before[name][column] for name in now.keys() & before}
            expected, counted = least.get(host, 0), sum(moved.pop(name, 0) for name in names)
            if counted < ENOUGH * expected:
                verb = "sent" if column == SENT else "received"
                others = [name for name, count in moved.items() if count > expected / 2]
                instead = f"; {' and '.join(sorted(others))} {verb} them" if others else ""
                return RemoteError(
                    "wrong-path",
                    host,
                    f"{'+'.join(names)} {verb} only {units.size(max(0, counted))} of "
                    f"{units.size(expected)}{instead}",
                )
        return None
