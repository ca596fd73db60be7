"""Rules for interfaces that should reach another host, but are down, missing or have no address.

A `Gap` is an interface that is on no link, with the interface that it is probably meant to reach.
docs/networks.md lists the evidence that decides each severity.
"""

from collections.abc import Iterator
from functools import partial

from ... import units
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Severity
from ...plan.cabling import is_blocked_by_its_name
from ...plan.selection import is_spark_nic_hidden
from ..topology import Basis, Gap, HostNic, Layout, Network, with_hardware
from .carrier import went_down
from .entry import Diagnosis, Stage, finding, warning
from .fixes import Fix, assign_addresses, command, sudo

# The PCI classes of Ethernet and InfiniBand controllers, as `lspci -d` takes them.
NIC_PCI_CLASSES = ("::0200", "::0207")


def _spark_without_cable(run: IndexedRun) -> Iterator[Diagnosis]:
    uncabled = list(filter(is_spark_nic_hidden, run.hosts)) if len(run.hosts) > 1 else []
    for host in uncabled:
        yield Diagnosis(
            severity="error" if len(uncabled) < len(run.hosts) and _has_twins(run) else "note",
            certainty="suspected",
            evidence=f"{host.name} shows no QSFP interface. A DGX Spark hides its ConnectX NIC "
            "until a cable is plugged in, so this is not a missing driver.",
            fix=f"Plug in the cable at {host.name}, and at its other end.",
        ).at(host)


def _has_twins(run: IndexedRun) -> bool:
    return any(host.twins_of(interface) for host in run.hosts for interface in host.interfaces)


def _gaps(run: IndexedRun) -> Iterator[Gap]:
    """Yields the gaps that neither `interface-name` nor `twin-idle` is responsible for."""
    gaps = (gap for gap in run.derived(Layout).gaps if not _needs_renaming(run, gap.port))
    return (gap for gap in gaps if not _has_tested_twin(run, *gap.port))


def _needs_renaming(run: IndexedRun, port: HostNic) -> bool:
    return is_blocked_by_its_name(port.host, port.interface, run.hosts)


@finding("interface-name", fix="`ip link set … name`", stage=Stage.INTERFACE, rank=2)
def interface_name(run: IndexedRun) -> Iterator[Diagnosis]:
    """An interface is up but cannot be tested, because its name is not valid UTF-8."""
    for gap in run.derived(Layout).gaps:
        host, interface = gap.port
        if _needs_renaming(run, gap.port):
            # ip accepts "if" and the index in place of a name that cannot be typed.
            change = partial(sudo, host, "ip", "link", "set", "dev", f"if{interface.index}")
            steps = [change("down"), change("name", f"net{interface.index}"), change("up")]
            yield warning(
                evidence=f"{gap.port} was not tested, because its name is not UTF-8.",
                fix="Rename it, and correct the udev rule or network configuration that names it. "
                "Taking it down removes its routes and its IPv6 addresses.",
                commands=steps if interface.index else [],
            ).at(host, interface)


def _has_tested_twin(run: IndexedRun, host: Host, interface: Interface) -> bool:
    """Returns whether a link was measured on this interface's twin, but without the interface."""
    twins = {twin.name for twin in host.twins_of(interface)}
    reaches = run.reaches_from[host.name] if twins else []
    links = (link for reach in reaches for link in run.directions_of(reach))
    used = (set(link.interfaces[host.name]) for link in links)
    return any(twins & names and interface.name not in names for names in used)


def _gap_severity(layout: Layout, gap: Gap) -> Severity | None:
    """Returns how serious it is that an interface is on no link, or None if it seems unused."""
    port, partner = gap.port, gap.partner
    best_speed = layout.best_speed(port.host)
    if layout.is_named(port):
        return "error"
    if gap.is_sure:
        return "warning" if 0 < gap.speed < best_speed else "error"
    if not partner or layout.serves_another_network(port):
        return None
    if layout.serves_another_network(partner):
        # The unknown machines on the partner's network may be the rest of the cluster.
        is_counterpart = gap.basis != Basis.NIC and not port.is_ready
        return "warning" if is_counterpart and gap.speed > best_speed else None
    if network := layout.network_of.get(partner.key):
        is_expected = layout.is_expected_on(network, port.host)
        return "error" if is_expected and network.speed >= best_speed else "note"
    if not partner.is_ready:
        return "error" if partner.interface.configured_ips and gap.speed > best_speed else None
    if gap.speed < best_speed:
        return None
    # If an equally fast link works, having the same NIC model, or addresses in unrelated subnets,
    # is only weak evidence that these two interfaces should be connected.
    is_weak_evidence = gap.basis == Basis.NIC or port.is_ready
    return "note" if is_weak_evidence and gap.speed == best_speed else "error"


