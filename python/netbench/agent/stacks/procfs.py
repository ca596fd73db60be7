"""What the stack sampler needs to know about processes, from /proc."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection

from ...protocol.messages.stacks import Obstacle
from ..linux import read, read_int, read_table
from ..watch import lineage

CAP_SYS_PTRACE = 19
# Indexes into `stat`: the addresses of the code's start and end, and of the bottom of the stack.
LAYOUT_FIELDS = slice(23, 26)


def stat(pid: int, thread: int | None = None) -> list[str]:
    """Returns the fields of a thread's `stat` from its state on, or none if it has exited."""
    fields = (read(f"/proc/{pid}/task/{thread or pid}/stat") or "").rpartition(") ")[2].split()
    return fields if fields and fields[0] not in "ZX" else []


def run_queue_seconds(pid: int) -> float:
    """Returns how long a main thread has waited for a CPU, or 0 if the kernel does not count it."""
    fields = (read(f"/proc/{pid}/schedstat") or "").split()
    return int(fields[1]) / 1e9 if fields else 0.0


def is_python(pid: int) -> bool:
    with contextlib.suppress(OSError):
        if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
            return True
    return bool(re.search(r"/libpython\d", read(f"/proc/{pid}/maps") or ""))


def autograd_threads(pid: int) -> list[int]:
    """Returns the threads that run `backward` for a GPU while the main thread sleeps."""
    names = lineage.thread_names(pid)
    return [thread for thread, name in names.items() if name.startswith("pt_autograd")]


def obstacle(pid: int) -> Obstacle | None:
    """Returns what prevents reading a process's stacks, if anything does."""
    # Yama guards a process's memory, but not its links and maps in /proc.
    is_visible = os.path.exists(f"/proc/{pid}/exe")
    if is_visible and not is_python(pid):
        return "not-python"
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        return None
    except PermissionError:
        pass
    except OSError:
        return None
    status = read_table("/proc/self/status", ":")
    scope = read_int("/proc/sys/kernel/yama/ptrace_scope") or 0
    if scope >= 3:
        return "yama-locked"
    if not int(status["CapBnd"], 16) >> CAP_SYS_PTRACE & 1:
        return "no-capability"
    if int(status["CapEff"], 16) >> CAP_SYS_PTRACE & 1:
        return "denied"
    return "yama" if scope and is_visible else "owner"


def idle_seconds(cpus: Collection[int]) -> float:
    """Returns how long these CPUs have been idle in total, or waiting for I/O."""
    names = {f"cpu{cpu}" for cpu in cpus}
    rows = (line.split() for line in (read("/proc/stat") or "").splitlines() if line[:3] == "cpu")
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)
    return ticks / os.sysconf("SC_CLK_TCK")
