"""Why a host's agent did not start, in words that say what to do; and runs that meet."""

import re
import shlex
from collections.abc import Iterable

from ...agent.faults import FaultKind
from ...errors import nearest_choice
from ...model.run import Finding
from ...model.targets import SLURM, SSH, Unreached
from .entry import Diagnosis, Entry, warning

ssh_failed = Entry(
    "ssh-failed",
    "A host cannot be used: unknown name, refused, silent, no key, an unknown or changed host key, "
    "no Python. A warning if it fails only from another host.",
    fix="By cause, such as `ssh-copy-id`",
)
another_run = Entry(
    "another-run",
    "Another netbench run used a host meanwhile, so the figures may be too low (Linux only).",
    fix="Run them one after the other",
)

UNKNOWN_NAME = r"Could not resolve hostname"

# What ssh prints; what it means; what to do. The first match counts.
SSH_FAILURES = {
    UNKNOWN_NAME: (
        "the name is unknown",
        "{guess}Check the spelling, use its address, or add it to ~/.ssh/config.",
    ),
    r"IDENTIFICATION HAS CHANGED|Host key for \S+ has changed": (
        "its host key has changed since it was last seen",
        "If you know why (it was reinstalled, say), run: ssh-keygen -R {known_as} && {login} true",
    ),
    r"Host key verification failed": (
        "its host key is not known yet",
        "Connect once, check the fingerprint and accept it: {login} true",
    ),
    r"Permission denied \(|Too many authentication failures": (
        "it accepts none of your ssh keys, and netbench cannot type a password",
        "Run: {copy_id} (after ssh-keygen, if you have no key; ssh-add, if yours has a passphrase)",
    ),
    r"Connection refused": (
        "it refused the connection, so no ssh server listens on that port",
        "On {name}, run: sudo systemctl enable --now ssh",
    ),
    r"No route to host|Network is unreachable|Host is down": (
        "there is no route to it",
        "Check that it is on, and its cable and address: ping {address}",
    ),
    r"timed out": (
        "it does not answer: it is off, or a firewall drops ssh",
        "Check that it is on (ping {address}), and on {name} allow ssh: sudo ufw allow ssh",
    ),
}

# What Docker and kubectl print, and what to do.
CONTAINER_FAILURES = {
    r"No such container|pods? \S+ not found": (
        "Use a name that docker ps or kubectl get pods lists. If the pod is in another namespace, "
        "add -n to --launcher."
    ),
    r"Container \S+ is (not running|paused|restarting)|does not have a host assigned": (
        "Start {name}, and wait until docker ps or kubectl get pods shows it running."
    ),
    r'"sh": executable file not found': "Use an image that has sh and Python 3.9 or later.",
    r"permission denied while trying to connect to the [Dd]ocker": (
        "Join the docker group, which has root's powers, and log in again: "
        "sudo usermod -aG docker $USER"
    ),
    r"Cannot connect to the Docker daemon": "Get this to work first: docker ps",
    r"The connection to the server|Unable to connect to the server|must be logged in": (
        "Get this to work first: kubectl get pods"
    ),
}

# By the word that the launch script or the bootstrap sent.
START_FAILURES = {
    FaultKind.NO_PYTHON: (
        "no Python 3.9 or later was found on it",
        "Install one on {name} (sudo apt install python3), or give its path with --python.",
    ),
    FaultKind.SHELL_INIT: (
        "--shell-init failed on it: {last_line}",
        "Try the command there: {login}",
    ),
    FaultKind.NO_CACHE: (
        "it has nowhere to keep the agent ({detail})",
        "Free some space, or use --shell-init 'export XDG_CACHE_HOME=/a/writable/folder'.",
    ),
    FaultKind.NOT_INSTALLED: (
        "{detail}",
        "{install}. Or pip install that into any environment, and name its Python with --python.",
    ),
    FaultKind.NO_INVENTORY: (
        "{detail}",
        "See whether it is overloaded or short of memory: {login} uptime",
    ),
    FaultKind.NO_LAUNCHER: (
        "{detail}",
        "Install OpenSSH's client: sudo apt install openssh-client",
    ),
    FaultKind.SILENT: (
        "no shell started on it ({detail})",
        "See where this stops, such as at a prompt in a start-up file: {login} -v true",
    ),
}
OTHERWISE = ("its agent did not start: {last_line}", "See whether this works: {login} true")

