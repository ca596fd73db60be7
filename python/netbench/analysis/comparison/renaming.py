"""Which host and interface of one run is which of another."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ...grouping import grouped
from ...model.inventory import Host, Interface
from ...model.run import Run

Thing = TypeVar("Thing", Host, Interface)


@dataclass
class Renaming:
    """From a run's names to those of the reference. A name that is not here is unchanged."""

    hosts: dict[str, str] = field(default_factory=dict)
    interfaces: dict[tuple[str, str], str] = field(default_factory=dict)

    def host(self, name: str) -> str:
        return self.hosts.get(name, name)

    def interface(self, host: str, name: str) -> str:
        return self.interfaces.get((host, name), name)

    def notes(self) -> list[str]:
        hosts = [f"{old} is taken to be {new}." for old, new in self.hosts.items()]
        ports = [
            f"{self.host(h)}'s {old} is taken to be {new}."
            for (h, old), new in self.interfaces.items()
        ]
        return hosts + ports


def renaming(run: Run, reference: Run) -> Renaming:
    found = Renaming()
    marks: list[Callable[[Host], Hashable]] = [
        lambda host: host.hostname,
        lambda host: frozenset(i.mac for i in host.interfaces if i.is_card and i.mac),
        lambda host: frozenset(
            a for i in host.interfaces if i.kind != "loopback" for a in i.addresses if ":" not in a
        ),
    ]
    for old, new in _pair_up(run.hosts, reference.hosts, marks):
        if old.name != new.name:
            found.hosts[old.name] = new.name
        for before, after in _pair_up(_ports(old), _ports(new), _PORT_MARKS):
            if before.name != after.name:
                found.interfaces[old.name, before.name] = after.name
    return found


_PORT_MARKS: list[Callable[[Interface], Hashable]] = [
    lambda port: port.mac,
    lambda port: tuple(address for address in port.addresses if ":" not in address),
    lambda port: port.pcie and port.pcie.address,
]


def _ports(host: Host) -> list[Interface]:
    return [port for port in host.interfaces if port.kind != "loopback" and port.addresses]


def _pair_up(
    old: Sequence[Thing], new: Sequence[Thing], marks: Sequence[Callable[[Thing], Hashable]]
) -> list[tuple[Thing, Thing]]:
    """By name, then by any mark that just one on each side has, and last if only one is left."""
    pairs: list[tuple[Thing, Thing]] = []
    left, right = list(old), list(new)
    for mark in (lambda thing: thing.name, *marks):
        ours, theirs = _unique(left, mark), _unique(right, mark)
        pairs += [(ours[key], theirs[key]) for key in ours if key in theirs]
        left = [thing for thing in left if not any(thing is one for one, _ in pairs)]
        right = [thing for thing in right if not any(thing is one for _, one in pairs)]
    return pairs + ([(left[0], right[0])] if len(left) == len(right) == 1 else [])


def _unique(things: Sequence[Thing], mark: Callable[[Thing], Hashable]) -> dict[Hashable, Thing]:
    by_mark = grouped((mark(thing), thing) for thing in things)
    return {key: same[0] for key, same in by_mark.items() if key and len(same) == 1}
