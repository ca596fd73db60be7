"""Confirming from both ends' counters that the bytes took the path that they are labelled with."""

import time
from collections.abc import Mapping

from .. import units
from ..agent.faults import FaultKind
from ..agent.messages import SurveyCalls
from ..cluster.agent import RemoteError
from ..cluster.cluster import Cluster
from ..cluster.replies import gather
from ..model.evidence import Fault
from ..plan.workload import Workload

RECEIVED, SENT = 0, 1
# Some drivers refresh their counters only every two seconds.
RETRY_DELAYS = (0.0, 0.3, 1.0, 1.2)
ENOUGH = 0.9


Counters = dict[str, dict[str, tuple[int, int]]]


class TrafficCheck:
    def __init__(self, cluster: Cluster, work: Workload) -> None:
        self._cluster, self._work = cluster, work
        self._before = self._read() if work.rails or work.transport.library else {}

    def confirm(self, payload: float) -> bool | None:
        """That so many bytes of its pattern took the path. None if the counters cannot tell."""
        work = self._work
        if not work.rails:
            return self._stayed_within_host(payload)
        # Half of a ping-pong goes each way, and in a collective no host moves less than that.
        sent = received = dict.fromkeys(work.names, payload / 2)
        if work.pattern.streaming or work.pattern.one_way:
            sent, received = {work.names[0]: payload}, {work.names[-1]: payload}
        if not self._is_counted():
            return None
        for delay in RETRY_DELAYS:
            time.sleep(delay)
            after = self._read()
            fault = self._shortfall(after, SENT, sent) or self._shortfall(after, RECEIVED, received)
            if not fault:
                return True
        assert fault
        raise RemoteError(fault)

    def _is_counted(self) -> bool:
        work, devices = self._work, [card.rdma for card in self._work.cards if card.rdma]
        # Within one host, RDMA never leaves the card. Soft-RoCE's packets are the interface's own.
        is_hidden = len(work.hosts) == 1 or any(not (d.counted or d.software) for d in devices)
        if work.transport.may_use_rdma and is_hidden:
            return False
        return all(self._before[host].keys() >= set(own) for host, own in work.interfaces.items())

    def _stayed_within_host(self, payload: float) -> bool | None:
        """A library finds its own way. If a card sent as much, that may have been other traffic."""
        (host,) = self._work.hosts
        if not self._work.transport.library or not self._before[host.name]:
            return None
        sent = self._moved(self._read(), host.name, SENT)
        by_cards = sum(sent.get(port.name, 0) for port in host.interfaces if port.is_card)
        return by_cards < ENOUGH * payload / 2 or None

    def _read(self) -> Counters:
        replies = (self._cluster.survey(host, SurveyCalls.traffic) for host in self._work.names)
        return dict(zip(self._work.names, gather(replies, "reading the counters"), strict=True))

    def _moved(self, after: Counters, host: str, column: int) -> dict[str, int]:
        before, now = self._before[host], after[host]
        return {name: now[name][column] - before[name][column] for name in now.keys() & before}

    def _shortfall(self, after: Counters, column: int, least: Mapping[str, float]) -> Fault | None:
        for host, names in self._work.interfaces.items():
            moved = self._moved(after, host, column)
            expected, counted = least.get(host, 0), sum(moved.pop(name, 0) for name in names)
            if counted < ENOUGH * expected:
                verb = "sent" if column == SENT else "received"
                others = [name for name, count in moved.items() if count > expected / 2]
                instead = f"; {' and '.join(sorted(others))} {verb} them" if others else ""
                share = f"{units.size(max(0, counted))} of {units.size(expected)}"
                message = f"{'+'.join(names)} {verb} only {share}{instead}"
                return Fault(FaultKind.WRONG_PATH, host, message)
        return None
