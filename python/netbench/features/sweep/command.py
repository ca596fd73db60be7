import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...checks import labels, link_verdicts
from ...checks.ceilings import datagram_ceiling, series_ceiling
from ...checks.findings.libraries import nccl_on_sockets
from ...checks.jobs.links import Networks
from ...cluster.cluster import Cluster
from ...errors import UsageError
from ...measure.discovery import libraries
from ...measure.load.guard import LinkGuard
from ...model.catalogue import Library
from ...model.codes import Reason
from ...model.evidence import Fault, is_corruption
from ...model.index import indexed
from ...model.inventory import Host
from ...model.run import Link, Run
from ...model.topology import JobLinks, Path, PortPair
from ...plan import selection
from ...plan.availability import port_range_conflict, skip_reason
from ...plan.series import plan_series, with_streams
from ...plan.workload import Workload
from ...progress import Progress
from ...protocol.faults import FaultKind
from ...report.views import phrases
from ...steps import discovery, library_search
from ...steps.link_tests import LinkTests
from ...steps.recording import Recording
from .. import logs
from . import gpu_copies, thinning
from .options import SweepOptions
from .series import run_series, unmeasured

# Skips that are not reported if the requested transport ran somewhere else: it is normal to have
# one GPU per host, or RDMA on only some links.
EXPECTED_SKIPS = {FaultKind.TOO_FEW_GPUS, FaultKind.NO_RDMA}


def run(recording: Recording[SweepOptions], progress: Progress) -> None:
    options = recording.options
    progress.begin("starting the agents")
    with Cluster.start(options, progress) as cluster:
        discovery.record_reachable_hosts(recording, cluster)
        port_pairs: list[PortPair] = []
        if not any(transport.over_links for transport in options.transports):
            paths = []
        elif len(cluster.hosts) == 1:
            paths = _single_host_paths(recording, cluster.hosts[0])
        else:
            topology = discovery.find_links_to_load(recording, cluster, progress)
            port_pairs, paths = topology.port_pairs, topology.working
        progress.begin("looking for libraries")
        _look_for_libraries(cluster, options)
        library_search.run(recording, cluster, progress)
        job = Networks(indexed(recording.run)).for_job if port_pairs else None
        planner = partial(_plan, recording.run, options, paths, job)
        plans = planner(cluster.hosts)
        # The series default to copy mode and reuse the stream counts that the link tests find, so
        # the link tests must default to copy mode too.
        link_options = dataclasses.replace(options, mode=options.mode or "copy")
        tests = LinkTests(recording, cluster, port_pairs, progress, link_options)

        @functools.cache
        def obstacle_to(plan: Workload) -> Fault | None:
            return skip_reason(plan, recording.run.reachability) or port_range_conflict(
                plan, options
            )

        def expected_seconds() -> list[float]:
            runnable = (_thinned(recording, plan) for plan in plans if not obstacle_to(plan))
            return [thinning.rough_seconds(plan, options) for plan in runnable]

        progress.expect([*tests.guesses, *expected_seconds()])
        recording.save()
        tests.run()
        progress.expect(expected_seconds())
        for plan in _replan_after_losses(cluster, planner, plans):
            if fault := obstacle_to(plan):
                recording.run.series.append(unmeasured(plan, fault))
            else:
                _measure(recording, cluster, tests.guard, _thinned(recording, plan), progress)
        tests.finish()
        if any(transport.copies_gpus for transport in options.transports):
            gpu_copies.run(recording, cluster, progress)
        _report_skipped_transports(recording)
        _report_unused_flags(recording)
        discovery.conclude(recording, cluster)


def _plan(
    run: Run,
    options: SweepOptions,
    paths: Sequence[Path],
    job: JobLinks | None,
    hosts: Sequence[Host],
) -> list[Workload]:
    """Plans the series for `hosts`, which may be a subset of the run's."""
    names = {host.name for host in hosts}
    if job and len(hosts) < len(run.hosts):
        host_indices = [side for side, host in enumerate(run.hosts) if host.name in names]
        job = None if job.is_ring else job.reordered(host_indices)
    usable_paths = [path for path in paths if names.issuperset(path.hosts)]
    return plan_series(options, hosts, usable_paths, run.reachability, job)


def _replan_after_losses(
    cluster: Cluster, planner: Callable[[Sequence[Host]], list[Workload]], plans: list[Workload]
) -> Iterator[Workload]:
    """Yields the plans, and replans the rest for the remaining hosts whenever one is lost."""
    done: list[Workload] = []
    host_count = len(cluster.hosts)
    while plans:
        if 2 <= len(remaining_hosts := discovery.remaining(cluster)) < host_count:
            host_count, replanned = len(remaining_hosts), planner(remaining_hosts)
            plans = [
                plan for plan in replanned if not any(finished.covers(plan) for finished in done)
            ]
        else:
            done.append(plans.pop(0))
            yield done[-1]


