"""The rules of `watch` when netbench loses a host during the watch."""

import re

import pytest

from netbench.features.registry import diagnose
from netbench.features.watch.load import traffic
from netbench.model.index import indexed
from support.simulated_watches import said, silent, stepping


def lose_host(run, host, seconds):
    """Drops the host's samples after `seconds`, as if netbench had lost it then."""
    watch = run.watch
    watch.lost[host] = seconds
    watch.connections = [end for end in watch.connections if end.host != host]
    for flow in (flow for flow in watch.lanes if flow.host == host):
        flow.samples = [sample for sample in flow.samples if sample.at <= seconds]
    for rank in (rank for rank in watch.processes if rank.host == host):
        rank.usage = [usage for usage in rank.usage if usage.at <= seconds]
    return run


@pytest.mark.parametrize("lost", "abc")
@pytest.mark.parametrize("seconds", [0.4, 3, 7])
def test_a_lost_host_makes_no_rank_late(lost, seconds):
    assert said(lose_host(stepping([0.1, 0.1, 0.1], 0.02), lost, seconds)) == []


@pytest.mark.parametrize("lost", "abc")
def test_a_late_host_is_named_from_the_time_before_the_loss(lost):
    run = lose_host(stepping([0.05, 0.2, 0.05], 0.02), lost, 2)
    assert said(run) == [("warning", "straggler", "b")]
    assert re.search(r"[56]\d% of its time", diagnose(run)[0].evidence)


def test_a_lost_hosts_rate_is_over_the_time_that_it_was_watched():
    rates = [
        row.bits_per_s for row in traffic(indexed(lose_host(stepping([0.1] * 3, 0.02), "c", 4)))
    ]
    assert rates == pytest.approx([rates[0]] * 3, rel=0.05)


@pytest.mark.parametrize("last_seen", ["asleep", "computing", "stopped"])
def test_a_rank_on_a_lost_host_is_not_reported_as_hung(last_seen):
    ranks = ("blocked", -20), ("blocked", -20), (last_seen, -21)
    assert said(silent(*ranks)) == [("error", "rank-divergence", "c")]
    assert said(lose_host(silent(*ranks), "c", 3)) == []


def test_a_stopped_rank_on_another_host_is_still_named():
    run = lose_host(silent(("blocked", -20), ("stopped", -20), ("blocked", -20)), "c", 3)
    assert said(run) == [("error", "rank-divergence", "b")]
