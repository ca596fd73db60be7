"""The controller's connection to one agent."""

import itertools
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from ..errors import NetbenchError
from ..logger import get_logger
from ..model.evidence import Fault
from ..protocol.bootstrap import MARKER
from ..protocol.faults import FaultDetail, FaultKind
from ..protocol.masking import HIDDEN, last_lines, mask
from ..protocol.wire import HEARTBEAT_TIMEOUT_SECONDS, Decoder, Message, encode, mask_reply, request
from . import bundle, container_session
from .channel import Channel

MAX_OUTPUT_BYTES = 4096
# Time for a host that is still in --shell-init to kill it, before the launcher is killed.
DISCONNECT_GRACE_SECONDS = 0.5
# Only the host can tell why an agent in a container is silent, which it does once the channel has
# closed. That takes this much of the heartbeat timeout.
CONTAINER_REPORT_SECONDS = container_session.EXIT_SECONDS + 2
# Anyone with a token can join a series, and the user's flags and --match may hold a password.
UNLOGGED_KEYS = ("token", "password", "mpi_args", "daemons", "match")

Args = ParamSpec("Args")
Result = TypeVar("Result")
# A request method declared in `protocol.messages`.
Method = Callable[Concatenate[Any, Args], Result]

log = get_logger(__name__)


class RemoteError(NetbenchError):
    """Something failed on a host."""

    def __init__(self, fault: Fault) -> None:
        self.fault, self.when = fault, time.monotonic()
        super().__init__(str(fault))


class Reply(Future[Result]):
    """The future result of a request to one host."""

    def __init__(self, host: str) -> None:
        super().__init__()
        self.host = host


