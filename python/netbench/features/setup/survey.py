"""Reads the hosts' configuration, and decides which interfaces `setup` may use."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec

from ...checks.free_addresses import PRIVATE_BLOCKS
from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...errors import NetbenchError
from ...model.inventory import Host, Interface
from ...model.targets import Selector
from ...plan import selection
from ...protocol.messages.setup import SetupRequests
from ...protocol.roles import SETUP
from .options import SetupOptions
from .state import HostState, Nic, Record, Survey

# Other characters have a meaning in a file name, in YAML or in a match pattern.
PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


def take(cluster: Cluster, options: SetupOptions) -> Survey:
    """Asks every host how its interfaces are configured now."""
    hosts = cluster.hosts
    addresses = (ip for host in hosts for nic in host.interfaces for ip in nic.configured_ips)
    subnets = {str(address.network) for address in addresses if address.version == 4}
    pools = [*PRIVATE_BLOCKS, *sorted(subnets), *([str(options.subnet)] if options.subnet else [])]
    replies = (
        cluster.agents[host.name].call(
            SETUP,
            SetupRequests.configuration,
            {nic.name: nic.mac or "" for nic in host.interfaces},
            pools,
        )
        for host in hosts
    )
    states = msgspec.convert(gather(replies, "reading its configuration"), list[HostState])
    return assemble(hosts, {host.name: state for host, state in zip(hosts, states, strict=True)})


def assemble(hosts: Sequence[Host], states: dict[str, HostState]) -> Survey:
    ssh_addresses = {address for state in states.values() for address in state.ssh_addresses}
    macs = {interface.mac for host in hosts for interface in host.interfaces}
    records = {host.name: list(_records(host, states[host.name], macs)) for host in hosts}
    nics = []
    for host in hosts:
        protected = _protected_interfaces(host, states[host.name], ssh_addresses)
        recorded = {record.interface: record for record in records[host.name]}
        for interface in host.interfaces:
            if state := states[host.name].interfaces.get(name := interface.name):
                strangers = tuple(ip for ip, mac in state.neighbours.items() if mac not in macs)
                nic = Nic(
                    host, interface, state, recorded.get(name), protected.get(name), strangers
                )
                nics.append(nic)
    return Survey(list(hosts), states, nics, records)


def _records(host: Host, state: HostState, all_macs: Collection[str | None]) -> Iterator[Record]:
    """Yields the host's own records. Diskless hosts may share the directory, and a hostname."""
    macs = {nic.mac for nic in host.interfaces}
    for path, text in state.records.items():
        try:
            record = msgspec.json.decode(text, type=Record)
        except msgspec.DecodeError as error:
            raise NetbenchError(
                f"{path} on {host.name} is not a record of netbench setup: {error}. Move it away."
            ) from None
        if record.mac in macs or (record.hostname == host.hostname and record.mac not in all_macs):
            yield record


def _protected_interfaces(
    host: Host, state: HostState, ssh_addresses: Collection[str]
) -> Mapping[str, str]:
    """Returns what depends on each interface that must not be touched."""
    uplinks = {
        *state.uplinks,
        *(route.interface for route in host.network.routes if route.is_default),
    }
    protected = {}

    def protect(interface: Interface, purpose: str) -> None:
        # Twins share a physical port, so changing one can interrupt the other.
        for same_port in (interface, *host.twins_of(interface)):
            protected[same_port.name] = purpose
        for lower in host.beneath(interface):
            protect(lower, purpose)

    for interface in host.interfaces:
        has_ssh_address = any(str(address.ip) in ssh_addresses for address in interface.ips)
        if has_ssh_address or interface.name == state.ssh_interface:
            protect(interface, "ssh")
        elif interface.name in uplinks:
            protect(interface, "the default route")
    return protected


def selected(survey: Survey, selectors: Sequence[Selector]) -> list[Nic]:
    """Returns the wired interfaces that `--iface` allows, including protected ones."""
    keys = {
        (host.name, interface.name)
        for host in survey.hosts
        for interface in selection.selected(host, selectors)
        if selection.is_wired(host, interface)
    }
    return [nic for nic in survey.nics if nic.key in keys]


def to_undo(survey: Survey, selectors: Sequence[Selector]) -> Iterator[tuple[str, Record]]:
    """Yields each record that `--iface` allows, with its host. `b:eth0` allows none of a's."""
    allowed = {nic.key for nic in selected(survey, selectors)}
    for host, records in survey.records.items():
        is_named = any(selector.applies_to(host) for selector in selectors)
        for record in records:
            if not selectors or (is_named and (host, record.interface) in allowed):
                yield host, record


def why_unsupported(nic: Nic) -> str | None:
    if nic.interface.kind == "infiniband":
        return "it is InfiniBand, and setup configures only Ethernet and Thunderbolt"
    if nic.state.member_of:
        return f"it is a member of {nic.state.member_of}"
    if not PLAIN_NAME.fullmatch(nic.name):
        return "its name cannot be written safely in a configuration file"
    return None


def candidates(survey: Survey, selectors: Sequence[Selector]) -> list[Nic]:
    """Returns the interfaces that `setup` may configure, if they prove to be cabled."""
    allowed = selected(survey, selectors)
    return [nic for nic in allowed if not (nic.protected_for or why_unsupported(nic))]
