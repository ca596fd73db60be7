"""The line and the matrices with which `doctor` reports its tests between GPUs."""

from collections.abc import Iterator

from ... import units
from ...checks import gpu_copies, labels
from ...grouping import grouped
from ...model.run import Run, Series
from ...report.blocks import Block, Details, Text
from ...report.views import gpus


def blocks(run: Run) -> Iterator[Block]:
    by_host = grouped((test.hosts[0], test) for test in run.gpu_checks if test.gpus)
    healthy = grouped(
        (_summary(tests), host)
        for host, tests in by_host.items()
        if all(test.points for test in tests) and not run.host(host).p2p_broken
    )
    for summary, hosts in healthy.items():
        yield Text(f"On {labels.host_list(hosts)}: {summary}")
    yield Details(list(gpus.sections(run, run.gpu_checks)))


def _summary(tests: list[Series]) -> str:
    copies = [test.copy for test in tests if test.copy]
    count = units.count(len({gpu for copy in copies for gpu in copy.gpus}), "GPU")
    how = ""
    if any(copy.peer_access for copy in copies):
        how = ", with and without peer access"
    elif any(copy.peer_access is False for copy in copies):
        how = ", through host memory since the driver offers no peer access"
    has_allreduce = any(not test.copy and gpu_copies.uses_peer_access(test) for test in tests)
    return (
        f"copies on {count} arrive intact{how}" + ", and so does an NCCL allreduce" * has_allreduce
    )
