"""Explains why the agent did not start on a host, and reports runs that overlap on a host."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ...errors import nearest_choice
from ...model.run import Command, Finding
from ...model.targets import SLURM, SSH, Unreached
from ...protocol.faults import FaultKind
from .entry import Diagnosis, Entry, Stage, warning
from .fixes import command, shell, sudo

ssh_failed = Entry(
    "ssh-failed",
    "netbench cannot start on a host: unknown hostname, connection refused, timeout, no accepted "
    "key, an unknown or changed host key, or no Python. A warning if ssh fails only from another "
    "host.",
    fix="Depends on the cause, such as `ssh-copy-id`",
    stage=Stage.STARTUP,
)
another_run = Entry(
    "another-run",
    "Another netbench run used a host at the same time, so rates may be too low (Linux only).",
    fix="Run them one after the other",
    stage=Stage.STARTUP,
    rank=1,
)

UNKNOWN_NAME = r"Could not resolve hostname"


class LaunchFailure(NamedTuple):
    """A reason for a failed launch. `of_unreached` fills in the fields of both texts."""

    meaning: str
    fix: str
    #: These run on the machine that tried to connect, unless their host is `TARGET`.
    commands: tuple[Command, ...] = ()


# Placeholders in those commands, which `_commands` replaces. TARGET is the unreachable host,
# LOGIN the command that logs in to it, and the others are its name as each program wants it.
TARGET, LOGIN = "<target>", "<login>"
ADDRESS, KNOWN_AS, SSH_TARGET = "<address>", "<known-as>", "<ssh-target>"

TRY_LOGIN = command(None, LOGIN, "true")
PING = command(None, "ping", "-c", 3, ADDRESS)
DID_NOT_START = "its agent did not start: {last_line}"
NO_SHELL = "no shell started on it ({detail})"
SHELL_INIT_FAILED = "--shell-init failed on it: {last_line}"
SEE_IF_IT_RUNS = "Check that you can run a command on it."
WAIT_FOR_LIMIT = (
    "If ssh worked a moment ago, a firewall rule such as ufw's limit is refusing repeated logins: "
    "wait a minute without trying."
)
FIND_THE_HANG = (
    "If the first ping below works but the large one does not, the network that ssh uses drops "
    "large packets: lower its MTU. If a ping with -Q fails, it drops the DSCP marks that ssh sets: "
    'put "IPQoS none" in ~/.ssh/config, and in sshd_config on {name}. If they all work, ssh -v '
    "shows where the login stops, as in a login script or a hung home directory."
)
# The type-of-service bytes of ssh commands: "throughput" on Debian, and otherwise CS1.
SSH_MARKS = (8, 32)
HANG_TESTS = (
    PING,
    command(None, "ping", "-c", 3, "-s", 1472, ADDRESS),
    *(command(None, "ping", "-c", 3, "-Q", mark, ADDRESS) for mark in SSH_MARKS),
    command(None, LOGIN, "-v", "true"),
)

# Keyed by a pattern in ssh's output. The first match wins.
SSH_FAILURES = {
    UNKNOWN_NAME: LaunchFailure(
        "the hostname cannot be resolved",
        "{guess}Check the spelling, use its IP address, or add it to ~/.ssh/config.",
    ),
    r"IDENTIFICATION HAS CHANGED|Host key for \S+ has changed": LaunchFailure(
        "its host key has changed since the last connection",
        "Only if you know why (for example, it was reinstalled), remove the old key and connect "
        "again.",
        (command(None, "ssh-keygen", "-R", KNOWN_AS), TRY_LOGIN),
    ),
    r"Host key verification failed": LaunchFailure(
        "its host key is not known yet",
        "Connect once, check the fingerprint and accept it.",
        (TRY_LOGIN,),
    ),
    r"Permission denied \(|Too many authentication failures": LaunchFailure(
        "it accepts none of your ssh keys, and netbench cannot type a password",
        "Copy your key to it. If you have no key, first create one with ssh-keygen. If yours has a "
        "passphrase, load it with ssh-add.",
        (command(None, "ssh-copy-id", SSH_TARGET),),
    ),
    r"Connection refused": LaunchFailure(
        "it refused the connection, so either no ssh server is listening on that port, or a "
        "firewall rejects it",
        f"{WAIT_FOR_LIMIT} Otherwise check its firewall, and that its ssh server is running.",
        (sudo(TARGET, "systemctl", "enable", "--now", "ssh"),),
    ),
    r"(kex|ssh)_exchange_identification: ": LaunchFailure(
        "the connection was closed before the login began, as sshd does when too many start at "
        "once (MaxStartups) or after failed ones (PerSourcePenalties)",
        "Try again in a few minutes. If it persists, read the log of sshd on {name}, and on any "
        "jump host.",
        (TRY_LOGIN,),
    ),
    r"No route to host|Network is unreachable|Host is down": LaunchFailure(
        "there is no route to it",
        "Check that it is powered on, and check its cable and IP address.",
        (PING,),
    ),
    r"Timeout, server \S+ not responding": LaunchFailure(
        "ssh connected and logged in, and then the connection hung", FIND_THE_HANG, HANG_TESTS
    ),
    # Through a jump host, the address is UNKNOWN, and there may never have been a connection.
    r"Connection to (?!UNKNOWN)\S+ port \d+ timed out": LaunchFailure(
        "ssh connected, and then timed out before the login finished", FIND_THE_HANG, HANG_TESTS
    ),
    r"timed out": LaunchFailure(
        "it does not answer, so it is off or a firewall drops ssh",
        f"{WAIT_FOR_LIMIT} Otherwise check that it is powered on, and allow ssh in its firewall.",
        (PING,),
    ),
}

# Keyed by a pattern in the output of Docker or kubectl.
CONTAINER_FAILURES = {
    r"No such container|pods? \S+ not found": LaunchFailure(
        DID_NOT_START,
        "Use a name that docker ps or kubectl get pods lists. If the pod is in another namespace, "
        "add -n to --launcher.",
    ),
    r"Container \S+ is (not running|paused|restarting)|does not have a host assigned": (
        LaunchFailure(
            DID_NOT_START,
            "Start {name}, and wait until docker ps or kubectl get pods shows it running.",
        )
    ),
    r'"sh": executable file not found': LaunchFailure(
        DID_NOT_START, "Use an image that has sh and Python 3.9 or later."
    ),
    r"permission denied while trying to connect to the [Dd]ocker": LaunchFailure(
        DID_NOT_START,
        "Join the docker group, which gives root privileges, and log in again.",
        (shell(None, 'usermod -aG docker "$SUDO_USER"', root=True),),
    ),
    r"Cannot connect to the Docker daemon": LaunchFailure(
        DID_NOT_START, "Get Docker to work first.", (command(None, "docker", "ps"),)
    ),
    r"The connection to the server|Unable to connect to the server|must be logged in": (
        LaunchFailure(
            DID_NOT_START, "Get kubectl to work first.", (command(None, "kubectl", "get", "pods"),)
        )
    ),
}

# Keyed by the fault that the launch script or the bootstrap reported.
START_FAILURES = {
    FaultKind.NO_PYTHON: LaunchFailure(
        "no Python 3.9 or later was found on it",
        "If it has one, give its path with --python. Otherwise install one.",
        (sudo(TARGET, "apt", "install", "python3"),),
    ),
    FaultKind.NO_ENGINE: LaunchFailure(
        "neither Docker nor Podman works on it. {detail}", "Get one of them to work first."
    ),
    FaultKind.NO_CONTAINER: LaunchFailure(
        "no running container has that name. These are running: {detail}", "Use one of them."
    ),
    FaultKind.SEVERAL_CONTAINERS: LaunchFailure(
        "several running containers match: {detail}", "Use a glob that matches only one."
    ),
    FaultKind.NO_IMAGE: LaunchFailure("it does not have that image", "Pull the image first."),
    FaultKind.NO_SUDO: LaunchFailure("sudo failed: {detail}", "Allow sudo without a password."),
    FaultKind.SHELL_INIT: LaunchFailure(
        SHELL_INIT_FAILED, "Log in, and try the command there.", (command(None, LOGIN),)
    ),
    FaultKind.NO_CACHE: LaunchFailure(
        "it has no writable directory for the agent ({detail})",
        "Free some space, or use --shell-init to set XDG_CACHE_HOME to a writable directory.",
    ),
    FaultKind.NOT_INSTALLED: LaunchFailure(
        "{detail}",
        "{install} If you install it with pip instead of pipx, name that environment's Python with "
        "--python.",
    ),
    FaultKind.NO_INVENTORY: LaunchFailure(
        "{detail}",
        "Check whether it is overloaded or short of memory.",
        (command(None, LOGIN, "uptime"),),
    ),
    FaultKind.NO_LAUNCHER: LaunchFailure(
        "{detail}", "Install the OpenSSH client.", (sudo(None, "apt", "install", "openssh-client"),)
    ),
    FaultKind.SILENT: LaunchFailure(NO_SHELL, FIND_THE_HANG, HANG_TESTS),
}
UNKNOWN_FAILURE = LaunchFailure(DID_NOT_START, SEE_IF_IT_RUNS, (TRY_LOGIN,))

# These two override START_FAILURES, for Slurm and for a launcher command of the user's.
SLURM_FAILURES = {
    FaultKind.NO_NODE: LaunchFailure("{detail}", "Use the names that sinfo -N lists."),
    FaultKind.SLURM: LaunchFailure(
        "{detail}",
        "Check the node's state and the queue.",
        (command(None, "sinfo", "-N", "-l", "-n", ADDRESS), command(None, "squeue", "-w", ADDRESS)),
    ),
    FaultKind.SHELL_INIT: LaunchFailure(
        SHELL_INIT_FAILED,
        "Start a shell there, and try the command.",
        (command(None, LOGIN, "--pty", "sh"),),
    ),
    FaultKind.SILENT: LaunchFailure(
        "no task started on it ({detail})", SEE_IF_IT_RUNS, (TRY_LOGIN,)
    ),
    FaultKind.NO_CALLBACK: LaunchFailure(
        "its agent cannot connect back to this machine ({detail})",
        "Allow TCP from the nodes to this machine, or use --launcher ssh.",
    ),
}
PASS_STDIN = (
    "The launcher must run the command that follows it, and pass stdin to it with no terminal: "
    "'docker exec -i {{host}}', or 'kubectl exec -i {{host}} --'."
)
COMMAND_FAILURES = {
    FaultKind.NO_LAUNCHER: LaunchFailure("{detail}", "Check the first word of --launcher."),
    FaultKind.LOST: LaunchFailure(DID_NOT_START, PASS_STDIN),
    FaultKind.SILENT: LaunchFailure(NO_SHELL, PASS_STDIN),
}


def is_unknown_name(host: Unreached) -> bool:
    return host.kind == FaultKind.NO_NODE or bool(re.search(UNKNOWN_NAME, host.output))


def _classify(host: Unreached) -> LaunchFailure:
    by_output: Mapping[str, LaunchFailure] = {}
    if host.launcher == SSH and host.kind in (FaultKind.LOST, FaultKind.SILENT):
        by_output = SSH_FAILURES
    elif host.launcher not in (SSH, SLURM) and host.kind == FaultKind.LOST:
        by_output = CONTAINER_FAILURES
    for pattern, failure in by_output.items():
        if re.search(pattern, host.output):
            return failure
    overrides = {SSH: {}, SLURM: SLURM_FAILURES}.get(host.launcher, COMMAND_FAILURES)
    return (START_FAILURES | overrides).get(host.kind, UNKNOWN_FAILURE)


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
            where = spec.name if template.host == TARGET else host.caller
            yield command(where, *argv, root=template.root)


def unreachable_host_finding(
    host: Unreached, known_names: Iterable[str], how_to_install: tuple[str, Command]
) -> Finding:
    """Returns the `ssh-failed` finding for a host. `known_names` are used to correct a typo."""
    failure, spec, client = _classify(host), host.spec, host.caller
    install_advice, install = how_to_install
    guess = nearest_choice(spec.address, known_names) if is_unknown_name(host) else None
    fields = {
        "name": spec.name,
        "guess": f"Did you mean '{guess}'? " if guess and guess != spec.address else "",
        "detail": host.detail,
        "last_line": (host.output.splitlines() or ["it printed nothing"])[-1].rstrip(".?"),
        "install": install_advice,
    }
    commands = [install] if host.kind == FaultKind.NOT_INSTALLED else list(_commands(failure, host))
    subject = f"{client} cannot ssh to {spec.name}" if client else f"Cannot use {spec.name}"
    diagnosis = Diagnosis(
        severity="warning" if client else "error",
        host=spec.name,
        evidence=f"{subject}: {failure.meaning.format(**fields)}.",
        fix=(f"From {client}: " if client and not commands else "") + failure.fix.format(**fields),
        commands=commands,
    )
    return ssh_failed.finding(diagnosis)


def another_run_finding(host: str) -> Finding:
    """Returns the `another-run` finding for a host."""
    diagnosis = warning(
        host=host,
        evidence=f"Another netbench run used {host} during this one. They competed for its CPUs "
        "and links, so these results may be too low.",
        fix="Test again once the other run has ended.",
    )
    return another_run.finding(diagnosis)
