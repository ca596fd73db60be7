"""How far a link's fault counters rise while it is tested."""

from ...agent.messages import SurveyCalls
from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...model.topology import PortPair

Rises = dict[str, dict[str, int]]


class FaultCounters:
    def __init__(self, cluster: Cluster, way: PortPair, so_far: Rises | None = None) -> None:
        self._cluster, self._so_far = cluster, so_far or {}
        # A VLAN or a bond has none of its cards' counters.
        ports = [(cluster.host(h), cluster.host(h).interface(name)) for h, name in way.ports]
        cards = ((h.name, card.name) for h, port in ports for card in h.cards_under(port) or [port])
        self._ports = list(dict.fromkeys(cards))
        self._at_start = self._read()

    def rises(self) -> Rises:
        """By host, added up over its interfaces. Twins both show their port's own counters."""
        found: Rises = {}
        for (host, _), start, now in zip(self._ports, self._at_start, self._read(), strict=True):
            own = found.setdefault(host, {})
            for name in (name for name in now if name in start):
                join = max if name.endswith(("_phy", "_pause")) else sum
                own[name] = join([own.get(name, 0), now[name] - start[name]])
        for host, own in found.items():
            for name in own:
                own[name] += self._so_far.get(host, {}).get(name, 0)
        return found

    def _read(self) -> list[dict[str, int]]:
        replies = (self._cluster.survey(h, SurveyCalls.faults, name) for h, name in self._ports)
        return gather(replies, "reading the counters")
