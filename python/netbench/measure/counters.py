"""How far a link's fault counters rise while it is tested."""

from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan.trunks import Trunk


class FaultCounters:
    def __init__(self, cluster: Cluster, way: Trunk) -> None:
        self._cluster, self._ports = cluster, way.ports
        self._at_start = self._read()

    def rises(self) -> dict[str, dict[str, int]]:
        """By host, added up over its interfaces. Twins both show their port's `_phy` counters."""
        found: dict[str, dict[str, int]] = {}
        for (host, _), start, now in zip(self._ports, self._at_start, self._read(), strict=True):
            own = found.setdefault(host, {})
            for name in (name for name in now if name in start):
                join = max if name.endswith("_phy") else sum
                own[name] = join([own.get(name, 0), now[name] - start[name]])
        return found

    def _read(self) -> list[dict[str, int]]:
        replies = (self._cluster.survey(h, "faults", interface=name) for h, name in self._ports)
        return gather(replies, QUICK_SECONDS, "reading the counters")
