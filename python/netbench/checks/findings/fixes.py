"""Builds a fix's commands as argument lists, so that no name can reach a shell unquoted."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...grouping import grouped
from ...model.inventory import Host
from ...model.run import Command, Run, Snippet
from ...model.targets import HOST, SLURM, SSH
from ...options.fields import flag

# The options that say where the agents run. Every command that starts agents takes them.
_AGENT_OPTIONS = ("container", "image", "python", "sudo")
_PLACE_OPTIONS = ("hosts", "hostfile", "launcher", *_AGENT_OPTIONS)


class Fix(NamedTuple):
    """The `fix` and `commands` of a `Diagnosis`, for a function that returns both."""

    text: str
    commands: Sequence[Command] = ()


class Scope(Enum):
    """What a fix concerns, if a container changes where or how it is applied (`placement.py`)."""

    #: It inspects or signals the job's programs, libraries or devices.
    PROGRAM = auto()
    #: It installs a package, or edits a file that comes with the image.
    IMAGE = auto()
    #: /etc/hosts or the hostname.
    NAMES = auto()
    #: The variables and limits of the shell that starts the job.
    SHELL = auto()
    #: It has no effect on a container, for which the fix's text gives a flag.
    BARE_HOST = auto()
    #: It is a netbench command, which must test the same place as this run.
    NETBENCH = auto()


class ScopedCommand(Command, frozen=True):
    """A command that the engine turns into plain ones, before the finding is stored."""

    scope: Scope = Scope.PROGRAM


def in_job(step: Command, scope: Scope = Scope.PROGRAM) -> Command:
    """Marks a command as one about the job's environment, which may be a container."""
    return ScopedCommand(step.host, step.argv, step.root, scope)


def command(host: Host | str | None, *argv: str | int, root: bool = False) -> Command:
    """Returns a command to run on `host`.

    `host` is None for the machine that runs netbench, or if the fix's text says where to run it.
    """
    return Command(host.name if isinstance(host, Host) else host, tuple(map(str, argv)), root)


def sudo(host: Host | str | None, *argv: str | int) -> Command:
    return command(host, *argv, root=True)


def shell(host: Host | str | None, script: str, root: bool = False) -> Command:
    """Returns `sh -c script`, for a pipe or redirection. Quote names with `shlex.quote`."""
    return command(host, "sh", "-c", script, root=root)


def netbench(subcommand: str, hosts: Iterable[str], *flags: str) -> Command:
    """Returns a follow-up command, to which the engine adds the run's `place_flags`."""
    argv = "netbench", subcommand, "--hosts", ",".join(hosts), *flags
    return ScopedCommand(None, argv, scope=Scope.NETBENCH)


def place_flags(run: Run) -> list[str]:
    """Returns the run's flags that say where on each host the agents ran, such as `--container`."""
    names = (name for name in _AGENT_OPTIONS if name in run.options)
    return _flags({name: _recorded_value(name, str(run.options[name])) for name in names})


def rerun(run: Run, subcommand: str | None = None, **changes: str | bool | None) -> Command:
    """Returns the command that made `run`, with `changes` to its options.

    A change of True adds a flag that takes no value, and None removes an option. Another
    `subcommand` keeps only the options that say where the agents run.
    """
    subcommand = subcommand or run.kind
    if changes.keys() & {"container", "image"}:
        # A host's Python is not the container's, nor the other way round.
        changes.setdefault("python", None)
    kept: dict[str, str | bool | None] = {
        name: _recorded_value(name, str(value))
        for name, value in run.options.items()
        if name not in changes and (subcommand == run.kind or name in _PLACE_OPTIONS)
    }
    return command(None, "netbench", subcommand, *_flags(kept | changes))


def assign_addresses(run: Run) -> Fix:
    """Returns the fix for interfaces that have no IP address, which is the same for all of them."""
    # setup finds a cable from both of its ends.
    if len(run.hosts) < 2:
        return Fix("Give each end of the cable an IP address, in a subnet of their own.")
    # It configures the hosts themselves, which may not have a container's Python.
    changes: dict[str, str | bool | None] = {"sudo": None}
    changes |= {name: None for name in ("container", "image") if name in run.options}
    if run.options.keys().isdisjoint(("hosts", "hostfile", "launcher")):
        changes["hosts"] = ",".join(host.name for host in run.hosts)
    return Fix(
        "Give the links between the hosts IP addresses. The command shows its plan, and asks "
        "before it changes anything.",
        [rerun(run, "setup", **changes, apply=True)],
    )


def unrecorded_reminder(run: Run, changes_place: bool) -> str:
    """Returns a sentence about the options that `rerun` cannot repeat, or "" if there are none.

    A command that moves into or out of a container has no use for the old `--shell-init`.
    """
    names = [name for name in run.unrecorded_options if name != "shell_init" or not changes_place]
    flags = " and ".join(map(flag, names))
    return flags and f"Add your {flags} again: netbench does not store what may hold a password."


def _flags(options: Mapping[str, str | bool | None]) -> list[str]:
    words: list[str] = []
    for name, value in options.items():
        if value is True:
            words.append(flag(name))
        elif value:
            # --log is the only list that is not split at commas.
            for item in value.split(",") if name == "log" else [value]:
                words += [flag(name), item]
    return words


def _recorded_value(name: str, text: str) -> str | bool:
    """Returns the value to pass for an option that a run stores as `text`."""
    if name == "launcher" and (text,) not in (SSH, SLURM):
        # Only the program of a custom launcher is stored.
        return f"{text} ... {HOST}"
    return text == "true" if text in ("true", "false") and name != "name" else text


def as_text(advice: str, commands: Sequence[Command], snippets: Sequence[Snippet] = ()) -> str:
    """Returns the whole fix as one string: "Advice. On a, run: x && y; on b, run: z"."""
    lines_by_host = grouped((step.host, step.line) for step in commands)
    steps = "; ".join(
        f"{f'on {host}, ' if host else ''}run: {' && '.join(lines)}"
        for host, lines in lines_by_host.items()
    )
    text = f"{advice} {steps[:1].upper()}{steps[1:]}".strip()
    return "\n".join([text, *(line for part in snippets for line in (part.heading, *part.lines))])
