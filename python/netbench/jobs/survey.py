"""The steps that the commands share: finding the hosts and their links, and testing a link."""

from ..cluster import excuses
from ..cluster.cluster import Cluster
from ..errors import NetbenchError, UsageError
from ..measure import company
from ..measure.discovery import Topology, discover
from ..measure.links import LinkTest, read_modules
from ..plan import availability, selection
from ..plan.paths import Path, untested_ports
from ..progress import Progress
from ..report import phrases
from .recording import Recording


def admit_hosts(recording: Recording, cluster: Cluster) -> None:
    """For a command that measures: it goes on without a host only if two are left."""
    for host in filter(excuses.is_unknown_name, cluster.unreached):
        failure = excuses.explain(host)
        raise UsageError(f"{failure.evidence} {failure.fix}")
    record_hosts(recording, cluster)
    if cluster.unreached and len(cluster.hosts) < 2:
        raise NetbenchError("Nothing was measured.")
    company.watch(cluster, recording.observed.append)
    if cluster.unreached:
        recording.problem(f"Not tested: {', '.join(host.spec.name for host in cluster.unreached)}.")


def record_hosts(recording: Recording, cluster: Cluster) -> None:
    """Also checks the interfaces that the options name, if every host is there to check against."""
    recording.observed += map(excuses.explain, cluster.unreached)
    recording.run.hosts = cluster.hosts
    recording.run.not_checked += availability.blind_spots(cluster.hosts)
    if not cluster.unreached:
        options = recording.options
        selection.check_selectors("--iface", options.iface, cluster.hosts)
        selection.check_each_host_is_selected(options.iface, cluster.hosts)
        selection.check_selectors("--expect", [w for w, _ in options.expect if w], cluster.hosts)


def find_links(recording: Recording, cluster: Cluster, progress: Progress) -> Topology:
    progress.doing("finding the links")
    run, options = recording.run, recording.options
    topology = discover(cluster, options)
    run.reachability = topology.reachability
    run.untested = untested_ports(cluster.hosts, options.iface, topology.links)
    for link in topology.links:
        ends = [
            (host := cluster.host(end.host), host.interface(end.interface)) for end in link.ends
        ]
        if stated := selection.stated_rate(ends, options.expect):
            for end in link.ends:
                run.expected.setdefault(end.host, {})[end.interface] = stated
    run.not_checked += [
        f"the MTU from {r.sender} to {r.receiver} over {r.interface_of(r.sender)}: no UDP probe "
        "arrived"
        for r in run.reachability
        if not r.error and r.largest_packet is None
    ]
    linked = {host for link in topology.links for host in link.hosts}
    if alone := [host.name for host in run.hosts if host.name not in linked]:
        scope = "the chosen interfaces" if options.iface else "the wired interfaces"
        advice = "" if options.iface else " To test Wi-Fi or a VPN, name it with --iface."
        recording.problem(f"No link was found on {scope} of {', '.join(alone)}.{advice}")
    return topology


def test_link(
    recording: Recording, cluster: Cluster, path: Path, progress: Progress
) -> list[LinkTest]:
    """Each direction alone."""
    tests = [LinkTest(cluster, way, recording.options) for way in (path, path.reversed())]
    for test in tests:
        title = phrases.direction(test.way.hosts, test.way.interfaces)
        test.run_alone(progress.within(title))
        recording.run.links.append(test.link)
        recording.save()
        progress.done(f"{title}: {phrases.link_outcome(test.link)}")
    return tests


def inspect_if_failed(recording: Recording, tests: list[LinkTest]) -> None:
    if any(test.link.verdict == "fail" and test.link.trials for test in tests):
        unread = read_modules(tests)
        recording.run.not_checked += [one for one in unread if one not in recording.run.not_checked]