# Where the advice differs under another launcher.
SLURM_FAILURES = {
    FaultKind.NO_NODE: ("{detail}", "Use the names that sinfo -N lists."),
    FaultKind.SLURM: (
        "{detail}",
        "See its state and the queue: sinfo -N -l -n {name}; squeue -w {name}",
    ),
    FaultKind.SILENT: ("no task started on it ({detail})", "See whether this works: {login} true"),
    FaultKind.NO_CALLBACK: (
        "its agent cannot call this machine back ({detail})",
        "Allow TCP from the nodes to this machine, or use --launcher ssh.",
    ),
}
PASS_INPUT = (
    "The launcher must run the command that follows it, and pass its input on with no terminal: "
    "'docker exec -i {{host}}', or 'kubectl exec -i {{host}} --'."
)
COMMAND_FAILURES = {
    FaultKind.NO_LAUNCHER: ("{detail}", "Check the first word of --launcher."),
    FaultKind.LOST: (OTHERWISE[0], PASS_INPUT),
    FaultKind.SILENT: (START_FAILURES[FaultKind.SILENT][0], PASS_INPUT),
}


def is_unknown_name(host: Unreached) -> bool:
    return host.kind == FaultKind.NO_NODE or bool(re.search(UNKNOWN_NAME, host.output))


def _cause(host: Unreached) -> tuple[str, str]:
    if host.launcher == SSH and host.kind in (FaultKind.LOST, FaultKind.SILENT):
        for signature, cause in SSH_FAILURES.items():
            if re.search(signature, host.output):
                return cause
    if host.launcher not in (SSH, SLURM) and host.kind == FaultKind.LOST:
        for signature, fix in CONTAINER_FAILURES.items():
            if re.search(signature, host.output):
                return OTHERWISE[0], fix
    own = {SSH: {}, SLURM: SLURM_FAILURES}.get(host.launcher, COMMAND_FAILURES)
    return (START_FAILURES | own).get(host.kind, OTHERWISE)


def of_unreached(host: Unreached, known_names: Iterable[str], how_to_install: str) -> Finding:
    meaning, fix = _cause(host)
    spec, caller = host.spec, host.caller
    port = ["-p", str(spec.port)] if spec.port else []
    target = [*port, "@".join(filter(None, [spec.user, spec.address]))]
    logins = {SSH: shlex.join(["ssh", *target]), SLURM: f"srun -w {spec.address}"}
    guess = nearest_choice(spec.address, known_names) if is_unknown_name(host) else None
    words = {
        "name": spec.name,
        "address": spec.address,
        "known_as": shlex.quote(f"[{spec.address}]:{spec.port}" if spec.port else spec.address),
        # The rest of the user's own command may hold a password.
        "login": logins.get(host.launcher, f"{host.launcher[0]} … {spec.address}"),
        "copy_id": shlex.join(["ssh-copy-id", *target]),
        "guess": f"Did you mean '{guess}'? " if guess and guess != spec.address else "",
        "detail": host.detail,
        "last_line": (host.output.splitlines() or ["it said nothing"])[-1].rstrip(".?"),
        "install": how_to_install,
    }
    subject = f"{caller} cannot ssh to {spec.name}" if caller else f"Cannot use {spec.name}"
    found = Diagnosis(
        severity="warning" if caller else "error",
        host=spec.name,
        evidence=f"{subject}: {meaning.format(**words)}.",
        fix=(f"From {caller}: " if caller else "") + fix.format(**words),
    )
    return ssh_failed.finding(found)


def of_another_run(host: str) -> Finding:
    found = warning(
        host=host,
        evidence=f"Another netbench run used {host} during this one. They competed for its "
        "processors and links, so these figures may be too low.",
        fix="Run it again once the other has ended.",
    )
    return another_run.finding(found)
