"""Reads one rank's dump of PyTorch's Flight Recorder, which lists its latest collectives."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from ....model.stacks import Frame, Stack
from . import plain_pickle
from .plain_pickle import Refused
from .process import clean, is_python_file, storable

#: The default 2,000 entries take about 1 MB.
MAX_BYTES = 32 << 20
MAX_RANKS = 1 << 18

_Name = Annotated[str, Meta(max_length=200)]
_Number = Annotated[int, Meta(ge=-1, le=2**63 - 1)]
_Shapes = list[Annotated[list[_Number], Meta(max_length=64)]]

_RANK_IN_NAME = re.compile(r".*rank[._=-]?(\d+).*|(?:.*\D)?(\d+)(?:\.[a-z]+)*", re.IGNORECASE)
_RANK_IN_PATH = re.compile(r".*rank[._=-]?(\d+).*|.*/(\d+)/[^/]*", re.IGNORECASE)
_OPERATION = re.compile(r"(?:\w+:)?_?(\w*)(?: (\d{1,7})(?:->|<-)(\d{1,7}))?")
# PyTorch has several names for each of these, which ranks may mix.
_FAMILY = re.compile(r"all_to_all|all_gather|reduce_scatter")
# Every rank must pass the same number of elements to these. It may differ for the others.
_EQUAL_INPUTS = re.compile(r"all_?reduce(?:_coalesced)?|broadcast|reduce|gather|all_gather(?!_v).*")
_EQUAL_OUTPUTS = re.compile(r"scatter|reduce_scatter(?!_v).*")


class _Entry(Struct):
    record_id: _Number
    process_group: tuple[_Name, _Name]
    collective_seq_id: _Number
    profiling_name: _Name
    time_created_ns: _Number
    p2p_seq_id: _Number = 0
    input_sizes: _Shapes = []
    output_sizes: _Shapes = []
    input_dtypes: list[_Name] = []
    output_dtypes: list[_Name] = []
    state: _Name = ""
    retired: bool = False
    timeout_ms: _Number = 0
    # These are checked only when they are used, since they are most of a dump.
    frames: Any = ()


class _Group(Struct):
    ranks: str
    desc: _Name = ""


class _Dump(Struct):
    version: _Name
    pg_config: dict[_Name, _Group]
    # The JSON form leaves this out if there are none.
    entries: list[_Entry] = []


class _Frame(Struct):
    name: str
    filename: str
    line: _Number


class Group(NamedTuple):
    """A process group. Its `pg_id` is not used, since that is local to each process."""

    name: str
    is_default: bool
    #: Gloo's dumps do not list them.
    ranks: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Call:
    """A collective, send or receive of one rank."""

    group: Group
    #: How many collectives, and how many sends and receives, the group had counted with this call.
    sequence: int
    transfer_sequence: int
    operation: str
    #: The number of elements and their types, if all the ranks must pass the same.
    size: tuple[int, str] | None
    #: The global rank at the other end of a send or receive.
    peer: int | None
    #: Gloo also counts a collective that failed as finished. Only NCCL says that one succeeded.
    is_finished: bool
    has_succeeded: bool
    #: Whether the GPU began it. NCCL records this only with TORCH_NCCL_ENABLE_TIMING.
    has_started: bool
    #: In seconds, on the rank's own clock.
    time: float
    timeout: float
    frames: Any

    @property
    def batch(self) -> tuple[Group, int, int]:
        """Equal for the operations that were coalesced into one."""
        return self.group, self.sequence, self.transfer_sequence

    @property
    def stack(self) -> Stack:
        try:
            frames = msgspec.convert(self.frames, Annotated[list[_Frame], Meta(max_length=2000)])
        except msgspec.ValidationError:
            return ()
        python = (frame for frame in reversed(frames) if is_python_file(frame.filename))
        return storable(Frame(frame.filename, frame.name, frame.line) for frame in python)


@dataclass(eq=False)
class RankDump:
    file: str
    #: From the file's name. A dump does not say which rank wrote it.
    rank: int | None
    calls: list[Call]
    #: Whether it begins with the rank's first collective. The buffer keeps only the latest.
    is_whole: bool
    #: The highest rank of any process group that it lists, plus one.
    min_world_size: int


def read(name: str, data: bytes) -> RankDump:
    """Returns the dump in a pickle or in UTF-8 JSON, or raises `Refused`."""
    try:
        if plain_pickle.START.match(data):
            dump = msgspec.convert(plain_pickle.load(data), _Dump)
        else:
            dump = msgspec.json.decode(data, type=_Dump)
        groups = {key: _ranks(group.ranks) for key, group in dump.pg_config.items()}
    except msgspec.ValidationError as error:
        raise Refused(
            f"it is not a Flight Recorder dump of PyTorch 2.4 or later ({clean(str(error))})"
        ) from None
    except RecursionError:
        raise Refused("it is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError):
        raise Refused("it is truncated or damaged") from None
    min_world_size = max((ranks[-1] + 1 for ranks in groups.values() if ranks), default=0)
    return RankDump(
        name,
        # A rank is in every group that it lists, so a higher number is a pid or the like.
        _rank_of(name, min_world_size or MAX_RANKS),
        list(_calls(dump.entries, groups))[::-1],
        is_whole=bool(dump.entries) and dump.entries[0].record_id == 0,
        min_world_size=min_world_size,
    )


def _ranks(text: str) -> tuple[int, ...]:
    ranks = msgspec.json.decode(text, type=list[Annotated[int, Meta(ge=0, lt=MAX_RANKS)]])
    return tuple(sorted(ranks))


def _rank_of(name: str, limit: int) -> int | None:
    found = _RANK_IN_NAME.fullmatch(PurePath(name).name) or _RANK_IN_PATH.fullmatch(name)
    rank = int(found[1] or found[2]) if found else limit
    return rank if rank < limit else None


def _calls(entries: list[_Entry], members: dict[str, tuple[int, ...]]) -> Iterator[Call]:
    """Yields the calls, the latest first."""
    groups: dict[tuple[str, str], Group] = {}
    # Coalesced operations share their numbers, and only the entry that ends them has a state.
    last_of_batch: dict[object, _Entry] = {}
    succeeded_later: set[str] = set()
    for entry in reversed(entries):
        name, description = entry.process_group
        if not (group := groups.get(entry.process_group)):
            group = Group(clean(name), description == "default_pg", members.get(name, ()))
            groups[entry.process_group] = group
        found = _OPERATION.match(entry.profiling_name)
        assert found  # Every part of the pattern is optional.
        operation, is_transfer = found[1], found[1] in ("send", "recv")
        key = name, entry.collective_seq_id, entry.p2p_seq_id
        if operation.startswith(("coalesced", "ALLGATHER_coalesced", "REDUCE_SCATTER_coalesced")):
            last_of_batch[key] = entry
            continue
        last = last_of_batch.get(key, entry)
        # A group's collectives run in order.
        if last.state == "completed" and not is_transfer:
            succeeded_later.add(name)
        has_succeeded = last.state == "completed" or (name in succeeded_later and not is_transfer)
        peer = int(found[3]) if is_transfer and found[3] else None
        if is_transfer and (peer is None or peer >= len(group.ranks) > 0):
            continue
        family = _FAMILY.match(operation)
        # NCCL retires an operation without completing it only if it failed.
        is_gloo = entry.profiling_name.startswith("gloo")
        yield Call(
            group=group,
            sequence=entry.collective_seq_id,
            transfer_sequence=entry.p2p_seq_id,
            operation=family[0] if family else operation.replace("all_reduce_barrier", "barrier"),
            size=_size(operation, entry) if last is entry else None,
            peer=group.ranks[peer] if peer is not None and group.ranks else peer,
            is_finished=has_succeeded or (is_gloo and last.retired),
            has_succeeded=has_succeeded,
            has_started=has_succeeded or last.state == "started",
            time=entry.time_created_ns / 1e9,
            timeout=entry.timeout_ms / 1e3,
            frames=entry.frames,
        )


def _size(operation: str, entry: _Entry) -> tuple[int, str] | None:
    if _EQUAL_INPUTS.fullmatch(operation):
        shapes, dtypes = entry.input_sizes, entry.input_dtypes
    elif _EQUAL_OUTPUTS.fullmatch(operation):
        shapes, dtypes = entry.output_sizes, entry.output_dtypes
    else:
        return None
    names = re.findall(r"\w+", " ".join(dict.fromkeys(dtypes)))
    return sum(map(math.prod, shapes)), "/".join(names[:3])
