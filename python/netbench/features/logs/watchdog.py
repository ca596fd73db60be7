"""Decides from the reports of PyTorch's NCCL watchdog why a collective timed out.

The cause may be a bug in the program, a problem within one host, or the network.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...checks.findings.fixes import command, in_job, netbench
from ...grouping import grouped
from ...model.run import Command
from . import kinds
from .events import Event, Log
from .signatures import context, secondary
from .signatures.program import MISMATCH_FIX
from .signatures.signature import ALL_HOSTS, BLAMED_HOST, DOCTOR, KERNEL_LOG, Blame, Signature

# Ranks may legitimately be in different point-to-point operations.
_POINT_TO_POINT = re.compile("SEND|RECV|COALESCED")
# Ranks may legitimately pass different sizes to these collectives.
_UNEVEN_SIZES = re.compile("ALLTOALL|^GATHER|^SCATTER")
SOAK_ADVICE = "test the links under load for as long as the job had run."
SOAK = netbench("verify", [ALL_HOSTS], "--duration", "30m")
DUMP_STACK = in_job(command(BLAMED_HOST, "py-spy", "dump", "--pid", "PID"))


class Verdict(NamedTuple):
    signature: Signature
    #: The evidence. The event of the rank or host at fault, if there is one, comes first.
    events: Sequence[Event]


def find_program_bug(log: Log) -> Verdict | None:
    """Returns a verdict if a rank stopped running collectives or ran a different one."""
    return next(_divergences(log), None) or next(_mismatches(log), None)


def timed_out_sequences(log: Log) -> dict[int, set[int]]:
    """Returns the sequence numbers of the operations that timed out, by global rank."""
    reports = grouped(
        (int(event.facts["rank"]), int(event.facts["sequence"]))
        for event in log.matching(context.TIMED_OUT_WORK)
        if {"rank", "sequence"} <= event.facts.keys()
    )
    return {rank: set(sequences) for rank, sequences in reports.items()}


def _process_group(event: Event) -> str:
    """Returns the GUID of the event's process group. Each group counts its own collectives."""
    return event.facts.get("group", "").rpartition("GUID")[2].strip()


def _rank(event: Event) -> str:
    return event.facts.get("rank") or event.facts.get("group_rank", "")


def _first_reports(log: Log, signature: Signature) -> list[Event]:
    """Returns each rank's first report in each group, since a restarted job counts from 0 again."""
    by_rank = grouped(
        ((_process_group(event), _rank(event)), event)
        for event in log.matching(signature)
        if _rank(event)
    )
    return [reports[0] for reports in by_rank.values()]


def _counts_by_group(log: Log) -> list[list[Event]]:
    """Returns the ranks' reports of collectives enqueued and completed, for each process group."""
    reports = _first_reports(log, context.WORK_COUNTS)
    return list(grouped((_process_group(report), report) for report in reports).values())


def _enqueued(report: Event) -> int:
    return int(report.facts["enqueued"])


def _divergences(log: Log) -> Iterator[Verdict]:
    """Yields a verdict for each group in which a rank is behind and has no collective pending."""
    for reports in _counts_by_group(log):
        ahead = max(reports, key=_enqueued)
        idle = [
            report
            for report in reports
            if int(report.facts["completed"]) == _enqueued(report) < _enqueued(ahead)
        ]
        if idle:
            behind = min(idle, key=lambda report: int(_rank(report)))
            others = f" {len(idle)} ranks stopped in all." if len(idle) > 1 else ""
            signature = Signature(
                (),
                kinds.rank_divergence,
                f"{{process}} stopped running collectives: it completed {max(0, _enqueued(behind))}"
                f" and enqueued no more, while rank {_rank(ahead)} enqueued {_enqueued(ahead)}."
                f"{others}",
                f"Find out what rank {_rank(behind)} does differently: fewer batches, code that "
                "only it runs (logging, evaluation, a checkpoint), or an exception. To see its "
                "stack, use py-spy on its host, with its process ID as PID.",
                commands=(DUMP_STACK,),
                rules_out_network=True,
            )
            yield Verdict(signature, [behind, ahead])


