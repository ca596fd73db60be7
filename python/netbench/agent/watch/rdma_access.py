"""Checks whether another process could use RDMA, with its own mounts, user and limits."""

from __future__ import annotations

import errno
import os
import re

from ...protocol.messages.watch import DeviceFault
from ..linux import listing, read
from ..linux.resources import CAP_IPC_LOCK, in_user_namespace
from . import lineage

DIRECTORY = "/dev/infiniband"
CAP_DAC_OVERRIDE, CAP_SYS_ADMIN = 1, 21


def device_fault(pid: int) -> DeviceFault | None:
    """Returns why a process cannot open any RDMA device, or None if nothing shows that."""
    root = f"/proc/{pid}/root"
    if not os.path.isdir(f"{root}/dev"):
        return None
    names = (name for name in listing(root + DIRECTORY) if name.startswith("uverbs"))
    if not (devices := [f"{root}{DIRECTORY}/{name}" for name in names]):
        return "absent"
    credentials = lineage.credentials(pid)
    if all(_is_denied(device, credentials) for device in devices):
        return "denied"
    # Only a process in the container is subject to its device cgroup, so from the host there is
    # just this hint. A privileged container may open every device.
    mount_points = (line.split()[4] for line in (read(f"/proc/{pid}/mountinfo") or "").splitlines())
    is_confined = lineage.container(pid) and not credentials.capabilities >> CAP_SYS_ADMIN & 1
    return "mounted" if is_confined and DIRECTORY in mount_points else None


def _is_denied(device: str, credentials: lineage.Credentials) -> bool:
    try:
        os.close(os.open(device, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY))
        file = os.stat(device)
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EPERM)
    if credentials.uid == os.geteuid() or credentials.capabilities >> CAP_DAC_OVERRIDE & 1:
        return False
    # The agent is root, so apply the file's mode to the process's own user.
    shift = 6 if file.st_uid == credentials.uid else 3 if file.st_gid in credentials.groups else 0
    read_and_write = os.R_OK | os.W_OK
    return file.st_mode >> shift & read_and_write != read_and_write


def memlock(pid: int) -> int | None:
    """Returns a process's locked memory limit in bytes, or None if it has none or is exempt."""
    limit = re.search(r"Max locked memory +(\d+)", read(f"/proc/{pid}/limits") or "")
    has_capability = lineage.credentials(pid).capabilities >> CAP_IPC_LOCK & 1
    return int(limit[1]) if limit and (in_user_namespace(pid) or not has_capability) else None
