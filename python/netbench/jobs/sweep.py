from collections.abc import Sequence

from ..cluster.cluster import Cluster
from ..errors import UsageError
from ..judge.ceilings import tcp_ceiling
from ..measure.discovery import discover
from ..measure.series import run_series
from ..plan import paths, selection
from ..plan.paths import Path
from ..plan.series import SeriesPlan, chosen_transports, plan_series
from ..progress import Progress
from ..report import phrases
from ..results.inventory import Host
from ..results.model import Link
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
            progress.doing("finding the links")
            topology = discover(cluster, options)
            links, usable = topology.links, topology.working
            survey.note_unlinked_hosts(recording, links)
        plans = plan_series(options, cluster.hosts, usable)
        progress.expect(2 * len(links) + len(plans))
        recording.save()
        for link in links:
            survey.test_link(recording, cluster, link, progress)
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
    plan = plan.with_streams(_streams_needed(plan, recording.run.links))
    hosts = [host.name for host in plan.hosts]
    where = phrases.place(hosts, plan.path.interfaces if plan.path else {})
    title = f"{where} {plan.transport.name} {plan.pattern.name}"
    series = run_series(cluster, plan, progress.within(title))
    # With several ranks on a host, part of a collective never crosses the wire.
    if plan.path and plan.ranks_per_host == 1:
        mss = series.tcp.mss if series.tcp else None
        streams = series.streams if plan.transport.tunable else None
        series.ceiling = tcp_ceiling(plan.hosts, plan.path, options.expect, mss, streams)
    if series.status == "skipped" and options.transport:
        recording.problem(
            f"{series.transport} was asked for, and cannot run on {', '.join(hosts)}."
        )
    recording.run.series.append(series)
    recording.save()
    progress.done(f"{title}: {phrases.series_outcome(series)}")


def _streams_needed(plan: SeriesPlan, links: Sequence[Link]) -> int:
    """The fewest streams that came near the link's best rate, so that noise does not add any."""
    for link in links:
        if plan.path and link.bits_per_s and link.interfaces == plan.path.interfaces:
            return min(t.streams for t in link.trials if t.bits_per_s >= 0.95 * link.bits_per_s)
    return 1
