"""Recorded watches of healthy jobs whose ranks do different things."""

import msgspec
import pytest

import netbench
from netbench.features.registry import diagnose, verdict_of
from support.jobs import FOLDER
from support.recorded import recording
from support.running_jobs import LINK, gloo, watch


def watch_role(make_lab, flags, hosts=2):
    lab = make_lab(LINK, hosts=hosts)
    gloo(lab, f"{flags} --rank 0", program=FOLDER / "hanging.py")
    return watch(lab, seconds=4)


def judged(outcome, has_stacks):
    run = msgspec.json.decode(outcome.stdout, type=netbench.Run)
    for rank in () if has_stacks else run.stacks.ranks:
        rank.main, rank.threads, rank.children, rank.obstacle = None, [], [], "yama"
    run.findings = diagnose(run)
    return run, verdict_of(run)


@recording
def rank_0_downloads(make_lab):
    return watch_role(make_lab, "download")


@pytest.mark.parametrize("has_stacks", [True, False])
def test_a_rank_whose_child_is_writing_is_not_hung(rank_0_downloads, has_stacks):
    run, verdict = judged(rank_0_downloads, has_stacks)
    assert (verdict.word, verdict.exit_status) == ("WAITING", 0)
    assert "read or wrote" in run.findings[0].evidence
    for rank in run.watch.processes:
        rank.io_bytes = []
    assert [finding.severity for finding in diagnose(run)] == ["error"]


def test_a_forked_helper_with_a_socket_is_not_a_rank(rank_0_downloads):
    assert [rank["rank"] for rank in rank_0_downloads.run["watch"]["processes"]] == [0, 1]


@recording
def rank_0_evaluates(make_lab):
    return watch_role(make_lab, "evaluate")


def test_without_permission_for_stacks_an_evaluation_is_not_called_a_hang(rank_0_evaluates):
    assert judged(rank_0_evaluates, True)[1].word == "WAITING"
    run, verdict = judged(rank_0_evaluates, False)
    assert (verdict.word, verdict.exit_status, run.findings[0].host) == ("NO VERDICT", 3, "a")
    for connection in run.watch.connections:
        connection.last_sent -= 700
    assert [finding.severity for finding in diagnose(run)] == ["error"]


@recording
def rank_0_serves_two_workers(make_lab):
    return watch_role(make_lab, "serve_workers", hosts=3)


@recording
def rank_0_serves_one_worker(make_lab):
    return watch_role(make_lab, "serve_workers")


@pytest.mark.parametrize(
    ("name", "has_stacks"),
    [
        ("rank_0_serves_two_workers", True),
        ("rank_0_serves_two_workers", False),
        ("rank_0_serves_one_worker", True),
    ],
)
def test_a_servers_workers_are_not_stragglers(request, name, has_stacks):
    outcome = request.getfixturevalue(name)
    run, verdict = judged(outcome, has_stacks)
    assert (run.findings, verdict.exit_status) == ([], 0)
    assert "different roles" in " ".join(outcome.stderr.split())
