"""The discovery steps that the commands share: checking the hosts and finding their links."""

from collections.abc import Sequence

from ..checks import pair_accounting, peer_paths
from ..checks.findings import container_failures, launch
from ..cluster import install_advice, ssh
from ..cluster.cluster import Cluster
from ..errors import NetbenchError, UsageError
from ..grouping import grouped
from ..measure import concurrent_runs
from ..measure.discovery import arp_probe, controls, idle_rates, inventories, name_lookups
from ..measure.discovery.links import discover
from ..model.index import indexed
from ..model.inventory import Host, Interface
from ..model.run import Finding
from ..model.targets import Unreached
from ..model.topology import Topology
from ..options.shared import HostOptions, LinkOptions
from ..plan import availability, selection
from ..plan.cabling import find_untested_interfaces
from ..progress import Progress
from . import coverage, host_comparison
from .recording import Recording


def record_reachable_hosts(recording: Recording[LinkOptions], cluster: Cluster) -> None:
    """Records the hosts for a measurement. If any is unreachable, at least two must remain."""
    for failure in map(explain, filter(launch.is_unknown_name, cluster.unreached)):
        # If the run is stored, as a nightly job's is, this says which host it was.
        recording.observed.append(failure)
        raise UsageError(f"{failure.evidence} {failure.fix}")
    record_hosts(recording, cluster)
    if cluster.unreached and len(cluster.hosts) < 2:
        raise NetbenchError("Nothing was measured.")
    recording.run.not_checked += controls.check(cluster)
    observe = recording.observed.append
    concurrent_runs.watch(cluster, lambda host: observe(launch.another_run_finding(host)))
    if cluster.unreached:
        recording.problem(f"Not tested: {', '.join(host.spec.name for host in cluster.unreached)}.")


def explain(host: Unreached) -> Finding:
    """Returns the finding that explains why the host is unreachable."""
    return launch.unreachable_host_finding(
        host, ssh.known_names(), install_advice.how_to_install(host.spec.name)
    )


def record_hosts(recording: Recording[HostOptions], cluster: Cluster) -> None:
    """Records the hosts and, if all were reached, validates `--iface` and `--expect`."""
    for host in cluster.unreached:
        finding = explain(host)
        recording.observed.append(finding)
        text = f"{finding.evidence} {finding.fix}"
        recording.run.other_containers += container_failures.names_in(host, text)
    recording.run.hosts = cluster.hosts
    recording.run.users, recording.run.ssh_hostnames = cluster.users, cluster.ssh_hostnames
    recording.run.not_checked += availability.platform_limitations(cluster.hosts)
    # A container that is cut off has none of the interfaces, and that is the fault to report.
    is_cut_off = len(cluster.hosts) > 1 and any(host.is_cut_off for host in cluster.hosts)
    if not (cluster.unreached or is_cut_off):
        options = recording.options
        selection.check_selectors("--iface", options.iface, cluster.hosts)
        selection.check_each_host_is_selected(
            options.iface, _hosts_to_match(options, cluster.hosts)
        )
        selection.check_selectors(
            "--expect", [selector for selector, _ in options.expect if selector], cluster.hosts
        )


def find_links(recording: Recording[LinkOptions], cluster: Cluster, progress: Progress) -> Topology:
    """Discovers and records the links, and returns those that the command should test."""
    progress.begin("finding the links")
    run, options = recording.run, recording.options
    with_rdma = any(transport.may_use_rdma for transport in options.transports)
    idle_rates.look_for_storms(cluster, attempts=0)
    inventories.search_large_tables(cluster)
    with host_comparison.counting_drops(run, cluster):
        topology = discover(cluster, options, with_rdma)
    run.reachability = topology.reachability
    inventories.collect_unread(cluster)
    arp_probe.begin(cluster, run.reachability)
    run.untested = find_untested_interfaces(remaining(cluster), options.iface, topology.links)
    run.named = _named_interfaces(options, cluster.hosts)
    name_lookups.begin(cluster, run.reachability)
    for link in topology.links:
        ends = link.nics(map(cluster.host, link.hosts))
        if stated := selection.stated_rate(ends, options.expect):
            for end in link.ends:
                run.expected.setdefault(end.host, {})[end.interface] = stated
    run.not_checked += topology.not_checked
    run.not_checked += coverage.unprobed_mtus(recording, topology)
    run.not_checked += coverage.unsampled_pairs(cluster.hosts, options.pairs)
    run.not_checked += pair_accounting.skipped_pairs(indexed(run))
    coverage.record_missing_bursts(recording, remaining(cluster))
    coverage.record_untried(recording, remaining(cluster))
    if options.ports and topology.links:
        run.not_checked.append("the ports outside --ports, which a job's libraries pick at random")
    run.not_checked += _twins_left_out(cluster, topology)
    coverage.record_unlinked(recording, remaining(cluster), topology)
    cluster.update_busy_cpus([host.name for host in cluster.hosts])
    # If every neighbour was already known, the ARP probes were the first broadcasts.
    idle_rates.look_for_storms(cluster)
    return topology


