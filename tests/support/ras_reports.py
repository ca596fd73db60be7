"""Writes the RAS reports of a job with one communicator, in the form of each NCCL version.

They are model-written, after NCCL's `src/ras/client_support.cc`.
"""

import json
from collections import defaultdict
from typing import NamedTuple

VERSIONS = ("2.24.3", "2.26.2", "2.30.7")
ERRORS = {2: "System error", 6: "Remote process error", 7: "NCCL operation in progress"}


class Rank(NamedTuple):
    address: str
    pid: int
    count: int = 9
    #: running, finalize, nocomm, unresponsive or dead.
    state: str = "running"
    error: int = 0

    @property
    def is_present(self):
        return self.state in ("running", "finalize")


def report(version, *ranks):
    return _as_json(ranks) if version >= "2.28.7" else _as_text(version, ranks)


def _as_json(ranks):
    def described(number, rank, **fields):
        devices = {"cuda_dev": 0, "nvml_dev": 0}
        return {"rank": number, "host": rank.address, "pid": rank.pid, **devices, **fields}

    present, missing = [], []
    for number, rank in enumerate(ranks):
        if rank.is_present:
            status = {"init_state": 0, "async_error": rank.error, "abort_flag": False}
            status |= {"finalize_called": rank.state == "finalize", "destroy_flag": False}
            counts = dict.fromkeys(("Broadcast", "Reduce", "AllGather", "ReduceScatter"), 0)
            counts["AllReduce"] = rank.count
            present.append(described(number, rank, status=status, collective_counts=counts))
        else:
            status = {
                "unresponsive": rank.state != "nocomm",
                "considered_dead": rank.state == "dead",
            }
            missing.append(described(number, rank, status=status))
    communicator = {"hash": "0x1f", "size": len(ranks), "ranks": present, "missing_ranks": missing}
    whole = {
        "nccl_version": "2.30.7",
        "communicators": [communicator],
        "ras": {"timeouts_count": 0},
    }
    return json.dumps(whole, indent=2)


def _as_text(version, ranks):
    size, header = len(ranks), "#0-0 (000000000000001f)"
    status = "FINALIZE" if any(rank.state == "finalize" for rank in ranks) else "RUNNING"
    lines = [f"NCCL version {version} compiled with CUDA 12.8", "", "Communicators... (0.00s)"]
    lines += [
        "=============",
        "",
        f"{0:5}  {1:8}  {2:8}  {'1-2':>8}  {size:8}  {size:8}  {status:>8}      OK",
    ]
    lines += ["", "Errors", "======", "", *_missing(version, ranks, header)]
    present = [(number, rank) for number, rank in enumerate(ranks) if rank.is_present]
    if failed := [(number, rank) for number, rank in present if rank.error not in (0, 7)]:
        lines += [f"{header} ERROR", f"  Asynchronous error on {len(failed)} rank"]
        lines += [*_groups(failed, lambda rank: f"reported {ERRORS[rank.error]}", 2 * size), ""]
    lines += ["Warnings", "========", ""]
    mismatches = []
    for number, rank in enumerate(ranks):
        if rank.state == "nocomm":
            mismatches += ["  Communicator ranks have different status"]
            mismatches += [_rank_line(number, rank, "has status NOCOMM ")]
    if len({rank.count for _, rank in present}) > 1:
        kind = "AllReduce" if version >= "2.26" else "collective"
        mismatches += [f"  Communicator ranks have different {kind} operation counts"]
        mismatches += _groups(present, _launched, size)
    return "\n".join([*lines, *([f"{header} MISMATCH", *mismatches, ""] if mismatches else []), ""])


def _missing(version, ranks, header):
    for state, kind, summary in (
        ("unresponsive", "INCOMPLETE", "Missing communicator data from {} job process"),
        ("dead", "DEAD", "{} job process is considered dead (unreachable via the RAS network)"),
    ):
        if lost := [rank for rank in ranks if rank.state == state]:
            yield from (kind, f"  {summary.format(len(lost))}")
            yield from (f"  Process {r.pid} on node {r.address} managing GPU 0" for r in lost)
            yield ""
    if lost := [(n, r) for n, r in enumerate(ranks) if r.state in ("unresponsive", "dead")]:
        yield from (f"{header} INCOMPLETE", f"  Missing communicator data from {len(lost)} rank")
        if version >= "2.26":
            yield from (_rank_line(number, rank) for number, rank in lost)
        else:
            yield f"  The missing rank{'s' * (len(lost) > 1)}: {','.join(str(n) for n, _ in lost)}"
        yield ""


def _launched(rank):
    what = f"launched up to operation {rank.count}" if rank.count else "not launched any operations"
    return f"has {what}"


def _groups(ranks, describe, size):
    groups = defaultdict(list)
    for number, rank in ranks:
        groups[describe(rank)].append((number, rank))
    for text, members in sorted(groups.items(), key=lambda group: -len(group[1])):
        if len(members) == 1:
            yield _rank_line(*members[0], f"{text} ")
            continue
        yield f"  {len(members)} ranks {text.replace('has', 'have')}"
        yield from (_rank_line(*member) for member in members if 2 * len(members) < size)


def _rank_line(number, rank, text=""):
    return f"  Rank {number} {text}-- GPU 0 managed by process {rank.pid} on node {rank.address}"
