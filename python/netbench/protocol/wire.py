"""The wire format of `messages`: one JSON object on each line.

A request is `{id, worker, op, args}`, with a null worker for the agent itself. Its reply is `{id,
result}` or `{id, error}`. An empty object, in either direction, is a heartbeat.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .masking import mask
from .messages.agent import Failure

Message = dict[str, Any]

HEARTBEAT_SECONDS = 2.0
# Long enough for a heartbeat to cross a management link that is being saturated.
HEARTBEAT_TIMEOUT_SECONDS = 25.0
# For a login shell whose start-up files load conda or modules from a busy network disk.
LOGIN_SECONDS = 60.0
# The number of ssh commands that an agent runs at a time.
MAX_PARALLEL_LOGINS = 32
# A name server answers in milliseconds, and the C library waits at least a second for one.
SLOW_LOOKUP_SECONDS = 0.9
MAX_MESSAGE_BYTES = 16 << 20
# The variable in which the launch script keeps PATH as it was before --shell-init.
PLAIN_PATH = "NETBENCH_PLAIN_PATH"
# This variable is set if --sudo has given capabilities to the agent.
HAS_SUDO = "NETBENCH_SUDO"
# The name of a series' temporary directory starts with this.
SCRATCH_PREFIX = "netbench-series-"
# The fields of a reply that hold other programs' text. The rest are data, such as paths and
# addresses, which must arrive unchanged.
TEXT_FIELDS = ("message", "output", "crashed", "no_proxy")


def encode(message: Message) -> bytes:
    text = json.dumps(message, separators=(",", ":"), ensure_ascii=False)
    # Non-UTF-8 bytes in a variable, path or name cannot be stored, so they become `?`.
    return text.encode(errors="replace") + b"\n"


def request(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Message:
    """Builds the request for one of the methods declared in `messages`."""
    names = method.__code__.co_varnames[1:]
    return {"op": method.__name__, "args": {**dict(zip(names, args)), **kwargs}}


def failure(request_id: int, kind: str, message: str, detail: str | None = None) -> Message:
    return {"id": request_id, "error": Failure(kind=kind, message=message, detail=detail)}


def mask_reply(reply: Message) -> None:
    """Masks the secrets in a reply. Both ends do this, since each knows different secrets."""
    body = reply.get("error") or reply.get("result")
    parts = body if isinstance(body, list) else [body]
    for fields in (part for part in parts if isinstance(part, dict)):
        for name in TEXT_FIELDS:
            if isinstance(fields.get(name), str):
                fields[name] = mask(fields[name])


class Decoder:
    """Decodes messages from a byte stream split anywhere. Raises ValueError on invalid input."""

    def __init__(self) -> None:
        self._partial_line = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._partial_line += data
        lines: list[bytearray] = []
        if b"\n" in data:
            *lines, self._partial_line = self._partial_line.split(b"\n")
        if len(self._partial_line) > MAX_MESSAGE_BYTES:
            raise ValueError("a control message is too long")
        try:
            messages = [json.loads(line) for line in lines]
        except RecursionError:
            raise ValueError("a control message is nested too deeply") from None
        if not all(isinstance(message, dict) for message in messages):
            raise ValueError("a control message is not an object")
        return messages
