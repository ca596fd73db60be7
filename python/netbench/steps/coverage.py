"""Records what link discovery could not check."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .. import units
from ..checks import labels, storms
from ..checks.bursts import is_left_to_chance
from ..grouping import grouped
from ..model.inventory import Host
from ..model.topology import Path, Topology
from ..options.shared import LinkOptions
from ..plan import cabling, pairs
from ..plan.link_sample import links_to_skip
from ..protocol.messages.survey import UnreadSubject
from .recording import Recording

# Without these, a link that is down can go unnoticed. The other subjects only help diagnosis.
NEEDED_TO_FIND_LINKS: tuple[UnreadSubject, ...] = ("interfaces", "routes")


def record_unread(recording: Recording, hosts: Sequence[Host], looks_for_links: bool) -> None:
    """Records what the agents could not read, as a problem if it may have hidden a link."""
    by_subject = grouped(
        (item.subject, (host.name, item.reason)) for host in hosts for item in host.unread
    )
    for subject, items in by_subject.items():
        names, reasons = (list(dict.fromkeys(column)) for column in zip(*items, strict=True))
        where = labels.host_list(names)
        why = reasons[0] + (
            f", and {units.count(len(reasons) - 1, 'more error')}" if reasons[1:] else ""
        )
        if looks_for_links and subject in NEEDED_TO_FIND_LINKS:
            recording.problem(
                f"A link may have been missed: the {subject} of {where} could not be read ({why})."
            )
        else:
            recording.run.not_checked.append(f"some {subject} on {where}: {why}")


def record_unlinked(
    recording: Recording[LinkOptions], hosts: Sequence[Host], topology: Topology
) -> None:
    """Records as a problem the hosts that are on no link."""
    cut_off = recording.run.cut_off = [host.name for host in hosts if host.is_cut_off]
    if cut_off:
        recording.problem(
            f"No link was tested on {labels.host_list(cut_off)}, because no other host can reach "
            "the container there."
        )
    accounted = {*cut_off, *(host for link in topology.links for host in link.hosts)}
    unlinked = [host for host in hosts if host.name not in accounted]
    # A host whose only peers are cut off had nothing to be linked to.
    if not unlinked or (cut_off and len(hosts) - len(cut_off) < 2):
        return
    names = ", ".join(host.name for host in unlinked)
    if recording.options.iface:
        recording.problem(f"No link was found on the chosen interfaces of {names}.")
    elif any(host.has_own_network for host in unlinked):
        recording.problem(f"No link was found in the containers on {names}.")
    else:
        recording.problem(
            f"No link was found on the wired interfaces of {names}. To test Wi-Fi or a VPN, name "
            "it with --iface."
        )


def record_missing_bursts(recording: Recording, hosts: Sequence[Host]) -> None:
    """Records as a problem each NIC that connects, but accepted no burst of connections."""
    by_name, flooded = {host.name: host for host in hosts}, storms.flooded_ports(hosts)
    has_burst: dict[str, bool] = {}
    for reach in recording.run.reachability:
        if reach.error or reach.rdma_only or not flooded.isdisjoint(reach.ports):
            continue
        if not by_name.keys() >= set(reach.hosts):
            continue
        host = by_name[reach.receiver]
        interface = host.interface(reach.interface_of(host.name))
        # Many VLANs of one NIC need not each have a turn.
        for nic in host.nics_under(interface) or [interface]:
            name = f"{nic.name} on {host.name}"
            has_burst[name] = has_burst.get(name, False) or reach.burst is not None
    if missing := [name for name in has_burst if not has_burst[name]]:
        recording.problem(f"A job's connections were not tried to {labels.host_list(missing)}.")


def record_untried(recording: Recording[LinkOptions], hosts: Sequence[Host]) -> None:
    """Records the interfaces that may lack a link only because they were not tried."""
    run, options = recording.run, recording.options
    untested = {(entry.host, entry.interface) for entry in run.untested}
    unlinked = [
        (host, interface)
        for host in hosts
        for interface in host.interfaces
        if (host.name, interface.name) in untested
    ]
    for host, interface in unlinked:
        if cabling.is_blocked_by_its_name(host, interface, hosts):
            recording.problem(
                f"{interface.name} on {host.name} was not tested, because its name is not UTF-8."
            )
    crowded = (
        cabling.hosts_with_too_many_addresses(pairs.choose(hosts, options.pairs), options.iface)
        if unlinked
        else set()
    )
    doubtful = [
        (host, interface)
        for host, interface in unlinked
        if host.name in crowded and interface.carrier
    ]
    if not doubtful:
        return
    subnets = grouped(
        (address.network, host.name)
        for host in hosts
        for interface in host.interfaces
        for address in interface.configured_ips
    )
    members = {subnet: set(names) for subnet, names in subnets.items()}
    shares_subnet = any(
        len(members[address.network]) > 1
        for _, interface in doubtful
        for address in interface.configured_ips
    )
    where = labels.host_list(list(dict.fromkeys(host.name for host, _ in doubtful)))
    what = (
        f"{units.count(len(doubtful), 'interface')} on {where} with every interface of the other "
        "hosts: there are too many pairs. Choose fewer with --iface"
    )
    if shares_subnet:
        recording.problem(f"A link may have been missed, since netbench did not try {what}.")
    else:
        run.not_checked.append(what)


def unsampled_pairs(hosts: Sequence[Host], choice: str | None) -> list[str]:
    """Returns a line for "Not checked" if only some pairs of hosts are tested."""
    total = math.comb(sum(not host.is_cut_off for host in hosts), 2)
    left_out = total - len(pairs.choose(hosts, choice))
    return [f"{left_out:,} of {total:,} pairs of hosts: --pairs all tests them"] if left_out else []


def unprobed_mtus(recording: Recording[LinkOptions], topology: Topology) -> list[str]:
    """Returns a line for "Not checked" for each pair of hosts whose MTU was not measured."""
    skipped = {(*path.hosts, path.ends[0].interface) for path in topology.unprobed}
    flooded = storms.flooded_ports(recording.run.hosts)
    directions = grouped(
        ((reach.sender, reach.receiver, (*reach.hosts, name) in skipped), name)
        for reach in recording.run.reachability
        if not reach.error and reach.largest_packet is None and not reach.rdma_only
        if not is_left_to_chance(reach) and flooded.isdisjoint(reach.ports)
        for name in [reach.interface_of(reach.sender)]
    )
    return [
        f"the MTU from {sender} to {receiver} over {labels.host_list(names)}: "
        + ("there are too many links to probe" if is_skipped else "no UDP probe arrived")
        for (sender, receiver, is_skipped), names in directions.items()
    ]


def without_storms(
    recording: Recording[LinkOptions], hosts: Sequence[Host], topology: Topology
) -> Topology:
    """Returns the topology without the links that a broadcast storm would give a random rate."""
    flooded = storms.flooded_ports(hosts)
    left_out = [link for link in topology.links if not flooded.isdisjoint(link.ports)]
    if not left_out:
        return topology
    recording.problem(f"Not measured, because of a broadcast storm: {_names(left_out)}.")
    return replace(
        topology,
        working=[link for link in topology.working if flooded.isdisjoint(link.ports)],
        port_pairs=[pair for pair in topology.port_pairs if flooded.isdisjoint(pair.ports)],
    )


def without_arp_flux(recording: Recording[LinkOptions], topology: Topology) -> Topology:
    """Returns the topology without the links whose traffic cannot be kept to their interfaces."""
    if over_ipv6 := [link for link, path in topology.substitutes.items() if path]:
        recording.run.not_checked.append(
            f"the rate over IPv4 on {_names(over_ipv6)}: another interface answers ARP, so "
            "link-local IPv6 was measured instead"
        )
    left_out = dict.fromkeys(link for link, path in topology.substitutes.items() if not path)
    if not left_out:
        return topology
    recording.problem(
        f"Not measured, because another interface answers ARP: {_names(left_out)}. Set the sysctl "
        "net.ipv4.conf.all.arp_ignore to 1 on those hosts, and clear their ARP tables."
    )
    return replace(
        topology,
        working=[link for link in topology.working if link not in left_out],
        port_pairs=[pair for pair in topology.port_pairs if left_out.keys().isdisjoint(pair.rails)],
    )


def _names(links: Iterable[Path]) -> str:
    return labels.host_list([labels.place(link.hosts, link.interfaces) for link in links])


def links_to_load(
    recording: Recording[LinkOptions], hosts: Sequence[Host], topology: Topology
) -> Topology:
    """Returns the topology with only a sample of the links that share one NIC.

    Links that the user chose are always kept.
    """
    if recording.options.iface:
        return topology
    by_name, named, working = (
        {host.name: host for host in hosts},
        recording.run.named,
        set(topology.working),
    )
    broken = [link for link in topology.links if link not in working]

    def is_named(link: Path) -> bool:
        return any(name in named.get(host, ()) for host, name in link.ports)

    unsampled = [
        *links_to_skip(by_name, topology.working),
        *links_to_skip(by_name, broken, work=False),
    ]
    left_out = dict.fromkeys(link for link in unsampled if not is_named(link))
    if left_out:
        names = list(dict.fromkeys(link.ends[0].interface for link in left_out))
        recording.problem(
            f"{len(left_out):,} of {len(topology.links):,} links were not measured, because there "
            f"are too many: {labels.host_list(names)}. Every link that --iface chooses is measured."
        )
    return replace(
        topology,
        working=[link for link in topology.working if link not in left_out],
        port_pairs=[
            pair for pair in topology.port_pairs if not all(rail in left_out for rail in pair.rails)
        ],
    )
