"""The first line of a watch that has a finding: what the problem is, and on which host."""

from collections.abc import Callable, Sequence

from ... import units
from ...checks import labels
from ...model.index import IndexedRun
from ...model.run import Finding
from ...model.watch import Process
from . import hangs
from .idle_twins import loads_with_idle_twin
from .load import highest_load
from .slower_links import find_slower_link
from .stragglers import find_stragglers
from .timeline import Timeline, before_first_lost_host


def word(finding: Finding) -> str:
    """Returns the word that opens the report if this is its main finding."""
    if finding.code == "rank-divergence":
        return "HANG"
    return "FAIL" if finding.severity == "error" else finding.code.upper().replace("-", " ")


def first_line(run: IndexedRun, findings: Sequence[Finding]) -> tuple[str, str] | None:
    """Returns the word and headline for the first of `findings` that the samples show, if any."""
    for finding in findings if run.watch else ():
        describe = _DESCRIPTIONS.get(finding.code)
        if describe and (headline := describe(run, finding)):
            return word(finding), headline
    return None


def rank_names(ranks: Sequence[Process]) -> str:
    """Returns, for example, "rank 1 on b" or "3 ranks on a, b"."""
    first, *others = ranks
    if others:
        return f"{len(ranks)} ranks on {labels.host_list(hangs.hosts_of(ranks))}"
    name = f"process {first.name}" if first.rank is None else f"rank {first.rank}"
    return f"{name} on {first.host}"


def with_pid(ranks: Sequence[Process]) -> str:
    """Returns, for example, "rank 1 on b (pid 412)" or "3 ranks on a, b"."""
    return rank_names(ranks) + ("" if ranks[1:] else f" (pid {ranks[0].pid})")


def capitalised(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def _hang(run: IndexedRun, finding: Finding) -> str | None:
    timeline, hang = run.derived(Timeline), run.derived(hangs.find_hang)
    if not hang:
        return None
    who = rank_names(hang.ranks) if hang.ranks else "a rank"
    if hang.hosts and not hang.ranks:
        who += f" on {labels.host_list(hang.hosts)}"
    has, is_ = ("have", "are") if hang.ranks[1:] else ("has", "is")
    if hang.symptom == "stopped":
        cause = f"{who} {is_} stopped"
    elif hang.symptom == "exited":
        cause = f"{who} {has} exited"
    elif hang.symptom == "nccl-count":
        lag, *other_lags = timeline.watch.lags or []
        if other_lags or lag.rank is None:
            who, has = who.replace("a rank", "some ranks", 1), "have"
        else:
            who = who.replace("a rank", f"rank {lag.rank}", 1)
        cause = f"{who} {has} not entered the collective"
    elif timeline.watch.is_partial:
        cause = "ranks are waiting, and not all of the job's hosts were watched"
    elif hang.symptom == "all-waiting":
        cause = "ranks are waiting, and none stands out as the cause"
    elif all(rank.library == "gloo" for rank in hang.ranks):
        cause = f"{who} {has} not entered the collective"
    else:
        # MPI ranks may be waiting in a receive, and not in a collective.
        cause = f"the other ranks are waiting for {who}"
    return f"no traffic for {units.duration(timeline.idle_seconds)}; {cause}."


def _straggler(run: IndexedRun, finding: Finding) -> str | None:
    all_ranks = run.derived(Timeline).watch.processes
    if (hang := run.derived(hangs.find_hang)) and hang.ranks:
        waited = units.duration(hang.waited_seconds)
        return f"The other ranks have waited {waited} for {rank_names(hang.ranks)}."
    if not (stragglers := run.derived(find_stragglers)):
        return None
    late = rank_names([rank for rank in all_ranks if rank.key in stragglers.ranks])
    waiting = [rank.rank for rank in all_ranks if rank.key not in stragglers.ranks]
    is_single = len(waiting) == 1 and waiting[0] is not None
    subject, suffix = (f"Rank {waiting[0]}", "s") if is_single else ("The other ranks", "")
    verb = f"wait{suffix}" if finding.certainty == "proved" else f"seem{suffix} to wait"
    if not stragglers.waits:
        return f"{subject} {verb} for {late}."
    mean = units.duration(stragglers.waited_seconds / len(stragglers.waits))
    # A job may wait several times in a step, or only in some of its steps.
    timeline = run.derived(before_first_lost_host)
    waits_per_step = len(stragglers.waits) * (timeline.step_seconds or 0) / timeline.seconds
    unit = "per step" if 0.7 < waits_per_step < 1.3 else "at a time"
    return f"{subject} {verb} {mean} {unit} for {late}."


def _link_down(run: IndexedRun, finding: Finding) -> str | None:
    down = run.derived(hangs.down_interfaces)
    if finding.host:
        return f"The job uses {_interface_on_host(finding)}, whose link is down."
    hosts = list(dict.fromkeys(host.name for host, _ in down))
    return f"The job's link is down on {labels.host_list(hosts)}." if hosts else None


def _stall(run: IndexedRun, finding: Finding) -> str | None:
    if stalled := run.derived(hangs.stalled_connections):
        hosts = labels.host_list(sorted({name for end in stalled for name in (end.host, end.peer)}))
        where = f"to or from {finding.host}" if finding.host else f"between {hosts}"
        return f"The job's packets {where} are not acknowledged."
    if flows := run.derived(hangs.timed_out_rdma_flows):
        hosts = labels.host_list(list(dict.fromkeys(flow.host for flow in flows)))
        return f"The job has no traffic, and RDMA times out on {hosts}."
    if pauses := hangs.retransmission_pauses(run.derived(Timeline)):
        share = sum(pauses) / run.derived(Timeline).seconds
        return f"The job spends {share:.0%} of its time waiting for retransmissions."
    return None


def _slower_link(run: IndexedRun, finding: Finding) -> str | None:
    if not (slower := run.derived(find_slower_link)):
        return None
    used = f"{slower.flow.interface} on {labels.host_list(slower.hosts)}"
    if slower.lacks_rdma:
        return f"The job uses TCP over {used}, and leaves RDMA idle."
    return f"The job uses {used}, not the faster {', '.join(slower.recommended.interfaces)}."


def _network_bound(run: IndexedRun, finding: Finding) -> str | None:
    load = run.derived(highest_load)
    if not load:
        return None
    where = " on ".join(filter(None, ("+".join(load.interfaces), finding.host)))
    return f"{where} is busy {load.busy_share:.0%} of the time."


def _twin_idle(run: IndexedRun, finding: Finding) -> str | None:
    if not (loads := run.derived(loads_with_idle_twin)):
        return None
    return (
        f"The job uses {loads[0].flow.interface}, and leaves {_interface_on_host(finding)} of the "
        "same port idle."
    )


def _interface_on_host(finding: Finding) -> str:
    return " on ".join(filter(None, (finding.interface, finding.host)))


_DESCRIPTIONS: dict[str, Callable[[IndexedRun, Finding], str | None]] = {
    "rank-divergence": _hang,
    "straggler": _straggler,
    "link-down": _link_down,
    "stall": _stall,
    "job-on-slower-link": _slower_link,
    "twin-idle": _twin_idle,
    "network-bound": _network_bound,
}
