"""Testing the links, for `sweep` and for `verify`: by RDMA where it works, and otherwise by TCP."""

from collections.abc import Sequence
from functools import partial

from .. import units
from ..analysis import verdicts
from ..cluster.cluster import Cluster
from ..measure import parallel
from ..measure.load.link_test import LinkTest, read_modules, run_both_ways
from ..measure.load.rounds import Rounds
from ..model.index import index_of
from ..plan import pairs
from ..plan.availability import NO_RDMA, rdma_obstacle
from ..plan.port_pairs import PortPair
from ..progress import Progress
from ..report.views import phrases
from .recording import Recording

# A link's two directions.
Both = list[LinkTest]


class LinkTests:
    def __init__(
        self,
        recording: Recording,
        cluster: Cluster,
        port_pairs: Sequence[PortPair],
        progress: Progress,
    ) -> None:
        self._recording, self._cluster, self._progress = recording, cluster, progress
        self._only_rdma = recording.options.transport == ("rdma",)
        self.links = list(filter(None, map(self._choose, port_pairs)))
        rounds = pairs.in_rounds(self.links, lambda both: both[0].way.hosts)
        self._is_crowd = len(rounds) < len(self.links)
        #: Enough links to take in every port once. The slower tests are kept to these.
        self.sample = _covering(self.links) if self._is_crowd else self.links
        self.steps = 2 * len(rounds)
        if port_pairs and not self.links:
            recording.problem("rdma was asked for, and no link has an RDMA device at each end.")

    def run(self) -> None:
        """Each direction by itself."""
        tests = [test for both in self.links for test in both]
        if self._is_crowd:
            self._recording.run.links += [test.link for test in tests]
            Rounds(tests, self._progress, self._recording.save).run()
        else:
            for test in tests:
                title = phrases.direction(test.way.hosts, test.way.interfaces)
                test.run_alone(self._progress.within(title))
                self._recording.run.links.append(test.link)
                self._recording.save()
                self._progress.done(f"{title}: {phrases.link_outcome(test.link)}")
        self._add_tcp_beside_rdma()

    def run_both_ways(self) -> None:
        """After a failure the answer is clear, and a slow direction would drag the other down."""
        sound = [both for both in self.links if all(map(_is_sound, both))]
        if self._is_crowd:
            self._progress.doing("both ways at once")
            sound = _covering(sound)
            for own in pairs.in_rounds(sound, lambda both: both[0].way.hosts):
                parallel.each(
                    partial(run_both_ways, report=lambda _: None, alongside=len(own) - 1), own
                )
            sound = [both for both in sound if not all(map(_is_sound_both_ways, both))]
        for both in sound:
            title = f"{phrases.place(both[0].way.hosts, both[0].way.interfaces)} both ways"
            run_both_ways(both, self._progress.within(title))
        rates = [test.link.both_ways_bits_per_s for both in self.links for test in both]
        outcome = units.rate_range(list(filter(None, rates))) if any(rates) else "not tried"
        self._progress.done(f"both ways at once: {outcome}")

    def inspect_failures(self) -> None:
        """A slow host's many links have its port in common, and the best measured speaks for it."""
        run = self._recording.run
        inspected: set[tuple[str, str]] = set()
        failed = [
            t for both in self.links for t in both if t.link.verdict == "fail" and t.link.trials
        ]
        partners = {test: both for both in self.links for test in both}
        for test in sorted(failed, key=lambda test: -len(test.link.trials)):
            if inspected.isdisjoint(test.way.ports):
                inspected.update(test.way.ports)
                run.not_checked += read_modules(partners[test])

    def _choose(self, pair: PortPair) -> Both | None:
        options, hosts = self._recording.options, list(map(self._cluster.host, pair.hosts))
        reaches = index_of(self._recording.run).reaches_from[pair.hosts[0]]
        own = [r for rail in pair.rails for r in reaches if r.interfaces == rail.interfaces]
        fault = next(filter(None, (rdma_obstacle(hosts, rail, own) for rail in pair.rails)), None)
        if self._only_rdma and fault and fault.kind == NO_RDMA:
            return None
        by_rdma = self._only_rdma or pair.rails[0].rdma_only or all(reach.rdma for reach in own)
        transport = "rdma" if by_rdma else "tcp"
        return [LinkTest(self._cluster, way, options, transport) for way in (pair, pair.reversed())]

    def _add_tcp_beside_rdma(self) -> None:
        tests = [
            test
            for both in ([] if self._only_rdma else self.sample)
            for test in both
            if test.link.transport == "rdma" and not test.way.rails[0].rdma_only
        ]

        def add(test: LinkTest) -> None:
            beside = LinkTest(self._cluster, test.way, self._recording.options, "tcp")
            beside.screen(None, parallel.Lockstep(1))
            test.link.tcp = beside.link

        for own in pairs.in_rounds(tests, lambda test: test.way.hosts):
            self._progress.doing("TCP beside RDMA")
            parallel.each(add, own)


def _is_sound(test: LinkTest) -> bool:
    return test.is_alive and test.link.verdict != "fail" and bool(test.link.bits_per_s)


def _is_sound_both_ways(test: LinkTest) -> bool:
    return not verdicts.is_slow_both_ways(test.link, test.options.min)


def _covering(links: Sequence[Both]) -> list[Both]:
    """First those that join two new ports, and then those that add one."""
    chosen: list[Both] = []
    seen: set[tuple[str, str]] = set()
    for is_wanted in (seen.isdisjoint, lambda ports: not seen.issuperset(ports)):
        for both in links:
            if is_wanted(both[0].way.ports):
                chosen.append(both)
                seen.update(both[0].way.ports)
    return chosen
