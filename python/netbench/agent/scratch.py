"""A temporary directory for one series, which is removed however the agent exits."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile

from ..protocol.bootstrap import CONTAINER_TAG
from ..protocol.masking import last_lines
from ..protocol.wire import SCRATCH_PREFIX
from .linux import listing

MAX_OUTPUT_BYTES = 16 << 10
# Reads paths from stdin until EOF, and then removes them and the directory that is its argument.
# It ignores signals, because a scheduler that cancels a job signals every process in it. It is in
# Python because an image may have no other program.
CLEANUP_SCRIPT = """
import contextlib, os, signal, sys, time
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
files = sys.stdin.read().splitlines()
time.sleep(0.2)
for file in files:
    with contextlib.suppress(OSError):
        os.unlink(file)
if os.path.exists(sys.argv[1]):
    import shutil
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class Scratch:
    def __init__(self) -> None:
        # Open MPI puts its shared memory files here, so use a tmpfs as it does by default.
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        prefix = SCRATCH_PREFIX + os.environ.get(CONTAINER_TAG, "")
        self.path = tempfile.mkdtemp(prefix=prefix, dir=in_memory)
        self._extra_files: list[str] = []
        # It waits for EOF on a pipe that only the agent holds, so it cleans up even after SIGKILL.
        self._cleaner = subprocess.Popen(
            [sys.executable, "-BSc", CLEANUP_SCRIPT, self.path],
            # The working directory comes first on Python's path.
            cwd="/",
            bufsize=0,
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def clean_up_after(self, pid: int) -> None:
        """Also removes the file that torch's OpenMP runtime leaves if this process is killed."""
        self._extra_files.append(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")
        assert self._cleaner.stdin
        self._cleaner.stdin.write(f"{self._extra_files[-1]}\n".encode())

    def ranks(self) -> list[int]:
        """Returns the PIDs of the ranks that mpirun started."""
        return [int(name[:-4]) for name in listing(self.path) if name.endswith(".pid")]

    def close(self) -> str:
        """Removes the directory, and returns the tail of each log in it."""
        names = listing(self.path)
        logs = [tail(f"{self.path}/{name}") for name in names if name.endswith(".log")]
        shutil.rmtree(self.path, ignore_errors=True)
        for path in self._extra_files:
            with contextlib.suppress(OSError):
                os.unlink(path)
        assert self._cleaner.stdin
        self._cleaner.stdin.close()
        return "\n".join(filter(None, logs))


def tail(path: str, length: int = MAX_OUTPUT_BYTES) -> str:
    """Returns the last lines of a file, up to `length` bytes."""
    with open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - length - 1))
        return last_lines(file.read(), length).decode(errors="replace").strip()
