"""Picks the ranks out of the processes whose stacks were read, and says where each rank is."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ....checks.stacks.activities import function_name
from ....checks.stacks.comparison import Position, RankPosition
from ....checks.stacks.files import identify
from ....checks.stacks.locations import locate, own_frames
from ....grouping import grouped
from ..causes import MAX_PROGRESS_AFTER_FAILURE
from ..events import Event, Fatality, File, Log
from ..formats.process import Ending, ProcessStacks, storable
from ..locations import Locator
from ..signatures import context, secondary

#: torchrun reports a failure within this many lines of signalling the remaining ranks.
MAX_LINES_TO_FAILURE = 200

# These match "file:function" of a frame that is not inherited from a parent.
_LAUNCHER = re.compile(
    r"torch/distributed/(?:launcher/api\.py:launch_agent|elastic/agent/.*)"
    r"|torch/multiprocessing/spawn\.py:(?:join|start_processes)"
    r"|(?:deepspeed/launcher|accelerate/commands)/.*|mlx/.*(?:launch|distributed_run)\.py:.*"
    r"|vllm/(?:entrypoints/(?:cli|openai)/.*|v1/executor/multiproc_executor\.py:collective_rpc)"
)
_HELPER = re.compile(
    r"torch/utils/data/_utils/worker\.py:_worker_loop|torch/_inductor/compile_worker/.*"
    r"|multiprocessing/(?:resource_tracker\.py:main|managers\.py:_run_server|pool\.py:worker)"
    r"|concurrent/futures/process\.py:_process_worker"
)
# A timeout shows where a rank waited. A closed connection may be met later, somewhere else.
_PREFERENCE: list[Ending] = ["timeout", "dump", "watchdog", "interrupt", "closed"]


class Seen(NamedTuple):
    """One stack of one process."""

    file: File
    process: ProcessStacks
    rank: int | None
    host: str | None

    def has_frame(self, pattern: re.Pattern[str]) -> bool:
        frames = own_frames(self.process.main)
        names = (f"{identify(frame.file).name}:{function_name(frame)}" for frame in frames)
        return any(map(pattern.fullmatch, names))


class Rank(NamedTuple):
    seen: Seen
    position: RankPosition
    #: Whether two dumps show it in the same place.
    is_unchanged: bool


def find_ranks(log: Log, locator: Locator) -> list[Rank]:
    everything = [each for each in _all_seen(log, locator) if not each.has_frame(_LAUNCHER)]
    parents = {(each.file, each.host, each.process.pid) for each in everything if each.process.pid}
    children: dict[object, list[Seen]] = {}
    candidates = []
    for each in everything:
        parent = each.file, each.host, each.process.parent
        is_child = parent in parents and not locate(each.process.main).may_wait
        if is_child or each.has_frame(_HELPER):
            children.setdefault(parent if each.process.parent else each.file, []).append(each)
        else:
            candidates.append(each)
    # A number in a file's name says nothing about each of several processes in that file.
    pids = grouped(((each.file, each.rank), each.process.pid) for each in candidates)
    candidates = [
        each._replace(rank=None) if len(set(pids[each.file, each.rank]) - {None}) > 1 else each
        for each in candidates
    ]
    # Dumps with no rank cannot be matched with tracebacks, which may be of the same processes.
    dumps = [each for each in candidates if each.process.ending == "dump"]
    if any(each.rank is None for each in dumps) and len(set(map(_identity, dumps))) > 1:
        candidates = dumps
    ranks = []
    for history in grouped((_identity(each), each) for each in candidates).values():
        # The first traceback is that of the first attempt, and the last dump is the latest.
        ending = min((each.process.ending for each in history), key=_PREFERENCE.index)
        best = [each for each in history if each.process.ending == ending]
        latest = best[-2:] if ending == "dump" else best[:1]
        seen = latest[-1]
        own = children.get((seen.file, seen.host, seen.process.pid), [])
        if len(pids[seen.file, seen.rank] if seen.rank is not None else ()) == 1:
            own = own or children.get(seen.file, [])
        ranks.append(_rank(seen, latest, own))
    return _without_repeats(ranks)


def _without_repeats(ranks: list[Rank]) -> list[Rank]:
    """Takes a pid that is at the same place in several files to be one process, dumped again."""

    def key(rank: Rank) -> object:
        at = rank.position
        is_unnumbered = at.rank is None and at.main.pid
        return (at.host, at.main.pid, at.main.location) if is_unnumbered else id(rank)

    copies = grouped((key(rank), rank) for rank in ranks).values()
    return [same[-1]._replace(is_unchanged=True) if same[1:] else same[0] for same in copies]


def _all_seen(log: Log, locator: Locator) -> Iterator[Seen]:
    for file in log.files:
        last_steps = sorted(file.work_lines)[: -MAX_PROGRESS_AFTER_FAILURE or None]
        for process in file.processes:
            # The job went on after this. A py-spy dump may have been pasted anywhere.
            if not process.is_from_py_spy and last_steps and last_steps[-1] > process.line:
                continue
            event = Event(
                secondary.TRACEBACK, file, process.line, Fatality.FATAL, process.facts, {}
            )
            host, label = locator.process(event)
            rank = int(label[5:]) if label and label.startswith("rank ") else None
            yield Seen(file, process, rank, host)


def _identity(seen: Seen) -> object:
    process = seen.process
    if seen.rank is not None:
        return seen.rank
    if process.pid:
        # Containers on different hosts often give their ranks the same pid.
        return seen.host or seen.file, process.pid
    return seen.file, process.thread_id or process.line


def _rank(seen: Seen, latest: list[Seen], children: list[Seen]) -> Rank:
    positions = [_position(each.process) for each in latest]
    # A loop that never ends moves between the lines of one function.
    places = {
        (at.operation, at.chain if at.may_wait else (at.chain[:-1], at.chain[-1][:2]))
        for at in (position.location for position in positions)
    }
    main = positions[-1]._replace(is_working=len(places) > 1)
    workers = {each.process.pid: _position(each.process) for each in children}
    position = RankPosition(seen.rank, seen.host, main, list(workers.values()))
    return Rank(seen, position, len(latest) > 1 and len(places) == 1)


def _position(process: ProcessStacks) -> Position:
    stack = process.main
    location = locate(stack, process.is_running)
    if location.activity == "idle":
        # Under Ray, the main thread only waits while another does the work.
        stack = next((each for each in process.threads if locate(each).may_wait), stack)
    stack = storable(stack)
    location = locate(stack, process.is_running)
    if process.ending not in ("dump", "interrupt") and not location.communicates:
        # The error itself shows that it was waiting.
        location = replace(location, activity="collective", operation="wait")
    return Position(process.pid, stack, location)


def missing_ranks(log: Log, locator: Locator, ranks: list[Rank]) -> list[int]:
    """Returns the ranks that the logs show to exist, but that have no stack."""
    numbers = {rank.position.rank for rank in ranks}
    if None in numbers:
        return []
    known = [*filter(None, numbers), *locator.known_ranks]
    peers = (int(event.facts["peers"]) for event in log.matching(context.GLOO_PEERS))
    size = max(_ranks_under_torchrun(log), *(rank + 1 for rank in (0, *known, *peers)))
    # The size is capped because a log can claim any.
    return [rank for rank in range(min(size, len(ranks) + 4096)) if rank not in numbers]


def _ranks_under_torchrun(log: Log) -> int:
    """Returns how many ranks torchrun had at least: one that failed, and those that it stopped."""
    failures = {event.file: event.line for event in log.matching(secondary.TORCHRUN_FAILED)[::-1]}
    stopped = {
        event.facts["pid"]
        for event in log.matching(context.TORCHRUN_STOPS_RANK)
        if 0 < failures.get(event.file, 0) - event.line < MAX_LINES_TO_FAILURE
    }
    return len(stopped) + 1
