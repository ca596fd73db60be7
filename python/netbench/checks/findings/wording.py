"""Phrases and small helpers that several rules share."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from ... import units
from ...model.evidence import Direction, Event
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Link, Run, Severity
from ..jobs.links import Networks

MAX_LISTED_EVENTS = 5


def between(run: IndexedRun, link: Direction) -> str:
    """Returns "eth0 on a and eth0 on b", the same for both directions of a link."""
    ends = (f"{'+'.join(link.interfaces[host])} on {host}" for host in run.in_order(link))
    return " and ".join(ends)


def ordered_ends(run: IndexedRun, link: Direction) -> list[tuple[Host, Interface]]:
    """Returns both ends of a link in the order of `--hosts`, whichever of them sends."""
    return sorted(run.ends(link), key=lambda end: run.positions[end[0].name])


def first_interface(run: IndexedRun, link: Direction) -> str:
    """Returns the link's interface on the host that comes first in `--hosts`."""
    return link.interface_of(run.in_order(link)[0])


def of_ceiling(link: Link, bits_per_s: float) -> str:
    """Returns a rate such as "50 Gb/s (53% of the ceiling)"."""
    if link.ceiling and not link.ceiling.is_attainable:
        normal = units.line_rate(link.ceiling.due)
        return f"{units.bit_rate(bits_per_s)} (Thunderbolt should carry at least {normal})"
    share = link.ceiling and units.percent(bits_per_s / link.ceiling.bits_per_s)
    return units.bit_rate(bits_per_s) + (f" ({share} of the ceiling)" if share else "")


def direction(link: Link) -> str:
    """Returns "from a to b over eth0"."""
    return f"from {link.sender} to {link.receiver} over {'+'.join(link.interfaces[link.sender])}"


def severity_of(link: Link) -> Severity:
    return "error" if link.verdict == "fail" else "warning"


def increased_counters(link: Link, host: str, names: Sequence[str]) -> dict[str, int]:
    """Returns those of the named counters that increased on `host` while the link was tested."""
    increases = link.counters.get(host, {})
    return {name: increases[name] for name in names if increases.get(name, 0) > 0}


def describe_increases(increases: Mapping[str, int]) -> str:
    """Returns a list such as "rx_crc_errors rose by 12, symbol_error rose by 1,300"."""
    return ", ".join(f"{name} rose by {increase:,}" for name, increase in increases.items())


def clock_time(run: Run, at: float) -> str:
    """Formats a Unix time as HH:MM:SS, in the time zone where the run was started."""
    return f"{datetime.fromtimestamp(at, datetime.fromisoformat(run.started).tzinfo):%H:%M:%S}"


def describe_times(run: IndexedRun, events: Sequence[Event]) -> str:
    """Returns when the first few events began and how long they lasted, and counts the rest."""
    listed = [
        f"at {clock_time(run, event.at)} for "
        f"{units.duration(event.seconds) if event.seconds else 'a moment'}"
        for event in events[:MAX_LISTED_EVENTS]
    ]
    more = len(events) - len(listed)
    return ", ".join(listed) + (f", and {units.count(more, 'more time')}" if more else "")


def launch_lines_or(run: Run, other: str) -> str:
    """Returns advice to use doctor's launch lines or else do `other`."""
    # `doctor` prints no launch lines if it has no network to recommend.
    if not run.launch:
        return other[0].upper() + other[1:]
    return f"Use doctor's launch lines, or {other}"


def setting_advice(run: IndexedRun, host: Host, setting: str | None) -> str:
    """Returns advice for a wrong `NAME=value` setting, or for a missing one if it is None."""
    use_launch_line = (
        "Start jobs with a launch line from netbench doctor, which sets the right variables."
    )
    if not setting and run.derived(Networks).awaiting_addresses:
        return "Run netbench doctor again once the faster interfaces have IP addresses."
    if not setting:
        no_network = "Run netbench doctor again once one network connects all the hosts."
        return use_launch_line if run.launch else no_network
    name = setting.partition("=")[0]
    removal = f"Remove {name} from {_where_set(host, name)}."
    return f"{removal} {use_launch_line}" if run.launch else removal


def _where_set(host: Host, name: str) -> str:
    """Returns the places that a setting may come from."""
    # A lower-case name is an Open MPI parameter, and the evidence names its file.
    if name.islower():
        return "that file"
    if not host.container:
        places = f"the shell start-up files on {host.name}"
    elif name in host.prompt_variables:
        places = "the shell start-up files in the container"
    elif host.container.temporary:
        places = "the image's ENV lines"
    else:
        places = "the container's variables (set by -e, its Compose file or its image's ENV)"
    return places + (", ~/.nccl.conf and /etc/nccl.conf" if name.startswith("NCCL") else "")
