"""Control messages: one JSON object a line.

A request is `{id, worker, op, args}`, with a null worker for the agent itself. Its reply is
`{id, result}` or `{id, error: {kind, message}}`. An empty object, either way, is a heartbeat.
"""

from __future__ import annotations

import json
from typing import Any

from .masking import conceal

Message = dict[str, Any]

HEARTBEAT_SECONDS = 2.0
# Long enough for a heartbeat to cross a management link that is being saturated.
SILENCE_SECONDS = 25.0
LONGEST_MESSAGE = 16 << 20
# The variable in which the launch script keeps PATH as it was before --shell-init.
PLAIN_PATH = "NETBENCH_PLAIN_PATH"


class AgentError(Exception):
    """A failure whose kind the controller can act on."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)


def encode(message: Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def failure(request_id: int, kind: str, message: str) -> Message:
    return {"id": request_id, "error": {"kind": kind, "message": conceal(message)}}


class Decoder:
    """Turns bytes, however they were cut, into messages. Raises ValueError on anything else."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._unfinished += data
        lines: list[bytearray] = []
        if b"\n" in data:
            *lines, self._unfinished = self._unfinished.split(b"\n")
        if len(self._unfinished) > LONGEST_MESSAGE:
            raise ValueError("a control message is too long")
        try:
            messages = [json.loads(line) for line in lines]
        except RecursionError:
            raise ValueError("a control message is nested too deeply") from None
        if not all(isinstance(message, dict) for message in messages):
            raise ValueError("a control message is not an object")
        return messages
