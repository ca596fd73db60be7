"""Keeping links loaded both ways for a long time, to catch what happens only now and then."""

import time
from collections.abc import Callable, Sequence

from ... import units
from ...analysis import verdicts
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from .link_test import LinkTest, Report
from .runner import Stream, confirm_path, loaded
from .timeline import FIRST_SECOND

POLL_SECONDS = 1.0
SAVE_SECONDS = 10.0


def in_turns(links: Sequence[Sequence[LinkTest]]) -> list[list[LinkTest]]:
    """Links that share no port and no PCIe link can be loaded at the same time."""
    turns: list[tuple[set[tuple[str, str]], list[LinkTest]]] = []
    for tests in links:
        needs = {need for port in tests[0].way.ports for need in _needs(tests[0].cluster, *port)}
        if (turn := next((turn for turn in turns if turn[0].isdisjoint(needs)), None)) is None:
            turns.append(turn := (set(), []))
        turn[0].update(needs)
        turn[1].extend(tests)
    return [tests for _, tests in turns]


def _needs(cluster: Cluster, name: str, interface: str) -> list[tuple[str, str]]:
    host = cluster.host(name)
    cards = host.cards_under(host.interface(interface))
    shared = [card.pcie.link if card.pcie else card.port_id or card.name for card in cards]
    return [(name, resource) for resource in shared or [interface]]


def soak(
    tests: Sequence[LinkTest],
    seconds: float,
    is_congested: bool,
    report: Report,
    save: Callable[[], None],
) -> None:
    """A direction that fails drops out, and the others go on."""
    cluster = tests[0].cluster
    loads = [test.load(verdicts.streams_needed(test.link)) for test in tests]

    def each(step: Callable[[LinkTest, Stream], object]) -> None:
        for test, stream in zip(tests, running, strict=True):
            try:
                if not test.link.fault:
                    step(test, stream)
            except RemoteError as error:
                _give_up(test, stream, error)

    def record(test: LinkTest, stream: Stream) -> None:
        trial = stream.trial()
        trial.timeline = stream.recorder.timeline
        trial.alongside = len(tests) // 2 - 1 if is_congested else 0
        test.record(trial)

    def finish(test: LinkTest, stream: Stream) -> None:
        assert test.link.soak
        test.link.soak.path_confirmed = confirm_path(checks[test.way], test.way, test.link.soak)
        stream.check_data()

    for test in tests:
        test.resume()
    checks = {load.way: load.traffic_check(cluster) for load in loads}
    with loaded(cluster, loads) as running:
        each(lambda _, stream: stream.begin())
        last_save, end = -SAVE_SECONDS, time.monotonic() + FIRST_SECOND + seconds
        try:
            while (left := end - time.monotonic()) > 0 and not all(t.link.fault for t in tests):
                report(f"{units.duration(min(seconds, round(left) or 1))} left, {_tally(running)}")
                time.sleep(min(POLL_SECONDS, left))
                each(lambda _, stream: stream.catch_up())
                if time.monotonic() - last_save > SAVE_SECONDS:
                    each(record)
                    save()
                    last_save = time.monotonic()
        finally:
            each(record)
        each(finish)


def _give_up(test: LinkTest, stream: Stream, error: RemoteError) -> None:
    """An outage may cut ssh too, and then when the host was last heard is all that is known."""
    if test.link.soak:
        test.link.soak.events, test.link.soak.events_left_out = stream.recorder.events()
    last = time.strftime("%H:%M:%S", time.localtime(stream.last_heard))
    fault = error.fault
    test.fail(RemoteError(fault.kind, fault.host, f"last heard from at {last}: {fault.message}"))


def _tally(running: Sequence[Stream]) -> str:
    kinds = [event.kind for stream in running for event in stream.recorder.events()[0]]
    return f"{units.count(kinds.count('stall'), 'stall')} so far"
