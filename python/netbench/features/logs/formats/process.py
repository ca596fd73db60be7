"""The stacks of one process, as a traceback or a dump shows them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from ....model.stacks import Frame, Stack
from ....protocol.masking import mask
from ....textfile import one_line

MAX_NAME_CHARS = 500

Ending = Literal[
    "dump",  # py-spy or faulthandler took it.
    "watchdog",  # NCCL's watchdog printed where the collective that timed out was called.
    "timeout",  # A traceback of a collective that timed out.
    "closed",  # A traceback of a collective whose peer closed the connection.
    "interrupt",  # A traceback of KeyboardInterrupt.
]


@dataclass(eq=False)
class ProcessStacks:
    #: The number of its last line in the file.
    line: int
    #: The rank and host from the lines' prefix, as in `Event.facts`.
    facts: dict[str, str]
    ending: Ending = "dump"
    main: Stack = ()
    threads: list[Stack] = field(default_factory=list)
    #: Whether the main thread was running, which only py-spy says.
    is_running: bool | None = None
    pid: int | None = None
    parent: int | None = None
    #: Tells a process without a pid from the others in its file, and stays the same in each dump.
    thread_id: str = ""

    @property
    def is_from_py_spy(self) -> bool:
        return self.is_running is not None

    @property
    def has_timed_out(self) -> bool:
        return self.ending in ("timeout", "watchdog")


def is_python_file(name: str) -> bool:
    """Tells Python's frames from the C++ ones that TORCH_NCCL_TRACE_CPP_STACK adds."""
    return name.endswith((".py", ">"))


def storable(stack: Iterable[Frame]) -> Stack:
    """Returns the stack with its names printable, and their secrets masked."""
    return tuple(
        Frame(
            clean(frame.file),
            clean(frame.function),
            frame.line,
            frame.calls and tuple(map(clean, frame.calls)),
        )
        for frame in stack
    )


def clean(name: str) -> str:
    return mask(one_line(name))[-MAX_NAME_CHARS:]
