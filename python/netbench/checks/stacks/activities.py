"""Says what a thread is doing, from its frames and from the calls on its innermost line."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ...model.stacks import Frame
from .files import identify

# gpu-sync: a call that waits for the GPU, and so for any collective queued on it. Without a GPU the
# same calls are ordinary work, and MLX's `eval` both computes and communicates.
# idle: sleeping, or waiting for a queue, a lock or another process.
# blocked: not running, in a native call such as a read.
# unknown: in the user's code on a line that could not be read, or in no Python code at all.
Activity = Literal[
    "collective",
    "point-to-point",
    "gpu-sync",
    "loading",
    "saving",
    "compiling",
    "idle",
    "blocked",
    "computing",
    "unknown",
]


class Doing(NamedTuple):
    activity: Activity
    #: The collective, transfer or synchronising call, as its library spells it.
    operation: str = ""
    #: Whether only the source line shows it. The thread may be in another part of that line.
    is_from_line: bool = False


_COLLECTIVES = (
    r"(?:all_reduce|all_gather|all_to_all|reduce_scatter|broadcast|gather|scatter|reduce)"
    r"(?:_(?:object|list|single|into|tensor|coalesced))*|(?:monitored_)?barrier"
    r"|(?:init|destroy)_process_group|new_group|split_group"
)
# These patterns match "file:function", with the file's path within its package.
_TORCH_OPERATION = re.compile(
    r"torch/distributed/(?:distributed_c10d|_functional_collectives)\.py:"
    rf"(?:(?P<collective>{_COLLECTIVES})|i?(?:send|recv)(?:_object_list)?|batch_isend_irecv)"
)
_SYNCHRONISES = re.compile(r"torch/(?:cuda|accelerator|mps|xpu)/.*:synchronize")
_BACKWARD = re.compile(r"torch/autograd/.*:(?:_engine_run_backward|backward)")
# The innermost frame that matches one of these says what the frames within it are for.
_PURPOSES: dict[Activity, re.Pattern[str]] = {
    "loading": re.compile(r"torch/utils/data/(?!_utils/(?:worker|pin_memory)\.py:_\w+_loop$).*"),
    "saving": re.compile(
        r"(?:torch/serialization\.py|torch/distributed/checkpoint/.*|safetensors/.*|numpy/lib/.*"
        r"|transformers/.*|accelerate/.*|deepspeed/.*|(?:pytorch_)?lightning/.*):_?(?:async_)?save\w*"
    ),
    "compiling": re.compile(
        r"(?:torch/_dynamo/convert_frame|torch/_inductor/(?:compile_fx|async_compile)"
        r"|torch/utils/cpp_extension|triton/compiler/\w+|flashinfer/jit/\w+)\.py:.*"
        r"|(?:triton/runtime/autotuner|torch/_inductor/runtime/triton_heuristics)\.py:_?bench\w*"
    ),
}
_WAITS_FOR_WORK = re.compile(
    r"(?:threading|queue|selectors|subprocess|socket|multiprocessing/\w+|concurrent/futures/\w+)"
    r"\.py:_?(?:wait\w*|try_wait|get|select|poll|recv\w*|join|accept|acquire|__enter__|worker)"
    r"|asyncio/.*:run\w*|zmq/.*:(?:poll|recv\w*)|ray/_private/worker\.py:main_loop"
)
# vLLM polls its queues, in several functions.
_POLLS_FOR_WORK = re.compile(r"vllm/distributed/device_communicators/shm_broadcast\.py:dequeue")
_WAITS_FOR_PROCESS = re.compile(
    r"subprocess\.py:.*|multiprocessing/(?:pool\.py:(?:get|next)|process\.py:join)"
)
_WAITS_FOR_MESSAGE = re.compile(
    r"(?:selectors|socket|queue|multiprocessing/queues|asyncio/\w+|zmq/.*)\.py:.*"
)
_ACCEPTS_REQUESTS = re.compile(r"socket\.py:accept|socketserver\.py:serve_forever|uvicorn/.*")
_READS_INPUT = re.compile(r"input|sys\.stdin\.read\w*")
_DEBUGGER = re.compile(r"(?:pdb\.py|.*/debugger\.py):interaction|.*pydevd\.py:_?do_wait_suspend")

# These match the names that a line calls. Short names such as `gather` also belong to other things,
# so they count only on an object that is named like a communicator or a process group.
_COMMUNICATOR = r"(?i:.*(?:comm|world|mpi|cart|group|\bpg|\bdist|distributed)\w*)"
_CALLS: dict[Activity, re.Pattern[str]] = {
    "collective": re.compile(
        r".*\.((?:[Aa]ll(?:reduce|gather|toall)|[Bb]cast|[Rr]educe_scatter|Gather|Scatter|Reduce"
        r"|Scan|Exscan|[Nn]eighbor_all)\w*|[Bb]arrier|all_(?:sum|max|min|gather|reduce)|sum_scatter"
        r"|_broadcast_coalesced|_verify_params_across_processes|_rebuild_buckets)"
        rf"|{_COMMUNICATOR}\.(gather|scatter|reduce|scan|broadcast|Split|Dup)|.*MPI\.(Finalize|Init)"
        # Waiting for an asynchronous operation. threading's and subprocess's waits have frames.
        r"|(?!os\.).*\.([Ww]ait(?:all|any|some|_tensor)?)"
    ),
    "point-to-point": re.compile(
        r".*\.([SBR]send|Send|Recv|[Ss]endrecv\w*|Probe|Mprobe|recv_like)"
        rf"|{_COMMUNICATOR}\.(s?send|recv|probe)"
    ),
    "gpu-sync": re.compile(
        r".*\.(item|cpu|cuda|to|tolist|numpy|nonzero|synchronize)|((?:mx|mlx\.core)\.eval)"
    ),
    "saving": re.compile(r"(?:mx|mlx\.core)\.(save\w*)|(pickle\.dump)"),
    "idle": re.compile(r"(?:.*\.)?(sleep)"),
}
_SAVING_FUNCTION = re.compile(r"_?(?:save|write)_?(?:checkpoint|ckpt|model|state)\w*|_?save")


def function_name(frame: Frame) -> str:
    """Returns the name without its class, which only some sources and Python versions give."""
    return frame.function.rpartition(".")[2]


def doing(stack: Sequence[Frame], is_running: bool | None) -> Doing:
    """Returns what a thread with this stack is doing. `is_running` is None if that is unknown."""
    if not stack:
        return Doing("unknown")
    names = _names(stack)
    # The outermost operation is the one that the program asked for.
    if found := next(filter(None, map(_TORCH_OPERATION.fullmatch, names)), None):
        activity: Activity = "collective" if found["collective"] else "point-to-point"
        return Doing(activity, found[0].rpartition(":")[2])
    on_line = _called(stack[-1])
    if on_line and on_line.activity in ("collective", "point-to-point"):
        return on_line
    for name in reversed(names):
        if purpose := next((key for key in _PURPOSES if _PURPOSES[key].fullmatch(name)), None):
            return Doing(purpose)
    if _SYNCHRONISES.fullmatch(names[-1]):
        return Doing("gpu-sync", "synchronize")
    # DDP and FSDP reduce the gradients within `backward`, which sleeps until they have.
    if _BACKWARD.fullmatch(names[-1]):
        return Doing("computing") if is_running else Doing("collective", "backward")
    if any(_SAVING_FUNCTION.fullmatch(function_name(frame)) for frame in stack):
        return Doing("saving")
    if _WAITS_FOR_WORK.fullmatch(names[-1]) or any(map(_POLLS_FOR_WORK.fullmatch, names)):
        return Doing("idle")
    if on_line:
        return on_line
    # A line that could not be read may call a collective, which can sleep or spin.
    if stack[-1].calls is None and identify(stack[-1].file).origin == "user":
        return Doing("unknown")
    return Doing("blocked" if is_running is False else "computing")


def _called(frame: Frame) -> Doing | None:
    origin, file = identify(frame.file)
    # The standard library has its own `wait`, `send` and `recv`.
    if origin == "standard":
        return None
    # A traceback also has the frames of mpi4py's own Cython code.
    calls = (frame.function,) if file.endswith(".pyx") else frame.calls or ()
    for activity, pattern in _CALLS.items():
        if found := next(filter(None, map(pattern.fullmatch, calls)), None):
            is_named = activity in ("collective", "point-to-point", "gpu-sync")
            return Doing(activity, found[found.lastindex or 0] if is_named else "", True)
    return None


def waits_for_process(stack: Sequence[Frame]) -> bool:
    """Returns whether an idle thread is waiting for a child process."""
    return any(map(_WAITS_FOR_PROCESS.fullmatch, _names(stack)))


def is_in_debugger(stack: Sequence[Frame]) -> bool:
    """Returns whether the thread is stopped at a breakpoint."""
    return any(map(_DEBUGGER.fullmatch, _names(stack)))


def reads_input(stack: Sequence[Frame]) -> bool:
    """Returns whether the thread is reading standard input."""
    return any(map(_READS_INPUT.fullmatch, (stack[-1].calls or ()) if stack else ()))


def accepts_requests(stack: Sequence[Frame]) -> bool:
    """Returns whether the thread is waiting for a client to connect, or for the user to type."""
    names = _names(stack)
    is_idle = bool(names and _WAITS_FOR_WORK.fullmatch(names[-1]))
    return reads_input(stack) or (is_idle and any(map(_ACCEPTS_REQUESTS.fullmatch, names)))


def waits_for_message(stack: Sequence[Frame]) -> bool:
    """Returns whether the thread is waiting on a queue or a socket, as an idle server may."""
    names = _names(stack)
    return not waits_for_process(stack) and (
        any(map(_WAITS_FOR_MESSAGE.fullmatch, names[-3:]))
        or any(map(_POLLS_FOR_WORK.fullmatch, names))
    )


def _names(stack: Sequence[Frame]) -> list[str]:
    return [f"{identify(frame.file).name}:{function_name(frame)}" for frame in stack]