class Agent:
    """A thread-safe client for one agent. `ready` completes once it has started or failed."""

    def __init__(self, name: str, later_scripts: Iterable[bytes] = ()) -> None:
        """`later_scripts` are for further shells, such as one in a container."""
        self.name = name
        self._later_scripts = iter(later_scripts)
        #: What those scripts have reported about the host.
        self.facts: dict[str, str] = {}
        self.ready: Reply[None] = Reply(name)
        #: Whether the host has answered at all, and so has a working launcher and Python.
        self.greeted = False
        #: Why the agent is no longer usable.
        self.loss: Fault | None = None
        self._channel: Channel | None = None
        self._ids = itertools.count()
        self._pending: dict[int, Reply[Any]] = {}
        self._lock = threading.Lock()
        self._last_received = time.monotonic()
        self._output = b""
        self._silence: str | None = None

    @property
    def is_lost(self) -> bool:
        return self.loss is not None

    @property
    def output(self) -> str:
        """The tail of what the launcher, the host's shell and the agent printed."""
        return mask(self._output.decode(errors="replace").strip())

    def record_stderr(self, printed: bytes) -> None:
        log.info("%s printed: %s", self.name, printed.decode(errors="replace").rstrip())
        keyword, detail = parse_status_line(printed)
        if keyword == "fact":
            # The first report has the cause. Any other follows from netbench's own clean-up.
            name, _, value = detail.partition(" ")
            self.facts.setdefault(name, value)
        else:
            self._output = last_lines(self._output + printed, MAX_OUTPUT_BYTES)

    def run_channel(self, channel: Channel, drain_stderr: Callable[[], None]) -> None:
        """Performs the bootstrap handshake, and then delivers replies until the channel closes."""
        self._channel = channel
        try:
            if self.is_lost:
                channel.abort()
            elif self._handshake(channel, drain_stderr):
                self._read_replies(channel)
        except OSError as error:
            self.lose(FaultKind.LOST, f"the connection to its agent broke: {error.strerror}")
        except (ValueError, KeyError, TypeError) as error:
            self.lose(FaultKind.LOST, f"its agent sent an invalid message: {error}")
        # The reason is usually the last line on stderr.
        drain_stderr()
        last_line = " ".join(self.output.splitlines()[-1:])
        closed = f"the connection to its agent closed. {last_line}".strip()
        self.lose(FaultKind.LOST, container_session.why_lost(self.facts) or self._silence or closed)
        channel.close()
        channel.incoming.close()

    def call(
        self,
        worker: str | None,
        method: Method[Args, Result],
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Reply[Result]:
        """Sends a request to a worker, or to the agent itself if `worker` is None."""
        reply: Reply[Result] = Reply(self.name)
        message = {"id": next(self._ids), "worker": worker, **request(method, *args, **kwargs)}
        with self._lock:
            if self.loss:
                reply.set_exception(RemoteError(self.loss))
                return reply
            self._pending[message["id"]] = reply
        assert self._channel
        self._log_message("to", message)
        self._channel.send(encode(message))
        return reply

    def send_heartbeat(self) -> None:
        """Sends a heartbeat, or drops the agent if it has been silent for too long."""
        if not self.ready.done() or self.loss or not self._channel:
            return
        silent_seconds = time.monotonic() - self._last_received
        timeout = HEARTBEAT_TIMEOUT_SECONDS
        if silent_seconds > timeout:
            silence = f"its agent has not answered for {timeout:.0f} s"
            self.drop(FaultKind.LOST, container_session.why_lost(self.facts) or silence)
        elif "engine" in self.facts and silent_seconds > timeout - CONTAINER_REPORT_SECONDS:
            self._silence = f"its agent has not answered for {silent_seconds:.0f} s"
            self._channel.close()
        else:
            self._channel.send(encode({}))

    def lose(self, kind: FaultKind, message: str) -> None:
        """Marks the agent as lost, which fails all pending and future requests."""
        with self._lock:
            if self.loss:
                return
            self.loss = Fault(kind, self.name, mask(message))
            for reply in (self.ready, *self._pending.values()):
                if not reply.done():
                    reply.set_exception(RemoteError(self.loss))
            self._pending.clear()
        log.info("%s: %s", self.name, message)

    def drop(self, kind: FaultKind, message: str) -> None:
        """Marks the agent as lost and aborts its channel. It then exits with its workers."""
        self.lose(kind, message)
        if self._channel:
            self._channel.close()
            self._channel.abort()

    def disconnect(self) -> None:
        """Closes the channel gracefully, which makes the agent and its workers exit."""
        is_serving = self.ready.done() and not self.loss
        self.lose(FaultKind.ENDED, "the run has ended")
        if self._channel:
            self._channel.close()
            if not is_serving:
                threading.Timer(DISCONNECT_GRACE_SECONDS, self._channel.abort).start()

    def _handshake(self, channel: Channel, drain_stderr: Callable[[], None]) -> bool:
        """Answers the bootstrap's status lines, and returns whether the agent started."""
        last_printed = b""
        while line := channel.incoming.readline(1 << 16):
            keyword, detail = parse_status_line(line)
            last_printed = b"" if keyword else line.strip() or last_printed
            if keyword:
                log.info("%s says: %s", self.name, f"{keyword} {detail}".strip())
            if keyword == "fact":
                name, _, value = detail.partition(" ")
                self.facts[name] = value
            elif keyword == "next":
                channel.send(next(self._later_scripts))
            elif keyword == "hello":
                self.greeted = True
                channel.send(bundle.manifest())
            elif keyword == "send":
                channel.send(bundle.archive())
            elif keyword == "ready":
                self._last_received = time.monotonic()
                with self._lock:
                    if not self.loss:
                        self.ready.set_result(None)
                return True
            elif keyword:
                channel.incoming.read(MAX_OUTPUT_BYTES)
                drain_stderr()
                self.lose(FaultKind(keyword), detail)
                return False
        # Docker and nologin print their errors on stdout, after any login banner.
        drain_stderr()
        if not self.output:
            self._output = last_lines(last_printed, MAX_OUTPUT_BYTES)
        return False

    def _read_replies(self, channel: Channel) -> None:
        decoder = Decoder()
        while data := channel.incoming.read1(1 << 16):
            self._last_received = time.monotonic()
            for message in filter(None, decoder.feed(data)):
                self._deliver(message)

    def _deliver(self, message: Message) -> None:
        mask_reply(message)
        self._log_message("from", message)
        fault = None
        if error := message.get("error"):
            detail = FaultDetail(error["detail"]) if error["detail"] else None
            fault = Fault(FaultKind(error["kind"]), self.name, str(error["message"]), detail=detail)
        result = None if fault else message["result"]
        with self._lock:
            reply = self._pending.pop(message["id"], None)
        if reply and fault:
            reply.set_exception(RemoteError(fault))
        elif reply:
            reply.set_result(result)

    def _log_message(self, direction: str, message: Message) -> None:
        def hide(fields: Message) -> Message:
            return {key: HIDDEN if key in UNLOGGED_KEYS else value for key, value in fields.items()}

        if log.isEnabledFor(logging.DEBUG):
            shown = json.loads(json.dumps(message), object_hook=hide)
            log.debug("%s %s: %s", direction, self.name, json.dumps(shown, ensure_ascii=False))


def parse_status_line(line: bytes) -> tuple[str, str]:
    """Returns the keyword and detail of a bootstrap status line, or ("", "") for other lines."""
    marker, keyword, detail = [*line.decode(errors="replace").split(" ", 2), "", ""][:3]
    return (keyword.strip(), detail.strip()) if marker == MARKER else ("", "")
