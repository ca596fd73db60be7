"""The controller's end of one agent."""

import contextlib
import itertools
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import Future
from typing import Any

from ..agent.bootstrap import MARKER
from ..agent.protocol import SILENCE_SECONDS, Decoder, Message, encode
from ..errors import NetbenchError
from ..results.evidence import Fault
from . import bundle

KEPT_OUTPUT = 4096


class RemoteError(NetbenchError):
    """Something failed on a host."""

    def __init__(self, kind: str, host: str | None, message: str) -> None:
        self.fault = Fault(kind, host, message)
        super().__init__(str(self.fault))


class Reply(Future[Any]):
    def __init__(self, host: str) -> None:
        super().__init__()
        self.host = host


class Agent:
    """Starts at once. `ready` ends when it can be called, or with the reason why it cannot."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ready = Reply(name)
        #: Whether the host has answered at all, and so has a working ssh and Python.
        self.greeted = False
        self._process: subprocess.Popen[bytes] | None = None
        self._ids = itertools.count()
        self._waiting: dict[int, Reply] = {}
        self._lost: RemoteError | None = None
        self._state = threading.Lock()
        self._writing = threading.Lock()
        self._last_heard = time.monotonic()
        self._output = b""

    @property
    def is_lost(self) -> bool:
        return self._lost is not None

    @property
    def output(self) -> str:
        """The end of what ssh, the host's shell and the agent printed."""
        return self._output.decode(errors="replace").strip()

    def run(self, command: list[str], script: bytes) -> None:
        """Runs `command`, which must lead to a shell, and reads from it until it ends."""
        pipe = subprocess.PIPE
        try:
            with self._state:
                if self._lost:
                    return
                # In a session of its own, Ctrl-C does not reach it, and it is ended in good order.
                self._process = process = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
                )
        except OSError as error:
            self.lose("no-launcher", f"cannot run {command[0]}: {error.strerror}")
            return
        listener = threading.Thread(target=self._keep_output, daemon=True)
        listener.start()
        try:
            self._write(script)
            if self._shake_hands():
                self._read_replies()
            # The reason is among its last words.
            listener.join(1)
            self.lose("lost", f"the connection to its agent closed. {self._last_words()}".strip())
        except (ValueError, KeyError, TypeError) as error:
            self.lose("lost", f"its agent sent something unreadable: {error}")
        finally:
            assert process.stdout
            process.stdout.close()

    def call(self, worker: str | None, op: str, **args: Any) -> Reply:
        reply, request_id = Reply(self.name), next(self._ids)
        with self._state:
            if self._lost:
                reply.set_exception(self._lost)
                return reply
            self._waiting[request_id] = reply
        self._write(encode({"id": request_id, "worker": worker, "op": op, "args": args}))
        return reply

    def beat(self) -> None:
        """Tells the agent that the controller is alive, and gives up on one that is not."""
        if not self.ready.done() or self._lost:
            return
        if time.monotonic() - self._last_heard > SILENCE_SECONDS:
            self.lose("lost", f"its agent has not answered for {SILENCE_SECONDS:.0f} s")
            self.kill()
        elif not self._writing.locked():
            self._write(encode({}))

    def lose(self, kind: str, message: str) -> None:
        """Fails all that is waiting for this agent, now and from now on."""
        with self._state:
            if self._lost:
                return
            self._lost = RemoteError(kind, self.name, message)
            for reply in (self.ready, *self._waiting.values()):
                if not reply.done():
                    reply.set_exception(self._lost)
            self._waiting.clear()

    def hang_up(self) -> None:
        """Closes the channel, upon which the agent ends with all its workers."""
        started = self.ready.done() and not self._lost
        self.lose("lost", "the run has ended")
        if not started or self._writing.locked():
            self.kill()
        if self._process and self._process.stdin:
            with self._writing, contextlib.suppress(OSError):
                self._process.stdin.close()

    def wait(self, deadline: float) -> None:
        if self._process:
            try:
                self._process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                self.kill()
                self._process.wait()

    def kill(self) -> None:
        if self._process and self._process.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _write(self, data: bytes) -> None:
        assert self._process
        assert self._process.stdin
        # If the channel has closed, the reading side finds out why.
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _keep_output(self) -> None:
        assert self._process
        assert self._process.stderr
        with self._process.stderr as stderr:
            while data := os.read(stderr.fileno(), KEPT_OUTPUT):
                self._output = (self._output + data)[-KEPT_OUTPUT:]

    def _last_words(self) -> str:
        return " ".join(self.output.splitlines()[-1:])

    def _shake_hands(self) -> bool:
        assert self._process
        assert self._process.stdout
        while line := self._process.stdout.readline(1 << 16):
            marker, word, detail = [*line.decode(errors="replace").split(" ", 2), "", ""][:3]
            if marker != MARKER:
                continue
            if word == "hello":
                self.greeted = True
                self._write(bundle.manifest())
            elif word == "send":
                self._write(bundle.archive())
            elif word == "ready":
                self._last_heard = time.monotonic()
                with self._state:
                    if not self._lost:
                        self.ready.set_result(None)
                return True
            else:
                self._process.stdout.read(KEPT_OUTPUT)
                self.lose(word.strip(), detail.strip())
                break
        return False

    def _read_replies(self) -> None:
        assert self._process
        assert self._process.stdout
        decoder = Decoder()
        while data := os.read(self._process.stdout.fileno(), 1 << 16):
            self._last_heard = time.monotonic()
            for message in filter(None, decoder.feed(data)):
                self._deliver(message)

    def _deliver(self, message: Message) -> None:
        error = message.get("error")
        failure = error and RemoteError(error["kind"], self.name, error["message"])
        result = None if failure else message["result"]
        with self._state:
            reply = self._waiting.pop(message["id"], None)
        if reply and failure:
            reply.set_exception(failure)
        elif reply:
            reply.set_result(result)