@finding(
    "link-down",
    "`ip link set … up`; check the cable; start a subnet manager",
    _spark_without_cable,
    on_link=went_down,
    stage=Stage.INTERFACE,
)
def link_down(run: IndexedRun) -> Iterator[Diagnosis]:
    """An interface that should reach another host is down or has no carrier, or a DGX Spark hides
    its NIC because no cable is plugged in. An error if `--iface` or `--expect` names the
    interface, its host has no faster link, or it went down during the run.
    """
    layout = run.derived(Layout)
    for gap in _gaps(run):
        (host, interface), partner = gap.port, gap.partner
        if interface.carrier or (not partner and _peers_without_match(layout, gap.port)):
            continue
        # If one end is administratively down, the other's lack of a carrier is only a symptom.
        is_symptom = partner and _is_admin_down(partner.interface) and not _is_admin_down(interface)
        if partner and is_symptom and (gap.is_sure or layout.is_named(partner)):
            continue
        if severity := _gap_severity(layout, gap):
            state, fix = why_down(gap.port)
            yield Diagnosis(
                severity=severity,
                evidence=f"{gap.port} {state}, so there is no link"
                + (f" to {partner}." if partner else "."),
                fix=fix.text,
                commands=fix.commands,
            ).at(host, interface)


def _is_admin_down(interface: Interface) -> bool:
    # InfiniBand works even while its IPoIB interface is down.
    return not interface.up and not (interface.kind == "infiniband" and interface.rdma)


def why_down(port: HostNic) -> tuple[str, Fix]:
    """Returns why an interface has no link, such as "has no carrier", and the fix."""
    host, interface = port
    rdma = interface.rdma if interface.kind == "infiniband" else None
    state = rdma.physical_state if rdma else None
    if state == "LinkUp":
        start = sudo(host, "systemctl", "start", "opensm")
        fix = Fix("Start a subnet manager, on the switch or on one host.", [start])
        return "is cabled but has no subnet manager", fix
    if state == "Disabled":
        return "is disabled", Fix("Enable it with ibportstate, or restart the host.")
    if _is_admin_down(interface):
        bring_up = sudo(host, "ip", "link", "set", interface.name, "up")
        return "is administratively down", Fix("", [bring_up])
    plug_in = Fix(f"Plug in the cable of {port} at both ends, or try another cable.")
    return f"has no carrier ({state})" if state else "has no carrier", plug_in


@finding("no-address", fix="`netbench setup --apply`", stage=Stage.INTERFACE, rank=1)
def no_address(run: IndexedRun) -> Iterator[Diagnosis]:
    """A fast Ethernet interface is up but has no IP address, or only a link-local IPv6 one."""
    layout = run.derived(Layout)
    linked = (port for network in layout.networks for port in network.ports)
    unaddressed: list[tuple[HostNic, Severity | None]] = [
        (port, "warning")
        for port in linked
        if port.lacks_address and not _has_tested_twin(run, *port)
    ]
    unaddressed += [
        (gap.port, _no_address_severity(layout, gap))
        for gap in _gaps(run)
        if gap.port.lacks_address
    ]
    fix = assign_addresses(run)
    for port, severity in unaddressed:
        if not severity:
            continue
        was_tested = port.key in layout.network_of
        consequence = (
            "It was tested over link-local IPv6, which MPI and Gloo cannot use."
            if was_tested
            else "It could not be tested, and no job can use it."
        )
        yield Diagnosis(
            severity=severity,
            evidence=f"{port} is up but has no IP address. {consequence}",
            fix=fix.text
            if was_tested or severity == "note"
            else f"{fix.text} If an interface is meant to be unused, take it down, or choose the "
            "links with --iface.",
            commands=fix.commands,
        ).at(*port)


def _no_address_severity(layout: Layout, gap: Gap) -> Severity | None:
    """Returns `_gap_severity`, raised because a plugged-in cable suggests that a link is wanted."""
    best_speed = layout.best_speed(gap.port.host)
    severity = _gap_severity(layout, gap)
    if not severity and gap.port.speed >= best_speed:
        is_faster = gap.port.speed > best_speed and gap.partner
        severity = "error" if is_faster and not layout.serves_another_network(gap.port) else "note"
    return "warning" if severity != "error" and layout.lacks_only_address(gap.port) else severity


def _absent_from_networks(run: IndexedRun) -> Iterator[Diagnosis]:
    """Diagnoses hosts with no interface on a network that other hosts share."""
    layout = run.derived(Layout)
    for host, network in layout.absences():
        example, best_speed = network.ports[0], layout.best_speed(host)
        # It is normal for only some hosts to have a VLAN or a container's interface.
        is_hardware = example.interface.is_nic or example.interface.kind in ("bond", "bridge")
        matters = network.speed > best_speed or (network.speed == best_speed and is_hardware)
        is_wanted = layout.is_expected_on(network, host) and (matters or layout.is_named(example))
        if (matters or is_wanted) and not is_spark_nic_hidden(host):
            yield _missing_interface(host, example, "error" if is_wanted else "note", network)


