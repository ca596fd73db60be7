"""Names and commands that several of the findings of `watch` use."""

from collections.abc import Collection, Sequence

from ...checks import labels
from ...checks.findings.fixes import netbench
from ...checks.stacks.activities import Activity
from ...model.index import IndexedRun
from ...model.run import Command
from ...model.watch import Process
from .timeline import Timeline

# Each completes "The rank is ...".
ACTIVITY_PHRASES: dict[Activity, str] = {
    "loading": "loading data",
    "saving": "saving",
    "compiling": "compiling",
    "computing": "computing",
    "idle": "sleeping or waiting",
    "blocked": "blocked in a call",
}


def hosts_of(ranks: Collection[Process]) -> list[str]:
    return list(dict.fromkeys(rank.host for rank in ranks))


def rank_names(ranks: Sequence[Process]) -> str:
    """Returns, for example, "rank 1 on b" or "3 ranks on a, b"."""
    first, *others = ranks
    if others:
        return f"{len(ranks)} ranks on {labels.host_list(hosts_of(ranks))}"
    name = f"process {first.name}" if first.rank is None else f"rank {first.rank}"
    return f"{name} on {first.host}"


def on_hosts(hosts: Sequence[str]) -> str:
    """Returns, for example, " on a, b", or nothing if the hosts are unknown."""
    return f" on {labels.host_list(list(dict.fromkeys(hosts)))}" if hosts else ""


def with_pid(ranks: Sequence[Process]) -> str:
    """Returns, for example, "rank 1 on b (pid 412)" or "3 ranks on a, b"."""
    return rank_names(ranks) + ("" if ranks[1:] else f" (pid {ranks[0].pid})")


def capitalised(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def netbench_on_all(run: IndexedRun, subcommand: str, *flags: str) -> Command:
    return netbench(subcommand, (host.name for host in run.hosts), *flags)


def only_host(run: IndexedRun, hosts: Sequence[str]) -> str | None:
    """Returns the host if `hosts` names just one, and that is one of the run's."""
    return hosts[0] if len(set(hosts)) == 1 and hosts[0] in run.positions else None


def sole_host(run: IndexedRun, hosts: Sequence[str]) -> str | None:
    """Returns the host to blame: the only one in `hosts`, if all the job's hosts were watched."""
    return None if run.derived(Timeline).watch.is_partial else only_host(run, hosts)
