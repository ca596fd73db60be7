"""Says where in the user's program a stack is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...model.stacks import Frame
from .activities import Activity, doing, function_name
from .files import identify, is_public

ACTIVITY_LABELS: dict[Activity, str] = {"loading": "DataLoader", "unknown": "unknown call"}
# Library code that says how something is done, and not which part of the program does it.
_PLUMBING = re.compile(
    r"(?:torch|mpi4py|mlx|numpy|triton|zmq|uvloop|tqdm|ray|\w+/(?:srt/)?distributed)/.*"
    r"|.*utils?(?:/\w+)?\.py|typing_extensions\.py"
)

# A script that only calls such a function of an installed package is that package's launcher.
_ENTRY_POINT = re.compile(r"(?:\w+_)?(?:main|run|cli|launch|fit|(?:pre)?train|finetune)(?:_\w+)?")


@dataclass(frozen=True)
class Location:
    """Where a thread is. Equal locations are the same place, even on hosts with other paths."""

    activity: Activity
    #: For a collective, a point-to-point operation or a GPU synchronisation, its name. It is
    #: `backward` for DDP's and FSDP's reductions, and `wait` for any asynchronous operation.
    operation: str
    #: The file name, function and line of each of the user's frames, outermost first. If there are
    #: none, as in vLLM, these are the frames of the application's own package.
    chain: tuple[tuple[str, str, int], ...]
    #: The innermost frame of the chain. None if the thread runs no Python code.
    frame: Frame | None = field(compare=False)
    #: Whether only the source line shows the activity, and no frame does.
    is_from_line: bool = field(compare=False)

    @property
    def communicates(self) -> bool:
        return self.activity in ("collective", "point-to-point")

    @property
    def may_wait(self) -> bool:
        """Whether it may be waiting for another rank, as a rank on a GPU does at a sync."""
        return self.communicates or self.activity == "gpu-sync"

    @property
    def what(self) -> str:
        """A word or two for a table, such as `all_reduce`, `DataLoader` or `saving`."""
        return self.operation or ACTIVITY_LABELS.get(self.activity, self.activity)

    @property
    def where(self) -> str:
        return frame_label(self.frame) if self.frame else "outside Python code"


def frame_label(frame: Frame) -> str:
    """Returns text such as `train.py:31 in read_shard`, which holds none of the host's paths."""
    return f"{identify(frame.file).name}:{frame.line} in {frame.function}"


def locate(stack: Sequence[Frame], is_running: bool | None = None) -> Location:
    """Returns the location of a stack, which is given outermost frame first."""
    stack = own_frames(stack)
    activity, operation, is_from_line = doing(stack, is_running)
    files = [(frame, identify(frame.file)) for frame in stack]
    libraries = [(frame, file.name) for frame, file in files if file.origin == "library"]
    frames = (
        _program_frames(stack)
        or [frame for frame, name in libraries if not _PLUMBING.fullmatch(name)]
        or [frame for frame, _ in libraries]
        or stack
    )
    chain = tuple((identify(frame.file).name, function_name(frame), frame.line) for frame in frames)
    return Location(activity, operation, chain, frames[-1] if frames else None, is_from_line)


def _program_frames(stack: Sequence[Frame]) -> list[Frame]:
    """Returns the user's frames, including those of a program that is installed as a package."""
    own = [frame for frame in stack if identify(frame.file).origin == "user"]
    if not own or any(function_name(frame) not in ("<module>", "main") for frame in own):
        return own
    called = stack[stack.index(own[-1]) + 1 :]
    entry = called[0] if called else None
    if not entry or is_public(entry.file) or not _ENTRY_POINT.fullmatch(function_name(entry)):
        return own
    return own + [frame for frame in called if _package(frame) == _package(entry)]


def _package(frame: Frame) -> str:
    return identify(frame.file).name.partition("/")[0]


def own_frames(stack: Sequence[Frame]) -> Sequence[Frame]:
    """Returns the stack without the frames that a forked worker inherited from its parent."""
    for index in reversed(range(len(stack))):
        frame = stack[index]
        if frame.function.endswith("_bootstrap") and frame.file.endswith(
            "multiprocessing/process.py"
        ):
            return stack[index:]
    return stack
