"""Starts, reads and kills the agent's worker processes. No worker can outlive the agent."""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from typing import IO, NoReturn

from ..protocol.masking import last_lines
from ..protocol.wire import Decoder, Message, encode
from . import privileges, worker
from .linux import read
from .scratch import MAX_OUTPUT_BYTES

# A process that is stuck in a driver outlives SIGKILL. The agent sends no heartbeat while it waits.
EXIT_TIMEOUT_SECONDS = 3.0


def memory_file() -> IO[bytes]:
    """Returns an anonymous file, which leaves nothing behind however its users exit."""
    if sys.platform == "linux":
        # Python builds for old C libraries lack memfd_create.
        if hasattr(os, "memfd_create"):
            return os.fdopen(os.memfd_create("netbench"), "r+b")
        return tempfile.TemporaryFile(dir="/dev/shm")
    return tempfile.TemporaryFile()


def kill_group_on_close(liveness_fd: int) -> None:
    """Arranges for this process group to be killed when the other end of `liveness_fd` closes."""
    if sys.platform == "linux":
        # The kernel sends the signal, so this works on a process that is stopped or hung.
        fcntl.fcntl(liveness_fd, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(liveness_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(liveness_fd, fcntl.F_SETFL, os.O_ASYNC)
    else:

        def watch() -> None:
            os.read(liveness_fd, 1)
            os.killpg(0, signal.SIGKILL)

        threading.Thread(target=watch, daemon=True).start()


def is_stopped(pid: int) -> bool:
    """Returns whether a signal or debugger has stopped the process. Always False on macOS."""
    return (read(f"/proc/{pid}/stat") or "").rpartition(") ")[2][:1] in ("T", "t")


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def _reap(pid: int) -> str:
    """Waits for a killed child, and returns a description of how it exited."""
    deadline, pause = time.monotonic() + EXIT_TIMEOUT_SECONDS, 1e-4
    while time.monotonic() < deadline:
        reaped, status = os.waitpid(pid, os.WNOHANG)
        if reaped:
            return describe_exit(os.waitstatus_to_exitcode(status))
        time.sleep(pause)
        pause = min(2 * pause, 0.01)
    return "is stuck in the kernel, and could not be killed"


class Worker:
    """The agent's handle on one worker process."""

    def __init__(self, pid: int, channel: socket.socket, output: int, liveness_fd: int) -> None:
        self.channel, self.output = channel, output
        self.unanswered: set[int] = set()
        self.pid, self._liveness_fd = pid, liveness_fd
        self._decoder = Decoder()
        self._last_output = b""

    @classmethod
    def fork(cls, role: str, shared: worker.Shared) -> Worker:
        parent_socket, child_socket = socket.socketpair()
        output, child_output = os.pipe()
        child_liveness_fd, liveness_fd = os.pipe()
        pid = os.fork()
        if pid == 0:
            _become_worker(child_socket, child_output, child_liveness_fd, role, shared)
        child_socket.close()
        os.close(child_output)
        os.close(child_liveness_fd)
        os.set_blocking(output, False)
        return cls(pid, parent_socket, output, liveness_fd)

    def ask(self, request: Message) -> None:
        self.unanswered.add(request["id"])
        # If the worker is dead, the next read reports it.
        with contextlib.suppress(ConnectionError):
            self.channel.sendall(encode(request))

    def read_replies(self) -> list[Message]:
        try:
            data = self.channel.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        replies = self._decoder.feed(data)
        self.unanswered -= {reply["id"] for reply in replies}
        return replies

    def read_output(self) -> bool:
        """Reads the worker's output and keeps its tail. Returns whether there was any."""
        try:
            data = os.read(self.output, 1 << 16)
        except BlockingIOError:
            return False
        self._last_output = last_lines(self._last_output + data, MAX_OUTPUT_BYTES)
        return bool(data)

    def kill(self) -> None:
        # A worker that has only just been forked has no group of its own yet.
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)

    def close(self) -> str:
        """Kills and reaps the worker, and returns a description of how it exited."""
        self.kill()
        ending = _reap(self.pid)
        self.read_output()
        self.channel.close()
        os.close(self.output)
        os.close(self._liveness_fd)
        return f"the worker process {ending}"

    @property
    def last_output(self) -> str:
        return self._last_output.decode(errors="replace").strip()


def _become_worker(
    channel: socket.socket, output: int, liveness_fd: int, role: str, shared: worker.Shared
) -> NoReturn:
    """Runs in the forked child: closes the agent's descriptors, and serves requests."""
    try:
        # The agent's objects must not be collected here: they would close reused descriptors.
        gc.freeze()
        os.setpgid(0, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for fd in {int(name) for name in os.listdir("/dev/fd")}:
            if fd not in (0, 1, 2, channel.fileno(), liveness_fd, shared.shared_memory):
                with contextlib.suppress(OSError):
                    os.close(fd)
        kill_group_on_close(liveness_fd)
        privileges.limit_to(role)
        worker.serve(channel, role, shared)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
