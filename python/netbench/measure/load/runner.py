"""Loading a link with steady traffic, and recording all that happens meanwhile."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...cluster.cluster import QUICK_SECONDS, Cluster, gather
from ...model.evidence import EndLoad, Trial
from ...plan import pinning
from ...plan.placement import for_end
from ...plan.port_pairs import PortPair
from .. import tcp_stats
from ..parallel import Lockstep
from ..rank_group import Placement, RankGroup
from ..traffic import RECEIVED, SENT, TrafficCheck
from .timeline import TimelineRecorder

MESSAGE_BYTES = 1 << 20
# The most that an interface counts around a packet's payload: Ethernet, a tag, IPv6, TCP or RoCE.
HEADERS = 94
# An interface counts in lumps, and before netbench does.
IN_TRANSIT = 256 << 10
WARM_UP_SECONDS = 0.1
# TCP needs some tens of round trips to reach its rate, which matters only far from home.
WARM_UP_ROUND_TRIPS = 30
# Lets the receiver catch up after the readings have borrowed its processor.
SETTLE_SECONDS = 0.02

Reading = Mapping[str, Any]


@dataclass(frozen=True)
class Load:
    """Steady traffic along one direction of a link."""

    way: PortPair
    transport: str
    mode: str
    #: On each rail.
    streams: int
    message_bytes: int = MESSAGE_BYTES

    def traffic_check(self, cluster: Cluster) -> TrafficCheck:
        return TrafficCheck(cluster, self.way, by_rdma=self.transport == "rdma")


class Stream:
    """A load while it runs, and the record of it."""

    def __init__(self, group: RankGroup, load: Load, both_ways: bool) -> None:
        self.group = group
        self.recorder = TimelineRecorder(load.way.hosts, began=time.time())
        self.last_heard = time.time()
        self._streams, self._both_ways = load.streams * len(load.way.rails), both_ways
        self._first: list[Reading] = []

    def begin(self) -> float:
        """Takes the first readings, and returns the connections' round-trip time."""
        self._first = self._ask_both("reading")
        return tcp_stats.combine(self._first[0]["tcp"]).min_rtt_seconds or 0

    def catch_up(self) -> None:
        self.recorder.add(*self._ask_both("news"))
        self.last_heard = time.time()

    def trial(self, window: tuple[float, int] | None = None) -> Trial:
        """The record so far. The rate is `window`'s, or else that since `begin`."""
        self.catch_up()
        first, last = self._first, self._ask_both("reading")
        elapsed, received = (last[1][key] - first[1][key] for key in ("seconds", "bytes"))
        seconds, moved = window or (elapsed, received)
        tcp = tcp_stats.combine(last[0]["tcp"], first[0]["tcp"])
        path_mtu = last[0]["path_mtu"] or None
        # What that came to on the wire each second, at most: with headers, and with repeats.
        own = (
            received
            / elapsed
            * (1 + HEADERS / (path_mtu or tcp.mss or 1448))
            / max(0.1, 1 - tcp.loss)
        )
        rails = zip(first[1]["by_rail"], last[1]["by_rail"], strict=True)
        by_rail = [(after - before) * 8 / elapsed for before, after in rails]
        events, left_out = self.recorder.events()
        return Trial(
            streams=self._streams,
            seconds=seconds,
            bits_per_s=moved * 8 / seconds,
            rail_bits_per_s=by_rail if by_rail[1:] else [],
            path_mtu=path_mtu,
            both_ways=self._both_ways,
            tcp=tcp,
            sender=_end_load(first[0], last[0], SENT, own),
            receiver=_end_load(first[1], last[1], RECEIVED, own),
            events=events,
            events_left_out=left_out,
        )

    def check_data(self) -> None:
        gather([self.group.ask(1, "check")], 4 * QUICK_SECONDS, "checking the data")

    def _ask_both(self, op: str) -> list[Reading]:
        return gather(self.group.ask_all(op), QUICK_SECONDS, "loading the link")


@contextlib.contextmanager
def loaded(cluster: Cluster, loads: Sequence[Load]) -> Iterator[list[Stream]]:
    """All of `loads` at once, already up to speed."""
    ways = [load.way for load in loads]
    with contextlib.ExitStack() as stack:
        running = []
        for load, placements in zip(loads, _seats(cluster, loads), strict=True):
            group = stack.enter_context(RankGroup.connected(cluster, "flow", placements))
            running.append(Stream(group, load, both_ways=load.way.reversed() in ways))
        time.sleep(WARM_UP_SECONDS)
        yield running


def run_trials(
    cluster: Cluster, loads: Sequence[Load], seconds: float, lockstep: Lockstep | None = None
) -> list[Trial]:
    """A trial along one or both directions of a link."""
    lockstep = lockstep or Lockstep(1)
    checks = [load.traffic_check(cluster) for load in loads]
    with loaded(cluster, loads) as running:
        lockstep.wait()
        round_trip = max(stream.begin() for stream in running)
        lockstep.wait()
        settle = max(SETTLE_SECONDS, min(5, WARM_UP_ROUND_TRIPS * round_trip) - WARM_UP_SECONDS)
        replies = [one.group.ask(1, "window", settle=settle, seconds=seconds) for one in running]
        windows = gather(replies, seconds + QUICK_SECONDS, "loading the link")
        lockstep.wait()
        trials = [stream.trial(window) for stream, window in zip(running, windows, strict=True)]
        for stream, trial in zip(running, trials, strict=True):
            if trial.bits_per_s:
                stream.check_data()
    for load, check, trial in zip(loads, checks, trials, strict=True):
        trial.path_confirmed = confirm_path(check, load.way, trial)
        trial.alongside = lockstep.others
    if len(trials) == 2:
        for trial, other in zip(trials, reversed(trials), strict=True):
            trial.reverse_bits_per_s = other.bits_per_s
    return trials


def confirm_path(check: TrafficCheck, way: PortPair, trial: Trial) -> bool | None:
    moved = trial.bits_per_s * trial.seconds / 8
    return check.confirm(sent={way.hosts[0]: moved}, received={way.hosts[1]: moved})


def _seats(cluster: Cluster, loads: Sequence[Load]) -> Iterator[list[Placement]]:
    """Each load's sender and receiver, with the threads of one host on different cores."""
    taken: Counter[str] = Counter()

    def placement(load: Load, side: int) -> Placement:
        ends = [rail.ends[side] for rail in load.way.rails]
        host, count = cluster.host(ends[0].host), load.streams * len(ends)
        taken[host.name] += count
        turn = sorted(load.way.hosts).index(host.name)
        cpus = pinning.choose_cpus(host, ends[0].interface, taken[host.name], turn)
        setup = {"pattern": "stream", "dtype": "float32", "capacity": load.message_bytes}
        rails = [for_end(host, end) for end in ends]
        settings = {"transport": load.transport, "mode": load.mode, "rails": rails}
        return Placement(host.name, {**setup, "spin": False, "cpus": cpus[-count:]}, settings)

    return ([placement(load, 0), placement(load, 1)] for load in loads)


def _end_load(before: Reading, after: Reading, direction: int, own_bytes_per_s: float) -> EndLoad:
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
        other = max(0, moved - own_bytes_per_s * elapsed - IN_TRANSIT) * 8 / elapsed
    return EndLoad(
        thread_share=max(threads.values(), default=None),
        core_share=max(contested, default=None),
        interrupt_share=max(shares("cores", "interrupts").values(), default=None),
        stolen_share=max(shares("cores", "stolen").values(), default=None),
        other_bits_per_s=other,
    )
