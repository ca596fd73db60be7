"""Reads what /proc shows to every user about a process: its title, ancestors and container."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from typing import NamedTuple

from ...protocol import programs
from ...protocol.messages.watch import JobContainer
from ..linux import listing, read, read_table
from ..linux.container import ENGINE_OF_MONITOR

SSH_PROGRAMS = ("ssh", "sshd", "sshd-session", "sshd-auth")
DOCKER_TIMEOUT_SECONDS = 3
# PyTorch gives this name to a DataLoader's workers, whether it forks or spawns them.
LOADER_WORKER = "pt_data_worker"
# The titles that vLLM, SGLang and Ray give their processes, such as VLLM::Worker_TP0.
_TITLE = re.compile(r"\w{1,24}::[\w.]{1,64}")
_CONTAINER_ID = re.compile(r"\b[0-9a-f]{64}\b")


class Credentials(NamedTuple):
    """A process's effective user, groups and capabilities."""

    uid: int
    gid: int
    groups: list[int]
    capabilities: int


def all_pids() -> list[int]:
    return [int(entry) for entry in listing("/proc") if entry.isdecimal()]


def thread_names(pid: int) -> dict[int, str]:
    threads = listing(f"/proc/{pid}/task")
    return {int(thread): read(f"/proc/{pid}/task/{thread}/comm") or "" for thread in threads}


def command(pid: int) -> str:
    return (read(f"/proc/{pid}/cmdline") or "").replace("\0", " ").strip()


def name(pid: int) -> str:
    """Returns the program's name, or its title, which the kernel would cut to 15 characters."""
    title = _TITLE.match(command(pid))
    return title[0] if title else read(f"/proc/{pid}/comm") or ""


def stat(pid: int) -> list[str]:
    """Returns the fields of /proc/PID/stat after the command name, which may contain anything."""
    return (read(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()


def parent(pid: int) -> int:
    # The parent's PID is the second field. If the process is gone, "00"[1] gives 0.
    return int((stat(pid) or "00")[1])


def credentials(pid: int) -> Credentials:
    status = read_table(f"/proc/{pid}/status", ":")
    uid, gid = (int(status.get(key, "0 0").split()[1]) for key in ("Uid", "Gid"))
    groups = [gid, *map(int, status.get("Groups", "").split())]
    return Credentials(uid, gid, groups, int(status.get("CapEff", "0"), 16))


def login_uid() -> int:
    """Returns the user who will run any suggested command, even if sudo started the agent."""
    invoker = os.environ.get("SUDO_UID", "")
    return int(invoker) if invoker.isdecimal() and os.geteuid() == 0 else os.geteuid()


@functools.cache
def _all_ancestors(pid: int) -> tuple[int, ...]:
    chain: list[int] = []
    while (pid := parent(pid)) and pid not in chain:
        chain.append(pid)
    return tuple(chain)


def ancestors(pid: int) -> list[int]:
    """Returns the processes that started this one, nearest first.

    The list ends below a container's monitor, sshd or the host's init. An agent in the container
    therefore gets the same processes as one on the host.
    """
    found = []
    for ancestor in _all_ancestors(pid):
        is_init = ancestor == 1 and ancestor in _all_ancestors(os.getpid())
        if is_init or name(ancestor) in (*ENGINE_OF_MONITOR, *SSH_PROGRAMS):
            break
        found.append(ancestor)
    return found


def has_text(pid: int, match: str | None) -> bool:
    """Returns whether `--match` is the process's PID or is in its command line, in any case."""
    return bool(match and (match == str(pid) or match.casefold() in command(pid).casefold()))


def ancestor_has_text(pid: int, match: str | None) -> bool:
    # The command line of a shell that started netbench may contain `--match` itself.
    own = (os.getpid(), *_all_ancestors(os.getpid()))
    is_pid = bool(match and match.isdecimal())
    return any(
        match == str(ancestor) if is_pid else has_text(ancestor, match)
        for ancestor in ancestors(pid)
        if ancestor not in own
    )


def container(pid: int) -> JobContainer | None:
    """Returns the container that a process runs in, or None if the agent cannot see one."""
    monitor = next((up for up in _all_ancestors(pid) if name(up) in ENGINE_OF_MONITOR), None)
    return _describe_container(monitor) if monitor else None


@functools.cache
def _describe_container(monitor: int) -> JobContainer:
    text, owner = command(monitor), credentials(monitor).uid
    container_id = "".join(_CONTAINER_ID.findall(text)[:1])
    result = JobContainer(engine=None, name=container_id[:12], entry=None)
    if "libpod" in text and (named := re.search(r" -n (\S+)", text)):
        result["engine"], result["name"] = "podman", named[1]
        result["entry"] = "user" if owner == login_uid() else "sudo" if owner == 0 else None
    elif "-namespace moby" in text:
        result["engine"] = "docker"
        if docker_name := _docker_name(container_id):
            result["name"] = docker_name
            result["entry"] = "user" if os.geteuid() == login_uid() else "sudo"
    return result


def _docker_name(container_id: str) -> str | None:
    """Returns a container's name, or None if this user cannot use Docker."""
    inspect = ["docker", "inspect", "--format", "{{.Name}}", container_id]
    try:
        answer = programs.run(inspect, timeout=DOCKER_TIMEOUT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return str(answer.stdout).strip().lstrip("/")
