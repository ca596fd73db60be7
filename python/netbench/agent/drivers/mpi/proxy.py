from __future__ import annotations

import select
import socket
import subprocess
import time
from typing import Any

from ...protocol import AgentError, Decoder, encode
from ...scratch import tail
from .. import Rank
from . import launch

POLL_SECONDS = 0.02


class MpiProxy(Rank):
    """The first of a host's workers also runs mpirun, or its daemon."""

    _launcher: subprocess.Popen[bytes] | None = None

    def endpoint(self) -> dict[str, Any] | None:
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(f"{self.scratch}/rank{self.setup['rank']}")
        self._door.listen()
        if self.setup["rank"] != 0:
            return None
        self._run(launch.mpirun_command(self.settings, self.setup["ranks"], self.scratch))
        addresses = self.settings["addresses"]
        daemons: dict[str, str] = {}
        while set(addresses[1:]) - set(daemons):
            time.sleep(POLL_SECONDS)
            self._check_launcher()
            daemons = launch.daemon_commands(tail(self._log, 16 << 20) + "\n", addresses)
        return {"launcher": self.settings["launcher"], "daemons": daemons}

    def connect(self, endpoints: list[Any]) -> None:
        first = endpoints[0]
        command = first["daemons"].get(self.settings.get("address"))
        if command and self.settings["local_rank"] == 0:
            command = launch.relocated(command, first["launcher"], self.settings["launcher"])
            self._run(["/bin/sh", "-c", command])
        # The second connection is the rank's lifeline.
        self._channel, self._lifeline = self._admit(), self._admit()
        self._decoder = Decoder()
        self._pass_on("become", role="mpi-rank")
        self._pass_on("prepare", setup=self.setup, settings=self.settings)
        self._pass_on("connect", endpoints=[])

    def round(self, size: int, seconds: float) -> dict[str, Any]:
        return dict(self._pass_on("round", size=size, seconds=seconds))

    def evidence(self) -> dict[str, Any]:
        return dict(self._pass_on("evidence"))

    @property
    def _log(self) -> str:
        return f"{self.scratch}/mpirun.log"

    def _run(self, command: list[str]) -> None:
        environment = launch.environment(self.scratch, self.settings["launcher"])
        with open(self._log, "ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
        self._launcher = self._launcher or process

    def _check_launcher(self) -> None:
        if self._launcher and self._launcher.poll() is not None:
            raise AgentError("crashed", f"mpirun ended with status {self._launcher.returncode}")

    def _admit(self) -> socket.socket:
        while not select.select([self._door], [], [], POLL_SECONDS)[0]:
            self._check_launcher()
        return self._door.accept()[0]

    def _pass_on(self, op: str, **args: Any) -> Any:
        replies: list[dict[str, Any]] = []
        try:
            self._channel.sendall(encode({"id": 0, "op": op, "args": args}))
            while not replies and (data := self._channel.recv(1 << 16)):
                replies = self._decoder.feed(data)
        except ConnectionError:
            pass
        if not replies:
            # Gives mpirun a moment to say why, in its log.
            time.sleep(0.3)
            raise AgentError("crashed", f"MPI rank {self.setup['rank']} ended")
        if "error" in replies[0]:
            raise AgentError(**replies[0]["error"])
        return replies[0]["result"]
