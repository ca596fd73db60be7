"""Adapts a fix to where the run's agents were: in a container, in an image, or on the host.

Rules write every fix for a bare host, and give a `Scope` to what belongs to the job's environment.
Anything else, such as a NIC, a route, a sysctl or the firewall, is the host's, and stays as it is.
"""

import json
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from ...grouping import grouped
from ...model.containers import Container
from ...model.inventory import Host
from ...model.run import Command, Finding, Run
from ..container_commands import engine_argv
from ..container_names import repository
from .fixes import Scope, ScopedCommand, as_text, place_flags

# What a fix says in addition, for a running container and for `--image`.
REMARKS = {
    Scope.IMAGE: (
        "This changes only the running container: to keep it, make the same change in its image.",
        "The change belongs in the image. The command builds one that has it, to use with --image.",
    ),
    Scope.NAMES: (
        "A container copies its host's names when it starts, so make a change in both, or make it "
        "on the host and restart the container.",
        "A container copies its host's names when it starts, so make a change on the host.",
    ),
    Scope.SHELL: (
        "The job's environment is the container's. It comes from the image, the flags that started "
        "the container, and the files in it, and not from the host's shell.",
        "The job's environment comes from the image and the flags of its container, and not from "
        "the host's shell.",
    ),
}


def placed(run: Run, finding: Finding, scope: Scope | None) -> Finding:
    """Returns the finding with commands to run as they are. `scope` is that of the fix's text."""
    containers = {host.name: host.container for host in run.hosts if host.container}
    commands: list[Command] = []
    scopes, image_changes = [scope], []
    for step in finding.commands:
        plain = Command(step.host, step.argv, step.root)
        if not isinstance(step, ScopedCommand):
            commands.append(step)
        elif step.scope == Scope.NETBENCH:
            commands.append(replace(plain, argv=(*step.argv, *place_flags(run))))
        elif not containers or step.host not in (None, *containers):
            commands.append(plain)
        else:
            scopes.append(step.scope)
            for name in [step.host] if step.host else containers:
                if step.scope == Scope.IMAGE and containers[name].temporary:
                    image_changes.append((name, step))
                else:
                    commands += _for_container(run.host(name), containers[name], step)
    builds = [
        _build_image(name, containers[name], steps)
        for name, steps in grouped(image_changes).items()
    ]
    advice = finding.fix if finding.advice is None else finding.advice
    if container := next(iter(containers.values()), None):
        remarks = dict.fromkeys(REMARKS[s][container.temporary] for s in scopes if s in REMARKS)
        advice = " ".join([advice, *(text for text in remarks if text not in advice)]).strip()
    steps = (*builds, *commands)
    return replace(
        finding,
        fix=as_text(advice, steps, finding.snippets),
        advice=advice if steps or finding.snippets else None,
        commands=steps,
    )


def _for_container(host: Host, container: Container, step: ScopedCommand) -> list[Command]:
    if step.scope == Scope.BARE_HOST or (step.scope == Scope.SHELL and container.temporary):
        return []
    if step.scope == Scope.NAMES and container.temporary:
        return [Command(host.name, step.argv, step.root)]
    argv = _unattended(step.argv)
    if step.scope == Scope.SHELL:
        # A shell's own command would have no effect in a process of its own.
        argv = ("sh", "-c", 'echo "$1" >> ~/.bashrc', "sh", Command(None, step.argv).line)
    elif argv[0] == "kill":
        # A minimal image has it only as a command of the shell.
        argv = ("sh", "-c", shlex.join(argv))
    return [
        Command(host.name, tuple(engine_argv(host, argv, as_root=step.root)), container.needs_sudo)
    ]


def _unattended(argv: tuple[str, ...]) -> tuple[str, ...]:
    """Returns a command that works with no terminal, in an image that has no package lists."""
    if argv[:2] != ("apt", "install"):
        return argv
    return "sh", "-c", f"apt-get update && apt-get install -y {shlex.join(argv[2:])}"


def _build_image(host: str, container: Container, steps: Sequence[Command]) -> Command:
    """Returns a command that builds the container's image with the steps applied."""
    runs = (f"RUN {json.dumps(_unattended(step.argv))}" for step in steps)
    tag = f"{repository(container.image)}-fixed"
    script = f'printf "%s\\n" "$@" | {container.engine} build -t {tag} -'
    argv = "sh", "-c", script, "sh", f"FROM {container.image}", *runs
    return Command(host, argv, container.needs_sudo)
