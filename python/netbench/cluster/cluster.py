"""Starts and stops the agents of one run."""

import contextlib
import resource
import shlex
import socket
import threading
import time
from collections.abc import Iterator, Sequence

import msgspec

from ..errors import UsageError
from ..model.evidence import Fault
from ..model.inventory import Host
from ..model.targets import SLURM, HostSpec, Unreached
from ..options.shared import HostOptions
from ..plan.containers import forget_common_packages, mark_private_interfaces
from ..progress import Progress
from ..protocol.faults import FaultKind
from ..protocol.masking import learn_secrets, mask
from ..protocol.messages.agent import AgentRequests
from ..protocol.messages.jobs import JobExit
from ..protocol.messages.survey import SurveyRequests
from ..protocol.roles import HOST_INSPECTOR
from ..protocol.wire import HEARTBEAT_SECONDS
from ..textfile import storable
from . import container_session, containers, host_shell, script, ssh, sudo
from .agent import Agent, Args, Method, RemoteError, Reply, Result
from .launcher import Launcher, PerHostLauncher
from .replies import gather_outcomes, wait_with_progress
from .slurm import Slurm

# Extra time to upload the agent over a slow link, or to activate conda from a cold disk.
SLOW_START_SECONDS = 60.0
CONTAINER_START_SECONDS = 100.0
# Three pipes to its launcher, and as many again while that is being started.
OPEN_FILES_PER_HOST = 8


