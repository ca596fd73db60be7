"""Confirming from both ends' counters that the bytes took the path that they are labelled with."""

import time
from collections.abc import Mapping

from .. import units
from ..cluster.agent import RemoteError
from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan.paths import Path

RECEIVED, SENT = 0, 1
# Some drivers refresh their counters only every two seconds.
RETRY_DELAYS = (0.0, 0.3, 1.0, 1.2)
ENOUGH = 0.9


class TrafficCheck:
    def __init__(self, cluster: Cluster, path: Path) -> None:
        self._cluster, self._path = cluster, path
        self._before = self._read()

    def confirm(self, sent: Mapping[str, float], received: Mapping[str, float]) -> bool | None:
        """Takes the least that each host must have moved. None means that it has no counters."""
        if any(end.interface not in self._before[end.host] for end in self._path.ends):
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
        replies = (self._cluster.survey(host, "traffic") for host in self._path.hosts)
        readings = gather(replies, QUICK_SECONDS, "reading the counters")
        return dict(zip(self._path.hosts, readings, strict=True))

    def _shortfall(
        self, after: dict[str, dict[str, list[int]]], column: int, least: Mapping[str, float]
    ) -> RemoteError | None:
        for end in self._path.ends:
            before, now = self._before[end.host], after[end.host]
            moved = {name: now[name][column] - before[name][column] for name in now.keys() & before}
            expected, counted = least.get(end.host, 0), moved.pop(end.interface, 0)
            if counted < ENOUGH * expected:
                verb = "sent" if column == SENT else "received"
                others = [name for name, count in moved.items() if count > expected / 2]
                instead = f"; {' and '.join(sorted(others))} {verb} them" if others else ""
                return RemoteError(
                    "wrong-path",
                    end.host,
                    f"{end.interface} {verb} only {units.size(max(0, counted))} of "
                    f"{units.size(expected)}{instead}",
                )
        return None