def _mismatches(log: Log) -> Iterator[Verdict]:
    """Yields a verdict for each sequence number at which ranks ran different collectives."""
    groups = {
        _rank(event): _process_group(event) for event in reversed(log.matching(context.WORK_COUNTS))
    }
    timeouts = [
        event
        for event in _first_reports(log, context.TIMED_OUT_WORK)
        if "sequence" in event.facts and not _POINT_TO_POINT.search(event.facts["operation"])
        # A group rank that differs from the global rank means a subgroup, which has to be known.
        if _rank(event) in groups or event.facts.get("group_rank") == _rank(event)
    ]
    by_sequence = grouped(
        ((groups.get(_rank(event)), event.facts["sequence"]), event) for event in timeouts
    )
    for (group, sequence), events in by_sequence.items():
        variants = sorted(grouped((_operation(event), event) for event in events).values(), key=len)
        if len(variants) > 1:
            minority, majority = variants[0][0], variants[-1][0]
            signature = Signature(
                (),
                kinds.collective_mismatch,
                f"At collective number {sequence}, {{process}} ran {_operation(minority)} but rank "
                f"{_rank(majority)} ran {_operation(majority)}.",
                MISMATCH_FIX,
                certainty="proved" if group else "suspected",
                rules_out_network=bool(group),
            )
            yield Verdict(signature, [minority, majority])


def _operation(event: Event) -> str:
    """Describes the collective, with its size if that has to be equal on all ranks."""
    name, size = event.facts["operation"], event.facts.get("size")
    return f"{name} of {size} elements" if size and not _UNEVEN_SIZES.search(name) else name


def explain_timeout(log: Log, first_timeout: Event) -> Verdict:
    """Returns the likeliest reason for a timeout that `find_program_bug` cannot explain."""
    largest_group = max(_counts_by_group(log), key=len, default=[])
    timeouts = _first_reports(log, context.TIMED_OUT_WORK)
    is_first_collective = timeouts and all(
        event.facts.get("sequence") in ("0", "1") for event in timeouts
    )
    p2p, placements = log.matching(context.VIA_P2P), log.matching(context.RANK_PLACEMENT)
    hosts = {event.host for event in [*p2p, *log.matching(context.NCCL_INTERFACES), *placements]}
    is_single_host = p2p and len(hosts) <= 1 and not log.matching(context.VIA_NET)
    if is_first_collective and is_single_host:
        signature = Signature(
            (),
            kinds.gpu_direct_broken,
            "The first collective hung between the GPUs of {host}, which use peer-to-peer (P2P) "
            "transfers. PCIe ACS or the IOMMU can cause this.",
            "Confirm it with NCCL_P2P_DISABLE=1. Then disable ACS in the BIOS, or boot with "
            "iommu=pt.",
            certainty="suspected",
        )
        return Verdict(signature, [p2p[0], *timeouts])
    reports = [*_first_reports(log, context.WORK_COUNTS), *timeouts]
    reporting = {int(_rank(report)) for report in reports}
    world_size = max([*(int(event.facts.get("ranks", 0)) for event in placements), *reporting, 0])
    # The ranks that reported no timeout. The range is capped because a log can claim any size.
    silent = [rank for rank in range(min(world_size, 2 * len(reporting))) if rank not in reporting]
    commands: tuple[Command, ...] = (SOAK,)
    if is_single_host:
        evidence = "A collective timed out between the GPUs of one host. No network was in use."
        fix = (
            "On that host, dump each rank's stack, with its process ID as PID, and look for Xid "
            "errors in the kernel log."
        )
        commands = (DUMP_STACK, KERNEL_LOG)
    elif len(silent) == 1 and len(reporting) > 1 and world_size <= len(reporting) + 1:
        evidence = (
            f"A collective timed out on {len(reporting)} ranks, but rank {silent[0]} reported no "
            "timeout. Most likely it was stuck or busy elsewhere, and the others waited for it."
        )
        fix = f"Find out what rank {silent[0]} was doing. If it was waiting too, {SOAK_ADVICE}"
    elif is_first_collective:
        evidence = (
            "The first collective timed out. Either a rank never entered it, or NCCL cannot "
            "transfer data between the GPUs."
        )
        fix = (
            "Run with NCCL_DEBUG=INFO, and pass the logs of all the ranks. For a single-host job, "
            "try NCCL_P2P_DISABLE=1. For several hosts, check them with netbench doctor."
        )
        commands = (DOCTOR,)
    elif len(largest_group) > 1:
        evidence = (
            f"All {len(largest_group)} ranks that reported the timeout were waiting inside a "
            "collective. If the job has no other ranks, suspect the network."
        )
        fix = f"Read the switch's log, and {SOAK_ADVICE}"
    else:
        evidence = (
            "A collective timed out. The log has collective counts for fewer than two ranks, so it "
            "does not show whether a rank skipped the collective or the network stalled."
        )
        fix = f"Pass the logs of all the ranks together. If all of them were waiting, {SOAK_ADVICE}"
    signature = replace(
        secondary.TIMEOUT,
        evidence=evidence,
        fix=fix,
        commands=commands,
        certainty="suspected",
        blames=Blame.NOBODY,
    )
    return Verdict(signature, largest_group or timeouts or [first_timeout])
