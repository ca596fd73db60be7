"""The pluggable (QSFP) module in a port."""

from __future__ import annotations

from ..protocol import AgentError


def describe(interface: str) -> dict[str, str]:
    raise AgentError("unsupported", "reading it needs Linux")
