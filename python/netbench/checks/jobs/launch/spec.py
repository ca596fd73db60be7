"""What every launch command is built from, and helpers that write one."""

import re
import shlex
from collections.abc import Mapping, Sequence

from ....grouping import grouped
from ....model.inventory import Host
from ....model.topology import JobLinks
from ....plan import steering
from ....plan.steering import Variables
from ... import shell_syntax
from ...container_commands import engine_argv
from ...gpu_copies import P2P_DISABLE

TORCH_PREFIXES, MPI_PREFIXES = ("NCCL_", "GLOO_", "LD_"), ("UCX_", "FI_")
# With a terminal, Ctrl-C reaches a command in a container. Without one, Docker refuses these flags.
FLAGS_FOR_TERMINAL = "test -t 0 && echo -it"

#: Command lines, keyed by the host to run each on.
Lines = dict[str, str]


class LaunchSpec:
    """The hosts, addresses and environment variables that a launch command is built from.

    With `links=None`, it describes a job started with hostnames only and no added settings.
    `ring` is the result of `host_ring.fastest_ring`.
    """

    def __init__(
        self, hosts: Sequence[Host], links: JobLinks | None, ring: JobLinks | None = None
    ) -> None:
        self.hosts, self.first, self.links, self.ring = hosts, hosts[0], links, ring
        self.per_host = max(1, min(len(host.gpus) for host in hosts))
        if links:
            self.addresses = links.sockets[0].addresses
            self._variables = steering.for_job(links, hosts)
            # Ranks that disagree about peer-to-peer may build different NCCL graphs, so all get it.
            if any(host.p2p_broken for host in hosts):
                for variables in self._variables.values():
                    variables[P2P_DISABLE] = "1"
            # PyTorch loads its bundled NCCL before any on LD_LIBRARY_PATH, so --nccl needs a
            # preload.
            if all(host.nccl_chosen and host.nccl_library for host in hosts):
                for host in hosts:
                    self._variables[host.name]["LD_PRELOAD"] = str(host.nccl_library)
        else:
            self.addresses = {host.name: host.network.called or host.name for host in hosts}
            self._variables = {host.name: {} for host in hosts}
        self.master = self.addresses[self.first.name]

    def variables(self, host: Host, *prefixes: str) -> Variables:
        """Returns the host's variables, or only those that start with one of `prefixes`."""
        items = self._variables[host.name].items()
        return {name: value for name, value in items if not prefixes or name.startswith(prefixes)}

    def split_variables(self, *prefixes: str) -> tuple[Variables, dict[str, Variables]]:
        """Returns the variables that are equal on all hosts, and each host's remaining ones."""
        by_host = {host.name: self.variables(host, *prefixes) for host in self.hosts}
        first = by_host[self.first.name].items()
        common = {
            key: value
            for key, value in first
            if all(variables[key] == value for variables in by_host.values())
        }
        specific = {
            name: {key: variables[key] for key in variables if key not in common}
            for name, variables in by_host.items()
        }
        return common, specific

    def endpoint(self, port: int) -> str:
        return f"[{self.master}]:{port}" if ":" in self.master else f"{self.master}:{port}"


def settings(job: LaunchSpec) -> dict[str, Variables]:
    """Returns each host's variables for a shell start-up file, so without `LD_PRELOAD`."""
    excluded = {"LD_PRELOAD"}
    if (mpi := job.first.launchers.mpi) and not mpi.is_open_mpi:
        # Hydra would forward the first host's values to the others, so omit those that differ.
        excluded |= job.split_variables(*MPI_PREFIXES)[1][job.first.name].keys()
    by_host = {host.name: {"MASTER_ADDR": job.master, **job.variables(host)} for host in job.hosts}
    return {
        name: {key: value for key, value in variables.items() if key not in excluded}
        for name, variables in by_host.items()
    }


