"""The steps of `watch`: find a running job, sample it, and record what the samples show."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from ... import units
from ...checks import labels
from ...checks.findings import launch as launch_findings
from ...checks.jobs.launch.spec import LaunchSpec
from ...checks.jobs.launch.table import launch_lines
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...errors import NetbenchError, UsageError
from ...measure.discovery import libraries
from ...model.evidence import Fault
from ...model.index import indexed
from ...plan import selection
from ...progress import Progress
from ...protocol.faults import FaultKind
from ...protocol.messages.watch import JobDiscovery
from ...steps import coverage, discovery
from ...steps.recording import Recording
from . import hangs, link_choice, load, sampling, slower_links, view
from .gpu_sampling import GpuSession
from .job_finder import RunningJob, find_jobs
from .options import WatchOptions
from .rank_states import is_silent
from .roll_call import RollCaller
from .stack_sampling import StackSession
from .timeline import MIN_DATA_BITS_PER_S, Timeline
from .unseen import UnseenJobs

DEFAULT_SECONDS, MAX_SECONDS = 10.0, 3600.0
# After Ctrl-C, how long the hosts have to send their last samples.
INTERRUPTED_TIMEOUT_SECONDS = 2.0
# Unidentified processes with little traffic count as a job only with more bursts than this.
MAX_IDLE_BURSTS = 20
SOME_RANKS_ELSEWHERE = (
    "which host is late: some of the job's ranks are not on these hosts. Name them all."
)


def run(recording: Recording[WatchOptions], progress: Progress) -> None:
    options = recording.options
    seconds = options.duration or DEFAULT_SECONDS
    if len(options.hosts) < 2:
        raise UsageError("Name the hosts that the job runs on, two or more: --hosts a,b")
    if seconds > MAX_SECONDS:
        raise UsageError("--duration: a watch lasts at most 1h.")
    progress.begin("starting the agents")
    with _start_where_the_job_is_readable(recording, progress) as (cluster, job, unseen):
        session = sampling.Session(cluster, job)
        session.begin(seconds)
        stacks = StackSession(cluster, job)
        stacks.begin(seconds)
        gpus = GpuSession(cluster, job)
        gpus.begin(seconds)
        recording.save()
        progress.expect([seconds])
        progress.begin(f"watching for {units.duration(seconds)}")
        try:
            session.sample(seconds, lambda hosts: _show_live_table(progress, hosts))
            stacks.stop()
            gpus.stop()
            session.stop()
        except KeyboardInterrupt:
            stacks.stop(INTERRUPTED_TIMEOUT_SECONDS)
            gpus.stop(INTERRUPTED_TIMEOUT_SECONDS)
            session.stop(INTERRUPTED_TIMEOUT_SECONDS)
            raise
        finally:
            _record_samples(recording, session)
            stacks.record(recording.run, options)
            gpus.record(recording.run)
        _follow_up(recording, cluster, session, job, unseen)


@contextlib.contextmanager
def _start_where_the_job_is_readable(
    recording: Recording[WatchOptions], progress: Progress
) -> Iterator[tuple[Cluster, RunningJob | None, UnseenJobs | None]]:
    """Starts the agents and finds the job, which is None if only interface counters can be read.

    In a container, even root cannot read another user's processes without CAP_SYS_PTRACE. So if
    that hides the job, the agents start again as the job's user.
    """
    options = recording.options
    while True:
        with Cluster.start(options, progress) as cluster:
            _record_hosts(recording, cluster)
            progress.begin("looking for the job")
            if (scans := _scan(recording, cluster)) is None:
                yield cluster, None, None
                return
            jobs = find_jobs(list(map(cluster.host, scans)), scans, options.match)
            unseen = UnseenJobs(recording.run, options, scans, jobs[0] if jobs else None)
            may_enter_again = options.container and not options.container_user
            if not (user := unseen.user_to_enter_as() if may_enter_again else None):
                yield cluster, _choose_job(recording, cluster, scans, jobs, unseen), unseen
                return
        options = dataclasses.replace(options, container_user=user)


def _record_hosts(recording: Recording[WatchOptions], cluster: Cluster) -> None:
    """Records the hosts, and their rates from `--expect`.

    One reachable host is enough, since a host that is down may be the job's problem.
    """
    for fault in filter(launch_findings.is_unknown_name, cluster.unreached):
        failure = discovery.explain(fault)
        raise UsageError(f"{failure.evidence} {failure.fix}")
    # The agents may have been started before, as another user.
    recording.observed.clear()
    discovery.record_hosts(recording, cluster)
    recording.run.not_checked.clear()
    coverage.record_unread(recording, cluster.hosts, looks_for_links=False)
    if not cluster.hosts:
        raise NetbenchError("Nothing was watched.")
    for host in cluster.hosts:
        for nic in host.interfaces:
            if rate := selection.stated_rate([(host, nic)], recording.options.expect):
                recording.run.expected.setdefault(host.name, {})[nic.name] = rate


def _scan(recording: Recording[WatchOptions], cluster: Cluster) -> dict[str, JobDiscovery] | None:
    """Returns each host's processes, or None if only interface counters can be read."""
    match = recording.options.match
    answers = sampling.scan_processes(cluster, match)
    scans = {host: answer for host, answer in answers.items() if isinstance(answer, dict)}
    for host, answer in answers.items():
        if cluster.is_lost(host):
            continue
        # A system error is tolerated, since a sandbox's kernel may have no sock_diag.
        if isinstance(answer, Fault) and answer.kind != FaultKind.SYSTEM:
            raise RemoteError(answer)
        if host not in scans:
            reason = answer.cause if isinstance(answer, Fault) else "macOS does not show them"
            recording.run.not_checked.append(
                f"the job's own connections, and so late ranks and hangs: on {host}, {reason}. "
                "These figures are interface counters, which include other programs' traffic"
                + (", whatever --match says" if match else "")
            )
            return None
    return scans


