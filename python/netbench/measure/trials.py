"""Loading a link with steady traffic, and recording all that happens meanwhile."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan import pinning
from ..plan.paths import End, Path
from ..results.evidence import EndLoad, Trial
from . import tcp_stats
from .chronicle import Chronicle
from .team import Seat, Team
from .traffic import RECEIVED, SENT, TrafficCheck

MESSAGE_BYTES = 1 << 20
# The most that an interface counts around a segment: Ethernet, a tag, IPv6 and TCP.
HEADERS = 94
WARM_UP_SECONDS = 0.1
# TCP needs some tens of round trips to reach its rate, which matters only far from home.
WARM_UP_ROUND_TRIPS = 30
# Lets the receiver catch up after the readings have borrowed its processor.
SETTLE_SECONDS = 0.02

Reading = Mapping[str, Any]


class Stream:
    """Steady traffic in one direction of a link, and the record of it."""

    def __init__(self, team: Team, way: Path, streams: int, both_ways: bool) -> None:
        self.team, self.way = team, way
        self.chronicle = Chronicle(way.hosts, began=time.time())
        self.last_heard = time.time()
        self._streams, self._both_ways = streams, both_ways
        self._first: list[Reading] = []

    def begin(self) -> float:
        """Takes the first readings, and returns the connections' round-trip time."""
        self._first = self._ask_both("reading")
        return tcp_stats.combine(self._first[0]["tcp"]).min_rtt_seconds or 0

    def catch_up(self) -> None:
        self.chronicle.add(*self._ask_both("news"))
        self.last_heard = time.time()

    def trial(self, window: tuple[float, int] | None = None) -> Trial:
        """The record so far. The rate is `window`'s, or else that since `begin`."""
        self.catch_up()
        first, last = self._first, self._ask_both("reading")
        elapsed, received = (last[1][key] - first[1][key] for key in ("seconds", "bytes"))
        seconds, moved = window or (elapsed, received)
        tcp = tcp_stats.combine(last[0]["tcp"], first[0]["tcp"])
        # What these bytes came to on the wire, at most: with headers, and with repeats.
        own = received * (1 + HEADERS / (tcp.mss or 1448)) / max(0.1, 1 - tcp.loss)
        events, left_out = self.chronicle.events()
        return Trial(
            streams=self._streams,
            seconds=seconds,
            bits_per_s=moved * 8 / seconds,
            both_ways=self._both_ways,
            tcp=tcp,
            sender=_end_load(first[0], last[0], SENT, own),
            receiver=_end_load(first[1], last[1], RECEIVED, own),
            events=events,
            events_left_out=left_out,
        )

    def check_data(self) -> None:
        gather([self.team.ask(1, "check")], 4 * QUICK_SECONDS, "checking the data")

    def _ask_both(self, op: str) -> list[Reading]:
        return gather(self.team.ask_all(op), QUICK_SECONDS, "loading the link")


@contextlib.contextmanager
def loaded(
    cluster: Cluster, ways: Sequence[Path], streams: Sequence[int], mode: str
) -> Iterator[list[Stream]]:
    """Traffic along all of `ways` at once, each on its number of streams, already up to speed."""
    with contextlib.ExitStack() as stack:
        running = []
        for way, count, seats in zip(
            ways, streams, _seats(cluster, ways, streams, mode), strict=True
        ):
            team = stack.enter_context(Team.connected(cluster, "tcp-flow", seats))
            running.append(Stream(team, way, count, both_ways=way.reversed() in ways))
        time.sleep(WARM_UP_SECONDS)
        yield running


def run_trials(
    cluster: Cluster, ways: Sequence[Path], streams: int, mode: str, seconds: float
) -> list[Trial]:
    """A trial along one or both directions of a link."""
    checks = [TrafficCheck(cluster, way) for way in ways]
    with loaded(cluster, ways, [streams] * len(ways), mode) as running:
        round_trip = max(stream.begin() for stream in running)
        settle = max(SETTLE_SECONDS, min(5, WARM_UP_ROUND_TRIPS * round_trip) - WARM_UP_SECONDS)
        replies = [one.team.ask(1, "window", settle=settle, seconds=seconds) for one in running]
        windows = gather(replies, seconds + QUICK_SECONDS, "loading the link")
        trials = [stream.trial(window) for stream, window in zip(running, windows, strict=True)]
        for stream, trial in zip(running, trials, strict=True):
            if trial.bits_per_s:
                stream.check_data()
    for way, check, trial in zip(ways, checks, trials, strict=True):
        trial.path_confirmed = confirm_path(check, way, trial)
    if len(trials) == 2:
        for trial, other in zip(trials, reversed(trials), strict=True):
            trial.reverse_bits_per_s = other.bits_per_s
    return trials


def confirm_path(check: TrafficCheck, way: Path, trial: Trial) -> bool | None:
    moved = trial.bits_per_s * trial.seconds / 8
    return check.confirm(sent={way.hosts[0]: moved}, received={way.hosts[1]: moved})


def _seats(
    cluster: Cluster, ways: Sequence[Path], streams: Sequence[int], mode: str
) -> Iterator[list[Seat]]:
    """Each way's sender and receiver, with the threads of one host on different cores."""
    turns = {host.name: turn for turn, host in enumerate(cluster.hosts)}
    taken: Counter[str] = Counter()

    def seat(end: End, count: int) -> Seat:
        taken[end.host] += count
        host = cluster.host(end.host)
        cpus = pinning.choose_cpus(host, end.interface, taken[end.host], turns[end.host])
        setup = {"pattern": "stream", "dtype": "float32", "capacity": MESSAGE_BYTES, "spin": False}
        settings = {"interface": end.interface, "address": end.address, "mode": mode}
        return Seat(end.host, {**setup, "cpus": cpus[-count:]}, settings)

    for way, count in zip(ways, streams, strict=True):
        yield [seat(end, count) for end in way.ends]


def _end_load(before: Reading, after: Reading, direction: int, own_bytes: float) -> EndLoad:
    elapsed = after["seconds"] - before["seconds"]

    def shares(table: str, key: str) -> dict[str, float]:
        old, new = before[table], after[table]
        return {n: min(1.0, (new[n][key] - old[n][key]) / elapsed) for n in new if n in old}

    threads, idle = shares("threads", "wanted"), shares("cores", "idle")
    demand: dict[str, float] = {}
    for thread, share in threads.items():
        cpu = after["threads"][thread]["cpu"]
        demand[cpu] = demand.get(cpu, 0) + share
    # A core that is busy with other work holds netbench back only if netbench wants much of it.
    contested = [1 - idle[cpu] for cpu, share in demand.items() if share >= 0.5 and cpu in idle]
    other = None
    if before["traffic"] and after["traffic"]:
        moved = after["traffic"][direction] - before["traffic"][direction]
        other = max(0, moved - own_bytes) * 8 / elapsed
    return EndLoad(
        thread_share=max(threads.values(), default=None),
        core_share=max(contested, default=None),
        interrupt_share=max(shares("cores", "interrupts").values(), default=None),
        stolen_share=max(shares("cores", "stolen").values(), default=None),
        other_bits_per_s=other,
    )
