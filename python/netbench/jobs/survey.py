"""The steps that the commands share: finding the hosts and their links, and testing a link."""

from ..cluster import excuses
from ..cluster.cluster import Cluster
from ..errors import NetbenchError, UsageError
from ..measure.links import LinkTest
from ..plan import selection
from ..plan.paths import Path
from ..progress import Progress
from ..report import phrases
from .recording import Recording


def admit_hosts(recording: Recording, cluster: Cluster) -> None:
    """Records the hosts, and checks the options against them. Goes on if two are left."""
    failures = [excuses.explain(host) for host in cluster.unreached]
    for host, failure in zip(cluster.unreached, failures, strict=True):
        if excuses.is_unknown_name(host):
            raise UsageError(f"{failure.evidence} {failure.fix}")
    recording.observed += failures
    recording.run.hosts = cluster.hosts
    if cluster.unreached:
        message = f"Not tested: {', '.join(host.spec.name for host in cluster.unreached)}."
        if len(cluster.hosts) < 2:
            raise NetbenchError("Nothing was measured.")
        recording.problem(message)
    check_interfaces(recording, cluster)


def check_interfaces(recording: Recording, cluster: Cluster) -> None:
    options = recording.options
    missing = {host.spec.name for host in cluster.unreached}
    chosen = [selector for selector in options.iface if selector.host not in missing]
    expected = [where for where, _ in options.expect if where and where.host not in missing]
    selection.check_selectors("--iface", chosen, cluster.hosts)
    selection.check_each_host_is_selected(chosen, cluster.hosts)
    selection.check_selectors("--expect", expected, cluster.hosts)


def note_unlinked_hosts(recording: Recording, links: list[Path]) -> None:
    linked = {host for link in links for host in link.hosts}
    if alone := [host.name for host in recording.run.hosts if host.name not in linked]:
        scope = "the chosen interfaces" if recording.options.iface else "wired interfaces"
        advice = "" if recording.options.iface else " To test Wi-Fi or a VPN, name it with --iface."
        recording.problem(f"No link was found on {scope} of {', '.join(alone)}.{advice}")


def test_link(
    recording: Recording, cluster: Cluster, path: Path, progress: Progress
) -> list[LinkTest]:
    """Each direction alone."""
    tests = []
    for way in (path, path.reversed()):
        title = phrases.direction(way.hosts, way.interfaces)
        test = LinkTest(cluster, way, recording.options, progress.within(title))
        link = test.run()
        tests.append(test)
        recording.run.links.append(link)
        recording.save()
        progress.done(f"{title}: {phrases.link_outcome(link)}")
    return tests
