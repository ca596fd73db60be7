"""Completes the hosts' inventories with more routes, what could not be read, and what changed."""

from collections.abc import Sequence

import msgspec

from ...checks import changes
from ...cluster.cluster import Cluster
from ...cluster.replies import gather_outcomes
from ...model.evidence import Fault
from ...model.inventory import Host, Unread
from ...model.network import Route
from ...model.pci_isolation import PciIsolation
from ...model.run import Link
from ...plan.cabling import all_addresses
from ...protocol.messages.survey import SurveyRequests


def search_large_tables(cluster: Cluster) -> None:
    """Adds the routes to the cluster's addresses, on hosts with too many routes to list."""
    hosts = [host for host in cluster.hosts if host.network.has_more_routes]
    addresses = sorted(all_addresses(cluster.hosts)) if hosts else []
    replies = [cluster.survey(host.name, SurveyRequests.routes_to, addresses) for host in hosts]
    for host, result in zip(
        hosts, gather_outcomes(replies, "searching the routing tables"), strict=True
    ):
        if isinstance(result, Fault):
            host.unread.append(Unread("routes", result.headline))
        else:
            routes = [*host.network.routes, *msgspec.convert(result, list[Route])]
            host.network.routes = list(dict.fromkeys(routes))


def read_pci_isolation(cluster: Cluster) -> None:
    """Adds the IOMMU and ACS settings of the GPUs and RDMA NICs, on the hosts that have GPUs.

    The worker that loads CUDA cannot read ACS, since it lacks the capabilities of `--sudo`.
    """
    hosts = [host for host in cluster.hosts if host.gpu_devices]
    replies = []
    for host in hosts:
        addresses = [gpu.address for gpu in host.gpu_devices if gpu.address]
        addresses += [nic.pcie.address for nic in host.interfaces if nic.rdma and nic.pcie]
        replies.append(cluster.survey(host.name, SurveyRequests.pci_isolation, addresses))
    for host, result in zip(
        hosts, gather_outcomes(replies, "reading its IOMMU and ACS settings"), strict=True
    ):
        if isinstance(result, Fault):
            host.unread.append(Unread("files", result.headline))
        else:
            host.pci_isolation = msgspec.convert(result, dict[str, PciIsolation])


def collect_unread(cluster: Cluster) -> None:
    """Adds to each inventory what its agent has failed to read since it was collected."""
    hosts = [host for host in cluster.hosts if not cluster.is_lost(host.name)]
    replies = [cluster.survey(host.name, SurveyRequests.unread) for host in hosts]
    for host, result in zip(
        hosts, gather_outcomes(replies, "asking what it could not read"), strict=True
    ):
        if isinstance(result, Fault):
            host.unread.append(Unread("files", result.headline))
        else:
            host.unread = list(
                dict.fromkeys([*host.unread, *msgspec.convert(result, list[Unread])])
            )


def look_for_changes(cluster: Cluster, links: Sequence[Link]) -> list[str]:
    """Records what has changed on the hosts of failed links, and returns what was not checked."""
    failed = {host for link in links if link.verdict == "fail" or link.fault for host in link.hosts}
    hosts = [
        host for host in cluster.hosts if host.name in failed and not cluster.is_lost(host.name)
    ]
    replies = [cluster.survey(host.name, SurveyRequests.inventory) for host in hosts]
    not_checked = []
    for host, result in zip(
        hosts, gather_outcomes(replies, "reading its configuration again"), strict=True
    ):
        if isinstance(result, Fault):
            not_checked.append(f"what changed on {host.name} during the run: {result.cause}")
        else:
            now = msgspec.convert({**result, "name": host.name}, Host)
            host.network.changes = changes.between(host, now)
    return not_checked
