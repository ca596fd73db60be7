"""Extra checks of `doctor`: limits, clocks, the addresses that jobs use, and crossed rails."""

import itertools
import time
from collections.abc import Sequence

import msgspec

from ...checks.jobs.links import Networks
from ...checks.jobs.prediction import pairs_across_rails
from ...checks.jobs.rails import ports_of
from ...checks.link_verdicts import LINK_FAULTS
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...grouping import grouped
from ...measure import parallel
from ...measure.discovery.connect_probe import try_connections, wildcard_for
from ...measure.discovery.rdma_probe import probe
from ...model.evidence import Reach
from ...model.index import indexed
from ...model.inventory import Host
from ...model.network import Limits
from ...model.run import Run
from ...model.topology import End, Path
from ...plan.cabling import all_addresses
from ...progress import Progress
from ...protocol.messages.survey import SurveyRequests

# A host may have hundreds, and what blocks its traffic to one usually blocks all.
MAX_OWN_ADDRESSES = 8
# If this many pairs of devices connect across rails, a switch joins the rails.
MAX_PAIRS_ACROSS_RAILS = 16


def read_limits(cluster: Cluster) -> list[str]:
    """Sets each host's `limits`, and returns a "not checked" entry for each host that failed."""

    def read(host: Host) -> str | None:
        try:
            (limits,) = gather(
                [cluster.survey(host.name, SurveyRequests.limits)], "reading its limits"
            )
            requested_at = time.time()
            (clock,) = gather(
                [cluster.survey(host.name, SurveyRequests.clock)], "reading its clock"
            )
        except RemoteError as error:
            return f"the limits on {error.fault.summary}"
        host.limits = msgspec.convert(limits, Limits)
        # The host read its clock at some time between the request and the reply. Record the
        # smallest offset from this machine's clock that is consistent with that.
        host.limits.clock_seconds = clock - min(max(clock, requested_at), time.time())
        return None

    return list(filter(None, parallel.each(read, cluster.hosts, parallel.MAX_HOSTS)))


def try_default_addresses(cluster: Cluster, reachability: Sequence[Reach]) -> None:
    """Checks that the next host can connect to the address of each host's default route.

    Ray and similar frameworks advertise that address to their peers.
    """
    hosts = [host for host in cluster.hosts if not cluster.is_lost(host.name)]
    tested = {(reach.receiver, reach.interface_of(reach.receiver)) for reach in reachability}
    paths = []
    for host, client in zip(hosts, hosts[1:] + hosts[:1], strict=True):
        route = host.network.default_route
        if not route or client is host or (host.name, route.interface) in tested:
            continue
        nics = (nic for nic in host.interfaces if nic.name == route.interface and not nic.private)
        ipv4 = [str(a.ip) for nic in nics for a in nic.configured_ips if a.version == 4]
        # If the client has the same address, it would only connect to itself.
        if ipv4 and route.subnet.version == 4 and ipv4[0] not in all_addresses([client]):
            paths.append(Path((End(client.name, "", "0.0.0.0"), End(host.name, "", ipv4[0]))))
    for path, reach in try_connections(cluster, paths).items():
        if reach.network_failure:
            cluster.host(reach.receiver).network.unreachable_default = path.ends[1].address


def try_own_addresses(cluster: Cluster, reachability: Sequence[Reach]) -> None:
    """Checks that each host can connect to itself, as its ranks and their launcher do."""
    addresses = grouped(
        (reach.sender, reach.addresses[reach.sender])
        for reach in reachability
        if not (reach.error or reach.rdma_only or cluster.is_lost(reach.sender))
    )
    paths = [
        Path((End(host, "", wildcard_for(address)), End(host, "", address)))
        for host, of_host in addresses.items()
        for address in list(dict.fromkeys(["127.0.0.1", *of_host]))[:MAX_OWN_ADDRESSES]
        if not address.startswith("fe80:")
    ]
    for path, reach in try_connections(cluster, paths).items():
        if reach.network_failure:
            cluster.host(reach.sender).network.unreachable_own.append(path.ends[1].address)


def try_named_addresses(cluster: Cluster, reachability: Sequence[Reach]) -> None:
    """Checks that each host can connect to the first address of its peers' names.

    Only an address that the peer reports as its own is tried, and none that a link has covered.
    """
    hosts = [host for host in cluster.hosts if not cluster.is_lost(host.name)]
    own = {host.name: all_addresses([host]) for host in hosts}
    tried = {
        (reach.sender, reach.burst.target if reach.burst else reach.addresses[reach.receiver])
        for reach in reachability
    }
    paths = {
        Path((End(client.name, "", wildcard_for(address)), End(host.name, "", address))): None
        for client, host in itertools.permutations(hosts, 2)
        for name in (host.hostname, host.network.called)
        for address in client.names.get(name, [])[:1]
        if address in own[host.name] and address not in own[client.name]
        # A link-local IPv6 address is useless without an interface, which a name does not give.
        if (client.name, address) not in tried and not address.startswith("fe80:")
    }
    for path, reach in try_connections(cluster, list(paths)).items():
        if reach.network_failure:
            cluster.host(reach.sender).dead_addresses[path.ends[1].address] = reach.network_failure


def try_across_rails(cluster: Cluster, record: Run, progress: Progress) -> None:
    """Tries RDMA between the devices of different rails that NCCL would connect, if there are any.

    That works through a switch, and not over direct cables. Addresses cannot tell the two apart.
    """
    run = indexed(record)
    networks = run.derived(Networks)
    pairs = [*pairs_across_rails(run)[0], *networks.rails.crossed(ports_of(networks.fastest_rails))]
    if not pairs:
        return
    progress.begin("trying RDMA across rails")
    # One at a time, because each failure costs a timeout and the first one settles it.
    faults = (
        probe(cluster, [pair])[pair] for pair in [*dict.fromkeys(pairs)][:MAX_PAIRS_ACROSS_RAILS]
    )
    fault = next(filter(None, faults), None)
    if fault and fault.kind not in LINK_FAULTS:
        record.not_checked.append(f"RDMA across rails, on {fault.summary}")
    else:
        record.rails_connect = not fault
