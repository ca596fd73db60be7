"""Finding what one direction of a link carries, with as few trials as make the answer clear."""

from collections.abc import Callable

from .. import units
from ..cluster.agent import RemoteError
from ..cluster.cluster import Cluster
from ..judge import verdicts
from ..judge.ceilings import tcp_ceiling
from ..plan.options import Options
from ..plan.paths import Path
from ..results.evidence import Trial
from ..results.model import Link
from .trials import run_trials

TRIAL_SECONDS = 0.5
SECOND_OPINION_SECONDS = 1.5
# More streams are pointless this near the ceiling, or once doubling them gains less than this.
FULL = 0.99
RISING = 1.03
MOST_AUTO_STREAMS = 32


class LinkTest:
    """One direction of one link. `link` always holds the verdict on the trials so far."""

    def __init__(
        self, cluster: Cluster, way: Path, options: Options, report: Callable[[str], None]
    ) -> None:
        self.way = way
        self.link = Link(
            sender=way.hosts[0],
            receiver=way.hosts[1],
            interfaces=way.interfaces,
            addresses=way.addresses,
            mode=options.mode,
        )
        self._cluster, self._options, self._report = cluster, options, report
        self._judge()

    def run(self) -> Link:
        try:
            self._add_streams()
            if self.link.ceiling and self.link.verdict != "pass":
                self._try(self.link.streams or 1, SECOND_OPINION_SECONDS)
        except RemoteError as error:
            self.fail(error)
        return self.link

    def record(self, trial: Trial) -> None:
        self.link.trials.append(trial)
        self._judge()

    def fail(self, error: RemoteError) -> None:
        self.link.fault = error.fault
        self._judge()

    def _add_streams(self) -> None:
        streams, best = 1, 0.0
        while streams <= MOST_AUTO_STREAMS:
            rate = self._try(streams, TRIAL_SECONDS).bits_per_s
            if (self.link.share_of_ceiling or 0) >= FULL or rate < RISING * best:
                return
            streams, best = 2 * streams, rate

    def _try(self, streams: int, seconds: float) -> Trial:
        self._report(units.count(streams, "stream"))
        (trial,) = run_trials(self._cluster, [self.way], streams, self._options.mode, seconds)
        self.record(trial)
        return trial

    def _judge(self) -> None:
        trials = self.link.trials
        mss = max((trial.tcp.mss or 0 for trial in trials), default=0)
        hosts = [self._cluster.host(name) for name in self.way.hosts]
        self.link.ceiling = tcp_ceiling(hosts, self.way, self._options.expect, mss or None)
        verdicts.judge(self.link, self._options.min)
