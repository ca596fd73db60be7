"""The agents of one run."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass
from typing import Any

import msgspec

from ..agent.protocol import HEARTBEAT_SECONDS
from ..errors import UsageError
from ..plan.hosts import HostSpec
from ..plan.options import Options
from ..results.inventory import Host
from . import ssh
from .agent import Agent, RemoteError, Reply
from .script import launch_script

GREETING_SECONDS = 13.0
# Sending the agent over a slow line, or activating a conda environment on a cold disk.
SLOW_START_SECONDS = 60.0
QUICK_SECONDS = 30.0
SURVEYOR = "surveyor"
# When one rank fails the others notice, so these say less than whatever else went wrong.
# The later in this list, the less.
ECHOES = ("library", "closed", "stalled")


@dataclass(frozen=True)
class Unreached:
    """A host whose agent did not start."""

    spec: HostSpec
    kind: str
    detail: str
    #: What ssh and the host's shell printed.
    output: str


def gather(replies: Iterable[Reply], seconds: float, step: str) -> list[Any]:
    """Every reply's result, or the most telling error as soon as there is one."""
    pending = list(replies)
    _, late = wait(pending, seconds, FIRST_EXCEPTION)
    errors = _errors(pending)
    if errors and all(error.fault.kind in ECHOES for error in errors):
        wait(late, 0.5)
        errors = _errors(pending)
    if errors:
        fault = min(errors, key=_vagueness).fault
        raise RemoteError(fault.kind, fault.host, f"while {step}, {fault.message}")
    if late:
        hosts = list(dict.fromkeys(reply.host for reply in pending if reply in late))
        raise RemoteError(
            "timeout", ", ".join(hosts), f"while {step}, no answer in {seconds:.0f} s"
        )
    return [reply.result() for reply in pending]


def _vagueness(error: RemoteError) -> int:
    return ECHOES.index(error.fault.kind) if error.fault.kind in ECHOES else -1


def _errors(replies: list[Reply]) -> list[RemoteError]:
    errors = (reply.exception() for reply in replies if reply.done())
    return [error for error in errors if isinstance(error, RemoteError)]


class Cluster:
    def __init__(self, specs: Sequence[HostSpec]) -> None:
        self.specs = {spec.name: spec for spec in specs}
        self.agents = {name: Agent(name) for name in self.specs}
        self.hosts: list[Host] = []
        self.unreached: list[Unreached] = []
        #: The host that is this machine, and so was not reached by ssh.
        self.local: str | None = None

    @classmethod
    @contextlib.contextmanager
    def start(cls, options: Options) -> Iterator["Cluster"]:
        """With no hosts named, the cluster is this machine."""
        cluster = cls(options.hosts or [HostSpec(socket.gethostname())])
        ended = threading.Event()
        threading.Thread(target=cluster._beat, args=[ended], daemon=True).start()
        try:
            cluster._launch(options)
            cluster._take_inventory()
            yield cluster
        finally:
            ended.set()
            for agent in cluster.agents.values():
                agent.hang_up()
            deadline = time.monotonic() + 3
            for agent in cluster.agents.values():
                agent.wait(deadline)

    def host(self, name: str) -> Host:
        return next(host for host in self.hosts if host.name == name)

    def survey(self, host: str, op: str, **args: Any) -> Reply:
        return self.agents[host].call(SURVEYOR, op, **args)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            for agent in self.agents.values():
                agent.beat()

    def _launch(self, options: Options) -> None:
        script = launch_script(options.python, options.shell_init)

        def run(spec: HostSpec) -> None:
            is_local = not options.hosts or ssh.is_this_machine(spec)
            if is_local:
                self.local = spec.name
            self.agents[spec.name].run(["sh"] if is_local else ssh.command(spec, "sh"), script)

        for spec in self.specs.values():
            threading.Thread(target=run, args=[spec], daemon=True).start()
        agents = self.agents.values()
        # Each ssh costs this machine a key exchange, so many take longer than one.
        patience = (
            SLOW_START_SECONDS if options.shell_init else GREETING_SECONDS + len(agents) // 10
        )
        wait([agent.ready for agent in agents], patience)
        wait([agent.ready for agent in agents if agent.greeted], SLOW_START_SECONDS)
        for agent in agents:
            if not agent.ready.done():
                agent.lose("silent", f"no answer in {patience:.0f} s")
            if isinstance(error := agent.ready.exception(), RemoteError):
                spec, fault = self.specs[agent.name], error.fault
                self.unreached.append(Unreached(spec, fault.kind, fault.message, agent.output))

    def _take_inventory(self) -> None:
        agents = [agent for agent in self.agents.values() if not agent.ready.exception()]
        for agent in agents:
            agent.call(None, "start", names=[SURVEYOR])
            agent.call(SURVEYOR, "become", role=SURVEYOR)
        replies = [self.survey(agent.name, "inventory") for agent in agents]
        inventories = gather(replies, QUICK_SECONDS, "taking its inventory")
        seen: dict[str, str] = {}
        for agent, inventory in zip(agents, inventories, strict=True):
            host = msgspec.convert({**inventory, "name": agent.name}, Host)
            if seen.setdefault(host.identity, host.name) != host.name:
                raise UsageError(
                    f"'{seen[host.identity]}' and '{host.name}' are the same host, so nothing "
                    "between them would cross a link."
                )
            self.hosts.append(host)
