"""The reasons why ssh, Slurm, a launcher command or sudo did not start an agent, with fixes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ...model.run import Command
from ...protocol.faults import FaultKind
from .fixes import command, shell, sudo

UNKNOWN_NAME = r"Could not resolve hostname"


class LaunchFailure(NamedTuple):
    """A reason for a failed launch. `launch.py` fills in the fields of both texts."""

    meaning: str
    fix: str
    #: These run on the machine that tried to connect, unless their host is `TARGET`.
    commands: tuple[Command, ...] = ()


# Placeholders in those commands, which `launch.py` replaces. TARGET is the unreachable host,
# LOGIN the command that logs in to it, and the others are its name as each program wants it.
# ENGINE_HOST is the machine that runs Docker, which is this one if it is part of --launcher.
TARGET, LOGIN, ENGINE_HOST = "<target>", "<login>", "<engine-host>"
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

# Keyed by the fault that the launch script or the bootstrap reported.
START_FAILURES = {
    FaultKind.NO_PYTHON: LaunchFailure(
        "no Python 3.9 or later was found on it",
        "If it has one, give its path with --python. Otherwise install one.",
        (sudo(TARGET, "apt", "install", "python3"),),
    ),
    FaultKind.NO_SUDO: LaunchFailure("sudo failed on it: {last_line}", "Leave out --sudo."),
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


AS_ROOT = "Leave out --sudo. To log in as root instead, name the host as root@{name}."
# Of the rules that match, the last one counts, and sudo reads this directory in order.
ALLOW_SUDO = (
    'printf "%s\\n" "$SUDO_USER ALL=(ALL) NOPASSWD: ALL" "Defaults:$SUDO_USER !requiretty" '
    "> /etc/sudoers.d/zz-netbench && chmod 440 /etc/sudoers.d/zz-netbench"
)
# Keyed by a pattern in sudo's output, or the shell's.
SUDO_FAILURES = {
    r"a password is required|must have a tty|a terminal is required": LaunchFailure(
        "sudo asks for a password or a terminal there, and netbench never prompts ({last_line})",
        "Leave out --sudo, or let your user become root without one. That gives root privileges to "
        "anyone with your ssh key, so delete the new file when you are done.",
        (shell(TARGET, ALLOW_SUDO, root=True),),
    ),
    r"not in the sudoers file|is not allowed to (run|execute)|may not run sudo": LaunchFailure(
        "your user may not run this with sudo there ({last_line})", AS_ROOT
    ),
    r"sudo: command not found": LaunchFailure("sudo is not installed on it", AS_ROOT),
    r"sudo: prlimit: command not found|failed to execute setpriv": LaunchFailure(
        "--sudo needs the programs prlimit and setpriv ({last_line})",
        "Install util-linux.",
        (sudo(TARGET, "apt", "install", "util-linux"),),
    ),
}


def first_match(failures: Mapping[str, LaunchFailure], output: str) -> LaunchFailure | None:
    """Returns the failure of the first pattern that is found in the output."""
    return next((failures[pattern] for pattern in failures if re.search(pattern, output)), None)
