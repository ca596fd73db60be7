"""Finds the ranks that NCCL reports as behind."""

from ... import units
from ...checks import labels
from ...checks.findings.entry import error
from ...model.index import IndexedRun
from .hang import Hang, dump_stack, no_traffic
from .rank_states import is_silent
from .timeline import Timeline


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
    nccl = timeline.watch.nccl
    unchanged = f" The counts did not change in {units.duration(nccl.seconds)}." if nccl else ""
    diagnosis = error(
        # A rank that saves a checkpoint is behind for a while too.
        certainty="suspected",
        host=hosts[0] if len(hosts) == 1 and hosts[0] in run.positions else None,
        evidence=f"{no_traffic(timeline)} NCCL reports that {who} launched "
        f"{units.count(lag.launched, 'collective')} of one type, and other ranks {lag.most:,}."
        + (f" Those behind are{on_hosts}." if hosts else "")
        + unchanged,
        fix="Unless it is saving a checkpoint or similar, look for uneven batches, or code that "
        "only some ranks run. A stack trace shows where the rank is.",
        commands=[dump_stack(next((rank for rank in ranks if rank.host in hosts), ranks[0]))],
    )
    is_single = len(lags) == 1 and lag.rank is not None
    who = f"rank {lag.rank}{on_hosts} has" if is_single else f"some ranks{on_hosts} have"
    idle = units.duration(timeline.idle_seconds)
    headline = f"no traffic for {idle}; {who} not entered the collective."
    return Hang(headline, diagnosis, [], hosts, timeline.idle_seconds)
