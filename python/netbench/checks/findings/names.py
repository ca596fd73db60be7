"""Rules for hostnames that resolve to the wrong address, or do not resolve."""

import ipaddress
import shlex
from collections.abc import Iterator

from ... import units
from ...grouping import grouped
from ...model.catalogue import Library
from ...model.evidence import Reach
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Command, Severity
from .. import labels
from ..ceilings import line_rate, slowest_line_rate
from ..containers import outer_of
from ..failed_connections import external_address
from .connections import FAILURES
from .entry import Diagnosis, Stage, finding, note, warning
from .fixes import Fix, Scope, in_job, shell, sudo
from .wording import launch_lines_or

Ip = ipaddress.IPv4Address | ipaddress.IPv6Address
# Removes the name $2 from the loopback lines and gives it the address $1. It rewrites the file in
# place, since a container's /etc/hosts is a mount.
MOVE_OFF_LOOPBACK = (
    r'lines=$(sed -E "/^(127\.|::1)/s/\s$2(\s|\$)/ /" /etc/hosts) && '
    r'printf "%s\n" "$lines" "$1 $2" > /etc/hosts'
)


def _hosts(run: IndexedRun) -> list[Host]:
    """Returns the hosts whose names were resolved. Names matter only between several hosts."""
    resolving = [host for host in run.hosts if host.names or host.network.lookups]
    return resolving if len(run.hosts) > 1 else []


def _answers(run: IndexedRun) -> dict[str, dict[str | None, list[Host]]]:
    """Returns, by name, the hosts that got each first address, or None for a failed lookup.

    A host is absent if it did not look the name up, or was still waiting for the answer.
    """
    answers: dict[str, dict[str | None, list[Host]]] = {}
    for host in _hosts(run):
        for name, addresses in host.names.items():
            answers.setdefault(name, {}).setdefault(next(iter(addresses), None), []).append(host)
    return answers


def _resolve(resolver: Host, name: str) -> Ip | None:
    """Returns the first address that `name` resolved to on the host `resolver`."""
    addresses = resolver.names.get(name)
    return ipaddress.ip_address(addresses[0].partition("%")[0]) if addresses else None


def _severity_for_gloo(host: Host) -> Severity:
    """Returns "warning" if Gloo would resolve the hostname, as it does if given no interface."""
    resolves = Library.TORCH in host.libraries and "GLOO_SOCKET_IFNAME" not in host.job_variables
    return "warning" if resolves else "note"


def _fastest_path_to(run: IndexedRun, host: Host) -> Reach | None:
    """Returns the probe of the fastest link to the host that a job could use."""
    working = (reach for reach in run.reaches_to[host.name] if not (reach.error or reach.rdma_only))
    usable = (reach for reach in working if not reach.addresses[host.name].startswith("fe80:"))
    return max(usable, key=lambda reach: slowest_line_rate(run.ends(reach)), default=None)


def _real_address(run: IndexedRun, host: Host) -> str:
    fastest = _fastest_path_to(run, host)
    return fastest.addresses[host.name] if fastest else "its real address"


def _configured_ips(host: Host) -> set[Ip]:
    return {address.ip for interface in host.interfaces for address in interface.configured_ips}


def _shared_hostnames(run: IndexedRun) -> dict[str, list[Host]]:
    """Returns each hostname that different machines have, with those machines."""
    shared = {}
    for hostname, (first, *rest) in grouped((host.hostname, host) for host in _hosts(run)).items():
        # One machine that was listed twice has the same addresses too.
        if others := [host for host in rest if _configured_ips(host) != _configured_ips(first)]:
            shared[hostname] = [first, *others]
    return shared


def _rename(host: Host, name: str) -> Fix:
    outer = outer_of(host)
    if outer and outer.hostname not in ("", host.hostname):
        return Fix(
            "That is the container's name, not its host's. Create the containers again without "
            "--hostname (the hostname key in a Compose file), or with another one on each host."
        )
    text = "Rename it. To make that permanent, edit /etc/hostname and /etc/hosts."
    if host.in_container:
        text += " Do so on the host, and create the container again: it copies the host's name."
    return Fix(text, [sudo(host, "hostname", name)])


@finding("duplicate-hostname", fix="Rename one host", stage=Stage.HOSTNAME)
def duplicate_hostname(run: IndexedRun) -> Iterator[Diagnosis]:
    """Different machines have the same hostname."""
    for hostname, (first, *others) in run.derived(_shared_hostnames).items():
        for host in others:
            fix = _rename(host, f"{hostname}-{run.positions[host.name] + 1}")
            yield warning(
                evidence=f"{first.name} and {host.name} both have the hostname {hostname}, so "
                "mpirun and torchrun treat them as one machine.",
                fix=fix.text,
                commands=fix.commands,
            ).at(host)


