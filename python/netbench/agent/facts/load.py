"""How busy the processors are, as running totals in seconds."""

from __future__ import annotations

import os

from . import listing, read

TASKS = "/proc/self/task"


def core_seconds() -> dict[str, tuple[float, float]]:
    """For each processor, the time that it spent on interrupts, and that a hypervisor took away."""
    tick = os.sysconf("SC_CLK_TCK")
    rows = [line.split() for line in (read("/proc/stat") or "").splitlines()]
    return {
        name: ((int(times[5]) + int(times[6])) / tick, int(times[7]) / tick)
        for name, *times in rows
        if name.startswith("cpu") and name != "cpu"
    }


def thread_seconds(name: str) -> dict[str, float]:
    """For this process's threads of that name, the time spent running or waiting for a core."""
    threads = [task for task in listing(TASKS) if read(f"{TASKS}/{task}/comm") == name]
    return {task: _wanted_seconds(f"{TASKS}/{task}") for task in threads}


def _wanted_seconds(task: str) -> float:
    nanoseconds = sum(map(int, (read(f"{task}/schedstat") or "").split()[:2]))
    if nanoseconds:
        return nanoseconds / 1e9
    # A kernel without scheduler statistics gives only the time spent running.
    ticks = (read(f"{task}/stat") or "").rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
