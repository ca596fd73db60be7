"""Chooses which pairs of hosts to test, and which tests can run at the same time."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from ..model.inventory import Host

Item = TypeVar("Item")

MAX_HOSTS_FOR_ALL_PAIRS = 32


def choose(hosts: Sequence[Host], choice: str | None) -> list[tuple[Host, Host]]:
    """Returns the pairs of hosts to test for `--pairs`, ordered by round.

    Within a pair, the hosts keep the order of `hosts`. A container that is cut off is in no pair.
    """
    hosts = [host for host in hosts if not host.is_cut_off]
    count = len(hosts)
    if choice == "all" or (not choice and count <= MAX_HOSTS_FOR_ALL_PAIRS):
        pairs = list(
            itertools.chain(*round_robin(count))
            if count > 3
            else itertools.combinations(range(count), 2)
        )
    else:
        # A ring: each host with the next. Even positions come first, so that they can run at once.
        pairs = [
            (index, (index + 1) % count) for start in (0, 1) for index in range(start, count, 2)
        ]
        if choice != "ring":
            # Adjacent hosts often share a switch, so also pair hosts half the list apart.
            pairs += [(index, index + count // 2) for index in range((count + 1) // 2)]
            pairs += _cabled_directly(hosts)
    distinct = dict.fromkeys((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
    return [(hosts[first], hosts[second]) for first, second in distinct]


def round_robin(count: int) -> list[list[tuple[int, int]]]:
    """Returns rounds of disjoint pairs that together cover every pair (the circle method).

    With an odd `count`, one host is idle in each round.
    """
    # The hosts on the circle, an odd number. With an even `count`, the last host is outside it.
    circle = count - 1 + count % 2
    return [
        ([(turn, circle)] if circle < count else [])
        + [((turn + step) % circle, (turn - step) % circle) for step in range(1, circle // 2 + 1)]
        for turn in range(circle)
    ]


def _cabled_directly(hosts: Sequence[Host]) -> Iterator[tuple[int, int]]:
    """Yields the pairs of hosts that have a subnet to themselves. No other pair tests that link."""
    members: dict[object, set[int]] = defaultdict(set)
    for index, host in enumerate(hosts):
        for address in (ip for nic in host.interfaces for ip in nic.configured_ips):
            if not address.is_loopback:
                members[address.network].add(index)
    return ((min(pair), max(pair)) for pair in members.values() if len(pair) == 2)


def in_rounds(
    links: Sequence[Item], needs: Callable[[Item], Sequence[Hashable]]
) -> list[list[Item]]:
    """Splits `links` into rounds in which no two links need the same resource, such as a host."""
    rounds: list[list[Item]] = []
    # For each resource, a bitmask of the rounds that use it.
    busy: dict[Hashable, int] = defaultdict(int)
    for link in links:
        resources, taken = needs(link), 0
        for resource in resources:
            taken |= busy[resource]
        # The lowest bit that is clear in `taken`, which stands for the first round with no
        # conflict.
        first_free = ~taken & (taken + 1)
        if first_free.bit_length() > len(rounds):
            rounds.append([])
        rounds[first_free.bit_length() - 1].append(link)
        for resource in resources:
            busy[resource] |= first_free
    return rounds
