"""The text that `watch` shows about a running job, both live and in the report."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from ... import units
from ...checks import labels
from ...model.index import IndexedRun
from ...model.run import Run
from ...model.watch import Process, Traffic, TrafficChannel, Watch
from ...protocol.messages.watch import Update
from . import failures, hangs, straggler_rules
from .rank_states import is_silent
from .timeline import Timeline
from .wording import hosts_of

LIVE_HEADINGS = ("Host", "Interface", "Sends", "Receives", "Ranks")
HEADINGS = ("Direction", "Interface", "Mean rate", "Ceiling", "Busy")
LIBRARY_LABELS = {"nccl": "NCCL", "gloo": "Gloo", "mpi": "MPI", "mlx": "MLX"}
STATE_LABELS = {"blocked": "waiting", "idle": "asleep"}
# A table with more rows than this is cut short, and so is sorted by rate.
MAX_UNSORTED_ROWS = 16


def live_row(
    host: str, flows: Sequence[TrafficChannel], ranks: Sequence[Process], updates: Sequence[Update]
) -> list[str]:
    """Returns a host's row in the live table, with its mean rates since the first update given."""
    seconds, total_sent, total_received = updates[-1]["at"] - updates[0]["at"], 0, 0
    interfaces: dict[str, None] = {}
    for update in updates[1:]:
        for flow, batch in zip(flows, update["lanes"], strict=True):
            for _, sent, received, _ in batch["samples"] if flow.peer != host else ():
                total_sent += sent
                total_received += received
                interfaces[flow.interface] = None
    totals = total_sent, total_received
    rates = [units.bit_rate(8 * total / seconds) if total else "–" for total in totals]
    counts = Counter(STATE_LABELS.get(state, state) for state, *_ in updates[-1]["states"])
    states = ", ".join(f"{count} {state}" for state, count in counts.items()) if ranks else "–"
    return [host, "+".join(interfaces) or "–", *rates, states]


def title(run: IndexedRun) -> str:
    return labels.host_names([host.name for host in run.hosts])


def facts(run: IndexedRun) -> str:
    """Returns the subtitle: the job's ranks and libraries, the time watched, and the step time."""
    timeline = run.derived(Timeline)
    ranks, step = timeline.watch.processes, timeline.step_seconds
    libraries = dict.fromkeys(
        LIBRARY_LABELS[rank.library] for rank in ranks if rank.library in LIBRARY_LABELS
    )
    parts = [
        f"{units.count(len(ranks), 'rank')} of {_programs(ranks, 3)}"
        if ranks
        else "interface counters only",
        f"using {' and '.join(libraries)}" if libraries else "",
        f"watched for {units.duration(timeline.seconds)}",
        f"{units.duration(step)} per step" if step else "",
    ]
    return ", ".join(filter(None, parts))


def _programs(ranks: Sequence[Process], limit: int) -> str:
    # A title such as VLLM::Worker_PP0_TP1 ends in the process's own ranks.
    names = (re.sub(r"(::.+?)(?:_[A-Z_]+\d+)+$", r"\1", rank.name) for rank in ranks)
    return ", ".join(list(dict.fromkeys(names))[:limit])


def rows(run: Run) -> list[list[str]]:
    """Returns a row for each direction that has more than 1% of the highest rate."""
    max_rate = max((traffic.bits_per_s for traffic in run.traffic), default=0)
    shown = [traffic for traffic in run.traffic if traffic.bits_per_s > max_rate / 100]
    if len(shown) > MAX_UNSORTED_ROWS:
        shown.sort(key=lambda traffic: -traffic.bits_per_s)
    return list(map(_row, shown))


def _row(traffic: Traffic) -> list[str]:
    hosts, ceiling = [traffic.sender, traffic.receiver or "others"], traffic.ceiling_bits_per_s
    by_rdma = " by RDMA" if traffic.by == "rdma" else ""
    return [
        " → ".join(hosts),
        labels.interface_names(hosts, traffic.interfaces) + by_rdma,
        units.bit_rate(traffic.bits_per_s),
        units.bit_rate(ceiling) if ceiling else "unknown",
        "–" if traffic.busy_share is None else f"{traffic.busy_share:.0%}",
    ]


def no_traffic_message(watch: Watch) -> str:
    """Returns the error for a watch that saw neither traffic nor a recognisable job."""
    if not watch.processes:
        return (
            "No job was found: the hosts' interfaces carried almost no traffic. With only "
            "interface counters, a hung job looks the same as no job."
        )
    return (
        f"No job was found: the connections of {_programs(watch.processes, 4)} between these hosts "
        "are idle, and nothing identifies them as a job. If they are one, select it with --match."
    )


def exited_ranks_message(watch: Watch) -> str:
    """Returns a message about the ranks that exited during the watch, or "" if none did."""
    exits = [
        (states.index("gone"), rank.host)
        for rank in watch.processes
        if "gone" in (states := [usage.state for usage in rank.usage])
    ]
    if not exits:
        return ""
    first_index, first_host = min(exits)
    is_sole_first = all(host == first_host for index, host in exits if index == first_index)
    where = f", first on {first_host}" if is_sole_first and hosts_of(watch.processes)[1:] else ""
    who = f"{len(exits)} of the job's {len(watch.processes)} ranks"
    if len(watch.processes) == 1:
        who = "The only rank that was found"
    return (
        f"{who} exited during the watch{where}. "
        "If the job failed, give its output to netbench doctor --log."
    )


def unexplained_absence(run: IndexedRun) -> str | None:
    """Returns a message about ranks that have left, unless a fault already fails the watch."""
    watch, hang = run.derived(Timeline).watch, run.derived(hangs.find_hang)
    # A pause exits with 0, and so must not hide that ranks have left.
    if hangs.is_stuck(run) and not (hang and hang.is_pause):
        return None
    return exited_ranks_message(watch) or failures.incomplete_message(watch)


def not_checked(run: IndexedRun) -> Iterator[str]:
    """Yields what these samples cannot show, each with the reason."""
    timeline = run.derived(Timeline)
    watch = timeline.watch
    yield from straggler_rules.not_checked(run)
    uses_nccl = any(rank.library == "nccl" for rank in watch.processes)
    if uses_nccl and is_silent(timeline) and watch.lags is None:
        yield (
            "each rank's count of collectives: this needs NCCL 2.24 or later, and a RAS port that "
            "no other job shares"
        )
