"""The pluggable (QSFP) module in a port."""

from __future__ import annotations

from ..protocol import Refusal


def describe(interface: str) -> dict[str, str]:
    raise Refusal("unsupported", "reading it needs Linux")
