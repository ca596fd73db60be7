"""`watch`, on live jobs of MLX's ring backend and of a program that uses plain sockets."""

import pytest

from support import cli, jobs, needs
from support.findings import assert_only, firewall
from support.running_jobs import LINK, mlx, plain_sockets, signal_ranks, watch

FAST_LINK = "cx0,speed=2500"


def test_a_healthy_mlx_job_passes(make_lab):
    lab = make_lab(LINK, hosts=3, user="ordinary")
    mlx(lab, "--kib 256 --work 0.2")
    outcome = watch(lab, seconds=3)
    assert (outcome.status, outcome.run["findings"]) == (0, []), outcome.stderr
    assert "3 ranks of python, using MLX" in outcome.text


def test_the_late_mlx_rank_is_a_straggler(make_lab):
    lab = make_lab(LINK, hosts=3)
    mlx(lab, "--kib 256 --work 0.08 --late 1")
    assert "rank 1 on b" in assert_only(watch(lab, seconds=3), "straggler", "b", 0)["evidence"]


@pytest.mark.slow
@pytest.mark.parallel
def test_the_mlx_rank_that_is_stuck_or_stopped_is_named(make_lab):
    lab = make_lab(LINK)
    mlx(lab, "--stray 1 --kib 64")
    outcome = watch(lab, seconds=3)
    assert "rank 1 on b" in assert_only(outcome, "rank-divergence", "b", 1)["evidence"].lower()
    signal_ranks(lab["b"], "STOP")
    assert "kill -CONT" in assert_only(watch(lab, seconds=1), "rank-divergence", "b", 1)["fix"]


def test_the_line_for_an_mlx_job_on_the_slow_link_moves_it_to_the_fast_one(make_lab):
    lab = make_lab(FAST_LINK)
    mlx(lab, "--kib 4096", link=0)
    outcome = watch(lab, *needs.python("mlx"))
    assert_only(outcome, "job-on-slower-link", None, 1)
    lines = outcome.run["launch"]["mlx"]
    assert f"\n{lines['a']}\n" in outcome.stderr
    for host in lab.hosts:
        signal_ranks(host, "KILL")
    with jobs.bytes_sent(lab["b"]) as sent:
        (job,) = jobs.run_lines(lab, lines, f"python {jobs.FOLDER / 'by_mlx.py'}")
    assert (job.stdout.count("has sum 2"), sent["cx0"] >= 8) == (2, True), job.stderr


@pytest.mark.parallel
def test_a_plain_server_that_stops_reading_is_a_hang(make_lab):
    lab = make_lab(LINK)
    plain_sockets(lab, "--leave server")
    assert_only(watch(lab, seconds=3), "rank-divergence", "b", 1)


def test_a_plain_server_with_nothing_to_do_is_no_hang(make_lab):
    lab = make_lab(LINK)
    plain_sockets(lab, "--leave client")
    outcome = watch(lab)
    assert (outcome.status, outcome.run["findings"]) == (3, [])
    assert outcome.stderr.startswith("NO VERDICT")


def test_a_plain_program_is_given_addresses_and_then_stalls(make_lab):
    lab = make_lab(FAST_LINK)
    plain_sockets(lab, link=0)
    outcome = watch(lab)
    fix = assert_only(outcome, "job-on-slower-link", None, 1)["fix"]
    assert ("198.18.1.2 for b" in fix, "below" in fix, outcome.run["launch"]) == (True, False, {})
    firewall(lab["b"], "tcp dport 50052 drop")
    cli.wait_until(lambda: "backoff:3" in lab["a"].sh("ss -ti"), 30)
    assert [code for code, _ in watch(lab).alarms()] == ["stall"]
