"""Changes this host's network settings as root, for `netbench setup`, in one transaction.

Requests arrive as JSON lines on standard input. If that closes before a commit, for any reason,
the changes are rolled back. sudo is given this file's text, so it imports nothing of netbench:
root may be unable to read a home directory on NFS.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from typing import Any

READY = "netbench-setup-ready"
STEP_TIMEOUT_SECONDS = 60
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def read_files(patterns: list[str]) -> dict[str, str | None]:
    """Returns the text of each matching file, or None for an unreadable file or directory."""
    texts: dict[str, str | None] = {}
    for pattern in patterns:
        directory = os.path.dirname(pattern)
        if os.path.isdir(directory) and not os.access(directory, os.R_OK):
            texts[directory] = None
        for path in filter(os.path.isfile, sorted(glob.glob(pattern))):
            try:
                with open(path, errors="replace") as file:
                    texts[path] = file.read()
            except PermissionError:
                texts[path] = None
    return texts


def _write(path: str, content: str, mode: int) -> None:
    """Replaces a file in one step, so that a power cut cannot leave half of it."""
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(prefix=".netbench", suffix="~", dir=directory)
    try:
        with open(descriptor, "w") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise


def _run(step: dict[str, Any]) -> str | None:
    """Runs one step, and returns why it failed, if it did."""
    action = shlex.join(step["argv"]) if "argv" in step else f"writing {step['path']}"
    try:
        if "argv" not in step:
            _write(step["path"], step["content"], step["mode"])
            return None
        result = subprocess.run(
            step["argv"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=STEP_TIMEOUT_SECONDS,
        )
    except OSError as error:
        return f"{action} failed: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"{action} did not finish in {STEP_TIMEOUT_SECONDS} s"
    reason = " ".join(result.stderr.split())[-500:] or f"exit status {result.returncode}"
    return f"{action} failed: {reason}" if result.returncode and not step.get("may_fail") else None


class Transaction:
    read_files = staticmethod(read_files)

    def __init__(self) -> None:
        self._rollback: list[dict[str, Any]] = []
        self.is_committed = False

    def change(self, steps: list[dict[str, Any]], rollback: list[dict[str, Any]]) -> str | None:
        self._rollback[:0] = rollback
        return next(filter(None, map(_run, steps)), None)

    def commit(self) -> None:
        self.is_committed = True

    def roll_back(self) -> list[str]:
        steps, self._rollback = self._rollback, []
        return list(filter(None, map(_run, steps)))


def main() -> None:
    # The end of a login session sends these. The input closes too, and that starts the rollback.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.environ.update(PATH=f"{os.environ.get('PATH', '/bin')}:{SYSTEM_PATH}", LC_ALL="C.UTF-8")
    os.umask(0o022)
    # An abstract socket is a lock that the kernel releases, and that leaves no file.
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind("\0netbench-setup")
    except OSError:
        sys.exit("another netbench setup is running there, or is still rolling back")
    transaction = Transaction()
    try:
        with contextlib.suppress(BrokenPipeError):
            print(READY, flush=True)
            for line in sys.stdin:
                operation, arguments = json.loads(line)
                print(json.dumps(getattr(transaction, operation)(*arguments)), flush=True)
    finally:
        if not transaction.is_committed:
            transaction.roll_back()


if __name__ == "__main__":
    main()
