"""Finds out which interfaces reach which, and with how large a packet."""

import itertools
import random
import secrets
from collections.abc import Sequence

from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...errors import NetbenchError
from ...grouping import grouped
from ...measure.discovery.connect_probe import try_connections
from ...model.topology import End, Path, Port
from ...protocol.messages.setup import SetupRequests
from ...protocol.roles import SETUP
from .state import Nic

#: (sender, receiver) for each two interfaces of different hosts on one Ethernet segment.
Edges = set[tuple[Port, Port]]
SMALL_PACKET_BYTES = 128
# Below the range from which Linux and macOS pick a client's port.
DEFAULT_PORTS = (20000, 32000)
MAX_PORTS_TRIED = 8


class Prober:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # A label is used once, so that a late packet cannot pass for one of another size.
        self._labels = map(str, itertools.count())

    def listen(self, nics: Sequence[Nic]) -> None:
        """Listens on the interfaces, on a UDP port that is free on every host."""
        names, token = grouped(nic.key for nic in nics), secrets.token_hex(8)
        first, last = self._cluster.controls.ports or DEFAULT_PORTS
        ports = range(first, last + 1)
        for port in random.sample(ports, min(len(ports), MAX_PORTS_TRIED)):
            replies = (
                agent.call(SETUP, SetupRequests.listen, names.get(host, []), port, token)
                for host, agent in self._cluster.agents.items()
            )
            if all(gather(replies, "opening a UDP port")):
                return
        raise NetbenchError(
            f"No UDP port from {first} to {last} was free on every host. Give others with --ports."
        )

    def announce(self, senders: Sequence[Nic], packet_bytes: int = SMALL_PACKET_BYTES) -> Edges:
        """Sends packets of that size from each interface, and returns where they arrived."""
        agents = self._cluster.agents
        ports = {next(self._labels): nic.key for nic in senders}
        labels = grouped((host, (name, label)) for label, (host, name) in ports.items())
        sending = (
            agents[host].call(SETUP, SetupRequests.announce, dict(pairs), packet_bytes)
            for host, pairs in labels.items()
        )
        gather(sending, "finding the cables")
        asking = (agent.call(SETUP, SetupRequests.heard) for agent in agents.values())
        return {
            (ports[label], (host, name))
            for host, heard in zip(agents, gather(asking, "finding the cables"), strict=True)
            for name, received in heard.items()
            for label in received
            if label in ports and ports[label][0] != host
        }

    def discover(self, candidates: Sequence[Nic]) -> Edges:
        """Returns which interfaces reach which, even if every host has a firewall."""
        live = [nic for nic in candidates if nic.state.carrier]
        edges = self.announce(live)
        found = {port for edge in edges for port in edge}
        # Firewalls let IPv6 neighbour discovery through, so a connection that they drop still
        # shows whether its destination is on this cable.
        macs = {
            End(*nic.key, address.partition("/")[0]): nic.interface.mac
            for nic in live
            for address in nic.state.addresses
            if nic.key not in found and address.startswith("fe80:")
        }
        paths = [Path(ends) for ends in itertools.combinations(macs, 2)]
        paths = [path for path in paths if path.hosts[0] != path.hosts[1]]
        for path, reach in try_connections(self._cluster, paths).items() if paths else ():
            if not reach.error or (reach.neighbour and reach.neighbour.mac == macs[path.ends[1]]):
                edges.add((path.ports[0], path.ports[1]))
        return edges
