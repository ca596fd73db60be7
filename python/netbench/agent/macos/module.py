"""The pluggable (QSFP) module in a port."""

from ..faults import AgentError, FaultKind


def describe(interface: str) -> dict[str, str]:
    raise AgentError(FaultKind.UNSUPPORTED, "reading it needs Linux")
