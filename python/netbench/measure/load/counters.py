"""How far a link's fault counters rise while it is tested."""

from ...cluster.cluster import QUICK_SECONDS, Cluster, gather
from ...plan.port_pairs import PortPair

Rises = dict[str, dict[str, int]]


class FaultCounters:
    def __init__(self, cluster: Cluster, way: PortPair, so_far: Rises | None = None) -> None:
        self._cluster, self._so_far = cluster, so_far or {}
        # A VLAN or a bond has none of its cards' counters.
        ports = [
            (cluster.host(host), cluster.host(host).interface(name)) for host, name in way.ports
        ]
        cards = ((h.name, card.name) for h, port in ports for card in h.cards_under(port) or [port])
        self._ports = list(dict.fromkeys(cards))
        self._at_start = self._read()

    def rises(self) -> Rises:
        """By host, added up over its interfaces. Twins both show their port's `_phy` counters."""
        found: Rises = {}
        for (host, _), start, now in zip(self._ports, self._at_start, self._read(), strict=True):
            own = found.setdefault(host, {})
            for name in (name for name in now if name in start):
                join = max if name.endswith("_phy") else sum
                own[name] = join([own.get(name, 0), now[name] - start[name]])
        return {
            host: {
                name: rise + self._so_far.get(host, {}).get(name, 0) for name, rise in own.items()
            }
            for host, own in found.items()
        }

    def _read(self) -> list[dict[str, int]]:
        replies = (self._cluster.survey(h, "faults", interface=name) for h, name in self._ports)
        return gather(replies, QUICK_SECONDS, "reading the counters")
