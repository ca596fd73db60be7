"""What `watch` makes of NCCL's RAS reports, in the form of each version."""

import random

import pytest

from netbench.agent.watch import ras_reports
from netbench.features.registry import diagnose, verdict_of
from netbench.features.watch.nccl_status import ReportReader
from netbench.model.watch import Usage
from support.ras_reports import VERSIONS, Rank, report
from support.simulated_watches import said, silent

pytestmark = pytest.mark.parametrize("version", VERSIONS)
A, B, C = (Rank(f"10.0.0.{number}", 40 + number) for number in (1, 2, 3))
ERROR = "error", "rank-divergence"


def asked(version, first, second=None, world_size=3):
    """Returns a silent job on three hosts, whose RAS port gave these two reports."""
    run = silent(*[("computing", -1)] * 3, library="nccl")
    reports = (ras_reports.parse(report(version, *ranks)) for ranks in (first, second or first))
    reader = ReportReader(run.watch, run.hosts, world_size)
    run.watch.nccl, run.watch.lags = reader.compare(*reports, 3.0)
    run.findings = diagnose(run)
    return run


@pytest.mark.parametrize(
    ("state", "certainty"), [("dead", "proved"), ("unresponsive", "suspected")]
)
def test_an_unreachable_rank_is_named_and_is_not_said_to_have_exited(version, state, certainty):
    run = asked(version, [A, B._replace(state=state), C])
    assert (said(run), run.findings[0].certainty) == ([(*ERROR, "b")], certainty)
    assert str(verdict_of(run)) == "MISSING RANK: NCCL cannot reach rank 1 on b."
    assert "(pid 42)" in run.findings[0].evidence
    assert "has exited" not in run.findings[0].evidence


def test_several_unreachable_ranks_are_counted_once_each(version):
    run = asked(version, [A, B._replace(state="dead"), C._replace(state="unresponsive")])
    assert said(run) == [(*ERROR, None)]
    assert sorted((fault.host, fault.state) for fault in run.watch.nccl.faults) == [
        ("b", "dead"),
        ("c", "unresponsive"),
    ]


def test_a_rank_on_a_host_that_was_not_named_is_given_by_its_address(version):
    run = asked(version, [A, B, C, Rank("fd00::9", 7, state="dead")], world_size=4)
    assert said(run) == [(*ERROR, None)]
    assert "rank 3 on fd00::9" in verdict_of(run).headline


@pytest.mark.parametrize(("failed", "host"), [("b", "b"), ("bc", None)])
def test_an_error_is_proved(version, failed, host):
    run = asked(version, [A, B._replace(error=6), C._replace(error=6 * ("c" in failed))])
    assert (said(run), run.findings[0].certainty) == ([("error", "nccl-error", host)], "proved")
    assert 'NCCL reports "Remote process error" for rank' in verdict_of(run).headline


def test_the_dead_rank_is_the_cause_of_its_peers_errors(version):
    run = asked(version, [A._replace(error=6), B._replace(state="dead"), C._replace(count=0)])
    assert said(run) == [(*ERROR, "b")]


@pytest.mark.parametrize(
    "ranks",
    [
        [A, B, C],
        [A, B._replace(error=7), C],
        [A, B._replace(state="nocomm"), C],
        [A._replace(state="finalize"), B._replace(state="dead"), C._replace(state="finalize")],
    ],
)
def test_a_job_that_is_idle_starting_or_ending_has_no_fault(version, ranks):
    assert said(asked(version, ranks)) == []


def test_one_missed_query_is_no_fault(version):
    missed = [A, B._replace(state="unresponsive"), C]
    assert said(asked(version, [A, B, C], missed)) == said(asked(version, missed, [A, B, C])) == []


@pytest.mark.parametrize("count", [0, 8])
def test_frozen_counts_are_suspected_and_advancing_ones_are_ignored(version, count):
    ranks = [A, B._replace(count=count), C]
    frozen = asked(version, ranks)
    assert (said(frozen), frozen.findings[0].certainty) == ([(*ERROR, "b")], "suspected")
    assert said(asked(version, ranks, [r._replace(count=r.count + 5) for r in ranks])) == []


def test_the_only_rank_that_is_ahead_is_not_blamed(version):
    assert said(asked(version, [A._replace(count=10), B, C])) == [(*ERROR, None)]


def test_a_rank_in_a_smaller_communicator_is_not_given_that_number(version):
    by_pid = asked(version, [B, C._replace(state="dead", pid=1)])
    assert verdict_of(by_pid).headline == "NCCL cannot reach rank 2 on c."
    unknown = asked(version, [B, C._replace(state="dead")])
    assert verdict_of(unknown).headline == "NCCL cannot reach a process on c."


def test_a_stopped_rank_and_a_cut_link_are_reported_as_such(version):
    stopped, cut = (asked(version, [A, B._replace(state="dead"), C]) for _ in range(2))
    stopped.watch.processes[1].usage = [Usage(at, "stopped", 0, 0) for at in range(11)]
    cut.watch.connections[0].retries = 5
    assert ["is stopped" in finding.evidence for finding in diagnose(stopped)] == [True]
    assert [finding.code for finding in diagnose(cut)] == ["stall"]


def test_a_closed_connection_is_suspected_and_is_proved_if_nccl_agrees(version):
    unasked = silent(*[("computing", -1)] * 3, library="nccl")
    agreeing = asked(version, [A, B._replace(state="unresponsive"), C])
    denying = asked(version, [A, B, C])
    for run, expected in ((unasked, ["suspected"]), (agreeing, ["proved"]), (denying, [])):
        run.watch.connections[0].state = "peer-closed"
        assert [(found.host, found.certainty) for found in diagnose(run)] == [
            ("b", certainty) for certainty in expected
        ]


def test_a_damaged_report_raises_nothing_and_one_cut_short_is_refused(version):
    text = report(version, A._replace(error=2), B._replace(state="dead"), C._replace(count=3))
    assert ras_reports.parse(text[: len(text) // 3]) is None
    chance = random.Random(version)
    for _ in range(300):
        at = chance.randrange(len(text))
        damaged = (
            text[:at] + chance.choice(["", "\n", "null", ","]) + text[at + chance.randrange(9) :]
        )
        parsed = ras_reports.parse(damaged)
        assert parsed is None or len(parsed["faults"]) <= 3
