"""The rule for name lookups that keep a job waiting."""

import ipaddress
import re
from collections.abc import Iterator, Sequence

from ... import units
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.names import Lookup, Resolver
from ...protocol.wire import SLOW_LOOKUP_SECONDS
from .entry import Diagnosis, Stage, finding, warning
from .fixes import Fix, Scope, in_job, shell, sudo

# With this many search domains, a short name takes several times as long as one query.
LONG_SEARCH_LIST = 3
# More lines than this make a command that nobody can check before running it as root.
MAX_HOSTS_LINES = 48
# It rewrites the file in place, which also works where the file is a mount, as in a container.
READ_HOSTS_FIRST = (
    'conf=$(sed -E "/^hosts:/{s/[[:space:]]files//;s/:/: files/}" /etc/nsswitch.conf) && '
    'echo "$conf" > /etc/nsswitch.conf'
)


@finding(
    "name-lookup-slow",
    fix="Correct the name server, or add the hosts to `/etc/hosts`",
    scope=Scope.NAMES,
    stage=Stage.HOSTNAME,
)
def name_lookup_slow(run: IndexedRun) -> Iterator[Diagnosis]:
    """Looking up a host's name, or the name of a link's address, takes about a second or more.
    Jobs then start slowly.
    """
    for host in run.hosts if len(run.hosts) > 1 else []:
        lookups, resolver = host.network.lookups, host.network.resolver
        if slow := [lookup for lookup in lookups if lookup.seconds >= SLOW_LOOKUP_SECONDS]:
            fix = _fix(run, host, slow)
            yield warning(
                # A single slow lookup may be a single lost packet.
                certainty="proved" if len(slow) > 1 else "suspected",
                evidence=f"On {host.name}, {_describe(slow)}. {_servers(resolver, slow)} "
                f"{_effect(slow)}",
                fix=fix.text,
                commands=fix.commands,
            ).at(host)


def _describe(slow: Sequence[Lookup]) -> str:
    kinds = (
        (what, [lookup.query for lookup in slow if lookup.reverse == reverse])
        for what, reverse in (("address", False), ("name", True))
    )
    subjects = " and ".join(
        f"the {what} of {queries[0]}" + (f" (and {len(queries) - 1} more)" if queries[1:] else "")
        for what, queries in kinds
        if queries
    )
    slowest = max(slow, key=lambda lookup: lookup.seconds)
    took = "got no answer in" if slowest.outcome == "unanswered" else "took up to"
    return f"looking up {subjects} {took} {units.duration(round(slowest.seconds, 1))}"


def _servers(resolver: Resolver, slow: Sequence[Lookup]) -> str:
    first, *others = resolver.servers or ("",)
    if not first:
        return "/etc/resolv.conf lists no name server."
    text = f"It asks the name server {first}"
    text += f" first, and only then {' and '.join(others)}" if others else ""
    has_short_name = any(not lookup.reverse and "." not in lookup.query for lookup in slow)
    if has_short_name and resolver.search_domains >= LONG_SEARCH_LIST:
        text += f", once for each of up to {resolver.search_domains} search domains"
    return f"{text}."


def _effect(slow: Sequence[Lookup]) -> str:
    if all(lookup.reverse for lookup in slow):
        return (
            "PyTorch looks up such names even if it is given IP addresses, so its jobs start "
            "slowly. Transfer rates are not affected."
        )
    return "ssh, mpirun and PyTorch wait for such lookups, so jobs start slowly or time out."


def _fix(run: IndexedRun, host: Host, slow: Sequence[Lookup]) -> Fix:
    advice = (
        f"Repair that name server, or remove it from the DNS settings of {host.name} "
        "(/etc/resolv.conf, netplan or NetworkManager)."
    )
    lines = list(filter(None, (_hosts_line(run, lookup) for lookup in slow)))
    if len(lines) < len(slow) or len(lines) > MAX_HOSTS_LINES:
        return Fix(f"{advice} Or list every host's name and addresses in /etc/hosts.")
    words = (word for line in lines for word in line)
    commands = [
        in_job(
            sudo(host, "sh", "-c", r'printf "%s %s\n" "$@" >> /etc/hosts', "sh", *words),
            Scope.NAMES,
        )
    ]
    if not host.network.resolver.reads_hosts_first:
        commands.append(in_job(shell(host, READ_HOSTS_FIRST, root=True), Scope.IMAGE))
    return Fix(f"{advice} Or answer these lookups from /etc/hosts.", commands)


def _hosts_line(run: IndexedRun, lookup: Lookup) -> tuple[str, str] | None:
    """Returns the address and name for /etc/hosts that answer a lookup, if they are known."""
    if not lookup.reverse:
        address = run.derived(_addresses_by_name).get(lookup.query)
        return (address, lookup.query) if address else None
    name = run.derived(_names_by_address).get(lookup.query.removeprefix("::ffff:"))
    # This is not the real hostname, which would then also resolve to the IPv4-mapped address, and
    # Gloo takes that for IPv6.
    return (lookup.query, name) if name else None


def _names_by_address(run: IndexedRun) -> dict[str, str]:
    """Returns a name such as node1-eth0 for each address."""
    return {
        str(address.ip): re.sub(r"[^\w-]", "-", f"{host.hostname.partition('.')[0]}-{nic.name}")
        for host in run.hosts
        for nic in host.interfaces
        for address in nic.ips
    }


def _addresses_by_name(run: IndexedRun) -> dict[str, str]:
    """Returns a working address for each host's names, preferring one that the name has now."""
    answers = {
        (name, address)
        for host in run.hosts
        for name, addresses in host.names.items()
        for address in addresses
    }
    chosen = {}
    for host in run.hosts:
        working = (reach for reach in run.reaches_to[host.name] if not reach.error)
        reached = [reach.addresses[host.name] for reach in working if not reach.rdma_only]
        own = [str(address.ip) for nic in host.interfaces for address in nic.configured_ips]
        for name in (host.hostname, host.network.called):
            current = [address for address in own if (name, address) in answers]
            if usable := list(filter(_is_reachable_by_name, [*current, *reached])):
                chosen[name] = usable[0]
    return chosen


def _is_reachable_by_name(address: str) -> bool:
    return not (ipaddress.ip_address(address).is_loopback or address.startswith("fe80:"))
