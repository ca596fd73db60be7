"""Logs in to other hosts with ssh, as a launcher does."""

from __future__ import annotations

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from ..protocol.faults import FaultKind
from ..protocol.messages.survey import Login
from ..protocol.ssh_output import describe_login
from ..protocol.wire import MAX_PARALLEL_LOGINS
from .processes import memory_file


def log_in(commands: list[list[str]], timeout: float) -> list[Login]:
    with ThreadPoolExecutor(MAX_PARALLEL_LOGINS) as pool:
        return list(pool.map(lambda command: _log_in(command, timeout), commands))


def _log_in(command: list[str], timeout: float) -> Login:
    began, fault, detail = time.monotonic(), None, ""
    # A file, because the process that ControlPersist leaves behind would hold a pipe open.
    with memory_file() as stderr:
        try:
            null = subprocess.DEVNULL
            result = subprocess.run(
                command, stdin=null, stdout=null, stderr=stderr, timeout=timeout
            )
            fault = FaultKind.LOST if result.returncode else None
        except subprocess.TimeoutExpired:
            fault, detail = FaultKind.SILENT, f"no answer in {timeout:.0f} s"
        except OSError as error:
            fault, detail = FaultKind.NO_LAUNCHER, f"cannot run ssh: {error.strerror}"
        stderr.seek(0)
        printed = stderr.read(1 << 20).decode(errors="replace")
    return describe_login(printed, time.monotonic() - began, fault, detail)
