"""Finds what got worse since the baseline although the rates need not show it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ... import units
from ...checks import labels
from ...checks.ceilings import line_rate
from ...checks.link_verdicts import idle_round_trip
from ...model.comparison import Change
from ...model.index import indexed
from ...model.inventory import Host, Interface
from ...model.run import Link, Run, Series
from ..stress.scenarios import OUTLIER_FACTOR, OUTLIER_SECONDS
from .matching import Key, Reading
from .renaming import Renaming

#: The `variant` of the change in a link's idle round-trip time.
LATENCY = "latency"


class Setting(NamedTuple):
    #: The code of the cause, if it was lowered.
    code: str
    read: Callable[[Host, Interface], float | None]
    format: Callable[[float], str]


#: By the `pattern` of their changes.
SETTINGS = {
    "MTU": Setting("mtu-lowered", lambda _host, interface: interface.mtu, "{:.0f}".format),
    "speed": Setting("speed-lowered", line_rate, units.line_rate),
}


class SettingChange(NamedTuple):
    host: str
    interface: str
    setting: str
    old: float
    new: float
    #: The highest value that any of its links could use, given the peers' settings.
    old_usable: float


def setting_changes(old: Run, new: Run, names: Renaming) -> Iterator[SettingChange]:
    """Yields each changed MTU or speed of an interface that had a link in `old`."""
    current = {(host.name, nic.name): (host, nic) for host in new.hosts for nic in host.interfaces}
    ends = list(indexed(old).link_ends())
    for name, setting in SETTINGS.items():
        before: dict[tuple[str, str], tuple[float, float]] = {}
        for host, nic, peer, remote in ends:
            if value := setting.read(host, nic):
                port = names.host(host.name), names.interface(host.name, nic.name)
                usable = min(value, setting.read(peer, remote) or value)
                before[port] = value, max(usable, before.get(port, (0, 0))[1])
        for port, (value, usable) in before.items():
            if port in current and (now := setting.read(*current[port])) and now != value:
                yield SettingChange(*port, name, value, now, usable)


def lowered_settings(old: Run, new: Run, names: Renaming) -> Iterator[Change]:
    """Yields a regression for each compared interface whose MTU or speed was lowered."""
    results: list[Link | Series] = [*old.links, *old.series]
    compared = {
        (names.host(host), names.interface(host, name))
        for item in results
        for host, interfaces in item.interfaces.items()
        for name in interfaces
    }
    for change in setting_changes(old, new, names):
        # Lowering an MTU to that of the peers only ends a mismatch.
        if change.new < change.old_usable and (change.host, change.interface) in compared:
            interfaces, text = {change.host: [change.interface]}, SETTINGS[change.setting].format
            yield Change(
                where=labels.place([change.host], interfaces),
                interfaces=interfaces,
                transport="",
                pattern=change.setting,
                outcome="regression",
                remark=f"fell from {text(change.old)} to {text(change.new)}",
            )


def longer_round_trip(key: Key, old: Sequence[Reading], new: Sequence[Reading]) -> Iterator[Change]:
    """Yields a regression if a link's round trip is far longer than in any of the old runs."""
    before, after = (
        [
            time
            for each in side
            if isinstance(each.item, Link) and (time := idle_round_trip(each.item))
        ]
        for side in (old, new)
    )
    if before and after:
        usual, now = max(before), min(after)
        if now > max(OUTLIER_FACTOR * usual, usual + OUTLIER_SECONDS):
            change = key.change(outcome="regression")
            change.variant = LATENCY
            change.remark = f"rose from {units.duration(usual)} to {units.duration(now)}"
            yield change
