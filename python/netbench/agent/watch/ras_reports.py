"""Parses NCCL's RAS reports: JSON from 2.28.7, and text from 2.24.

NCCL writes both in `src/ras/client_support.cc`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...protocol.messages.roll_call import RasFault, RasMismatch, RasRank, RasReport, RasState

# The values of ncclResult_t, as the text report words them.
ERRORS = {
    1: "Unhandled CUDA error",
    2: "System error",
    3: "Internal error",
    4: "Invalid argument",
    5: "Invalid usage",
    6: "Remote process error",
}
OTHER_ERROR = "Unexpected error"
SUCCESS, IN_PROGRESS = 0, 7

# A row of the table of communicators: the group's number, its size and its status.
_GROUP = re.compile(r"^ *(\d+) +\d+ +\d+ +[\d-]+ +(\d+) +\d+ +([A-Z]+) +\S+ *$", re.MULTILINE)
_BLOCK = re.compile(r"^(?:#(\d+)-\d+ \(\w+\) )?([A-Z]+)\n((?:\n?  .*\n)+)", re.MULTILINE)
_RANK = re.compile(r"  Rank (\d+) (?:.* by process (\d+) on node (\S+))?")
_PROCESS = re.compile(r"  Process (\d+) on node (\S+)")
_RANK_NUMBERS = re.compile(r"  The missing ranks?: ([\d,]+)")
_COUNT = re.compile(r"launched (?:up to operation (\d+)|any operations)")
_ERROR = re.compile(rf"reported ({'|'.join((*ERRORS.values(), OTHER_ERROR))})")


def parse(report: str) -> RasReport | None:
    """Returns what a report says, or None if it is cut short or is not a report."""
    if not report.lstrip().startswith("{"):
        # This heading is printed even if there are no warnings.
        return _from_text(report) if "\nWarnings\n" in report else None
    try:
        return _from_json(json.loads(report)["communicators"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _from_json(communicators: Sequence[Mapping[str, Any]]) -> RasReport:
    report = RasReport(faults=[], mismatches=[], launched=0)
    for communicator in communicators:
        size, ranks = int(communicator["size"]), communicator["ranks"]
        report["faults"] += _json_faults(communicator, size)
        for operation in ranks[0]["collective_counts"] if ranks else ():
            counts = [int(rank["collective_counts"][operation]) for rank in ranks]
            lowest, highest = min(counts), max(counts)
            report["launched"] += sum(counts)
            if lowest < highest:
                behind = [_json_rank(r, size) for r, n in zip(ranks, counts) if n == lowest]
                report["mismatches"].append(
                    RasMismatch(behind=behind, lowest=lowest, highest=highest)
                )
    return report


def _json_faults(communicator: Mapping[str, Any], size: int) -> Iterator[RasFault]:
    statuses = [rank["status"] for rank in communicator["ranks"]]
    for rank, status in zip(communicator["ranks"], statuses):
        for code in {status["init_state"], status["async_error"]} - {SUCCESS, IN_PROGRESS}:
            error = ERRORS.get(code, OTHER_ERROR)
            yield RasFault(state="error", rank=_json_rank(rank, size), error=error)
    # The ranks that destroy a communicator first may exit while the others are still at it.
    if statuses and all(status["finalize_called"] or status["destroy_flag"] for status in statuses):
        return
    for rank in communicator["missing_ranks"]:
        # With neither flag, the process answered but has not yet, or no longer, this communicator.
        if rank["status"]["considered_dead"]:
            yield RasFault(state="dead", rank=_json_rank(rank, size), error=None)
        elif rank["status"]["unresponsive"]:
            yield RasFault(state="unresponsive", rank=_json_rank(rank, size), error=None)


def _json_rank(rank: Mapping[str, Any], size: int) -> RasRank:
    is_known = rank["pid"] > 0
    return RasRank(
        rank=int(rank["rank"]),
        size=size,
        address=str(rank["host"]) if is_known else None,
        pid=int(rank["pid"]) if is_known else None,
    )


def _from_text(text: str) -> RasReport:
    groups = {number: (int(size), status) for number, size, status in _GROUP.findall(text)}
    report = RasReport(faults=[], mismatches=[], launched=0)
    processes: dict[tuple[str | None, int | None], RasState] = {}
    missing: list[RasRank] = []
    for group, kind, details in _BLOCK.findall(text):
        size, status = groups.get(group, (None, ""))
        lines = details.splitlines()
        if kind == "MISMATCH":
            _add_mismatches(report, details, size)
        elif kind == "ERROR":
            report["faults"] += _text_errors(lines, size)
        elif kind == "INCOMPLETE" and group and status != "FINALIZE":
            missing += _text_ranks(lines, size)
        elif kind in ("INCOMPLETE", "DEAD") and not group:
            state: RasState = "dead" if kind == "DEAD" else "unresponsive"
            for pid, node in _PROCESS.findall(details) or [("", None)]:
                processes[node, int(pid) if pid else None] = state
    # A process that destroyed its communicators and exited is listed too, but is not missed.
    is_ending = "No communicator data" in text or (groups and not missing and "FINALIZE" in text)
    report["faults"] += [] if is_ending else _join(processes, missing)
    return report


def _text_ranks(lines: Iterable[str], size: int | None) -> Iterator[RasRank]:
    for line in lines:
        if found := _RANK.match(line):
            pid = int(found[2]) if found[2] else None
            yield RasRank(rank=int(found[1]), size=size, address=found[3], pid=pid)
        elif found := _RANK_NUMBERS.match(line):
            for number in filter(None, found[1].split(",")):
                yield RasRank(rank=int(number), size=size, address=None, pid=None)


def _join(
    processes: Mapping[tuple[str | None, int | None], RasState], missing: Sequence[RasRank]
) -> Iterator[RasFault]:
    """Matches the job's unreachable processes with the ranks that its communicators miss."""
    # Before 2.26 a missing rank has only its number, which is matched if there is one process.
    sole = next(iter(processes)) if len(processes) == 1 else (None, None)
    unmatched = dict(processes)
    for rank in missing:
        address, pid = (rank["address"], rank["pid"]) if rank["pid"] else sole
        if pid or len(processes) < 2:
            unmatched.pop((address, pid), None)
            known = RasRank(rank=rank["rank"], size=rank["size"], address=address, pid=pid)
            state = processes.get((address, pid), "unresponsive")
            yield RasFault(state=state, rank=known, error=None)
    for (address, pid), state in unmatched.items():
        unnumbered = RasRank(rank=None, size=None, address=address, pid=pid)
        yield RasFault(state=state, rank=unnumbered, error=None)


def _text_errors(lines: Sequence[str], size: int | None) -> Iterator[RasFault]:
    error = None
    for line in lines:
        # An error is named on a rank's own line, or on the line that opens its group.
        if "reported" in line:
            error = found[1] if (found := _ERROR.search(line)) else None
        for rank in _text_ranks([line], size) if error else ():
            yield RasFault(state="error", rank=rank, error=error)


def _add_mismatches(report: RasReport, details: str, size: int | None) -> None:
    for section in details.split("  Communicator ranks have different ")[1:]:
        ranks_by_count: dict[int, list[RasRank]] = {}
        ranks: list[RasRank] = []
        for line in section.splitlines():
            if count := _COUNT.search(line):
                ranks = ranks_by_count.setdefault(int(count[1] or 0), [])
            ranks += _text_ranks([line], size)
        # A section about different statuses has no counts.
        if len(ranks_by_count) > 1:
            lowest, highest = min(ranks_by_count), max(ranks_by_count)
            report["launched"] += sum(ranks_by_count)
            report["mismatches"].append(
                RasMismatch(behind=ranks_by_count[lowest], lowest=lowest, highest=highest)
            )
