"""Reads which functions some lines of a job's source files call."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import threading
import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...protocol.source_lines import called_names
from . import procfs

MAX_FILE_BYTES = 4 << 20
# The files may be on the dead file server that made the job hang.
TIMEOUT_SECONDS = 1.0
# Allows for a file server's clock, and for a script that was written as the job started.
EDIT_MARGIN_SECONDS = 2.0
# As in Linux.
MAX_SYMLINKS = 40


class SourceFile(NamedTuple):
    #: Where the agent sees the process's root directory, and the path below it.
    root: str
    path: str
    #: If the file was modified after this time, its lines may not be those that the job runs.
    valid_until: float


class FileSystemView:
    """Finds files as a process sees them, which may be from inside a container."""

    def __init__(self, pid: int) -> None:
        self._root, self._directory, self._started = f"/proc/{pid}/root", "/", 0.0
        with contextlib.suppress(OSError, IndexError):
            started = int(procfs.stat(pid)[19]) / os.sysconf("SC_CLK_TCK")
            self._started = time.time() - (time.clock_gettime(time.CLOCK_BOOTTIME) - started)  # type: ignore[attr-defined, unused-ignore]
            self._directory = os.readlink(f"/proc/{pid}/cwd")
            # A plain path still works after the process has exited.
            if os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt"):
                self._root = os.readlink(self._root).rstrip("/")

    def find(self, name: str) -> SourceFile:
        path = os.path.join(self._directory, name)
        return SourceFile(self._root, path, self._started + EDIT_MARGIN_SECONDS)


def read_calls(
    wanted: Mapping[SourceFile, Collection[int]],
) -> dict[tuple[SourceFile, int], tuple[str, ...]]:
    """Returns the names that each line calls. Lines that cannot be read in time are left out."""
    calls: dict[tuple[SourceFile, int], tuple[str, ...]] = {}

    def read_file(file: SourceFile) -> None:
        with contextlib.suppress(OSError, ValueError):
            lines = _lines(file)
            for number in (number for number in wanted[file] if 0 < number <= len(lines)):
                calls[file, number] = called_names(lines[number - 1].decode(errors="replace"))

    readers = [threading.Thread(target=read_file, args=[file], daemon=True) for file in wanted]
    for reader in readers:
        reader.start()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for reader in readers:
        reader.join(deadline - time.monotonic())
    return calls.copy()


def _resolve(root: str, path: str) -> str:
    """Follows symbolic links below `root`. The kernel would follow absolute ones on the host."""
    resolved, remaining, links = "/", path.split("/"), 0
    while remaining:
        step = os.path.normpath(os.path.join(resolved, remaining.pop(0)))
        if not os.path.islink(root + step):
            resolved = step
        elif (links := links + 1) > MAX_SYMLINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        else:
            target = os.readlink(root + step)
            resolved = "/" if os.path.isabs(target) else resolved
            remaining[:0] = target.split("/")
    return root + resolved


def _lines(file: SourceFile) -> list[bytes]:
    path = _resolve(file.root, file.path)
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_mtime > file.valid_until:
        return []
    with open(path, "rb") as source:
        return source.read(min(status.st_size, MAX_FILE_BYTES)).splitlines()