def on_each_host(hosts: Sequence[Host], variables: Mapping[str, Variables]) -> list[str]:
    """Returns an `sh -c` prefix for a program that sets each host's own variables.

    It is needed because mpirun and srun give every host the first host's values.
    """

    def exports(host: Host) -> str:
        return " ".join(
            f"{name}={shlex.quote(value)}" for name, value in variables[host.name].items()
        )

    hosts_by_exports = grouped((exports(host), shlex.quote(host.hostname)) for host in hosts)
    if not any(hosts_by_exports):
        return []
    default = max(hosts_by_exports, key=lambda assignments: len(hosts_by_exports[assignments]))
    cases = [
        f"{'|'.join(names)}) export {assignments};;"
        for assignments, names in hosts_by_exports.items()
        if assignments != default
    ]
    script = f'case $(uname -n) in {" ".join([*cases, "*)"])} export {default};; esac; exec "$@"'
    return ["sh", "-c", script, "sh"]


def command_line(
    host: Host, variables: Variables, program: str, *words: object, is_daemon: bool = False
) -> str:
    """Returns a line for the host's shell, which runs the program in the container if there is one.

    A daemon gets no terminal, since it would be sent SIGHUP when the command returns.
    """
    syntax, container = shell_syntax.of(host.shell), host.container
    command = [program_path(host, program), *map(str, words)]
    if not container:
        return syntax.command(variables, command)
    argv = in_container(host, variables, command)
    # `docker run` forwards signals by itself.
    if container.temporary or is_daemon:
        return syntax.command({}, argv)
    flags_at = argv.index("exec") + 1
    before, after = syntax.command({}, argv[:flags_at]), syntax.command({}, argv[flags_at:])
    return f"{before} {syntax.substitution.format(FLAGS_FOR_TERMINAL)} {after}"


def command_line_with_file(
    host: Host, path: str, lines: Sequence[str], variables: Variables, *command: str
) -> str:
    """Returns a `command_line` that first writes a file for the command to read."""
    write = ["printf", r"%s\n", *lines]
    if not host.container:
        launch = command_line(host, variables, *command)
        return f"{command_line(host, {}, *write)} > {path} && {launch}"
    script = f'printf "%s\\n" {" ".join(map(_in_double_quotes, lines))} > {path} && exec "$@"'
    resolved = [*(program_path(host, program) for program in command[:1]), *command[1:]]
    return command_line(host, variables, "sh", "-c", script, "sh", *resolved)


def _in_double_quotes(text: str) -> str:
    """Quotes a word of a script, which is more readable without single quotes of its own."""
    return '"' + re.sub(r'([$`"\\])', r"\\\1", text) + '"'


def file_path(host: Host, name: str) -> str:
    """Returns where a line writes a file. A container's working directory may be read-only."""
    return f"/tmp/{name}" if host.container else name


def program_path(host: Host, program: str) -> str:
    return host.launchers.commands.get(program, program)


def in_container(
    host: Host, variables: Mapping[str, str], command: Sequence[str], *flags: str
) -> list[str]:
    """Returns what runs a command in the host's container, or in a new one of the same image."""
    assert host.container
    # The engine starts no shell, so nothing else would set the variables of ~/.bashrc.
    flags = (*flags, *variable_flags({**host.prompt_variables, **variables}))
    sudo = ["sudo"] if host.container.needs_sudo else []
    return [*sudo, *engine_argv(host, command, *flags)]


def variable_flags(variables: Mapping[str, str]) -> list[str]:
    return [word for name, value in variables.items() for word in ("-e", f"{name}={value}")]


def ssh_obstacle(job: LaunchSpec) -> str | None:
    """Returns why a launcher that logs in to the other hosts would not start the job as tested."""
    if not any(host.launchers.ssh_leaves_container for host in job.hosts):
        return None
    return (
        "it starts the other ranks by ssh, which would put them on the bare hosts, outside their "
        "containers. Run netbench outside the container with --container NAME to get a line."
    )


def long_options(**values: object) -> list[object]:
    return [word for name, value in values.items() for word in (f"--{name}", value)]
