"""Finds ranks that have exited, and ranks that NCCL reports as behind."""

from ... import units
from ...checks import labels
from ...checks.findings.entry import error
from ...checks.findings.fixes import command
from ...model.index import IndexedRun
from .hang import Hang, dump_stack, no_traffic
from .rank_states import activity, is_silent
from .timeline import Timeline
from .wording import capitalised, hosts_of, rank_names, with_pid


def find_exited(run: IndexedRun) -> Hang | None:
    """Returns the hang of a job that waits for a rank that has exited. It outranks the stacks."""
    timeline = run.derived(Timeline)
    ranks = timeline.watch.processes
    activities = {rank.key: activity(timeline, rank) for rank in ranks}
    exited = [rank for rank in ranks if activities[rank.key] == "gone"]
    closed_peers = [end.peer for end in timeline.connections if end.state == "peer-closed"]
    hosts = hosts_of(exited) or list(dict.fromkeys(closed_peers))
    if not hosts or not is_silent(timeline) or "waiting" not in activities.values():
        return None
    unnamed, has = f"a rank on {labels.host_list(hosts)}", "have" if exited[1:] else "has"
    diagnosis = error(
        host=hosts[0] if len(hosts) == 1 and hosts[0] in run.positions else None,
        evidence=f"{no_traffic(timeline)} {capitalised(with_pid(exited) if exited else unnamed)} "
        f"{has} exited, and the others are still waiting.",
        fix="Find out why it exited, with the job's log as FILE.",
        commands=[command(None, "netbench", "doctor", "--log", "FILE")],
    )
    headline = (
        f"no traffic for {units.duration(timeline.idle_seconds)}; "
        f"{rank_names(exited) if exited else unnamed} {has} exited."
    )
    return Hang(headline, diagnosis, exited, hosts, timeline.idle_seconds)


def find_behind(run: IndexedRun) -> Hang | None:
    """Returns the hang of a job in which NCCL reports that ranks launched fewer collectives."""
    timeline = run.derived(Timeline)
    lags, ranks = timeline.watch.lags, timeline.watch.processes
    if not lags or not is_silent(timeline):
        return None
    all_located = all(lag.host for lag in lags)
    hosts = list(dict.fromkeys(lag.host for lag in lags if lag.host and all_located))
    lag, on_hosts = lags[0], f" on {labels.host_list(hosts)}" if hosts else ""
    who = "some ranks have" if lag.rank is None else f"rank {lag.rank} has"
    diagnosis = error(
        host=hosts[0] if len(hosts) == 1 and hosts[0] in run.positions else None,
        evidence=f"{no_traffic(timeline)} NCCL reports that {who} launched "
        f"{units.count(lag.launched, 'collective')} of one type, and other ranks {lag.most:,}."
        + (f" Those behind are{on_hosts}." if hosts else ""),
        fix="Unless it is saving a checkpoint or similar, look for uneven batches, or code that "
        "only some ranks run. A stack trace shows where the rank is.",
        commands=[dump_stack(next((rank for rank in ranks if rank.host in hosts), ranks[0]))],
    )
    is_single = len(lags) == 1 and lag.rank is not None
    who = f"rank {lag.rank}{on_hosts} has" if is_single else f"some ranks{on_hosts} have"
    idle = units.duration(timeline.idle_seconds)
    headline = f"no traffic for {idle}; {who} not entered the collective."
    return Hang(headline, diagnosis, [], hosts, timeline.idle_seconds)
