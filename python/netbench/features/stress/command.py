from collections.abc import Callable, Sequence
from functools import partial

from ...checks import labels, link_verdicts
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...errors import UsageError
from ...measure.load.guard import LinkGuard
from ...model.catalogue import BISECTION, INCAST, LATENCY, PATHS, SCENARIOS
from ...model.evidence import is_corruption
from ...model.run import Scenario
from ...model.topology import Path, PortPair
from ...progress import Progress
from ...steps import discovery
from ...steps.link_tests import BOTH_WAYS_SECONDS, LinkTests
from ...steps.recording import Recording
from ..verify import command
from . import bisection, incast, latency, paths, scenarios
from . import view as views
from .network import Network, rails_of_each, ring
from .options import StressOptions

# Each scenario takes roughly this long for each host. Used only to estimate the progress.
SECONDS_PER_HOST = 1.5
# A bad path would make the other scenarios' results depend on luck, so `paths` runs first.
RUNNERS: dict[str, Callable[[Network, Scenario, Progress], None]] = {
    PATHS: paths.run,
    LATENCY: latency.run,
    INCAST: incast.run,
    BISECTION: bisection.run,
}


def run(recording: Recording[StressOptions], progress: Progress) -> None:
    options = recording.options
    command.check_options(options)
    if options.scenario == (INCAST,) and len(options.hosts) < 3:
        raise UsageError("--scenario: incast needs two senders. Name three hosts or more.")
    progress.begin("starting the agents")
    with Cluster.start(options, progress) as cluster:
        discovery.record_reachable_hosts(recording, cluster)
        topology = discovery.find_links_to_load(recording, cluster, progress)
        networks = list(rails_of_each(cluster, topology.working))
        sample = [pair for pair in topology.port_pairs if _is_sampled(pair, networks)]
        tests = LinkTests(recording, cluster, sample, progress)
        requested = options.scenario or SCENARIOS
        both_ways = [BOTH_WAYS_SECONDS] * (BISECTION in requested)
        expected_seconds = [
            SECONDS_PER_HOST * len(rails[0].hosts) for rails in networks for _ in requested
        ]
        progress.expect([*tests.guesses, *both_ways, *expected_seconds])
        recording.save()
        tests.run()
        if both_ways:
            tests.run_both_ways()
        for rails in networks:
            ports = {port for rail in rails for port in rail.ports}
            links = [link for link in recording.run.links if link.ports & ports]
            if links:
                _stress(recording, Network(cluster, options, rails, links), tests.guard, progress)
        tests.finish()
        discovery.conclude(recording, cluster)


def _is_sampled(pair: PortPair, networks: Sequence[Sequence[Path]]) -> bool:
    """Returns whether the link joins ring neighbours. Testing only those keeps the time linear."""
    network = next((rails[0] for rails in networks if {*rails[0].ports} & {*pair.ports}), None)
    return not network or {*pair.hosts} in map(set, ring(network.hosts))


def _stress(
    recording: Recording[StressOptions], network: Network, guard: LinkGuard, progress: Progress
) -> None:
    """Runs the scenarios on one network, and records why any had to be skipped."""
    record, requested = recording.run, recording.options.scenario
    interfaces = PortPair(tuple(network.rails)).interfaces
    place = labels.place(network.rails[0].hosts, interfaces)
    obstacle = None
    for name in (name for name in RUNNERS if name in (requested or SCENARIOS)):
        hosts, min_hosts = network.hosts, 3 if name == INCAST else 2
        link_drop_fault = guard.watch(interfaces)
        if any(link.is_damaged for link in network.links):
            obstacle = "a link damages data"
        elif any(map(link_verdicts.flapped_hosts, network.links)):
            obstacle = "a link lost its carrier"
        lost = [host for host in network.rails[0].hosts if host not in hosts]
        loss = f"netbench lost {labels.host_list(lost)}" if lost else None
        if name != PATHS and not obstacle and not all(link.bits_per_s for link in network.links):
            obstacle = loss or "a link carries nothing"
        too_few = (loss or f"it takes {min_hosts} hosts") if len(hosts) < min_hosts else None
        if why := obstacle or too_few:
            report = (
                recording.problem
                if name in requested and not obstacle
                else record.not_checked.append
            )
            report(f"{name} on {place}: {why}")
            continue
        progress.begin(f"{place} {name}")
        used = {host: interfaces[host] for host in hosts}
        new_scenario = partial(
            Scenario, name=name, transport=network.transport.name, hosts=hosts, interfaces=used
        )
        scenario = new_scenario()
        try:
            RUNNERS[name](network, scenario, progress)
        except RemoteError as error:
            scenario.fault = error.fault
        guard.blame(scenario.fault, interfaces)
        if (drop := link_drop_fault()) and not is_corruption(scenario.fault):
            # The link went down, so discard the results: they would look like a bad path, an incast
            # collapse or a deep queue.
            scenario = new_scenario(fault=drop)
        scenarios.judge(scenario)
        _drop_unneeded_trials(scenario)
        record.scenarios.append(scenario)
        recording.save()
        progress.done(f"{place} {name}: {views.outcome(scenario)}")
        if any(flow.bad for flow in scenario.flows):
            obstacle = "its bad paths would decide the figures"


def _drop_unneeded_trials(scenario: Scenario) -> None:
    """Keeps a flow's trial only if a finding may read it, since many hosts make many flows."""
    needed = {id(flow) for flow in scenario.flows if scenario.verdict in ("warn", "fail")}
    for flow in (flow for flows in (scenario.flows, *scenario.pairings) for flow in flows):
        if id(flow) not in needed:
            flow.trial = None