def _choose_job(
    recording: Recording[WatchOptions],
    cluster: Cluster,
    scans: Mapping[str, JobDiscovery],
    jobs: Sequence[RunningJob],
    unseen: UnseenJobs,
) -> RunningJob:
    """Returns the job to watch, and records the jobs and ranks that will not be watched."""
    recording.run.users = sorted({*recording.run.users, *unseen.owners()})
    recording.run.other_containers += unseen.container_names()
    if not jobs or unseen.outranks_job:
        discovery.record_losses(recording, cluster)
        if not scans:
            raise NetbenchError("Nothing was watched.")
        raise NetbenchError(
            unseen.instead_of_job() or _no_job_message(scans, recording.options.match)
        )
    job, *others = jobs
    job.has_unseen_ranks = bool(unseen.ranks or unseen.hosts_behind_nat)
    if problem := unseen.problem():
        recording.problem(problem)
    elif note := unseen.note():
        recording.run.not_checked.append(note)
    if others:
        recording.problem(
            f"{len(others) + 1} jobs are running, and only the busiest was watched. "
            "Choose another with --match and a word of its command line, or a pid: "
            + "; ".join(map(_job_label, others[:4]))
        )
    if job.is_partial and not cluster.lost and not job.has_unseen_ranks:
        recording.run.not_checked.append(SOME_RANKS_ELSEWHERE)
    return job


def _job_label(job: RunningJob) -> str:
    (host, pid), rank = next(iter(job.ranks.items()))
    return f"{rank['name']}, pid {pid} on {host}"


def _no_job_message(scans: Mapping[str, JobDiscovery], match: str | None) -> str:
    hosts = labels.host_list(list(scans))
    which = " whose command line contains that text" if match else ""
    return f"No job was found: no process{which} on {hosts} is connected to another of the hosts."


def _show_live_table(progress: Progress, hosts: Sequence[sampling.WatchedHost]) -> None:
    rows = [
        view.live_row(watched.host.name, watched.flows, watched.processes, watched.updates[-3:])
        for watched in hosts
    ]
    progress.table(view.LIVE_HEADINGS, rows)


def _record_samples(recording: Recording[WatchOptions], session: sampling.Session) -> None:
    """Stores the samples in the run, and reports the hosts that were lost."""
    record = recording.run
    record.watch = watch = session.result()
    for fault in session.faults:
        seconds = watch.lost.get(fault.host or "") if watch else None
        when = f"{units.duration(seconds)} into the watch" if seconds else "before the watch began"
        recording.problem(f"{fault.host} was lost {when}: {fault.cause}")
    if watch:
        record.traffic = load.traffic(indexed(record))
    if watch and watch.lost and watch.processes:
        record.not_checked.append(
            f"late or hung ranks after {units.duration(min(watch.lost.values()))}: the others may "
            f"have been waiting for {labels.host_list(list(watch.lost))}"
        )


def _follow_up(
    recording: Recording[WatchOptions],
    cluster: Cluster,
    session: sampling.Session,
    job: RunningJob | None,
    unseen: UnseenJobs | None,
) -> None:
    """Gathers what the rules need beyond the samples: NCCL's counts, and a better launch line."""
    record = recording.run
    indexed_run, watch = indexed(record), record.watch
    if not watch:
        raise NetbenchError("Nothing was watched.")
    timeline = indexed_run.derived(Timeline)
    is_idle = sum(traffic.bits_per_s for traffic in record.traffic) < MIN_DATA_BITS_PER_S
    has_steps = len(timeline.bursts) > MAX_IDLE_BURSTS
    if is_idle and not (job and (job.is_marked or job.has_exchanged_data or has_steps)):
        record.watch, record.stacks, record.traffic = None, None, []
        raise NetbenchError((unseen and unseen.instead_of_job()) or view.no_traffic_message(watch))
    if job and job.is_marked and not hangs.stalled_connections(indexed_run):
        RollCaller(cluster, session, job, watch).record(is_silent(timeline))
    if (
        watch.roll_call
        and watch.roll_call.is_complete
        and SOME_RANKS_ELSEWHERE in record.not_checked
    ):
        record.not_checked.remove(SOME_RANKS_ELSEWHERE)
    record.not_checked += view.not_checked(indexed_run)
    if absent := view.unexplained_absence(indexed_run):
        recording.problem(absent)
    if job and not watch.is_partial and (slower := slower_links.find_slower_link(indexed_run)):
        links = indexed_run.derived(slower_links.best_links)
        assert links
        if launcher := link_choice.launcher_to_restart(indexed_run, slower):
            libraries.find_launchers(cluster)
            hosts = list(map(indexed_run.host, links.sockets[0].hosts))
            # For an MLX job, the best links are a ring.
            spec = LaunchSpec(hosts, links, ring=links)
            lines = launch_lines(spec, [launcher]).get(launcher)
            record.launch = {launcher: lines} if lines else {}