def find_links_to_load(
    recording: Recording[LinkOptions], cluster: Cluster, progress: Progress
) -> Topology:
    """Returns the result of `find_links`, reduced to a sample if there are too many to load."""
    topology = find_links(recording, cluster, progress)
    topology = coverage.without_storms(recording, cluster.hosts, topology)
    topology = coverage.without_arp_flux(recording, topology)
    return coverage.links_to_load(recording, cluster.hosts, topology)


def conclude(recording: Recording[LinkOptions], cluster: Cluster) -> None:
    """Runs the last step on the hosts: collects ARP replies, name lookups and what was unread."""
    run = recording.run
    run.not_checked += arp_probe.finish(cluster, run.reachability)
    if run.reachability:
        idle_rates.look_for_storms(cluster)
    run.not_checked += name_lookups.finish(cluster)
    coverage.record_unread(recording, cluster.hosts, bool(run.reachability or run.untested))
    run.not_checked += inventories.look_for_changes(cluster, run.links)
    run.not_checked += peer_paths.not_checked(indexed(run))
    host_comparison.read_settings(recording, cluster)
    record_losses(recording, cluster)


def record_losses(recording: Recording, cluster: Cluster) -> None:
    for name, loss in cluster.lost.items():
        recording.problem(f"{name} was lost during the run: {loss.headline}")


def remaining(cluster: Cluster) -> list[Host]:
    """Returns the hosts that have not been lost."""
    return [host for host in cluster.hosts if not cluster.is_lost(host.name)]


def _named_interfaces(options: HostOptions, hosts: Sequence[Host]) -> dict[str, list[str]]:
    """Returns, by host, the interfaces that the options select by exact name or subnet.

    A glob also matches unused interfaces, so it does not show that one is expected to work.
    """
    expected = [where for where, _ in options.expect if where]

    def is_named(host: Host, interface: Interface) -> bool:
        selectors = [*expected, *options.iface] if interface.carrier else expected
        exact = (
            selector for selector in selectors if selector.subnet or selector.glob == interface.name
        )
        return any(selection.matches(selector, host, interface) for selector in exact)

    return grouped(
        (host.name, interface.name)
        for host in hosts
        for interface in host.interfaces
        if is_named(host, interface)
    )


def _hosts_to_match(options: HostOptions, hosts: Sequence[Host]) -> list[Host]:
    """Returns the hosts on which it is a usage error for `--iface` to match nothing.

    A host with no similar interface under another name is left out: its NIC is missing.
    """
    chosen = [interface for host in hosts for interface in selection.selected(host, options.iface)]
    subnets = {address.network for interface in chosen for address in interface.configured_ips}
    speeds = {interface.bits_per_s for interface in chosen if interface.bits_per_s}

    def has_similar_interface(host: Host) -> bool:
        host_subnets = {
            address.network for interface in host.interfaces for address in interface.configured_ips
        }
        return bool(host_subnets & subnets) or any(
            interface.bits_per_s in speeds for interface in host.interfaces
        )

    if not _named_interfaces(options, hosts) or not subnets:
        return list(hosts)
    return [
        host for host in hosts if has_similar_interface(host) or selection.is_spark_nic_hidden(host)
    ]


def _twins_left_out(cluster: Cluster, topology: Topology) -> list[str]:
    """Returns a note for each tested interface that shares its port with an excluded one."""
    notes = (
        f"the full rate of the port of {name} on {host}: --iface leaves out its twin, {twin.name}"
        for pair in topology.port_pairs
        for host, name in pair.ports
        for twin in cluster.host(host).twins_of(cluster.host(host).interface(name))
        if (host, twin.name) not in (*pair.ports, *pair.idle)
    )
    return list(dict.fromkeys(notes))
