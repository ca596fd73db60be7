from ..cluster.cluster import Cluster
from ..errors import UsageError
from ..judge import logs, verdicts
from ..judge.ceilings import tcp_ceiling
from ..measure import libraries
from ..measure.series import run_series, unmeasured
from ..plan import paths, selection
from ..plan.availability import TOO_FEW_GPUS, obstacle
from ..plan.paths import Path
from ..plan.series import SeriesPlan, chosen_transports, plan_series
from ..progress import Progress
from ..report import phrases
from ..results.evidence import Fault
from ..results.inventory import Host
from ..results.model import Series
from . import survey
from .recording import Recording


def run(recording: Recording, progress: Progress) -> None:
    options = recording.options
    progress.doing("starting the agents")
    with Cluster.start(options) as cluster:
        survey.admit_hosts(recording, cluster)
        links: list[Path] = []
        if not any(transport.over_links for transport in chosen_transports(options)):
            usable = []
        elif len(cluster.hosts) == 1:
            usable = _loopback(recording, cluster.hosts[0])
        else:
            topology = survey.find_links(recording, cluster, progress)
            links, usable = topology.links, topology.working
        plans = plan_series(options, cluster.hosts, usable)
        progress.doing("looking for libraries")
        _look_for_libraries(cluster, plans)
        obstacles = [obstacle(plan, recording.run.reachability) for plan in plans]
        progress.expect(2 * len(links) + obstacles.count(None))
        recording.save()
        for link in links:
            survey.inspect_if_failed(
                recording, survey.test_link(recording, cluster, link, progress)
            )
        for plan, fault in zip(plans, obstacles, strict=True):
            series = (
                unmeasured(plan, fault) if fault else _measure(recording, cluster, plan, progress)
            )
            recording.run.series.append(series)
            if not fault:
                recording.save()
        _note_named_skips(recording)


def _note_named_skips(recording: Recording) -> None:
    """With one GPU on each host, NCCL between the hosts is all that its user can have meant."""
    for name in recording.options.transport:
        own = [series for series in recording.run.series if series.transport == name]
        ran = any(series.status != "skipped" for series in own)
        kinds = {s.fault.kind for s in own if s.status == "skipped" and s.fault}
        if kinds - ({TOO_FEW_GPUS} if ran else set()):
            where = "everywhere" if ran else "at all"
            recording.problem(f"{name} was asked for, and could not run {where}.")


def _look_for_libraries(cluster: Cluster, plans: list[SeriesPlan]) -> None:
    needed = {plan.transport.library for plan in plans if plan.transport.library}
    libraries.probe(cluster, needed, with_gpus=any(plan.device == "cuda" for plan in plans))
    if any(plan.transport.name == "mpi-cma" for plan in plans) and any(
        h.mpi for h in cluster.hosts
    ):
        libraries.try_cma(cluster)


def _loopback(recording: Recording, host: Host) -> list[Path]:
    selectors = recording.options.iface
    if selectors and not any(i.kind == "loopback" for i in selection.selected(host, selectors)):
        raise UsageError(
            "--iface: traffic within one host never crosses a card, whichever is named. "
            "Name the host at the other end too, as in --hosts a,b."
        )
    path = paths.loopback(host, selectors)
    if not path:
        recording.problem(f"{host.name} has no working loopback interface.")
    return [path] if path else []


def _measure(
    recording: Recording, cluster: Cluster, plan: SeriesPlan, progress: Progress
) -> Series:
    options = recording.options
    links = [
        one for one in recording.run.links if plan.path and one.interfaces == plan.path.interfaces
    ]
    plan = plan.with_streams(verdicts.streams_needed(links[0]) if links else 1)
    hosts = [host.name for host in plan.hosts]
    where = phrases.place(hosts, plan.path.interfaces if plan.path else {})
    title = f"{where} {plan.transport.name} {plan.pattern.name}"
    if any(link.reason == verdicts.NO_TRAFFIC for link in links):
        series = unmeasured(plan, Fault("unsupported", None, f"{verdicts.NO_TRAFFIC} this link"))
    else:
        rates = (
            link.bits_per_s
            for link in recording.run.links
            if plan.path and link.interfaces.items() <= plan.path.interfaces.items()
        )
        series = run_series(
            cluster, plan, min(filter(None, rates), default=None), progress.within(title)
        )
    # With several ranks on a host, part of a collective never crosses the wire.
    if plan.path and plan.ranks_per_host == 1 and _is_tcp(plan, series):
        mss = series.tcp.mss if series.tcp else None
        streams = series.streams if plan.transport.tunable else None
        series.ceiling = tcp_ceiling(plan.hosts, plan.path, options.expect, mss, streams)
    if series.status == "failed" and series.fault:
        # NCCL's log is in there too, where its channels are no part of the failure.
        causes = logs.explain(series.fault.message.splitlines())
        recording.observed += [cause for cause in causes if cause.code != "nccl-on-sockets"]
    progress.done(f"{title}: {phrases.series_outcome(series)}")
    return series


def _is_tcp(plan: SeriesPlan, series: Series) -> bool:
    """TCP's ceiling says nothing about a series that went, or may have gone, by RDMA."""
    ends = zip(plan.hosts, plan.path.ends if plan.path else (), strict=False)
    has_rdma = any(host.interface(end.interface).rdma_device for host, end in ends)
    proved = series.details.get("via") == "NET/Socket" or series.details.get("btl") == "tcp"
    return proved or not (has_rdma and plan.transport.may_use_rdma)
