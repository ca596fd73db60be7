from dataclasses import replace

from ..analysis import logs, verdicts
from ..analysis.ceilings import rdma_ceiling, tcp_ceiling
from ..cluster.cluster import Cluster
from ..errors import UsageError
from ..measure.discovery import libraries
from ..measure.sweep.series import run_series, unmeasured
from ..model import topology
from ..model.evidence import Fault
from ..model.inventory import Host
from ..model.run import Ceiling, Link, Series
from ..model.topology import Path
from ..options.table import Options
from ..plan import selection
from ..plan.availability import NO_RDMA, TOO_FEW_GPUS, obstacle
from ..plan.networks import spanning
from ..plan.port_pairs import PortPair
from ..plan.series import SeriesPlan, chosen_transports, plan_one, plan_series
from ..progress import Progress
from ..report.views import phrases
from . import survey
from .link_tests import LinkTests
from .recording import Recording


def run(recording: Recording, progress: Progress) -> None:
    options = recording.options
    progress.doing("starting the agents")
    with Cluster.start(options) as cluster:
        survey.admit_hosts(recording, cluster)
        port_pairs: list[PortPair] = []
        if not any(transport.over_links for transport in chosen_transports(options)):
            usable = []
        elif len(cluster.hosts) == 1:
            usable = _within(recording, cluster.hosts[0])
        else:
            topology = survey.find_links(recording, cluster, progress)
            port_pairs, usable = topology.port_pairs, topology.working
        plans = plan_series(options, cluster.hosts, usable)
        progress.doing("looking for libraries")
        _look_for_libraries(cluster, plans)
        tests, reachability = (
            LinkTests(recording, cluster, port_pairs, progress),
            recording.run.reachability,
        )
        progress.expect(tests.steps + sum(not obstacle(plan, reachability) for plan in plans))
        recording.save()
        tests.run()
        tests.inspect_failures()
        if (lost := cluster.lost) and len(left := survey.remaining(cluster)) > 1:
            plans = plan_series(
                options, left, [p for p in usable if lost.keys().isdisjoint(p.hosts)]
            )
        for plan in (_without_lost_hosts(options, cluster, plan) for plan in plans):
            if fault := obstacle(plan, reachability):
                recording.run.series.append(unmeasured(plan, fault))
            else:
                _measure(recording, cluster, plan, progress)
        _note_named_skips(recording)
        survey.record_losses(recording, cluster)


def _without_lost_hosts(options: Options, cluster: Cluster, plan: SeriesPlan) -> SeriesPlan:
    """A collective goes on with those that are left."""
    left = tuple(host for host in plan.hosts if not cluster.is_lost(host.name))
    if not plan.path or not 2 <= len(left) < len(plan.hosts):
        return plan
    path = spanning([plan.path], [host.name for host in left])
    fewer = plan_one(options, plan.transport, plan.pattern, left, path)
    return replace(fewer, sizes=tuple(s for s in fewer.sizes if s <= plan.sizes[-1]) or fewer.sizes)


def _note_named_skips(recording: Recording) -> None:
    """With one GPU a host, or RDMA on some links, the user can only have meant where it runs."""
    for name in recording.options.transport:
        own = [series for series in recording.run.series if series.transport == name]
        ran = any(series.status != "skipped" for series in own)
        kinds = {s.fault.kind for s in own if s.status == "skipped" and s.fault}
        if kinds - ({TOO_FEW_GPUS, NO_RDMA} if ran else set()):
            where = "everywhere" if ran else "at all"
            recording.problem(f"{name} was asked for, and could not run {where}.")


def _look_for_libraries(cluster: Cluster, plans: list[SeriesPlan]) -> None:
    needed = {plan.transport.library for plan in plans if plan.transport.library}
    libraries.probe(cluster, needed, with_gpus=any(plan.device == "cuda" for plan in plans))
    if any(plan.transport.name == "mpi-cma" for plan in plans) and any(
        h.mpi for h in cluster.hosts
    ):
        libraries.try_cma(cluster)


def _within(recording: Recording, host: Host) -> list[Path]:
    """One host's loopback, and the RDMA devices that `--iface` names."""
    selectors = recording.options.iface
    wants_rdma = any(transport.name == "rdma" for transport in chosen_transports(recording.options))
    devices = list(topology.within_device(host, selectors)) if wants_rdma else []
    is_loopback = any(port.kind == "loopback" for port in selection.selected(host, selectors))
    if selectors and not devices and not is_loopback:
        raise UsageError(
            "--iface: within one host only RDMA goes through a card, whichever is named. "
            "Name the host at the other end too, as in --hosts a,b."
        )
    path = topology.loopback(host, selectors)
    if not path:
        recording.problem(f"{host.name} has no working loopback interface.")
    return [path, *devices] if path else devices


def _measure(recording: Recording, cluster: Cluster, plan: SeriesPlan, progress: Progress) -> None:
    hosts = [host.name for host in plan.hosts]
    interfaces = plan.path.interfaces if plan.path else {}
    title = f"{phrases.place(hosts, interfaces)} {plan.transport.name} {plan.pattern.name}"
    links = [link for link in recording.run.links if _is_used(link, interfaces)]
    alike = (
        k for link in links for k in (link, link.tcp) if k and k.transport == plan.transport.name
    )
    plan = plan.with_streams(next(map(verdicts.streams_needed, alike), 1))
    if any(link.reason == verdicts.NO_TRAFFIC for link in links):
        series = unmeasured(plan, Fault("unsupported", None, f"{verdicts.NO_TRAFFIC} this link"))
    else:
        slowest = min((link.bits_per_s for link in links if link.bits_per_s), default=None)
        series = run_series(cluster, plan, slowest, progress.within(title))
    series.ceiling = _ceiling(recording, plan, series)
    if series.status == "failed" and series.fault:
        # NCCL's log is in there too, where its channels are no part of the failure.
        causes = logs.explain(series.fault.message.splitlines())
        recording.observed += [cause for cause in causes if cause.code != "nccl-on-sockets"]
    recording.run.series.append(series)
    recording.save()
    progress.done(f"{title}: {phrases.series_outcome(series)}")


def _is_used(link: Link, interfaces: dict[str, list[str]]) -> bool:
    return all(set(own) & set(interfaces.get(host, ())) for host, own in link.interfaces.items())


def _ceiling(recording: Recording, plan: SeriesPlan, series: Series) -> Ceiling | None:
    """That of the protocol which the series is known to have used, if it is known."""
    # With several ranks on a host, part of a collective never crosses the wire.
    if not plan.path or plan.ranks_per_host > 1:
        return None
    way, expectations, details = PortPair((plan.path,)), recording.options.expect, series.details
    streams = series.streams if plan.transport.has_streams else None
    has_rdma = any(card.rdma for _, card in plan.path.cards(plan.hosts))
    if series.transport == "rdma" or details.get("via", "").startswith("NET/IB"):
        mtu = details.get("mtu", "")
        return rdma_ceiling(
            plan.hosts, way, expectations, int(mtu) if mtu.isdecimal() else None, streams
        )
    is_proved = details.get("via") == "NET/Socket" or details.get("btl") == "tcp"
    if has_rdma and plan.transport.may_use_rdma and not is_proved:
        return None
    return tcp_ceiling(
        plan.hosts, way, expectations, series.tcp.mss if series.tcp else None, streams
    )
