"""Describes a job that `watch` cannot sample, and gives the command that can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...checks import labels
from ...checks.container_names import common_glob
from ...grouping import grouped
from ...model.run import Run
from ...protocol.messages.watch import JobContainer, JobDiscovery, Unseen
from . import rerun
from .options import WatchOptions
from .rerun import NEEDS_SUDO

#: A host's name, and processes on it.
Entry = tuple[str, Unseen]

USE_HOST_NETWORK = "To watch it, start its containers with --network host."
OBSTACLES = {
    "denied": "and netbench lacks the rights to read it",
    "outside": "but outside the container that netbench runs in",
    "network": "in a network namespace of its own",
}


def describe(entries: Sequence[Entry]) -> str:
    """Returns a clause that says whose the processes are and where, and what hides them."""
    alike = grouped(
        ((unseen["reason"], unseen["owner"], bool(unseen["container"])), (host, unseen))
        for host, unseen in entries
    )
    clauses = []
    for (reason, owner, _), group in alike.items():
        hosts = labels.host_list(list(dict.fromkeys(host for host, _ in group)))
        containers = (unseen["container"] for _, unseen in group)
        names = list(dict.fromkeys(container["name"] for container in containers if container))
        noun = "containers" if names[1:] else "container"
        inside = f" in the {noun} {labels.host_list(names)}" if names else ""
        if program := group[0][1]["name"]:
            what = f"{program} runs as {owner}{inside} on {hosts}"
        else:
            what = f"a process of {owner} on {hosts} is connected to another of the hosts"
        clauses.append(f"{what}, {OBSTACLES[reason]}")
    return "; ".join(clauses)


@dataclass
class Adviser:
    """Each method returns a sentence, followed by a command if any can watch the job."""

    run: Run
    options: WatchOptions
    scans: Mapping[str, JobDiscovery]

    def for_own_network(self, entries: Sequence[Entry], is_without_nat: bool) -> str:
        if not is_without_nat:
            return (
                "Its connections do not lead to another rank's own address, as happens with NAT, "
                f"so netbench cannot tell which rank is at the other end. {USE_HOST_NETWORK}"
            )
        if containers := self._containers(entries):
            needs_sudo = any(container["entry"] == "sudo" for container in containers)
            command = self._command(container=_pattern(containers), sudo=needs_sudo or None)
            condition = f". {NEEDS_SUDO}" if needs_sudo else ""
            return f"Its sockets can be read only from inside its containers{condition}:{command}"
        if all(scan["is_root"] for scan in self.scans.values()):
            return f"--container cannot enter it on every host. {USE_HOST_NETWORK}"
        return f"Root can find its containers. {NEEDS_SUDO}:{self._command(sudo=True)}"

    def for_missing_rights(self, entries: Sequence[Entry]) -> str:
        options = self.options
        if options.has_custom_launcher or options.in_container:
            return rerun.as_root(self.run, options)
        if entries and all(self.scans[host]["is_root"] for host, _ in entries):
            return "Root lacks CAP_SYS_PTRACE there, so log in as that user: --hosts USER@HOST."
        containers = self._containers(entries)
        can_enter = containers and all(container["entry"] == "user" for container in containers)
        # A PID means another process in a container, and a bare * may fit other containers.
        if can_enter and _pattern(containers) != "*" and not (options.match or "").isdecimal():
            command = self._command(container=_pattern(containers))
            return f"Watch it from inside its containers:{command}"
        return rerun.as_root(self.run, options)

    def _containers(self, entries: Sequence[Entry]) -> list[JobContainer]:
        """Returns the job's container on each host, or [] unless netbench can enter them all."""
        unseen_of = grouped(entries)
        containers = []
        for host, scan in self.scans.items():
            found = [unseen["container"] for unseen in unseen_of.get(host, ())] or [
                process["container"] for process in scan["holders"] if process["library"]
            ]
            first = found[0] if found else None
            if not first or not first["entry"] or any(other != first for other in found):
                return []
            containers.append(first)
        return containers

    def _command(self, **changes: str | bool | None) -> str:
        return rerun.with_changes(self.run, self.options, **changes)


def _pattern(containers: Sequence[JobContainer]) -> str:
    return common_glob([container["name"] for container in containers])
