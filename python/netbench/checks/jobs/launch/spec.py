"""What every launch command is built from, and helpers that write one."""

import shlex
from collections.abc import Mapping, Sequence

from ....grouping import grouped
from ....model.inventory import Host
from ....model.topology import JobLinks
from ....plan import steering
from ....plan.steering import Variables
from ... import shell_syntax

TORCH_PREFIXES, MPI_PREFIXES = ("NCCL_", "GLOO_", "LD_"), ("UCX_", "FI_")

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


def command_line(host: Host, variables: Variables, program: str, *words: object) -> str:
    """Returns a command line in the syntax of the host's shell."""
    command = [host.launchers.commands.get(program, program), *map(str, words)]
    return shell_syntax.of(host.shell).command(variables, command)


def long_options(**values: object) -> list[object]:
    return [word for name, value in values.items() for word in (f"--{name}", value)]
