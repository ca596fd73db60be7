"""An agent must keep answering even if a worker is stuck in a driver, and outlives SIGKILL."""

import os
import socket
import subprocess

from netbench.agent import processes


def test_a_worker_that_does_not_die_is_given_up_on(monkeypatch):
    monkeypatch.setattr(processes, "EXIT_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(processes.Worker, "kill", lambda _: None)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as survivor:
        output, liveness = os.pipe()
        os.set_blocking(output, False)
        worker = processes.Worker(survivor.pid, socket.socket(), output, liveness)
        assert "could not be killed" in worker.close()
