"""Loading a link with steady traffic, and recording all that happens meanwhile."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan import pinning
from ..plan.paths import Path
from ..results.evidence import EndLoad, Trial
from . import tcp_stats
from .team import Seat, Team
from .traffic import RECEIVED, SENT, TrafficCheck

MESSAGE_BYTES = 1 << 20
WARM_UP_SECONDS = 0.1
# TCP needs some tens of round trips to reach its rate, which matters only far from home.
WARM_UP_ROUND_TRIPS = 30
# Lets the receiver catch up after the readings have borrowed its processor.
SETTLE_SECONDS = 0.02

Reading = Mapping[str, Any]


@contextlib.contextmanager
def flows(cluster: Cluster, ways: Sequence[Path], streams: int, mode: str) -> Iterator[list[Team]]:
    """Traffic along each of `ways`, already up to speed. The ways are a link's directions."""
    with contextlib.ExitStack() as stack:
        teams = [
            stack.enter_context(
                Team.connected(cluster, "tcp-flow", _seats(cluster, ways, index, streams, mode))
            )
            for index in range(len(ways))
        ]
        time.sleep(WARM_UP_SECONDS)
        yield teams


def run_trials(
    cluster: Cluster, ways: Sequence[Path], streams: int, mode: str, seconds: float
) -> list[Trial]:
    """A trial along each of `ways`, all at the same time."""
    traffic = TrafficCheck(cluster, ways[0])
    with flows(cluster, ways, streams, mode) as teams:
        before = take_readings(teams)
        round_trip = tcp_stats.combine(before[0][0]["tcp"]).min_rtt_seconds or 0
        settle = max(SETTLE_SECONDS, min(5, WARM_UP_ROUND_TRIPS * round_trip) - WARM_UP_SECONDS)
        replies = [team.ask(1, "window", settle=settle, seconds=seconds) for team in teams]
        windows = gather(replies, seconds + QUICK_SECONDS, "loading the link")
        after = take_readings(teams)
        check_data(teams)
    moved = [count for _, count in windows]
    confirmed = traffic.confirm(
        sent={way.hosts[0]: count for way, count in zip(ways, moved, strict=True)},
        received={way.hosts[1]: count for way, count in zip(ways, moved, strict=True)},
    )
    return [
        describe(first, last, window, streams, both_ways=len(ways) > 1, confirmed=confirmed)
        for first, last, window in zip(before, after, windows, strict=True)
    ]


def take_readings(teams: Sequence[Team]) -> list[list[Reading]]:
    """For each team, its sender's and its receiver's."""
    replies = [reply for team in teams for reply in team.ask_all("reading")]
    readings = gather(replies, QUICK_SECONDS, "loading the link")
    return [readings[index : index + 2] for index in range(0, len(readings), 2)]


def check_data(teams: Sequence[Team]) -> None:
    gather([team.ask(1, "check") for team in teams], 4 * QUICK_SECONDS, "checking the data")


def describe(
    before: Sequence[Reading],
    after: Sequence[Reading],
    window: tuple[float, int],
    streams: int,
    *,
    both_ways: bool,
    confirmed: bool | None,
) -> Trial:
    seconds, moved = window
    return Trial(
        streams=streams,
        seconds=seconds,
        bits_per_s=moved * 8 / seconds,
        both_ways=both_ways,
        tcp=tcp_stats.combine(after[0]["tcp"], before[0]["tcp"]),
        sender=_end_load(before[0], after[0], SENT),
        receiver=_end_load(before[1], after[1], RECEIVED),
        path_confirmed=confirmed,
    )


def _seats(
    cluster: Cluster, ways: Sequence[Path], index: int, streams: int, mode: str
) -> list[Seat]:
    seats = []
    for end in ways[index].ends:
        host = cluster.host(end.host)
        turn = ways[0].hosts.index(end.host)
        cpus = pinning.choose_cpus(host, end.interface, streams * len(ways), turn)
        setup = {
            "pattern": "stream",
            "dtype": "float32",
            "capacity": MESSAGE_BYTES,
            "cpus": cpus[index :: len(ways)],
            "spin": False,
        }
        settings = {"interface": end.interface, "address": end.address, "mode": mode}
        seats.append(Seat(end.host, setup, settings))
    return seats


def _end_load(before: Reading, after: Reading, direction: int) -> EndLoad:
    elapsed = after["seconds"] - before["seconds"]

    def rises(key: str, column: int | None = None) -> dict[str, float]:
        old, new = before[key], after[key]
        if column is None:
            return {name: new[name] - old[name] for name in new if name in old}
        return {name: new[name][column] - old[name][column] for name in new if name in old}

    def largest_share(seconds: dict[str, float]) -> float | None:
        return min(1.0, max(seconds.values()) / elapsed) if seconds else None

    counted = before["traffic"] and after["traffic"]
    return EndLoad(
        thread_share=largest_share(rises("threads")),
        interrupt_share=largest_share(rises("cores", 0)),
        stolen_share=largest_share(rises("cores", 1)),
        interface_bits_per_s=(
            (after["traffic"][direction] - before["traffic"][direction]) * 8 / elapsed
            if counted
            else None
        ),
        counters={name: int(rise) for name, rise in rises("counters").items()},
    )
