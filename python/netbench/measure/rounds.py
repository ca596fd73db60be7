"""Testing many links: briefly and side by side, and then alone wherever that leaves doubt."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

from .. import units
from ..judge import networks, verdicts
from ..plan import pairs
from ..progress import Progress
from . import together
from .links import LinkTest

# So many of a host's slow directions are retested alone before the rest are put down to it.
WITNESSES = 2
# Up to this many doubtful directions are retested alone at once. More first try smaller rounds.
FEW = 8
NARROWING = 4


class Rounds:
    def __init__(
        self, tests: Sequence[LinkTest], progress: Progress, save: Callable[[], None]
    ) -> None:
        self._tests, self._progress, self._save = tests, progress, save
        self._settled: set[LinkTest] = set()
        self._streams: dict[object, int] = {}

    def plan(self, tests: Sequence[LinkTest]) -> list[list[LinkTest]]:
        rounds = pairs.in_rounds([test.way.hosts for test in tests])
        return [[tests[number] for number in numbers] for numbers in rounds]

    def run(self) -> None:
        rounds = self.plan(self._tests)
        for number, tests in enumerate(rounds, 1):
            title = f"round {number} of {len(rounds)}"
            self._progress.doing(title)
            self._screen(tests)
            self._progress.done(f"{title}: {_tally(tests)}")
        width = max(map(len, rounds))
        self._blame_hosts()
        while len(doubtful := self._doubtful()) > FEW and (width := width // NARROWING) > 1:
            self._progress.doing(f"retesting {len(doubtful)} directions, {width} at a time")
            for tests in self.plan(doubtful):
                for start in range(0, len(tests), width):
                    self._screen(tests[start : start + width])
            self._blame_hosts()
        for test in self._doubtful():
            self._retest(test)

    def _screen(self, tests: Sequence[LinkTest]) -> None:
        """The first links of each kind find how many streams it takes, for all that follow."""
        tests = list(filter(_is_alive, tests))
        lockstep = together.Lockstep(len(tests) or 1)
        together.each(lambda test: test.screen(self._streams.get(_kind(test)), lockstep), tests)
        for kind in {_kind(test) for test in tests} - self._streams.keys():
            found = [t.link for t in tests if _kind(t) == kind and t.link.bits_per_s]
            if found:
                self._streams[kind] = statistics.median_low(map(verdicts.streams_needed, found))
        self._save()

    def _doubtful(self) -> list[LinkTest]:
        lagging = set(map(id, networks.laggards([test.link for test in self._tests])))
        return [
            test
            for test in self._tests
            if test not in self._settled and _is_alive(test)
            if id(test.link) in lagging or test.link.reason not in (None, *verdicts.BEYOND_TRIALS)
        ]

    def _blame_hosts(self) -> None:
        """A port that is slow with every partner, and also alone, needs no retest with each."""
        by_port: dict[object, list[LinkTest]] = defaultdict(list)
        for test in self._tests:
            for side, end in enumerate(test.way.rails[0].ends):
                by_port[side, end].append(test)
        doubtful = set(self._doubtful())
        slow = [
            own for own in by_port.values() if len(own) > WITNESSES and doubtful.issuperset(own)
        ]
        for own in sorted(slow, key=lambda own: sum(test.link.bits_per_s or 0 for test in own)):
            for witness in [test for test in own if test not in self._settled][:WITNESSES]:
                self._retest(witness)
                # The slowest port is fine alone, so it was the other links that held it back.
                if witness.link.verdict == "pass":
                    return
            reasons = {test.link.reason for test in own if test in self._settled}
            self._settled.update(test for test in own if test.link.reason in reasons)

    def _retest(self, test: LinkTest) -> None:
        test.run_alone(self._progress.within(f"retesting {' → '.join(test.way.hosts)} alone"))
        self._settled.add(test)
        self._save()


def _kind(test: LinkTest) -> object:
    return test.link.transport, test.link.ceiling and test.link.ceiling.line_bits_per_s


def _is_alive(test: LinkTest) -> bool:
    return not any(map(test.cluster.is_lost, test.way.hosts))


def _tally(tests: Sequence[LinkTest]) -> str:
    rates = [test.link.bits_per_s or 0 for test in tests]
    return f"{units.count(len(tests), 'direction')}, {units.rate_range(rates)}"
