"""What the rules have in common."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

from ... import units
from ...results.evidence import Event, Reach
from ...results.inventory import Host, Interface
from ...results.model import Link, Run

LISTED_EVENTS = 5


def ends(run: Run, way: Reach | Link) -> list[tuple[Host, Interface]]:
    """The sender's, and then the receiver's."""
    hosts = [run.host(way.sender), run.host(way.receiver)]
    return [(host, host.interface(way.interface_of(host.name))) for host in hosts]


def linked_ports(run: Run) -> Iterator[tuple[Host, Interface, Host, Interface]]:
    """Each end of each link, with the other end."""
    for reach in run.reachability:
        (host, interface), (peer, peer_interface) = ends(run, reach)
        yield host, interface, peer, peer_interface


def reverse_of(run: Run, link: Link) -> Link | None:
    same = (other for other in run.links if other.interfaces == link.interfaces)
    return next((other for other in same if other.sender == link.receiver), None)


def between(run: Run, way: Reach | Link) -> str:
    """The same words for both directions of a link."""
    names = [host.name for host in run.hosts if host.name in way.interfaces]
    return " and ".join(f"{name}'s {way.interface_of(name)}" for name in names)


def first_interface(run: Run, way: Reach | Link) -> str:
    return next(way.interface_of(host.name) for host in run.hosts if host.name in way.interfaces)


def on(host: Host | str, *commands: str) -> str:
    name = host if isinstance(host, str) else host.name
    return f"On {name}, run: {' && '.join(commands)}"


def word(interface: Interface | str) -> str:
    """An interface's name, safe to paste into a shell."""
    return shlex.quote(interface if isinstance(interface, str) else interface.name)


def clock_time(run: Run, at: float) -> str:
    return f"{datetime.fromtimestamp(at, datetime.fromisoformat(run.started).tzinfo):%H:%M:%S}"


def occasions(run: Run, events: Sequence[Event]) -> str:
    listed = [
        f"at {clock_time(run, event.at)} for "
        f"{units.duration(event.seconds) if event.seconds else 'a moment'}"
        for event in events[:LISTED_EVENTS]
    ]
    more = len(events) - len(listed)
    return ", ".join(listed) + (f", and {units.count(more, 'more time')}" if more else "")
