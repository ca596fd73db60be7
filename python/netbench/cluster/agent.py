"""The controller's end of one agent."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from ..agent.bootstrap import MARKER
from ..agent.masking import conceal
from ..agent.protocol import SILENCE_SECONDS, Decoder, Message, encode
from ..errors import NetbenchError
from ..model.evidence import Fault
from . import bundle
from .channel import Channel

KEPT_OUTPUT = 4096
# The kind of loss that is no fault of the host.
ENDED = "ended"


class RemoteError(NetbenchError):
    """Something failed on a host."""

    def __init__(self, kind: str, host: str | None, message: str, step: str = "") -> None:
        self.fault, self.step, self.when = Fault(kind, host, message), step, time.monotonic()
        super().__init__(str(self.fault))


class Reply(Future[Any]):
    def __init__(self, host: str) -> None:
        super().__init__()
        self.host = host


class Agent:
    """`ready` ends when it can be called, or with the reason why it cannot. Any thread may call."""

    def __init__(self, name: str, typed: Sequence[str] = ()) -> None:
        """`typed` are the user's commands, whose secrets a shell or library might repeat."""
        self.name, self._typed = name, typed
        self.ready = Reply(name)
        #: Whether the host has answered at all, and so has a working launcher and Python.
        self.greeted = False
        #: Why it can no longer be called.
        self.loss: Fault | None = None
        self._channel: Channel | None = None
        self._ids = itertools.count()
        self._waiting: dict[int, Reply] = {}
        self._state = threading.Lock()
        self._last_heard = time.monotonic()
        self._output = b""

    @property
    def is_lost(self) -> bool:
        return self.loss is not None

    @property
    def output(self) -> str:
        """The end of what the launcher, the host's shell and the agent printed."""
        return self.conceal(self._output.decode(errors="replace").strip())

    def conceal(self, text: str) -> str:
        return conceal(text, self._typed)

    def hear_stderr(self, printed: bytes) -> None:
        self._output = (self._output + printed)[-KEPT_OUTPUT:]

    def talk(self, channel: Channel, drain_stderr: Callable[[], None]) -> None:
        """Reads from a channel that leads to the bootstrap, until it ends."""
        self._channel = channel
        try:
            if self.is_lost:
                channel.cut()
            elif self._shake_hands(channel):
                self._read_replies(channel)
        except OSError as error:
            self.lose("lost", f"the connection to its agent broke: {error.strerror}")
        except (ValueError, KeyError, TypeError) as error:
            self.lose("lost", f"its agent sent something unreadable: {error}")
        # The reason is among its last words.
        drain_stderr()
        last_words = " ".join(self.output.splitlines()[-1:])
        self.lose("lost", f"the connection to its agent closed. {last_words}".strip())
        channel.close()
        channel.incoming.close()

    def call(self, worker: str | None, op: str, **args: Any) -> Reply:
        reply, request_id = Reply(self.name), next(self._ids)
        with self._state:
            if self.loss:
                reply.set_exception(RemoteError(self.loss.kind, self.name, self.loss.message))
                return reply
            self._waiting[request_id] = reply
        assert self._channel
        self._channel.send(encode({"id": request_id, "worker": worker, "op": op, "args": args}))
        return reply

    def beat(self) -> None:
        """Tells the agent that the controller is alive, and gives up on one that is not."""
        if not self.ready.done() or self.loss or not self._channel:
            return
        if time.monotonic() - self._last_heard > SILENCE_SECONDS:
            self.drop("lost", f"its agent has not answered for {SILENCE_SECONDS:.0f} s")
        else:
            self._channel.send(encode({}))

    def lose(self, kind: str, message: str) -> None:
        """Fails all that is waiting for this agent, now and from now on."""
        with self._state:
            if self.loss:
                return
            self.loss = Fault(kind, self.name, message)
            for reply in (self.ready, *self._waiting.values()):
                if not reply.done():
                    reply.set_exception(RemoteError(kind, self.name, message))
            self._waiting.clear()

    def drop(self, kind: str, message: str) -> None:
        """Gives up on the agent, which ends with all its workers once it notices."""
        self.lose(kind, message)
        if self._channel:
            self._channel.cut()

    def hang_up(self) -> None:
        """Closes the channel, upon which the agent ends with all its workers."""
        is_serving = self.ready.done() and not self.loss
        (self.lose if is_serving else self.drop)(ENDED, "the run has ended")
        if self._channel:
            self._channel.close()

    def _shake_hands(self, channel: Channel) -> bool:
        while line := channel.incoming.readline(1 << 16):
            word, detail = marked(line)
            if word == "hello":
                self.greeted = True
                channel.send(bundle.manifest())
            elif word == "send":
                channel.send(bundle.archive())
            elif word == "ready":
                self._last_heard = time.monotonic()
                with self._state:
                    if not self.loss:
                        self.ready.set_result(None)
                return True
            elif word:
                channel.incoming.read(KEPT_OUTPUT)
                self.lose(word, detail)
                break
        return False

    def _read_replies(self, channel: Channel) -> None:
        decoder = Decoder()
        while data := channel.incoming.read1(1 << 16):
            self._last_heard = time.monotonic()
            for message in filter(None, decoder.feed(data)):
                self._deliver(message)

    def _deliver(self, message: Message) -> None:
        error = message.get("error")
        failure = error and RemoteError(
            str(error["kind"]), self.name, self.conceal(str(error["message"]))
        )
        result = None if failure else message["result"]
        with self._state:
            reply = self._waiting.pop(message["id"], None)
        if reply and failure:
            reply.set_exception(failure)
        elif reply:
            reply.set_result(result)


def marked(line: bytes) -> tuple[str, str]:
    """The word and detail of a line from the launch script or the bootstrap. Others have none."""
    marker, word, detail = [*line.decode(errors="replace").split(" ", 2), "", ""][:3]
    return (word.strip(), detail.strip()) if marker == MARKER else ("", "")