def _report_skipped_transports(recording: Recording[SweepOptions]) -> None:
    for transport in recording.options.transport:
        matching = [series for series in recording.run.series if series.transport == transport.name]
        ran = any(series.status != "skipped" for series in matching)
        kinds = {
            series.fault.kind for series in matching if series.status == "skipped" and series.fault
        }
        if kinds - (EXPECTED_SKIPS if ran else set()):
            where = "everywhere" if ran else "at all"
            recording.problem(f"{transport.name} was asked for, and could not run {where}.")


def _report_unused_flags(recording: Recording[SweepOptions]) -> None:
    ran = [series for series in recording.run.series if series.status != "skipped"]
    if recording.options.in_place and not any(series.in_place for series in ran):
        recording.problem("--in-place was asked for, and nothing could run that way.")
    if recording.options.cuda_graph and not any(series.cuda_graph for series in ran):
        recording.problem("--cuda-graph was asked for, and nothing could run that way.")
    for pattern in recording.options.pattern:
        if pattern.fetches and all(series.pattern != pattern.name for series in ran):
            recording.problem(f"--pattern {pattern.name} was asked for, and could not run.")


def _look_for_libraries(cluster: Cluster, options: SweepOptions) -> None:
    transports = options.transports
    needed = {transport.library for transport in transports if transport.library}
    needed |= {Library.NCCL} if options.nccl else set()
    with_gpus = any((options.device or transport.devices[0]) == "cuda" for transport in transports)
    libraries.probe(cluster, needed, with_gpus, options.nccl)
    if any(transport.needs_cma for transport in transports) and any(
        host.mpi for host in cluster.hosts
    ):
        libraries.try_cma(cluster)


def _single_host_paths(recording: Recording[SweepOptions], host: Host) -> list[Path]:
    """Returns one host's loopback path, and the RDMA devices that `--iface` names."""
    selectors = recording.options.iface
    wants_rdma = any(transport.verbs for transport in recording.options.transports)
    devices = list(selection.rdma_devices(host, selectors)) if wants_rdma else []
    is_loopback = any(
        interface.kind == "loopback" for interface in selection.selected(host, selectors)
    )
    if selectors and not devices and not is_loopback:
        raise UsageError(
            "--iface: within one host only RDMA goes through a NIC, whichever is named. "
            "Name the host at the other end too, as in --hosts a,b."
        )
    path = selection.loopback(host, selectors)
    if not path:
        recording.problem(f"{host.name} has no working loopback interface.")
    return [path, *devices] if path else devices


def _thinned(recording: Recording[SweepOptions], plan: Workload) -> Workload:
    """Returns the plan with fewer sizes if the link tests showed that its link is a slower one."""
    if not thinning.applies(recording.options):
        return plan
    links = recording.run.links
    matching = [link for link in links if link.is_within(plan.interfaces)]
    return thinning.thinned(plan, _best_rate(matching), _best_rate(links))


def _best_rate(links: Sequence[Link]) -> float | None:
    """Returns the highest ceiling or measured rate, so that a degraded fast link counts as fast."""
    ceilings = [link.ceiling.bits_per_s for link in links if link.ceiling and link.bits_per_s]
    return max([*ceilings, *(link.bits_per_s or 0 for link in links)], default=None)


def _measure(
    recording: Recording[SweepOptions],
    cluster: Cluster,
    guard: LinkGuard,
    plan: Workload,
    progress: Progress,
) -> None:
    options, interfaces, name = recording.options, plan.interfaces, plan.transport.name
    place = "as a job:" if plan.is_job else labels.place(plan.names, interfaces)
    title = f"{place} {name} {plan.pattern.name}"
    links = [link for link in recording.run.links if link.is_within(interfaces)]
    same_transport = (
        result
        for link in links
        for result in (link, link.tcp, link.rdma)
        if result and result.transport == name
    )
    plan = with_streams(options, plan, next(map(link_verdicts.streams_needed, same_transport), 1))
    link_drop_fault = guard.watch(interfaces)
    if outage := guard.outage(interfaces):
        series = unmeasured(plan, outage)
    elif any(link.reason_code == Reason.NO_TRAFFIC for link in links):
        why = f"{Reason.NO_TRAFFIC.text} this link"
        series = unmeasured(plan, Fault(FaultKind.UNSUPPORTED, None, why))
    else:
        slowest = min((link.bits_per_s for link in links if link.bits_per_s), default=None)
        progress.begin(title)
        series = run_series(cluster, plan, options, slowest, progress)
        guard.blame(series.fault, interfaces, forwarded=plan.pattern.is_collective)
        if (drop := link_drop_fault()) and not is_corruption(series.fault):
            series = unmeasured(plan, drop)
    series.ceiling = series_ceiling(plan, series, options.expect)
    for point in series.points if plan.transport.datagrams else ():
        ceiling = datagram_ceiling(plan, point.bytes, options.expect)
        point.ceiling_bits_per_s = ceiling.bits_per_s if ceiling else None
    if series.status == "failed" and series.fault:
        # The message includes NCCL's log, whose use of sockets is unrelated to the failure.
        causes = logs.explain(series.fault.message.splitlines())
        recording.observed += [cause for cause in causes if cause.code != nccl_on_sockets.code]
    recording.run.series.append(series)
    recording.save()
    progress.done(f"{title}: {phrases.series_outcome(series)}")
