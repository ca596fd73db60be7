"""Why a host's agent did not start, in words that say what to do."""

import re
import shlex

from ...cluster import origin, ssh
from ...cluster.cluster import Unreached
from ...errors import nearest_choice
from ...model.run import Finding
from ...options.launchers import SLURM, SSH

UNKNOWN_NAME = r"Could not resolve hostname"

# What ssh prints; what it means; what to do. The first match counts.
SSH_FAILURES = (
    (
        UNKNOWN_NAME,
        "the name is unknown",
        "{guess}Check the spelling, use its address, or add it to ~/.ssh/config.",
    ),
    (
        r"IDENTIFICATION HAS CHANGED|Host key for \S+ has changed",
        "its host key has changed since it was last seen",
        "If you know why (it was reinstalled, say), run: ssh-keygen -R {known_as} && {login} true",
    ),
    (
        r"Host key verification failed",
        "its host key is not known yet",
        "Connect once, check the fingerprint and accept it: {login} true",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "it accepts none of your ssh keys, and netbench cannot type a password",
        "Run: {copy_id} (after ssh-keygen, if you have no key; ssh-add, if yours has a passphrase)",
    ),
    (
        r"Connection refused",
        "it refused the connection, so no ssh server listens on that port",
        "On {name}, run: sudo systemctl enable --now ssh",
    ),
    (
        r"No route to host|Network is unreachable|Host is down",
        "there is no route to it",
        "Check that it is on, and its cable and address: ping {address}",
    ),
    (
        r"timed out",
        "it does not answer: it is off, or a firewall drops ssh",
        "Check that it is on (ping {address}), and on {name} allow ssh: sudo ufw allow ssh",
    ),
)

# By the word that the launch script or the bootstrap sent.
START_FAILURES = {
    "no-python": (
        "no Python 3.9 or later was found on it",
        "Install one on {name} (sudo apt install python3), or give its path with --python.",
    ),
    "shell-init": ("--shell-init failed on it: {last_line}", "Try the command there: {login}"),
    "no-cache": (
        "it has nowhere to keep the agent ({detail})",
        "Free some space, or use --shell-init 'export XDG_CACHE_HOME=/a/writable/folder'.",
    ),
    "not-installed": (
        "{detail}",
        "{install}. Or pip install that into any environment, and name its Python with --python.",
    ),
    "no-inventory": ("{detail}", "See whether it is overloaded or short of memory: {login} uptime"),
    "no-launcher": ("{detail}", "Install OpenSSH's client: sudo apt install openssh-client"),
    "silent": (
        "no shell started on it ({detail})",
        "See where this stops, such as at a prompt in a start-up file: {login} -v true",
    ),
}
OTHERWISE = ("its agent did not start: {last_line}", "See whether this works: {login} true")

# Where the advice differs under another launcher.
SLURM_FAILURES = {
    "no-node": ("{detail}", "Use the names that sinfo -N lists."),
    "slurm": ("{detail}", "See its state and the queue: sinfo -N -l -n {name}; squeue -w {name}"),
    "silent": ("no task started on it ({detail})", "See whether this works: {login} true"),
    "no-callback": (
        "its agent cannot call this machine back ({detail})",
        "Allow TCP from the nodes to this machine, or use --launcher ssh.",
    ),
}
PASS_INPUT = (
    "The launcher must run the command that follows it, and pass its input on with no terminal: "
    "'docker exec -i {{host}}', or 'kubectl exec -i {{host}} --'."
)
COMMAND_FAILURES = {
    "no-launcher": ("{detail}", "Check the first word of --launcher."),
    "lost": (OTHERWISE[0], PASS_INPUT),
    "silent": (START_FAILURES["silent"][0], PASS_INPUT),
}


def is_unknown_name(host: Unreached) -> bool:
    return host.kind == "no-node" or bool(re.search(UNKNOWN_NAME, host.output))


def _cause(host: Unreached) -> tuple[str, str]:
    if host.launcher == SSH and host.kind in ("lost", "silent"):
        for sign, meaning, fix in SSH_FAILURES:
            if re.search(sign, host.output):
                return meaning, fix
    own = {SSH: {}, SLURM: SLURM_FAILURES}.get(host.launcher, COMMAND_FAILURES)
    return (START_FAILURES | own).get(host.kind, OTHERWISE)


def explain(host: Unreached, caller: str | None = None) -> Finding:
    """`caller` is the host that tried, if it was not the controller."""
    meaning, fix = _cause(host)
    spec = host.spec
    target = [
        *(["-p", str(spec.port)] if spec.port else []),
        "@".join(filter(None, [spec.user, spec.address])),
    ]
    logins = {SSH: shlex.join(["ssh", *target]), SLURM: f"srun -w {spec.address}"}
    guess = nearest_choice(spec.address, ssh.known_names()) if is_unknown_name(host) else None
    words = {
        "name": spec.name,
        "address": spec.address,
        "known_as": shlex.quote(f"[{spec.address}]:{spec.port}" if spec.port else spec.address),
        # The rest of the user's own command may hold a password.
        "login": logins.get(host.launcher, f"{host.launcher[0]} … {spec.address}"),
        "copy_id": shlex.join(["ssh-copy-id", *target]),
        "guess": f"Did you mean '{guess}'? " if guess and guess != spec.address else "",
        "detail": host.detail,
        "last_line": (host.output.splitlines() or ["it said nothing"])[-1].rstrip("."),
        "install": origin.how_to_install(spec.name, origin.recorded()),
    }
    subject = f"{caller} cannot ssh to {spec.name}" if caller else f"Cannot use {spec.name}"
    return Finding(
        code="ssh-failed",
        severity="warning" if caller else "error",
        certainty="proved",
        host=spec.name,
        evidence=f"{subject}: {meaning.format(**words)}.",
        fix=(f"From {caller}: " if caller else "") + fix.format(**words),
    )
