from ..cluster.cluster import Cluster
from ..errors import UsageError
from ..judge import verdicts
from ..judge.ceilings import tcp_ceiling
from ..measure.series import run_series, unmeasured
from ..plan import paths, selection
from ..plan.paths import Path
from ..plan.series import SeriesPlan, chosen_transports, plan_series
from ..progress import Progress
from ..report import phrases
from ..results.inventory import Host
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
        progress.expect(2 * len(links) + len(plans))
        recording.save()
        for link in links:
            survey.inspect_if_failed(
                recording, survey.test_link(recording, cluster, link, progress)
            )
        for plan in plans:
            _measure(recording, cluster, plan, progress)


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


def _measure(recording: Recording, cluster: Cluster, plan: SeriesPlan, progress: Progress) -> None:
    options = recording.options
    links = [
        one for one in recording.run.links if plan.path and one.interfaces == plan.path.interfaces
    ]
    plan = plan.with_streams(verdicts.streams_needed(links[0]) if links else 1)
    hosts = [host.name for host in plan.hosts]
    where = phrases.place(hosts, plan.path.interfaces if plan.path else {})
    title = f"{where} {plan.transport.name} {plan.pattern.name}"
    if any(link.reason == verdicts.NO_TRAFFIC for link in links):
        series = unmeasured(plan, "skipped", f"{verdicts.NO_TRAFFIC} this link")
    else:
        series = run_series(cluster, plan, progress.within(title))
    # With several ranks on a host, part of a collective never crosses the wire.
    if plan.path and plan.ranks_per_host == 1:
        mss = series.tcp.mss if series.tcp else None
        streams = series.streams if plan.transport.tunable else None
        series.ceiling = tcp_ceiling(plan.hosts, plan.path, options.expect, mss, streams)
    if series.status == "skipped" and series.fault and options.transport:
        recording.problem(
            f"{series.transport} was asked for, and cannot run on {', '.join(hosts)}."
        )
    recording.run.series.append(series)
    recording.save()
    progress.done(f"{title}: {phrases.series_outcome(series)}")
