"""Finding what a link carries, with as few trials as make the answer clear."""

from collections.abc import Callable, Sequence
from concurrent.futures import TimeoutError

from .. import units
from ..cluster.agent import RemoteError
from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..judge import verdicts
from ..judge.ceilings import tcp_ceiling
from ..plan.options import Options
from ..plan.paths import Path
from ..results.evidence import Trial
from ..results.model import Link
from .trials import run_trials

TRIAL_SECONDS = 0.45
SECOND_OPINION_SECONDS = 1.5
# More streams are pointless this near the ceiling, or once doubling them gains less than this.
FULL = 0.99
RISING = 1.03
MOST_AUTO_STREAMS = 32

Report = Callable[[str], None]


class LinkTest:
    """One direction of one link. `link` always holds the verdict on the trials so far."""

    def __init__(self, cluster: Cluster, way: Path, options: Options) -> None:
        self.cluster, self.way, self.options = cluster, way, options
        self.link = Link(
            sender=way.hosts[0],
            receiver=way.hosts[1],
            interfaces=way.interfaces,
            addresses=way.addresses,
            mode=options.mode,
        )
        self._counters_at_start: list[dict[str, int]] = []
        self._judge()

    def run_alone(self, report: Report) -> None:
        """Nothing is failed on one measurement."""
        try:
            self._counters_at_start = self._read_counters()
            try:
                self._add_streams(report)
            except RemoteError as error:
                if error.fault.kind not in ("connect", "stalled", "closed"):
                    raise
                self._add_streams(report)
            if self.link.verdict != "pass" and self.link.reason != verdicts.NO_CEILING:
                self._try(self.link.streams or 1, SECOND_OPINION_SECONDS, report)
        except RemoteError as error:
            self.fail(error)

    def record(self, trial: Trial) -> None:
        # A soak reports again and again as it goes on.
        self.link.trials = [old for old in self.link.trials if not old.timeline] + [trial]
        self._judge()
        self._update_counters()

    def fail(self, error: RemoteError) -> None:
        self.link.fault = error.fault
        self._judge()
        if self._counters_at_start and not any(
            self.cluster.agents[h].is_lost for h in self.way.hosts
        ):
            self._update_counters()

    def _add_streams(self, report: Report) -> None:
        # A bond hashes each stream to a member, so a few may well all land on the same one.
        hosts = map(self.cluster.host, self.way.hosts)
        is_bonded = any(
            len(host.cards_under(host.interface(end.interface))) > 1
            for host, end in zip(hosts, self.way.ends, strict=True)
        )
        fewest = MOST_AUTO_STREAMS if is_bonded else 1
        streams, best = 1, 0.0
        while streams <= MOST_AUTO_STREAMS:
            trial = self._try(streams, TRIAL_SECONDS, report)
            # On a crowded link, more streams would only push someone else's traffic aside.
            is_full = (self.link.share_of_ceiling or 0) >= FULL or verdicts.is_crowded(
                self.link, trial
            )
            if is_full or (trial.bits_per_s <= RISING * best and streams >= fewest):
                return
            streams, best = 2 * streams, max(best, trial.bits_per_s)

    def _try(self, streams: int, seconds: float, report: Report) -> Trial:
        report(units.count(streams, "stream"))
        (trial,) = run_trials(self.cluster, [self.way], streams, self.options.mode, seconds)
        self.record(trial)
        return trial

    def _read_counters(self) -> list[dict[str, int]]:
        replies = (
            self.cluster.survey(e.host, "faults", interface=e.interface) for e in self.way.ends
        )
        return gather(replies, QUICK_SECONDS, "reading the counters")

    def _update_counters(self) -> None:
        readings = zip(self.way.hosts, self._counters_at_start, self._read_counters(), strict=True)
        self.link.counters = {
            host: {name: now[name] - start[name] for name in now if name in start}
            for host, start, now in readings
        }
        self._judge()

    def _judge(self) -> None:
        mss = max((trial.tcp.mss or 0 for trial in self.link.trials), default=0)
        hosts = [self.cluster.host(name) for name in self.way.hosts]
        self.link.ceiling = tcp_ceiling(hosts, self.way, self.options.expect, mss or None)
        verdicts.judge(self.link, self.options.min)


def run_both_ways(tests: Sequence[LinkTest], report: Report) -> None:
    """Loads a link's two directions together, and tries harder before it lets either fail."""
    cluster, mode, ways = tests[0].cluster, tests[0].options.mode, [test.way for test in tests]
    enough = max(verdicts.streams_needed(test.link) for test in tests)
    for streams, seconds in ((enough, TRIAL_SECONDS), (4 * enough, SECOND_OPINION_SECONDS)):
        report(units.count(streams, "stream"))
        try:
            for test, trial in zip(
                tests, run_trials(cluster, ways, streams, mode, seconds), strict=True
            ):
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
    for end in tests[0].way.ends:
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