class Cluster:
    """The agents of a run. It is thread-safe, and a lost host fails only its own requests."""

    def __init__(self, options: HostOptions) -> None:
        self.launcher = options.launcher
        #: The socket options for every socket that is opened on the hosts.
        self.controls = options.controls
        specs = options.hosts or [HostSpec(storable(socket.gethostname()))]
        self.specs = {spec.name: spec for spec in specs}
        user_arguments = [
            options.shell_init or "",
            *map(shlex.join, (options.launcher, options.mpi_arg)),
        ]
        learn_secrets(user_arguments)
        first, *later = _scripts(options)
        #: Whether the agents run in a container or under sudo, and so not where the user types.
        self.is_nested = bool(later)
        self._first_script = script.for_stdin((host_shell.REPORT_FACTS if later else "") + first)
        later_scripts = list(map(script.for_stdin, later))
        self.agents = {name: Agent(name, later_scripts) for name in self.specs}
        #: The hosts whose agents started, in the user's order.
        self.hosts: list[Host] = []
        self.unreached: list[Unreached] = []
        #: The host that is this machine, and so needed no launcher.
        self.local: str | None = None
        self.users = [storable(ssh.current_user())]
        #: The real hostname of each host that is an alias in the ssh config.
        self.ssh_hostnames: dict[str, str] = {}
        #: Each host's CPUs that other processes were using at the last `update_busy_cpus`.
        self.busy_cpus: dict[str, list[int]] = {}
        self._by_name: dict[str, Host] = {}

    @classmethod
    @contextlib.contextmanager
    def start(cls, options: HostOptions, progress: Progress | None = None) -> Iterator["Cluster"]:
        """Runs an agent on each host, or on this machine if none is named, within the block."""
        cluster = cls(options)
        _allow_open_files(OPEN_FILES_PER_HOST * len(cluster.specs))
        launcher = Slurm(options.ports) if options.launcher == SLURM else PerHostLauncher(options)
        ended = threading.Event()
        threading.Thread(target=cluster._send_heartbeats, args=[ended], daemon=True).start()
        try:
            cluster._launch(launcher, options, progress or Progress())
            cluster._take_inventory(options)
            yield cluster
        finally:
            ended.set()
            for agent in cluster.agents.values():
                agent.disconnect()
            launcher.end(time.monotonic() + 3)

    @property
    def lost(self) -> dict[str, Fault]:
        """The fault of each host in `hosts` whose agent has since been lost."""
        losses = ((name, self.agents[name].loss) for name in self._by_name)
        return {name: loss for name, loss in losses if loss and loss.kind != FaultKind.ENDED}

    def is_lost(self, name: str) -> bool:
        return self.agents[name].is_lost

    def host(self, name: str) -> Host:
        return self._by_name[name]

    def spec_for_peers(self, name: str) -> HostSpec:
        """Returns how other hosts address this one: by hostname, if it was given as loopback."""
        spec = self.specs[name]
        is_loopback = spec.address in ("localhost", "::1") or spec.address.startswith("127.")
        return HostSpec(self.host(name).hostname, spec.user) if is_loopback else spec

    def survey(
        self, host: str, method: Method[Args, Result], *args: Args.args, **kwargs: Args.kwargs
    ) -> Reply[Result]:
        """Sends a request to the worker that inspects a host."""
        return self.agents[host].call(HOST_INSPECTOR, method, *args, **kwargs)

    def run_outside(
        self, host: str, shell_script: str
    ) -> contextlib.AbstractContextManager[Reply[JobExit]]:
        """Runs a script within the block, as the user, on a host that is reached by ssh."""
        return host_shell.running(self.specs[host], host == self.local, shell_script)

    def update_busy_cpus(self, hosts: Sequence[str]) -> None:
        """Updates `busy_cpus`. Use it only while netbench itself is not loading these hosts."""
        replies = [self.survey(host, SurveyRequests.busy_cpus) for host in hosts]
        for host, busy in zip(
            hosts, gather_outcomes(replies, "checking for idle CPUs"), strict=True
        ):
            self.busy_cpus[host] = [] if isinstance(busy, Fault) else busy

    def _send_heartbeats(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            for agent in self.agents.values():
                agent.send_heartbeat()

    def _launch(self, launcher: Launcher, options: HostOptions, progress: Progress) -> None:
        agents = self.agents.values()
        launcher.start({self.specs[agent.name]: agent for agent in agents}, self._first_script)
        # Allow an extra second for every four hosts: each ssh costs this machine a key exchange.
        timeout, waiting_for = launcher.timeout + len(agents) // 4, launcher.waiting_for
        if options.shell_init:
            timeout, waiting_for = (
                timeout + SLOW_START_SECONDS,
                f"{waiting_for}, then --shell-init,",
            )
        wait_with_progress([agent.ready for agent in agents], waiting_for, timeout, progress)
        # The first start of a large image is slow, and so is that of a rootless container.
        entering = [agent for agent in agents if "engine" in agent.facts and not agent.greeted]
        waiting = [agent.ready for agent in entering]
        wait_with_progress(waiting, "the container", CONTAINER_START_SECONDS, progress)
        greeted = [agent.ready for agent in agents if agent.greeted]
        wait_with_progress(greeted, "the agent to load", SLOW_START_SECONDS, progress)
        for agent in agents:
            if not agent.ready.done():
                waited = timeout + CONTAINER_START_SECONDS * (agent in entering)
                agent.drop(FaultKind.SILENT, f"no answer in {waited:.0f} s")
        launcher.started()
        self.local = launcher.local
        for name, spec in self.specs.items():
            if settings := launcher.ssh_settings.get(name):
                self.users = sorted({*self.users, storable(settings["user"])})
                if settings["hostname"] != spec.address:
                    self.ssh_hostnames[name] = settings["hostname"]

    def _take_inventory(self, options: HostOptions) -> None:
        agents = self.agents.values()
        for agent in agents:
            agent.call(None, AgentRequests.start, [HOST_INSPECTOR], role=HOST_INSPECTOR)
        replies = [self.survey(agent.name, SurveyRequests.inventory) for agent in agents]
        inventories = gather_outcomes(replies, "taking its inventory")
        names_by_identity: dict[str, str] = {}
        for agent, inventory in zip(agents, inventories, strict=True):
            if isinstance(inventory, Fault):
                self._exclude(agent, inventory, options)
                continue
            host = msgspec.convert({**inventory, "name": agent.name}, Host)
            if self.is_nested:
                host_shell.correct(host, agent.facts)
            if options.in_container:
                host.container = containers.describe(
                    agent.facts, host.identity, bool(options.image), options.sudo
                )
                host.container.user = options.container_user
            if names_by_identity.setdefault(host.identity, host.name) != host.name:
                raise UsageError(
                    f"'{names_by_identity[host.identity]}' and '{host.name}' are the same host, "
                    "so no traffic between them would cross a link."
                )
            self.hosts.append(host)
            self._by_name[host.name] = host
        mark_private_interfaces(self.hosts)
        forget_common_packages(self.hosts)

    def _exclude(self, agent: Agent, fault: Fault, options: HostOptions) -> None:
        """Drops a host that did not start or gave no inventory, and records it as unreached."""
        error = agent.ready.exception()
        if isinstance(error, RemoteError):
            kind, detail = error.fault.kind, error.fault.message
        else:
            kind, detail = FaultKind.NO_INVENTORY, fault.headline
        agent.drop(kind, detail)
        unreached = Unreached(
            self.specs[agent.name],
            kind,
            detail,
            agent.output,
            self.launcher,
            container=options.container,
            image=options.image,
            python=options.python,
            sudo=options.sudo,
            facts={name: mask(value) for name, value in agent.facts.items()},
        )
        self.unreached.append(unreached)


def _scripts(options: HostOptions) -> list[str]:
    """Returns the scripts that lead to the agent. Each starts the shell that reads the next."""
    start_agent = script.start_agent(options.python, options.shell_init, options.in_container)
    if options.in_container:
        return [container_session.DETACH, containers.enter(options), start_agent]
    return [sudo.gain_capabilities(), start_agent] if options.sudo else [start_agent]


def _allow_open_files(extra: int) -> None:
    """Raises the soft open file limit, since 1,024 or 256 is too few for hundreds of hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # 200 is an allowance for the files that do not depend on the number of hosts.
    wanted = 200 + extra
    if soft != resource.RLIM_INFINITY and soft < wanted:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
