"""Finds the ranks that NCCL reports as behind."""

from ... import units
from ...checks.findings.entry import error
from ...model.index import IndexedRun
from .hang import ADVICE_WITHOUT_STACKS, Hang, dump_stack, idle_headline, no_traffic
from .rank_states import is_silent
from .timeline import Timeline
from .wording import on_hosts, only_host


def find_behind(run: IndexedRun) -> Hang | None:
    """Returns the hang of a job in which NCCL reports that ranks launched fewer collectives."""
    timeline = run.derived(Timeline)
    lags, ranks = timeline.watch.lags, timeline.watch.processes
    if not lags or not is_silent(timeline):
        return None
    all_located = all(lag.host for lag in lags)
    hosts = list(dict.fromkeys(lag.host for lag in lags if lag.host and all_located))
    lag, where = lags[0], on_hosts(hosts)
    who = "some ranks have" if lag.rank is None else f"rank {lag.rank} has"
    nccl = timeline.watch.nccl
    unchanged = f" The counts did not change in {units.duration(nccl.seconds)}." if nccl else ""
    diagnosis = error(
        # A rank that saves a checkpoint is behind for a while too.
        certainty="suspected",
        host=only_host(run, hosts),
        evidence=f"{no_traffic(timeline)} NCCL reports that {who} launched "
        f"{units.count(lag.launched, 'collective')} of one type, and other ranks {lag.most:,}."
        + (f" Those behind are{where}." if hosts else "")
        + unchanged,
        fix=ADVICE_WITHOUT_STACKS,
        commands=[dump_stack(next((rank for rank in ranks if rank.host in hosts), ranks[0]))],
    )
    is_single = len(lags) == 1 and lag.rank is not None
    who = f"rank {lag.rank}{where} has" if is_single else f"some ranks{where} have"
    headline = idle_headline(timeline, f"{who} not entered the collective")
    return Hang(headline, diagnosis, timeline.idle_seconds)
