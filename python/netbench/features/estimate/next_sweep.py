"""Builds the `netbench sweep` command that measures what an estimate is missing."""

import shlex
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ...checks.findings.fixes import place_flags
from ...model.catalogue import ALLGATHER, ALLREDUCE, PATTERNS, PINGPONG, REDUCESCATTER, TRANSPORTS
from ...model.run import UNNAMED_HOSTS, Run
from ...options.fields import flag

# The options to copy from the run, besides its `place_flags`: the hosts, links and rank layout.
REUSED_OPTIONS = ("hosts", "hostfile", "launcher", "iface", "ports", "nccl", "ranks", "device")
PLACEHOLDER_HOSTS = "A,B"
#: The patterns of every kind of parallelism. An estimate reads one run, so it must have all.
ALL_PATTERNS = [pattern.name for pattern in (PINGPONG, ALLREDUCE, ALLGATHER, REDUCESCATTER)]


def command(
    run: Run, patterns: Sequence[str], transports: Iterable[str], given: Mapping[str, str]
) -> str:
    """Returns the command line. Options in `given` override those of the run."""
    options = {**run.options, **given}
    flags = {name: str(options[name]) for name in REUSED_OPTIONS if name in options}
    if run.is_imported:
        flags = _flags_for_import(run)
    elif not run.hosts:
        flags.setdefault("hosts", PLACEHOLDER_HOSTS)
    usable = [TRANSPORTS[name] for name in dict.fromkeys(transports) if name in TRANSPORTS]
    usable = [
        transport
        for transport in usable
        if all(transport.can_run(PATTERNS[name]) for name in patterns)
    ]
    flags |= {
        "transport": ",".join(transport.name for transport in usable),
        "pattern": ",".join(patterns),
    }
    words = [word for name, value in flags.items() if value for word in (flag(name), value)]
    words += [] if run.is_imported else place_flags(replace(run, options=options))
    used_cuda_graph = any(series.cuda_graph for series in run.series)
    if used_cuda_graph and any(transport.cuda_graphs for transport in usable):
        words.append(flag("cuda_graph"))
    return shlex.join(["netbench", "sweep", *words])


def _flags_for_import(run: Run) -> dict[str, str]:
    """Returns the `--hosts` and `--ranks` values that reproduce an imported run."""
    hosts = [host.name for host in run.hosts if host.name not in UNNAMED_HOSTS]
    ranks_per_host = max(
        (series.ranks // len(series.hosts) for series in run.series if series.hosts), default=1
    )
    return {
        "hosts": ",".join(hosts) or PLACEHOLDER_HOSTS,
        "ranks": str(ranks_per_host) if ranks_per_host > 1 else "",
    }
