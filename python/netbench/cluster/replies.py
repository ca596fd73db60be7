"""Waiting for several replies, with a deadline."""

from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from typing import Any

from ..agent.faults import FaultKind
from ..model.evidence import Fault
from ..progress import Progress
from .agent import RemoteError, Reply, Result

QUICK_SECONDS = 30.0
QUIET_SECONDS = 4.0
# When one rank fails the others notice, so these say less than whatever else went wrong.
# The later in this list, the less.
ECHOES = (FaultKind.LIBRARY, FaultKind.CLOSED, FaultKind.STALLED)


def gather(
    replies: Iterable[Reply[Result]], step: str, seconds: float = QUICK_SECONDS
) -> list[Result]:
    """Every reply's result, or the most telling error as soon as there is one."""
    pending = list(replies)
    _, late = wait(pending, seconds, FIRST_EXCEPTION)
    errors = _errors(pending)
    if errors and all(error.fault.kind in ECHOES for error in errors):
        wait(late, 0.5)
        errors = _errors(pending)
    if errors:
        raise RemoteError(min(errors, key=_vagueness).fault.during(step))
    if late:
        named = _hosts(reply for reply in pending if reply in late)
        raise RemoteError(_timeout(named, seconds).during(step))
    return [reply.result() for reply in pending]


def settle(
    replies: Iterable[Reply[Result]], step: str, seconds: float = QUICK_SECONDS
) -> list[Result | Fault]:
    """Each reply's result, or its fault: for calls that do not depend on one another."""
    pending = list(replies)
    _, late = wait(pending, seconds)

    def outcome(reply: Reply[Result]) -> Result | Fault:
        if reply in late:
            return _timeout(reply.host, seconds).during(step)
        error = reply.exception()
        return error.fault.during(step) if isinstance(error, RemoteError) else reply.result()

    return list(map(outcome, pending))


def wait_aloud(
    replies: Sequence[Reply[Any]], what: str, seconds: float, progress: Progress
) -> None:
    """Waits for all, and if that takes a while, says what for and on which hosts."""
    if late := wait(replies, min(QUIET_SECONDS, seconds)).not_done:
        hosts = _hosts(reply for reply in replies if reply in late)
        progress.waiting(f"waiting up to {seconds:.0f} s for {what} on {hosts}")
        wait(late, seconds - QUIET_SECONDS)


def _hosts(replies: Iterable[Reply[Any]]) -> str:
    hosts = list(dict.fromkeys(reply.host for reply in replies))
    return ", ".join(hosts[:4]) + (f" and {len(hosts) - 4} more" if hosts[4:] else "")


def _timeout(host: str, seconds: float) -> Fault:
    return Fault(FaultKind.TIMEOUT, host, f"no answer in {seconds:.0f} s")


def _vagueness(error: RemoteError) -> tuple[int, float]:
    """Among equals, the first to fail is the likeliest to have brought the others down."""
    return ECHOES.index(error.fault.kind) if error.fault.kind in ECHOES else -1, error.when


def _errors(replies: Sequence[Reply[Any]]) -> list[RemoteError]:
    errors = (reply.exception() for reply in replies if reply.done())
    return [error for error in errors if isinstance(error, RemoteError)]
