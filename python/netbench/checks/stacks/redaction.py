"""Removes private names from a frame, and keeps all that the rules read from it."""

from collections.abc import Callable

from ...model.stacks import Frame
from .activities import doing
from .files import is_public, without_directories

# The objects whose names can give a call its meaning.
KNOWN_OBJECTS = ("comm", "MPI", "mx", "pickle")


def redacted_frame(frame: Frame, replace: Callable[[str, bool], str]) -> Frame:
    """Returns the frame without its directories. `replace` is told whether a name is public."""
    # The rules recognise a library's frames by their names.
    is_literal = is_public(frame.file)

    def name(dotted: str) -> str:
        # Taken whole, a name such as `batch.to` would pass for a domain.
        return ".".join(replace(part, is_literal) for part in dotted.split("."))

    def call(dotted: str) -> str:
        # A host may be called `world` or `barrier`.
        method = dotted.rpartition(".")[2]
        candidates = (name(dotted), *(f"{known}.{method}" for known in KNOWN_OBJECTS))
        return next((c for c in candidates if _meaning(c) == _meaning(dotted)), candidates[0])

    file = replace(without_directories(frame.file), is_literal)
    calls = None if frame.calls is None else tuple(map(call, frame.calls))
    return Frame(file, name(frame.function), frame.line, calls)


def _meaning(call: str) -> object:
    return doing([Frame("/program.py", "main", 1, (call,))], None)
