"""Sees how a watched job's ranks exit, and which ranks are left on this host."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from collections.abc import Iterator, Sequence

from ...protocol.messages.roll_call import Presence
from . import lineage, processes

# torch starts these threads once every rank has connected, and ends them with the process group.
GLOO_WORKER_THREAD = "pt_gloo_runloop"


class ExitWatcher:
    """Records when each process exits, and its status if that can be read in time.

    Only a parent can wait for a process. But /proc shows the status until the parent has done so.
    """

    def __init__(self, pids: Sequence[int]) -> None:
        self.exits: list[tuple[int, float, int | None]] = []
        for pid in pids:
            # The process may be gone already, and Linux before 5.3 has no pidfd.
            with contextlib.suppress(OSError, AttributeError):
                pidfd = os.pidfd_open(pid)  # type: ignore[attr-defined, unused-ignore]
                arguments = pid, pidfd, os.open(f"/proc/{pid}/stat", os.O_RDONLY)
                threading.Thread(target=self._wait, args=arguments, daemon=True).start()

    def _wait(self, pid: int, pidfd: int, stat: int) -> None:
        poll, code = select.poll(), None
        poll.register(pidfd, select.POLLIN)
        poll.poll()
        with contextlib.suppress(OSError, ValueError, IndexError):
            # Field 52 is the wait status. The fields from 3 on follow the name's parenthesis.
            fields = os.read(stat, 4096).rpartition(b")")[2].split()
            status = int(fields[49])
            # A process that is being collected shows no threads (field 20), and may show status 0.
            if status or int(fields[17]):
                code = os.waitstatus_to_exitcode(status)
        self.exits.append((pid, time.monotonic(), code))
        os.close(pidfd)
        os.close(stat)


def take(pids: Sequence[int], watcher: ExitWatcher) -> Presence:
    """Returns which of the job's processes `pids` are left, and all the ranks on this host."""
    alive = [pid for pid in pids if processes.state(pid)[0] != "gone"]
    environments = (processes.environment(pid).variables for pid in alive)
    sizes = (processes.number(variables, "GROUP_WORLD_SIZE") for variables in environments)
    return Presence(
        ranks=list(_ranks()),
        alive=alive,
        has_group=any(GLOO_WORKER_THREAD in lineage.thread_names(pid).values() for pid in alive),
        torchrun_hosts=next(filter(None, sizes), None),
        exits=list(watcher.exits),
    )


def _ranks() -> Iterator[tuple[int, int | None, int | None]]:
    """Yields every readable rank, also those with no socket, which finding the job leaves out."""
    for pid in lineage.all_pids():
        name, variables = lineage.name(pid), processes.environment(pid).variables
        # A rank that has overwritten its environment may have had its number from a wrapper script.
        rank, size = processes.rank_of(name, variables)
        # Such a script has the rank's variables too, but no library. A DataLoader's workers have
        # both, and outlive their rank for some seconds.
        if rank is not None and name != lineage.LOADER_WORKER and processes.library(pid, {}):
            yield rank, size, processes.number(variables, "MASTER_PORT")
