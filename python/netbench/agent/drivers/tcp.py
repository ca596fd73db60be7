from __future__ import annotations

import time
from typing import Any

from netbench import _core

from ..system import counters, load
from ..watch import Watch
from . import Rank

# Time for the first call and two more: TCP repeats it after 1 and 3 seconds.
CONNECT_SECONDS = 3.5


class TcpRank(Rank):
    def introduce(self) -> tuple[str, int]:
        self._listener = _core.TcpListener(self.settings["address"], self.settings["interface"])
        return self.settings["address"], self._listener.port

    def connect(self, introductions: list[tuple[str, int]]) -> None:
        endpoints = [(address, port) for address, port in introductions]
        token = bytes.fromhex(self.settings["token"])
        self.connections = self._listener.connect(self.setup, endpoints, token, CONNECT_SECONDS)

    def begin(self) -> None:
        self.session = self.connections.session(self.settings["mode"] == "zerocopy")

    def evidence(self) -> dict[str, Any]:
        return {"tcp": self.connections.info()}


class TcpFlow(TcpRank):
    """One end of steady traffic, which runs from `connect` until the worker is ended."""

    def begin(self) -> None:
        self._flow = self.connections.flow(self.settings["mode"] == "zerocopy")
        began = time.monotonic() - self._flow.now()[0]
        self._watch = Watch(self.settings["interface"], lambda: time.monotonic() - began)

    def news(self) -> dict[str, Any]:
        """What has happened since the last call, timed from the start of the flow."""
        self._flow.now()
        return {"ticks": self._flow.take_ticks(), "notices": self._watch.take()}

    def reading(self) -> dict[str, Any]:
        """Running totals, of which the controller takes differences."""
        cores = load.core_seconds()
        seconds, moved = self._flow.now()
        return {
            "seconds": seconds,
            "bytes": moved,
            "traffic": counters.traffic().get(self.settings["interface"]),
            "threads": load.thread_seconds("netbench-flow"),
            "tcp": self.connections.info(),
            "cores": cores,
        }

    def window(self, settle: float, seconds: float) -> tuple[float, int]:
        """How long a stretch of about `seconds` lasted, and how many bytes arrived in it."""
        time.sleep(settle)
        start, before = self._flow.now()
        time.sleep(seconds)
        end, after = self._flow.now()
        return end - start, after - before

    def check(self) -> None:
        self._flow.check(self.setup["stall_seconds"])
