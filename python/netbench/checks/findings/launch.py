"""Explains why the agent did not start on a host, and reports runs that overlap on a host."""

import re
from collections.abc import Iterable, Iterator, Mapping

from ...errors import nearest_choice
from ...model.run import Command, Finding
from ...model.targets import SLURM, SSH, Unreached
from ...protocol.faults import FaultKind
from . import container_failures
from .entry import Diagnosis, Entry, Stage, warning
from .fixes import command
from .launch_failures import (
    ADDRESS,
    COMMAND_FAILURES,
    ENGINE_HOST,
    KNOWN_AS,
    LOGIN,
    SLURM_FAILURES,
    SSH_FAILURES,
    SSH_TARGET,
    START_FAILURES,
    SUDO_FAILURES,
    TARGET,
    UNKNOWN_FAILURE,
    UNKNOWN_NAME,
    LaunchFailure,
    first_match,
)

ssh_failed = Entry(
    "ssh-failed",
    "netbench cannot start on a host: unknown hostname, connection refused, timeout, no accepted "
    "key, an unknown or changed host key, or no Python. A warning if ssh fails only from another "
    "host.",
    fix="Depends on the cause, such as `ssh-copy-id`",
    stage=Stage.STARTUP,
)
container_failed = Entry(
    "container-failed",
    "netbench reached a host, but cannot start in the container of `--container` or `--image`: a "
    "wrong name, a stopped container, a missing image, no access to Docker, or no Python.",
    fix="Depends on the cause, such as `docker start`",
    stage=Stage.STARTUP,
)
sudo_failed = Entry(
    "sudo-failed",
    "`--sudo` was given, and sudo is missing on a host, or needs a password or a terminal.",
    fix="Allow sudo without a password, or leave out `--sudo`",
    stage=Stage.STARTUP,
)
another_run = Entry(
    "another-run",
    "Another netbench run used a host at the same time, so rates may be too low (Linux only).",
    fix="Run them one after the other",
    stage=Stage.STARTUP,
    rank=1,
)

#: The codes of the findings that say why an agent did not start.
START_CODES = (ssh_failed.code, container_failed.code, sudo_failed.code)


def is_unknown_name(host: Unreached) -> bool:
    return host.kind == FaultKind.NO_NODE or bool(re.search(UNKNOWN_NAME, host.output))


def _classify(host: Unreached) -> tuple[Entry, LaunchFailure, str]:
    """Returns the kind of finding, the failure, and the text that shows it."""
    if host.kind == FaultKind.NO_SUDO:
        failure = first_match(SUDO_FAILURES, host.detail) or START_FAILURES[host.kind]
        return sudo_failed, failure, host.detail
    if host.is_about_container:
        printed = container_failures.engine_output(host)
        if host.sudo and (refusal := first_match(SUDO_FAILURES, printed)):
            return sudo_failed, refusal, printed
        return container_failed, container_failures.classify(host, printed), printed
    by_output: Mapping[str, LaunchFailure] = {}
    if host.launcher == SSH and host.kind in (FaultKind.LOST, FaultKind.SILENT):
        by_output = SSH_FAILURES
    elif host.launcher not in (SSH, SLURM) and host.kind == FaultKind.LOST:
        by_output = container_failures.ENGINE_FAILURES | container_failures.LAUNCHER_FAILURES
    overrides = {SSH: {}, SLURM: SLURM_FAILURES}.get(host.launcher, COMMAND_FAILURES)
    by_kind = (START_FAILURES | overrides).get(host.kind, UNKNOWN_FAILURE)
    return ssh_failed, first_match(by_output, host.output) or by_kind, host.output


def _commands(failure: LaunchFailure, host: Unreached) -> Iterator[Command]:
    """Yields the failure's commands with their placeholders filled in."""
    spec = host.spec
    port = ["-p", str(spec.port)] if spec.port else []
    target = [*port, "@".join(filter(None, [spec.user, spec.address]))]
    login = {SSH: ["ssh", *target], SLURM: ["srun", "-w", spec.address]}.get(host.launcher, [])
    replacements: Mapping[str, list[str]] = {
        ADDRESS: [spec.address],
        KNOWN_AS: [f"[{spec.address}]:{spec.port}" if spec.port else spec.address],
        SSH_TARGET: target,
        LOGIN: login,
    }
    for template in failure.commands:
        # A launcher command of the user's is never printed, since it may contain a password.
        if login or LOGIN not in template.argv:
            argv = (word for part in template.argv for word in replacements.get(part, [part]))
            runs_engine = template.host == ENGINE_HOST and host.is_about_container
            where = spec.name if runs_engine or template.host == TARGET else host.caller
            yield command(where, *argv, root=template.root)


def unreachable_host_finding(
    host: Unreached, known_names: Iterable[str], how_to_install: tuple[str, Command]
) -> Finding:
    """Returns the finding for a host. `known_names` are used to correct a typo in its name."""
    (entry, failure, printed), spec, client = _classify(host), host.spec, host.caller
    install_advice, install = how_to_install
    guess = nearest_choice(spec.address, known_names) if is_unknown_name(host) else None
    fields = {
        "name": spec.name,
        "guess": f"Did you mean '{guess}'? " if guess and guess != spec.address else "",
        "detail": host.detail,
        "last_line": (printed.splitlines() or ["it printed nothing"])[-1].rstrip(".?"),
        "install": install_advice,
    }
    needs_install = host.kind == FaultKind.NOT_INSTALLED and entry is ssh_failed
    commands = [install] if needs_install else list(_commands(failure, host))
    subject = f"{client} cannot ssh to {spec.name}" if client else f"Cannot use {spec.name}"
    diagnosis = Diagnosis(
        severity="warning" if client else "error",
        host=spec.name,
        evidence=f"{subject}: {failure.meaning.format(**fields)}.",
        fix=(f"From {client}: " if client and not commands else "") + failure.fix.format(**fields),
        commands=commands,
    )
    return entry.finding(diagnosis)


def another_run_finding(host: str) -> Finding:
    """Returns the `another-run` finding for a host."""
    diagnosis = warning(
        host=host,
        evidence=f"Another netbench run used {host} during this one. They competed for its CPUs "
        "and links, so these results may be too low.",
        fix="Test again once the other run has ended.",
    )
    return another_run.finding(diagnosis)
