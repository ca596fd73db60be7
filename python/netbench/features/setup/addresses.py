"""Chooses a subnet for each rail, and an address in it for each interface."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, ip_network

from ... import units
from ...checks.free_addresses import spare_subnets
from ...errors import NetbenchError, UsageError
from .cabling import Rail
from .state import Nic, Remark, Survey


@dataclass(frozen=True)
class Addressing:
    #: Each interface's address in the subnet of its rail.
    addresses: dict[Nic, IPv4Interface]
    #: The existing addresses that would misroute traffic, each with the reason.
    harmful: dict[Nic, dict[IPv4Interface, str]]
    remarks: list[Remark]


@dataclass(frozen=True)
class _Use:
    """A subnet that a host sends to through some interface."""

    host: str
    interface: str
    subnet: IPv4Network
    is_route: bool = False

    def clashes_with(self, subnet: IPv4Network) -> bool:
        """A broader route loses to the subnet's own route, and so does not disturb it."""
        return subnet.overlaps(self.subnet) and not (
            self.is_route and self.subnet.prefixlen < subnet.prefixlen
        )

    def __str__(self) -> str:
        where = f"{self.interface} on {self.host}" if self.interface else self.host
        return f"{self.subnet}, which {where} {'routes' if self.is_route else 'has'}"


def assign(
    survey: Survey,
    rails: Sequence[Rail],
    pool: IPv4Network | None,
    fixed: Collection[Nic],
    vacated: Iterable[Nic],
) -> Addressing:
    """Returns the addresses. `pool` is `--subnet`.

    `fixed` interfaces cannot be changed, and `vacated` ones are about to lose their addresses.
    """
    planned = {nic.key for nic in itertools.chain(vacated, *rails)}
    everything = list(_uses(survey))
    uses = [use for use in everything if (use.host, use.interface) not in planned]
    remarks = list(_check_pool(pool, uses)) if pool else []
    subnets: dict[Rail, IPv4Network] = {}

    def claim(rail: Rail, subnet: IPv4Network) -> None:
        subnets[rail] = subnet
        uses.extend(_Use(*nic.key, subnet) for nic in rail)

    for rail in sorted(rails, key=lambda rail: not any(nic in fixed for nic in rail)):
        if subnet := _existing_subnet(rail, uses, pool, fixed):
            claim(rail, subnet)
    if new_rails := [rail for rail in rails if rail not in subnets]:
        if pool:
            free = _split(pool, rails, list(subnets.values()))
        else:
            used = {*(use.subnet for use in everything), *_subnets_in_files(survey)}
            free = spare_subnets(used, max(map(len, rails)))
        for rail in new_rails:
            if not (subnet := next(free, None)):
                raise NetbenchError(
                    f"{pool} has no room for another subnet. Give a larger --subnet."
                    if pool
                    else "The hosts already route every private subnet. Choose one with --subnet."
                )
            claim(rail, subnet)
    numbers = _host_numbers(survey)
    addresses: dict[Nic, IPv4Interface] = {}
    for rail in rails:
        if not (numbered := _number(rail, subnets[rail], numbers, fixed)):
            raise NetbenchError(f"{subnets[rail]} has no free address. Give a larger --subnet.")
        addresses |= numbered
    harmful = {nic: dict(_harmful(nic, addresses, uses)) for nic in addresses}
    return Addressing(addresses, harmful, remarks)


def _uses(survey: Survey) -> Iterator[_Use]:
    for nic in survey.nics:
        yield from (_Use(*nic.key, subnet) for subnet in nic.subnets)
    for host in survey.hosts:
        state = survey.states[host.name]
        routes = [
            *((route.interface, route.destination) for route in state.routes),
            *(("", rule.destination) for rule in host.network.rules),
        ]
        for interface, destination in routes:
            subnet = ip_network(destination, strict=False)
            if isinstance(subnet, IPv4Network) and subnet.prefixlen > 1:
                yield _Use(host.name, interface, subnet, is_route=True)
        # The ssh client may be behind the default route, in a subnet that no table lists.
        for address in state.ssh_addresses[:1]:
            if ":" not in address:
                yield _Use(host.name, "the ssh client", IPv4Network(address))


def _subnets_in_files(survey: Survey) -> Iterator[IPv4Network]:
    for state in survey.states.values():
        for text in state.addresses_in_files:
            with contextlib.suppress(ValueError):
                if (subnet := IPv4Interface(text).network).prefixlen > 1:
                    yield subnet


