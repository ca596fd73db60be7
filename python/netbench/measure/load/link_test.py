"""Finding what a link carries, with as few trials as make the answer clear."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import TimeoutError
from dataclasses import replace

from ... import units
from ...analysis import verdicts
from ...analysis.ceilings import line_rate, rdma_ceiling, tcp_ceiling
from ...cluster.agent import ENDED, RemoteError
from ...cluster.cluster import QUICK_SECONDS, Cluster
from ...model.catalogue import TRANSPORTS
from ...model.evidence import Trial
from ...model.run import Ceiling, Link
from ...options.table import Options
from ...plan.port_pairs import PortPair, by_host
from ...plan.series import LOCKED_BY_A_CONNECTION
from ..parallel import Lockstep
from .counters import FaultCounters
from .runner import MESSAGE_BYTES, Load, run_trials

TRIAL_SECONDS = 0.45
SCREENING_SECONDS = 0.2
SECOND_OPINION_SECONDS = 1.5
MOST_OPINIONS = 4
# More streams are pointless this near the ceiling, or once doubling them gains less than this.
FULL = 0.99
RISING = 1.03
# On each rail.
MOST_AUTO_STREAMS = {"tcp": 32, "rdma": 8}
# An RDMA message counts once it is whole, so it should take only about this long.
RDMA_MESSAGE_SECONDS = 1e-3
SMALLEST_RDMA_MESSAGE = 64 << 10

Report = Callable[[str], None]


class LinkTest:
    """One direction of one link. `link` always holds the verdict on the trials so far."""

    def __init__(self, cluster: Cluster, way: PortPair, options: Options, transport: str) -> None:
        self.cluster, self.way, self.options = cluster, way, options
        self._hosts = [cluster.host(name) for name in way.hosts]
        self._counters: FaultCounters | None = None
        self.link = Link(
            sender=way.hosts[0],
            receiver=way.hosts[1],
            interfaces=way.interfaces,
            addresses=way.rails[0].addresses,
            transport=transport,
            mode=TRANSPORTS[transport].mode_for(options.mode),
        )
        whole, usable = self._ceiling(way), self._ceiling(replace(way, idle=()))
        if whole and usable and usable.bits_per_s < options.min * whole.bits_per_s:
            self.link.idle_twins = by_host(way.idle)
        self._judge()

    @property
    def is_alive(self) -> bool:
        return not any(map(self.cluster.is_lost, self.way.hosts))

    def run_alone(self, report: Report) -> None:
        """Nothing is failed, or warned of, on one measurement."""
        self.link.fault, self._counters, is_first = None, None, not self.link.trials
        try:
            try:
                self._add_streams(report)
            except RemoteError as error:
                if error.fault.kind not in ("connect", "stalled", "closed"):
                    raise
                self._add_streams(report)
            is_lossy = all(trial.tcp.loss >= verdicts.MUCH_LOSS for trial in self.link.trials)
            if is_first and (is_lossy or self.link.reason not in (None, *verdicts.BEYOND_TRIALS)):
                streams = (self.link.streams or 1) // len(self.way.rails)
                for _ in range(MOST_OPINIONS):
                    self._try(streams or 1, SECOND_OPINION_SECONDS, report)
                    if not verdicts.may_be_noise(self.link):
                        break
        except RemoteError as error:
            self.fail(error)

    def screen(self, streams: int | None, lockstep: Lockstep) -> None:
        """A short trial among others or, with no number of streams, the search for one."""
        self.link.fault = self._counters = None
        try:
            if streams:
                self._try(streams, SCREENING_SECONDS, lambda _: None, lockstep)
            else:
                lockstep.leave()
                self._add_streams(lambda _: None, lockstep)
        except RemoteError as error:
            lockstep.leave()
            self.fail(error)

    def load(self, streams: int) -> Load:
        """With that many streams on each rail, or as many as RDMA may lock memory for."""
        link, size = self.link, MESSAGE_BYTES
        if link.transport == "rdma":
            if any(
                port.rdma and port.rdma.software for _, port in self.way.rails[0].cards(self._hosts)
            ):
                size = SMALLEST_RDMA_MESSAGE
            elif link.ceiling:
                lump = int(link.ceiling.bits_per_s / 8 * RDMA_MESSAGE_SECONDS)
                size = min(size, max(SMALLEST_RDMA_MESSAGE, lump - lump % SMALLEST_RDMA_MESSAGE))
            each = (size + LOCKED_BY_A_CONNECTION) * len(self.way.rails)
            rooms = [host.memlock // each for host in self._hosts if host.memlock is not None]
            streams = max(1, min([streams, *rooms]))
        return Load(self.way, link.transport, link.mode, streams, size)

    def resume(self) -> None:
        """Leaves out of its counters what its ports have been through with other partners."""
        if any(trial.alongside for trial in self.link.trials):
            self._counters = FaultCounters(self.cluster, self.way, self.link.counters)

    def blame(self, host: str) -> None:
        self.link.blamed_on = host
        self._judge()

    def record(self, trial: Trial) -> None:
        # A soak reports again and again as it goes on.
        self.link.trials = [old for old in self.link.trials if not old.timeline] + [trial]
        self._judge()
        self._update_counters()

    def fail(self, error: RemoteError) -> None:
        # After Ctrl-C, a thread may yet learn that the agents have been ended.
        if error.fault.kind == ENDED:
            return
        self.link.fault = error.fault
        self._judge()
        if self.is_alive:
            with contextlib.suppress(RemoteError):
                self._update_counters()

    def _add_streams(self, report: Report, lockstep: Lockstep | None = None) -> None:
        most = self.load(MOST_AUTO_STREAMS[self.link.transport]).streams
        # A bond hashes each stream to a member, so a few may well all land on the same one.
        cards = self.way.rails[0].cards(self._hosts)
        fewest = most if any(line_rate(*end, streams=1) != line_rate(*end) for end in cards) else 1
        streams, best = 1, 0.0
        while streams <= most:
            trial = self._try(streams, TRIAL_SECONDS, report, lockstep)
            # On a crowded link, more streams would only push someone else's traffic aside.
            is_crowded = verdicts.is_crowded(self.link, trial)
            is_full = (self.link.share_of_ceiling or 0) >= FULL or is_crowded
            if is_full or (trial.bits_per_s <= RISING * best and streams >= fewest):
                return
            streams, best = 2 * streams, max(best, trial.bits_per_s)

    def _try(
        self, streams: int, seconds: float, report: Report, lockstep: Lockstep | None = None
    ) -> Trial:
        report(units.count(streams * len(self.way.rails), "stream"))
        self._counters = self._counters or FaultCounters(self.cluster, self.way)
        (trial,) = run_trials(self.cluster, [self.load(streams)], seconds, lockstep)
        self.record(trial)
        return trial

    def _update_counters(self) -> None:
        if self._counters:
            self.link.counters = self._counters.rises()
            self._judge()

    def _ceiling(self, way: PortPair) -> Ceiling | None:
        trials, expectations = self.link.trials, self.options.expect
        if self.link.transport == "rdma":
            path_mtu = max((trial.path_mtu or 0 for trial in trials), default=0)
            return rdma_ceiling(self._hosts, way, expectations, path_mtu or None)
        mss = max((trial.tcp.mss or 0 for trial in trials), default=0)
        return tcp_ceiling(self._hosts, way, expectations, mss or None)

    def _judge(self) -> None:
        self.link.ceiling = self._ceiling(self.way)
        verdicts.judge(self.link, self.options.min)


def run_both_ways(tests: Sequence[LinkTest], report: Report, alongside: int = 0) -> None:
    """Loads a link's two directions together, and tries harder before it lets either fail."""
    enough = max(verdicts.streams_needed(test.link) for test in tests)
    for streams, seconds in ((enough, TRIAL_SECONDS), (4 * enough, SECOND_OPINION_SECONDS)):
        report(units.count(streams * len(tests[0].way.rails), "stream"))
        try:
            for test in tests:
                test.resume()
            trials = run_trials(tests[0].cluster, [test.load(streams) for test in tests], seconds)
            for test, trial in zip(tests, trials, strict=True):
                trial.alongside = alongside
                test.record(trial)
        except RemoteError as error:
            for test in tests:
                test.fail(error)
            return
        if not any(verdicts.is_slow_both_ways(test.link, test.options.min) for test in tests):
            return


def read_modules(tests: Sequence[LinkTest]) -> list[str]:
    """Asks both ports about their modules, and returns what could not be checked."""
    cluster, unread = tests[0].cluster, []
    for end in tests[0].way.rails[0].ends:
        if cluster.host(end.host).interface(end.interface).is_card:
            try:
                asking = cluster.survey(end.host, "module", interface=end.interface)
                module = asking.result(QUICK_SECONDS)
            except (RemoteError, TimeoutError) as error:
                why = error.fault.message if isinstance(error, RemoteError) else "it did not answer"
                unread.append(f"the QSFP module in {end.host}'s {end.interface}: {why}")
            else:
                for test in tests:
                    test.link.modules[end.host] = module
    return unread
