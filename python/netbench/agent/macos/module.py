"""The pluggable (QSFP) module in a port."""

from __future__ import annotations

from ..faults import AgentError, FaultKind


def describe(interface: str) -> dict[str, str]:
    raise AgentError(FaultKind.UNSUPPORTED, "reading it needs Linux")
