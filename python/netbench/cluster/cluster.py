"""The agents of one run."""

import contextlib
import resource
import shlex
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from dataclasses import dataclass
from typing import Any

import msgspec

from ..agent.protocol import HEARTBEAT_SECONDS
from ..errors import UsageError
from ..model.evidence import Fault
from ..model.inventory import Host
from ..options.hosts import HostSpec
from ..options.launchers import SLURM, SSH
from ..options.table import Options
from .agent import ENDED, Agent, RemoteError, Reply
from .launcher import Launcher, OneEach
from .script import launch_script
from .slurm import Slurm

# Sending the agent over a slow line, or activating a conda environment on a cold disk.
SLOW_START_SECONDS = 60.0
QUICK_SECONDS = 30.0
SURVEYOR = "surveyor"
# Three pipes to its launcher, and as many again while that is being started.
FILES_PER_HOST = 8
# When one rank fails the others notice, so these say less than whatever else went wrong.
# The later in this list, the less.
ECHOES = ("library", "closed", "stalled")


@dataclass(frozen=True)
class Unreached:
    """A host whose agent did not start."""

    spec: HostSpec
    kind: str
    detail: str
    #: What the launcher and the host's shell printed.
    output: str
    launcher: tuple[str, ...] = SSH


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
        raise _during(step, fault)
    if late:
        hosts = list(dict.fromkeys(reply.host for reply in pending if reply in late))
        named = ", ".join(hosts[:4]) + (f" and {len(hosts) - 4} more" if hosts[4:] else "")
        raise _during(step, _timeout(named, seconds))
    return [reply.result() for reply in pending]


def settle(replies: Iterable[Reply], seconds: float, step: str) -> list[Any]:
    """Each reply's result, or its RemoteError: for calls that do not depend on one another."""
    pending = list(replies)
    _, late = wait(pending, seconds)

    def outcome(reply: Reply) -> Any:
        if reply in late:
            return _during(step, _timeout(reply.host, seconds))
        error = reply.exception()
        return _during(step, error.fault) if isinstance(error, RemoteError) else reply.result()

    return list(map(outcome, pending))


def _timeout(host: str, seconds: float) -> Fault:
    return Fault("timeout", host, f"no answer in {seconds:.0f} s")


def _during(step: str, fault: Fault) -> RemoteError:
    return RemoteError(fault.kind, fault.host, f"while {step}, {fault.message}", step)


def _vagueness(error: RemoteError) -> tuple[int, float]:
    """Among equals, the first to fail is the likeliest to have brought the others down."""
    return ECHOES.index(error.fault.kind) if error.fault.kind in ECHOES else -1, error.when


def _errors(replies: list[Reply]) -> list[RemoteError]:
    errors = (reply.exception() for reply in replies if reply.done())
    return [error for error in errors if isinstance(error, RemoteError)]


class Cluster:
    """Several threads may call at once. A call to a lost host fails at once, and alone."""

    def __init__(self, options: Options) -> None:
        self.launcher = options.launcher
        self.specs = {spec.name: spec for spec in options.hosts or [HostSpec(socket.gethostname())]}
        typed = [
            options.shell_init or "",
            shlex.join(options.launcher),
            shlex.join(options.mpi_arg),
        ]
        self.agents = {name: Agent(name, typed) for name in self.specs}
        #: Those that started, in the user's order.
        self.hosts: list[Host] = []
        self.unreached: list[Unreached] = []
        #: The host that is this machine, and so needed no launcher.
        self.local: str | None = None
        self._by_name: dict[str, Host] = {}

    @classmethod
    @contextlib.contextmanager
    def start(cls, options: Options) -> Iterator["Cluster"]:
        """With no hosts named, the cluster is this machine."""
        cluster = cls(options)
        _allow_open_files(FILES_PER_HOST * len(cluster.specs))
        launcher = Slurm() if options.launcher == SLURM else OneEach(options)
        ended = threading.Event()
        threading.Thread(target=cluster._beat, args=[ended], daemon=True).start()
        try:
            cluster._launch(launcher, options)
            cluster._take_inventory()
            yield cluster
        finally:
            ended.set()
            for agent in cluster.agents.values():
                agent.hang_up()
            launcher.end(time.monotonic() + 3)

    @property
    def lost(self) -> dict[str, Fault]:
        """Those of `hosts` whose agents have gone since, and how. For one host, see `is_lost`."""
        losses = ((name, self.agents[name].loss) for name in self._by_name)
        return {name: loss for name, loss in losses if loss and loss.kind != ENDED}

    def is_lost(self, name: str) -> bool:
        return self.agents[name].is_lost

    def host(self, name: str) -> Host:
        return self._by_name[name]

    def survey(self, host: str, op: str, **args: Any) -> Reply:
        return self.agents[host].call(SURVEYOR, op, **args)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            for agent in self.agents.values():
                agent.beat()

    def _launch(self, launcher: Launcher, options: Options) -> None:
        agents = self.agents.values()
        script = launch_script(options.python, options.shell_init)
        launcher.start({self.specs[agent.name]: agent for agent in agents}, script)
        # Each ssh costs this machine a key exchange, so many take longer than one.
        patience = len(agents) // 4 + max(
            launcher.patience, SLOW_START_SECONDS if options.shell_init else 0
        )
        wait([agent.ready for agent in agents], patience)
        wait([agent.ready for agent in agents if agent.greeted], SLOW_START_SECONDS)
        for agent in agents:
            if not agent.ready.done():
                agent.drop("silent", f"no answer in {patience:.0f} s")
        launcher.started()
        self.local = launcher.local

    def _take_inventory(self) -> None:
        agents = self.agents.values()
        for agent in agents:
            agent.call(None, "start", names=[SURVEYOR])
            agent.call(SURVEYOR, "become", role=SURVEYOR)
        replies = [self.survey(agent.name, "inventory") for agent in agents]
        inventories = settle(replies, QUICK_SECONDS, "taking its inventory")
        seen: dict[str, str] = {}
        for agent, inventory in zip(agents, inventories, strict=True):
            if isinstance(inventory, RemoteError):
                self._leave_out(agent, inventory.fault)
                continue
            host = msgspec.convert({**inventory, "name": agent.name}, Host)
            if seen.setdefault(host.identity, host.name) != host.name:
                raise UsageError(
                    f"'{seen[host.identity]}' and '{host.name}' are the same host, so nothing "
                    "between them would cross a link."
                )
            self.hosts.append(host)
            self._by_name[host.name] = host

    def _leave_out(self, agent: Agent, fault: Fault) -> None:
        error = agent.ready.exception()
        if isinstance(error, RemoteError):
            kind, detail = error.fault.kind, error.fault.message
        else:
            kind, detail = "no-inventory", fault.message.partition("\n")[0]
        agent.drop(kind, detail)
        spec = self.specs[agent.name]
        self.unreached.append(Unreached(spec, kind, detail, agent.output, self.launcher))


def _allow_open_files(more: int) -> None:
    """The usual soft limit, of 1,024 or 256, would not last for a few hundred hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 200 + more
    if soft != resource.RLIM_INFINITY and soft < wanted:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
