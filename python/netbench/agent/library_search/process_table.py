"""Sorts the processes in /proc into the host's own and those of each container."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ..linux import listing, read, read_table
from ..linux.container import ENGINE_OF_MONITOR

# Both engines mount a container's /etc/hosts and /etc/hostname from a directory named for its ID.
# Its cgroup has the ID too, unless cgroups are disabled.
_CONTAINER_ID = re.compile(r"containers/([0-9a-f]{64})/\S+ /etc/host(?:s|name) ")


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    uid: int
    #: The number of nested PID namespaces that it is in.
    depth: int


class RunningContainer(NamedTuple):
    engine: str
    #: The user whose engine started it.
    owner: int
    mounts: str
    processes: list[Process]


@functools.cache
def everything() -> dict[int, Process]:
    table = {}
    for pid in map(int, filter(str.isdecimal, listing("/proc"))):
        if "Uid" in (status := read_table(f"/proc/{pid}/status", ":")):
            uid, depth = int(status["Uid"].split()[1]), len(status.get("NSpid", "1").split())
            table[pid] = Process(pid, int(status["PPid"]), status["Name"], uid, depth)
    return table


def arguments(pid: int) -> list[str]:
    return (read(f"/proc/{pid}/cmdline") or "").split("\0")


def on_host() -> list[Process]:
    return [process for process in everything().values() if process.depth == 1]


def in_containers() -> dict[str, RunningContainer]:
    """Returns the running containers by ID. Any user can read what this needs."""
    children: dict[int, list[Process]] = {}
    for process in everything().values():
        children.setdefault(process.parent, []).append(process)
    found: dict[str, RunningContainer] = {}
    for monitor in on_host():
        engine = ENGINE_OF_MONITOR.get(monitor.name)
        for first in children.get(monitor.pid, []) if engine else []:
            mounts = read(f"/proc/{first.pid}/mountinfo") or ""
            if engine and (match := _CONTAINER_ID.search(mounts)):
                family = [first]
                for member in family:
                    family += children.pop(member.pid, [])
                empty = RunningContainer(engine, monitor.uid, mounts, [])
                found.setdefault(match[1], empty).processes.extend(family)
    return found
