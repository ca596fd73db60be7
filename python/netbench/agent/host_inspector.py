"""The worker role that inspects a host and probes its connectivity, without loading it."""

from __future__ import annotations

import socket
import time
from typing import Any

from ..protocol.messages.survey import (
    ArpAnswers,
    BurstListeners,
    LookupResults,
    PortHealth,
    Ports,
    SurveyRequests,
)
from . import (
    burst,
    connectivity,
    inventory,
    limits,
    login_environment,
    mtu_probe,
    name_lookups,
    socket_options,
    ssh_logins,
    unread,
)
from .acceptor import Acceptor
from .linux import pci_isolation
from .packet_rates import Meter
from .system import arp, counters, drops, load, module, routing, settings
from .worker import Role, Shared


class HostInspector(Role, SurveyRequests):
    inventory = staticmethod(inventory.collect)
    traffic = staticmethod(counters.traffic)
    busy_cpus = staticmethod(load.busy_cpus)
    faults = staticmethod(counters.faults)
    packet_counts = staticmethod(drops.read_with_totals)
    drops = staticmethod(drops.read)
    settings = staticmethod(settings.collect)
    module = staticmethod(module.describe)
    pci_isolation = staticmethod(pci_isolation.describe)
    try_ssh = staticmethod(ssh_logins.log_in)
    shells = staticmethod(login_environment.shells)
    limits = staticmethod(limits.collect)
    try_out = staticmethod(socket_options.try_out)
    clock = staticmethod(time.time)
    connect_all = staticmethod(connectivity.connect_all)
    connect_burst = staticmethod(burst.connect)
    known_mtu = staticmethod(mtu_probe.known_mtu)
    send_probe = staticmethod(mtu_probe.send)
    routes_to = staticmethod(routing.routes_to)
    unread = staticmethod(unread.take)

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._sockets: list[socket.socket] = []
        self._acceptors: list[Acceptor] = []
        self._arp_probe: arp.Probe | None = None
        self._arp_error: str | None = None
        self._meter = Meter()
        self._lookups: name_lookups.Lookups | None = None
        limits.allow_open_files()

    def packet_rates(self) -> list[dict[str, Any]]:
        return self._meter.rates()

    def health(self, interfaces: list[str]) -> dict[str, PortHealth]:
        return {
            name: PortHealth(state=counters.port_state(name), counters=counters.faults(name))
            for name in interfaces
        }

    def listen(self, ends: list[tuple[str, str]], ports: Ports | None) -> list[int | None]:
        opened: list[int | None] = []
        listeners = []
        for interface, address in ends:
            # If two NICs share an address, only the TCP port shows which of them answered.
            taken = [port for (_, other), port in zip(ends, opened) if port and other == address]
            listener = connectivity.listen(interface, address, ports, taken)
            listeners += [listener] if listener else []
            opened.append(listener.getsockname()[1] if listener else None)
        self._acceptors.append(Acceptor(listeners))
        return opened

    def listen_for_burst(
        self, interface: str, address: str, ports: Ports | None, count: int, token: str
    ) -> BurstListeners:
        listeners = burst.listen(interface, address, ports, count)
        self._acceptors.append(Acceptor(listeners, token))
        return BurstListeners(
            ports=[listener.getsockname()[1] for listener in listeners],
            listen_queue=limits.listen_queue(),
            max_connections=limits.socket_allowance(),
        )

    def send_arp_probes(self, questions: list[tuple[str, str]]) -> None:
        try:
            self._arp_probe = arp.Probe(questions)
        except PermissionError:
            self._arp_error = "an ARP probe needs root or CAP_NET_RAW"
        except OSError as error:
            self._arp_error = f"ARP probes cannot be sent ({error.strerror})"

    def arp_answers(self) -> ArpAnswers:
        answers = self._arp_probe.answers() if self._arp_probe else []
        return ArpAnswers(answers=answers, error=self._arp_error)

    def open_probe_port(self, interface: str, address: str, ports: Ports | None) -> int:
        self._sockets.append(connectivity.open_port(interface, address, socket.SOCK_DGRAM, ports))
        return int(self._sockets[-1].getsockname()[1])

    def await_probe(self, token: str, timeout: float) -> bool:
        return mtu_probe.arrives(self._sockets[-1], token, timeout)

    def close_ports(self) -> None:
        while self._acceptors:
            self._acceptors.pop().close()
        while self._sockets:
            self._sockets.pop().close()

    def begin_lookups(self, names: list[str], addresses: list[str]) -> None:
        self._lookups = name_lookups.Lookups(names, addresses)

    def lookup_results(self) -> LookupResults | None:
        return self._lookups.results() if self._lookups else None