def _check_pool(pool: IPv4Network, uses: Sequence[_Use]) -> Iterator[Remark]:
    for use in uses:
        if use.clashes_with(pool):
            raise UsageError(f"--subnet: {pool} overlaps {use}. Choose another.")
    if hidden := next((use for use in uses if use.subnet.overlaps(pool)), None):
        text = f"{pool} is inside {hidden}. Machines with such addresses there become unreachable."
        yield Remark("warning", "subnet-routed", text)


def _existing_subnet(
    rail: Rail, uses: Sequence[_Use], pool: IPv4Network | None, fixed: Collection[Nic]
) -> IPv4Network | None:
    """Returns the subnet that most of the rail is in already, if the whole rail can use it."""
    hosts = {nic.host.name for nic in rail}
    votes: Counter[IPv4Network] = Counter()
    for nic in rail:
        votes.update({ip.network: len(rail) if nic in fixed else 1 for ip in nic.claimed})
    for subnet, _ in votes.most_common():
        is_free = not any(use.host in hosts and use.clashes_with(subnet) for use in uses)
        is_allowed = not pool or subnet.subnet_of(pool)
        if is_free and is_allowed and _number(rail, subnet, {}, fixed):
            return subnet
    return None


def _is_for_a_host(address: IPv4Interface) -> bool:
    subnet = address.network
    return subnet.prefixlen > 30 or address.ip not in (subnet[0], subnet[-1])


def _split(
    pool: IPv4Network, rails: Sequence[Rail], kept: Sequence[IPv4Network]
) -> Iterator[IPv4Network]:
    """Returns equal parts of `--subnet`, of at most a /24 if that holds the hosts."""
    host_bits = (max(map(len, rails)) + 1).bit_length()
    length = pool.prefixlen + (len(rails) - 1).bit_length()
    if (excess := length + host_bits - 32) > 0:
        raise UsageError(
            f"--subnet: {pool} is too small for {units.count(len(rails), 'subnet')} of "
            f"{max(map(len, rails))} hosts. It must be a /{pool.prefixlen - excess} "
            "or larger."
        )
    parts = pool.subnets(new_prefix=max(length, min(24, 32 - host_bits)))
    return (part for part in parts if not any(map(part.overlaps, kept)))


def _host_numbers(survey: Survey) -> dict[str, int]:
    """Returns the last number of each host's addresses: as on the management network, if unique."""
    managed = (nic for nic in reversed(survey.nics) if nic.protected_for and nic.ipv4)
    numbers = {nic.host.name: nic.ipv4[0].packed[-1] for nic in managed}
    if len(set(numbers.values())) == len(survey.hosts):
        return numbers
    return {host.name: number for number, host in enumerate(survey.hosts, 1)}


def _number(
    rail: Rail, subnet: IPv4Network, numbers: Mapping[str, int], fixed: Collection[Nic]
) -> dict[Nic, IPv4Interface]:
    """Returns the rail's addresses, or none if the subnet has no room.

    An interface keeps its own address, unless another has the same.
    """
    chosen: dict[Nic, IPv4Interface] = {}
    for nic in sorted(rail, key=lambda nic: nic not in fixed):
        own = (ip for ip in nic.claimed if ip.network == subnet and _is_for_a_host(ip))
        if address := next((ip for ip in own if ip not in chosen.values()), None):
            chosen[nic] = address
    taken = {ip.ip for nic in rail for ip in nic.claimed}
    taken |= {IPv4Address(stranger) for nic in rail for stranger in nic.strangers}
    for nic in (nic for nic in rail if nic not in chosen):
        number = numbers.get(nic.host.name, 0)
        preferred = [subnet[number]] if 0 < number < subnet.num_addresses - 1 else []
        free = (ip for ip in itertools.chain(preferred, subnet.hosts()) if ip not in taken)
        if not (unused := next(free, None)):
            return {}
        taken.add(unused)
        chosen[nic] = IPv4Interface((unused, subnet.prefixlen))
    return chosen


def _harmful(
    nic: Nic, addresses: Mapping[Nic, IPv4Interface], uses: Sequence[_Use]
) -> Iterator[tuple[IPv4Interface, str]]:
    planned = addresses[nic]
    for address in nic.ipv4:
        if address == planned:
            continue
        holders = (other for other, its in addresses.items() if its.ip == address.ip)
        clashes = (
            use
            for use in uses
            if use.host == nic.host.name and use.clashes_with(address.network)
            if (use.interface, use.subnet) != (nic.name, address.network)
        )
        if not _is_for_a_host(address):
            yield address, "that is its subnet's network or broadcast address"
        elif holder := next(holders, None):
            yield address, f"{holder} has the same address"
        elif clash := next(clashes, None):
            yield address, f"its subnet overlaps {clash}"
