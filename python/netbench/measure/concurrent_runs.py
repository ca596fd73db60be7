"""Saying so when two runs load a host at once, since each then lowers the other's figures."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from ..cluster.cluster import Cluster
from ..model.run import Finding


def watch(cluster: Cluster, report: Callable[[Finding], None]) -> None:
    """Reports the first host on which another run shows up, at any time from now on."""
    first = threading.Lock()

    def hear(host: str, reply: Future[Any]) -> None:
        if not reply.exception() and first.acquire(blocking=False):
            report(
                Finding(
                    code="another-run",
                    severity="warning",
                    certainty="proved",
                    host=host,
                    evidence=f"Another netbench run used {host} during this one. They competed "
                    "for its processors and links, so these figures may be too low.",
                    fix="Run it again once the other has ended.",
                )
            )

    for host in cluster.hosts:
        reply = cluster.agents[host.name].call(None, "await_other_run")
        reply.add_done_callback(partial(hear, host.name))