def _missing_interface(
    host: Host, example: HostNic, severity: Severity, network: Network | None
) -> Diagnosis:
    speed = f" ({units.line_rate(example.speed)})" if example.speed else ""
    others = f", which connects {len(network.hosts)} hosts" if network else ""
    return Diagnosis(
        severity=severity,
        certainty="proved" if severity == "error" else "suspected",
        host=host.name,
        interface=example.interface.name,
        evidence=f"{host.name} has no interface to match {example}{speed}{others}.",
        fix="If it should have one, check that lspci lists the NIC with a driver. If not, reseat "
        "the NIC.",
        commands=[command(host, "lspci", "-k", "-d", kind) for kind in NIC_PCI_CLASSES],
    )


def _peers_without_match(layout: Layout, port: HostNic) -> list[Host]:
    """Returns the peers that have no interface named like this one or like a NIC beneath it."""
    # A peer with an interface of that name is not missing a NIC: the interface is in use on another
    # link, or was not selected.
    names = {nic.name for nic in (port.interface, *port.host.nics_under(port.interface))}
    peers = layout.peers.get(port.host.name, [])
    return [peer for peer in peers if names.isdisjoint(nic.name for nic in with_hardware(peer))]


@finding(
    "link-missing",
    "Find the NIC, or correct the addresses",
    _absent_from_networks,
    stage=Stage.INTERFACE,
    rank=3,
)
def link_missing(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host has no interface for a link that `--iface` or `--expect` names, or that most hosts
    have. Or two interfaces are up and seem to belong together, but do not connect. A note if that
    may be intended.
    """
    layout = run.derived(Layout)
    for gap in _gaps(run):
        port, partner = gap.port, gap.partner
        are_ready = port.is_ready and port.interface.carrier and (not partner or partner.is_ready)
        if not partner and (lacking := _peers_without_match(layout, port)):
            if severity := "error" if layout.is_named(port) else _unmatched_severity(layout, port):
                peers = (peer for peer in lacking if not is_spark_nic_hidden(peer))
                yield from (_missing_interface(peer, port, severity, None) for peer in peers)
        elif are_ready and (severity := _gap_severity(layout, gap)) and not _was_skipped(run, gap):
            yield _unconnected(run, gap, severity)


def _unmatched_severity(layout: Layout, port: HostNic) -> Severity | None:
    """Returns how serious it is that other hosts have no counterpart to a fast interface."""
    host, interface = port
    nics, is_configured = host.nics_under(interface), port.is_ready or interface.configured_ips
    is_slower = port.speed < layout.best_speed(host)
    if not (is_configured and nics) or is_slower or layout.serves_another_network(port):
        return None
    # A single unmatched fast NIC may lead to a file server. But if several NICs of the same driver
    # and speed have links, the other hosts probably lack one of a set of parallel links.
    linked = (other for other in host.interfaces if HostNic(host, other).key in layout.network_of)
    rails = sum((nic.driver, nic.bits_per_s) == (nics[0].driver, port.speed) for nic in linked)
    return "warning" if interface.is_nic and rails > 1 else "note"


def _was_skipped(run: IndexedRun, gap: Gap) -> bool:
    """Returns whether no connection was tried across the gap, so that it proves nothing."""
    if gap.partner and _needs_renaming(run, gap.partner):
        return True
    # The other end may be on a host whose container does not show it.
    if run.cut_off and not gap.partner:
        return True
    tries_rdma = "transport" not in run.options or "rdma" in run.options["transport"]
    # Interfaces in one subnet are always tried, unless something with its own finding prevents it.
    return gap.basis == Basis.SUBNET or not (tries_rdma or gap.port.interface.configured_ips)


def _unconnected(run: IndexedRun, gap: Gap, severity: Severity) -> Diagnosis:
    ends = sorted(filter(None, (gap.port, gap.partner)), key=lambda end: run.positions[end.key[0]])
    is_to_blame = not gap.partner or gap.partner.key in run.derived(Layout).network_of

    def with_addresses(end: HostNic) -> str:
        return f"{end} ({', '.join(map(str, end.interface.configured_ips)) or 'InfiniBand'})"

    outcome = "are up, but cannot reach each other" if gap.partner else "reaches no other host"
    requirement = (
        "the interfaces share a subnet or have routes both ways"
        if gap.port.interface.configured_ips
        else "one subnet manager serves both ends"
    )
    return Diagnosis(
        severity=severity,
        certainty="proved" if gap.is_sure or is_to_blame else "suspected",
        host=gap.port.host.name if is_to_blame else None,
        interface=(gap.port if is_to_blame else ends[0]).interface.name,
        evidence=f"{' and '.join(map(with_addresses, ends))} {outcome}.",
        fix=f"Check where the cables lead, and that {requirement}. If this is intended, choose the "
        "links with --iface.",
    )
