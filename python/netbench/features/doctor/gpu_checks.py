"""Checks peer-to-peer between the GPUs of each host that has several."""

from ...checks.gpu_copies import P2P_DISABLE, broken_paths, is_faulty_without_peer_access
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...measure import parallel
from ...measure.gpu_copies import Schedule, point_of
from ...measure.runner import running
from ...model.catalogue import ALLREDUCE, NCCL, Library
from ...model.inventory import Host
from ...model.run import Series
from ...plan.workload import Workload
from ...progress import Progress
from ...protocol.faults import FaultKind
from ...protocol.messages.ranks import RankRequests
from ...steps.gpu_copies import copy_between_gpus
from ...steps.recording import Recording
from .options import DoctorOptions

# Large enough to reach most of a link's rate, and small enough to check 128 copies in seconds.
MESSAGE_BYTES = 4 << 20
SCHEDULE = Schedule((MESSAGE_BYTES,), rounds=2, seconds=0.005)
# NCCL connects the GPUs during its first operation.
ALLREDUCE_TIMEOUT_SECONDS = 45.0
ALLREDUCE_ROUNDS = 5
MAX_PARALLEL_HOSTS = 32


def run(recording: Recording[DoctorOptions], cluster: Cluster, progress: Progress) -> None:
    if not (hosts := [host for host in cluster.hosts if len(host.gpus) > 1]):
        return
    progress.begin("copying between the GPUs")
    record = recording.run

    def check(host: Host) -> list[Series]:
        tests: list[Series] = []
        used = copy_between_gpus(
            record, cluster, host, SCHEDULE, tests.append, needs_proof_of_idle=True
        )
        if not recording.options.try_jobs:
            return tests
        if Library.NCCL in host.missing:
            recording.problem(
                f"NCCL was not tried within {host.name}: {host.missing[Library.NCCL]}"
            )
        elif len(used) < len(host.gpus):
            recording.problem(f"NCCL was not tried within {host.name}: its GPUs may be in use.")
        # After a copy has hung, the GPUs may be frozen.
        elif all(test.status != "skipped" for test in tests):
            tests += [_allreduce(cluster, host, disabled) for disabled in (True, False)]
        return tests

    for host, tests in zip(hosts, parallel.each(check, hosts, MAX_PARALLEL_HOSTS), strict=True):
        record.gpu_checks += tests
        broken = [path.direct for path in broken_paths(record, host.name)]
        host.p2p_broken = bool(broken)
        _report_gaps(recording, host, [test for test in tests if test not in broken])


def _report_gaps(recording: Recording[DoctorOptions], host: Host, tests: list[Series]) -> None:
    """Records the tests that did not run, or that failed without showing what is wrong."""
    skipped = (test.fault.cause for test in tests if test.fault and test.status == "skipped")
    recording.run.not_checked += [
        f"copies between the GPUs of {host.name}: {reason}" for reason in dict.fromkeys(skipped)
    ]
    for test in tests:
        if test.fault and test.status == "failed" and not is_faulty_without_peer_access(test):
            recording.problem(f"A test of the GPUs of {host.name} failed: {test.fault.headline}")
            return


def _allreduce(cluster: Cluster, host: Host, is_p2p_disabled: bool) -> Series:
    """NCCL's kernels store into a peer's memory themselves, and can hang where copies work."""
    work = Workload(
        NCCL,
        ALLREDUCE,
        (host,),
        (),
        (MESSAGE_BYTES,),
        ranks_per_host=len(host.gpus),
        device="cuda",
        variables={P2P_DISABLE: str(int(is_p2p_disabled))},
    )
    series = Series(
        transport=NCCL.name,
        pattern=ALLREDUCE.name,
        hosts=[host.name],
        ranks=work.ranks,
        device=work.device,
        gpus={host.name: list(range(work.ranks))},
        details={P2P_DISABLE: "1"} if is_p2p_disabled else {},
        status="ok",
    )
    try:
        with running(cluster, work) as (group,):
            for _ in range(ALLREDUCE_ROUNDS):
                replies = group.ask_all(RankRequests.round, MESSAGE_BYTES, 0.02)
                summaries = gather(replies, "running an allreduce", ALLREDUCE_TIMEOUT_SECONDS)
    except RemoteError as error:
        series.fault, series.reason = error.fault, error.fault.summary
        series.status = "skipped" if error.fault.kind == FaultKind.UNSUPPORTED else "failed"
        return series
    series.points = [point_of(MESSAGE_BYTES, max(summaries, key=lambda rank: rank["mean"]))]
    return series