@finding(
    "name-is-loopback",
    fix="Correct `/etc/hosts`, or use a launch line",
    scope=Scope.NAMES,
    stage=Stage.HOSTNAME,
    rank=1,
)
def name_is_loopback(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host resolves its own hostname to a loopback address, such as Debian's default of
    127.0.1.1. A note, unless PyTorch is installed and `GLOO_SOCKET_IFNAME` is not set.
    """
    for host in _hosts(run):
        if (ip := _resolve(host, host.hostname)) and ip.is_loopback:
            edit = f"replace {ip} with {_real_address(run, host)} in /etc/hosts on {host.name}."
            yield Diagnosis(
                severity=_severity_for_gloo(host),
                evidence=f"On {host.name}, the hostname {host.hostname} resolves to {ip}. Gloo and "
                "torchrun then advertise that address, which the other hosts cannot reach.",
                fix=launch_lines_or(run, edit),
                commands=_move_off_loopback(run, host),
            ).at(host)


def _move_off_loopback(run: IndexedRun, host: Host) -> list[Command]:
    """Returns the command for a container, which often has no editor."""
    if not (host.container and (fastest := _fastest_path_to(run, host))):
        return []
    argv = "sh", "-c", MOVE_OFF_LOOPBACK, "sh", fastest.addresses[host.name], host.hostname
    return [in_job(sudo(host, *argv), Scope.NAMES)]


def _stale_first_addresses(run: IndexedRun) -> Iterator[Diagnosis]:
    """Diagnoses a name from `--hosts` that leads to the host only after an address of no use.

    If none of its addresses is the host's, the name may well lead there through NAT.
    """
    for host in _hosts(run):
        name, own = host.network.called, set(map(str, _configured_ips(host)))
        stale = grouped(
            (addresses[0], client.name)
            for client in run.hosts
            if client is not host and name != host.hostname
            for addresses in [client.names.get(name, [])]
            if own.intersection(addresses) and addresses[0] not in own
        )
        for address, clients in stale.items():
            where = labels.host_list(clients)
            yield warning(
                evidence=f"On {where}, the name {name} resolves first to {address}, which is not "
                f"an address of {host.name}. Programs try it before the right one, and may wait "
                "for a timeout.",
                fix=f"Remove {address} from that name in /etc/hosts on {where}, or in DNS.",
            ).at(host)


@finding(
    "name-wrong-address",
    "Correct `/etc/hosts` or DNS",
    _stale_first_addresses,
    scope=Scope.NAMES,
    stage=Stage.HOSTNAME,
    rank=2,
)
def name_wrong_address(run: IndexedRun) -> Iterator[Diagnosis]:
    """A hostname resolves, on that host or another, to an address that the host does not have."""
    for host in _hosts(run):
        if external_address(run, host):
            continue
        real_ips = {address.ip for interface in host.interfaces for address in interface.ips}
        for resolvers in run.derived(_answers).get(host.hostname, {}).values():
            ip = _resolve(resolvers[0], host.hostname)
            if not ip or (ip in real_ips and not ip.is_loopback):
                continue
            # `name-is-loopback` and `duplicate-hostname` cover what this leaves out.
            misled = [
                resolver.name
                for resolver in resolvers
                if resolver.hostname != host.hostname or (resolver is host and not ip.is_loopback)
            ]
            if misled:
                where = labels.host_list(misled)
                owner = next((other for other in run.hosts if ip in _configured_ips(other)), None)
                whose = f"not an address of {host.name}"
                if owner and not ip.is_loopback:
                    whose = f"an address of {owner.name}, not of {host.name}"
                yield warning(
                    evidence=f"On {where}, the hostname {host.hostname} resolves to {ip}, which is "
                    f"{whose}. A job that uses that name cannot connect.",
                    fix=f"Replace {ip} with {_real_address(run, host)} in /etc/hosts on {where}, "
                    "or in DNS.",
                ).at(host)


@finding(
    "name-unreachable",
    fix="Repair that network, or correct `/etc/hosts` or DNS",
    scope=Scope.NAMES,
    stage=Stage.HOSTNAME,
    rank=2,
)
def name_unreachable(run: IndexedRun) -> Iterator[Diagnosis]:
    """A host's name resolves first to one of its addresses to which another host cannot connect. A
    note if that fails at once, the name has a second address, and Gloo would not use the first.
    """
    for host in _hosts(run):
        dead_ends = grouped(
            ((addresses[0], failure, bool(addresses[1:])), (client.name, name))
            for client in run.hosts
            for name in (host.hostname, host.network.called)
            if (addresses := client.names.get(name))
            and (failure := client.dead_addresses.get(addresses[0]))
        )
        for (address, failure, has_more), lookups in dead_ends.items():
            where = labels.host_list(list(dict.fromkeys(client for client, _ in lookups)))
            name = lookups[0][1]
            is_advertised = _resolve(host, host.hostname) == ipaddress.ip_address(address)
            severity = _severity_for_gloo(host) if is_advertised else "note"
            if not has_more:
                severity, effect = "warning", "A job that uses that name cannot connect."
            elif failure == "silent":
                severity = "warning"
                effect = "Programs that use that name wait for a timeout before they try the next."
            else:
                effect = "Most programs go on to its next address."
            if has_more and is_advertised:
                effect += " Gloo tries no other address, unless it is given an interface."
            edit = (
                f"replace {address} with {_real_address(run, host)} in /etc/hosts on every host, "
                "or in DNS. Or repair the network of that address, and open its firewalls."
            )
            yield Diagnosis(
                severity=severity,
                evidence=f"On {where}, the name {name} resolves first to {address}, and "
                f"connections to that address fail ({FAILURES[failure]}). {effect}",
                fix=launch_lines_or(run, edit),
            ).at(host)


@finding(
    "name-unresolved", fix="Add it to `/etc/hosts`", scope=Scope.NAMES, stage=Stage.HOSTNAME, rank=3
)
def name_unresolved(run: IndexedRun) -> Iterator[Diagnosis]:
    """A hostname does not resolve on that host, or on another. If only other hosts cannot resolve
    it, this is a note unless PyTorch is installed.
    """
    hosts = _hosts(run)
    for host in hosts:
        # No entry could be right for both. `duplicate-hostname` reports it.
        if host.hostname in run.derived(_shared_hostnames):
            continue
        answers = run.derived(_answers).get(host.hostname, {})
        if failed := [resolver.name for resolver in answers.get(None, ())]:
            is_needed = host.name in failed or Library.TORCH in host.libraries
            all_answered = sum(map(len, answers.values())) == len(hosts)
            fix = _add_to_etc_hosts(run, host, failed if all_answered else None)
            unaffected = " Doctor's torchrun lines give addresses, and do not need the name."
            yield Diagnosis(
                severity="warning" if is_needed else "note",
                evidence=f"{host.name} has the hostname {host.hostname}, which "
                f"{labels.host_list(failed)} cannot resolve. A job that uses that name, as "
                "torchrun's c10d rendezvous does by default, times out."
                + (unaffected if run.launch else ""),
                fix=fix.text,
                commands=fix.commands,
            ).at(host)


def _add_to_etc_hosts(run: IndexedRun, host: Host, lacking: list[str] | None) -> Fix:
    """Returns a fix for the hosts in `lacking`, which is None if not every host was checked."""
    if not (fastest := _fastest_path_to(run, host)):
        return Fix(f"Add {host.hostname} to /etc/hosts on every host, with its real address.")
    script = f"echo {shlex.join([fastest.addresses[host.name], host.hostname])} >> /etc/hosts"
    if lacking is None:
        return Fix(
            "Add it to /etc/hosts on every host.",
            [in_job(shell(None, script, root=True), Scope.NAMES)],
        )
    return Fix(
        "Add it to /etc/hosts.",
        [in_job(shell(name, script, root=True), Scope.NAMES) for name in lacking],
    )


@finding(
    "name-is-ipv6",
    fix="Correct `/etc/hosts`, or use a launch line",
    scope=Scope.NAMES,
    stage=Stage.HOSTNAME,
    rank=4,
)
def name_is_ipv6(run: IndexedRun) -> Iterator[Diagnosis]:
    """One host resolves its own hostname to an IPv6 address, and another to an IPv4 address."""
    resolved = ((host, _resolve(host, host.hostname)) for host in _hosts(run))
    addresses = [(host, ip) for host, ip in resolved if ip and not ip.is_loopback]
    ipv4_host = next((host for host, ip in addresses if ip.version == 4), None)
    for host, ip in addresses:
        if ipv4_host and ip.version == 6:
            edit = f"give {host.hostname} only an IPv4 address in /etc/hosts on {host.name}."
            yield Diagnosis(
                # systemd answers with a link-local address if no file or DNS server has the name.
                severity=_severity_for_gloo(host) if ip.is_link_local else "warning",
                evidence=f"{host.name} resolves its own hostname to {ip}, but {ipv4_host.name} "
                "resolves its own to an IPv4 address. Gloo refuses to mix IPv4 and IPv6.",
                fix=launch_lines_or(run, edit),
            ).at(host)


@finding("name-on-slower-link", fix="Use a launch line", stage=Stage.HOSTNAME, rank=5)
def name_on_slower_link(run: IndexedRun) -> Iterator[Diagnosis]:
    """A peer resolves a host's name to an address on a slower link (a note)."""
    for host in _hosts(run):
        if not (fastest := _fastest_path_to(run, host)):
            continue
        peer, ssh_name = run.host(fastest.sender), host.network.called or host.name
        name = ssh_name if peer.names.get(ssh_name) else host.hostname
        ip, best_speed = _resolve(peer, name), slowest_line_rate(run.ends(fastest))
        for interface in host.interfaces:
            speed = line_rate(host, interface)
            is_slower = (speed and speed < best_speed) or interface.kind == "wifi"
            if is_slower and any(address.ip == ip for address in interface.ips):
                yield note(
                    evidence=f"The hostname {name} resolves to {interface.name}, not to the faster "
                    f"{fastest.interface_of(host.name)}"
                    + (f" ({units.line_rate(best_speed)})." if best_speed else "."),
                    fix=launch_lines_or(
                        run, f"give jobs the address {fastest.addresses[host.name]}."
                    ),
                ).at(host, interface)
