"""Reads a job's files, each as a log or as a Flight Recorder dump, according to its content."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from ... import textfile, units
from ...errors import UsageError
from ...grouping import grouped
from . import stack_reader
from .events import Log
from .formats import flight_recorder, plain_pickle
from .formats.flight_recorder import RankDump
from .formats.plain_pickle import Refused
from .scanner import Scanner

# PyTorch appends the rank to any prefix, as in `job.61904.trace0`.
_DUMP_NAME = re.compile(r".+(?:\.(?:json|pkl|pickle|dump|trace|bin)|\d)(?:\.gz)?", re.IGNORECASE)
_PICKLED_DUMP_NAME = re.compile(r".*(?:trace|rank|dump|fr)[._-]?\d+\.(?:pkl|pickle)", re.IGNORECASE)
_NOT_TEXT = re.compile("[\N{REPLACEMENT CHARACTER}\x01-\x06\x0e-\x1a]")
_ARCHIVE = re.compile(rb"PK\x03\x04|\x7fELF|(?s:.{257})ustar")


def is_dump(path: Path) -> bool:
    """Returns whether a file in a job's directory is a dump, and not its configuration or data."""
    if not _DUMP_NAME.fullmatch(path.name):
        return False
    try:
        start = next(textfile.Bundle("dump", flight_recorder.MAX_BYTES).read(path), b"")
    except UsageError:
        return bool(_PICKLED_DUMP_NAME.fullmatch(path.name))
    if plain_pickle.START.match(start):
        has_keys = b"pg_config" in start or b"collective_seq_id" in start
        return has_keys or bool(_PICKLED_DUMP_NAME.fullmatch(path.name))
    return stack_reader.is_dump_json("".join(textfile.decode([start])))


def read(paths: Iterable[Path]) -> Log:
    bundle, scanner = textfile.Bundle("log", textfile.LARGE_FILE_LIMIT), Scanner()
    dumps = []
    for path in paths:
        name, rest = textfile.one_line(str(path)), bundle.read(path)
        first = next(rest, b"")
        chunks, start = chain([first], rest), "".join(textfile.decode([first[:4096]]))
        try:
            if plain_pickle.START.match(first) or first == b"\x80":
                dumps.append(flight_recorder.read(name, _whole_dump(chunks)))
            elif stack_reader.is_recorder_json(start):
                text = "".join(textfile.decode([_whole_dump(chunks)]))
                dumps.append(flight_recorder.read(name, text.encode(errors="replace")))
            elif _ARCHIVE.match(first) or len(_NOT_TEXT.findall(start)) > len(start) / 3:
                raise UsageError(
                    f"The log {name} is not text. Unpack it first: only gzip is supported."
                )
            else:
                scanner.read(name, textfile.decode(chunks))
        except Refused as reason:
            raise UsageError(f"Cannot read the dump {name}: {reason}.") from None
    _refuse_truncated_stacks(scanner.log)
    scanner.log.dumps = _one_for_each_rank(dumps)
    return scanner.log


def _refuse_truncated_stacks(log: Log) -> None:
    """A py-spy dump has no end mark, and one that lacks its outer frames seems to be elsewhere."""
    dumps = [(file, each) for file in log.files for each in file.processes if each.is_from_py_spy]
    stacks = {process.main for _, process in dumps}
    depths = {len(stack) for stack in stacks if stack[0].function != "<module>"}
    inner_parts = {stack[-depth:] for stack in stacks for depth in depths if depth < len(stack)}
    for file, process in dumps:
        if process.main[0].function != "<module>" and process.main in inner_parts:
            raise UsageError(
                f"Cannot read the dump {file.name}: the stack that ends at line {process.line} is "
                "truncated. It lacks the outer frames that another rank's has."
            )


def _whole_dump(chunks: Iterator[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > flight_recorder.MAX_BYTES:
            raise Refused(f"it is over the limit of {units.size(flight_recorder.MAX_BYTES)}")
    return bytes(data)


def _one_for_each_rank(dumps: list[RankDump]) -> list[RankDump]:
    if dumps and not any(dump.calls for dump in dumps):
        raise UsageError(
            f"The Flight Recorder dump {dumps[0].file} lists no collective. Set "
            "TORCH_FR_BUFFER_SIZE=2000 (before PyTorch 2.8, TORCH_NCCL_TRACE_BUFFER_SIZE) and run "
            "the job again."
        )
    by_rank = grouped((dump.rank, dump) for dump in dumps)
    if None in by_rank and dumps[1:]:
        raise UsageError(
            f"A Flight Recorder dump does not say which rank wrote it, so the name of "
            f"{by_rank[None][0].file} must end with its rank, as in trace_0."
        )
    for rank, copies in by_rank.items():
        # Two dumps of one process have a call in common.
        first, *others = ({call.time for call in dump.calls} for dump in copies)
        if any(first and times and first.isdisjoint(times) for times in others):
            raise UsageError(
                f"{copies[0].file} and {copies[-1].file} are different Flight Recorder dumps of "
                f"rank {rank}, going by their names. Pass the dumps of one run."
            )
    return [max(copies, key=_usefulness) for copies in by_rank.values()]


def _usefulness(dump: RankDump) -> tuple[float, bool]:
    """Ranks a later dump higher, and then a pickle, since the JSON form has no stacks."""
    return (dump.calls[-1].time, bool(dump.calls[-1].frames)) if dump.calls else (0, False)
