"""Checks peer-to-peer between the GPUs of each host that has several."""

from ...checks.gpu_copies import (
    P2P_DISABLE,
    broken_paths,
    is_faulty_without_peer_access,
    is_unfinished,
)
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


def run(recording: Recording[DoctorOptions], cluster: Cluster, progress: Progress) -> None:
    if not (hosts := [host for host in cluster.hosts if len(host.gpus) > 1]):
        return
    progress.begin("copying between the GPUs")
    record = recording.run

    def check(host: Host) -> list[Series]:
        tests: list[Series] = []
        copy_between_gpus(record, cluster, host, SCHEDULE, tests.append, needs_proof_of_idle=True)
        if not recording.options.try_jobs or cluster.is_lost(host.name):
            return tests
        if reason := host.missing.get(Library.NCCL) or _obstacle(tests):
            recording.problem(f"NCCL was not tried within {host.name}: {reason}")
            return tests
        # Without peer access the two allreduces would be alike, and no failure would be P2P's.
        if any(test.copy and test.copy.peer_access for test in tests):
            tests.append(_allreduce(cluster, host, is_p2p_disabled=True))
        if not is_unfinished(tests[-1]):
            tests.append(_allreduce(cluster, host, is_p2p_disabled=False))
        return tests

    for host, tests in zip(hosts, parallel.each(check, hosts, parallel.MAX_HOSTS), strict=True):
        record.gpu_checks += tests
        broken = [path.direct for path in broken_paths(record, host.name)]
        host.p2p_broken = bool(broken)
        if not cluster.is_lost(host.name):
            _report_gaps(recording, host, [test for test in tests if test not in broken])


def _obstacle(copies: list[Series]) -> str | None:
    """Returns why the GPUs must be left alone after these copies, if they must."""
    if any(map(is_unfinished, copies)):
        return "a copy did not finish, so its GPUs may be frozen."
    left_out = (test.fault for test in copies if test.status == "skipped" or not test.copy)
    return next((f"{fault.cause}." for fault in left_out if fault), None)


def _report_gaps(recording: Recording[DoctorOptions], host: Host, tests: list[Series]) -> None:
    """Records the tests that did not run, or that failed without showing what is wrong."""
    skipped = [test for test in tests if test.status == "skipped" and test.transport != NCCL.name]
    recording.run.not_checked += dict.fromkeys(
        f"copies between the GPUs of {host.name}: {test.fault.cause}"
        for test in skipped
        if test.fault
    )
    for test in tests:
        if test.fault and test not in skipped and not is_faulty_without_peer_access(test):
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
