"""Recorded watches of real jobs with and without a straggler, judged with and without stacks."""

import msgspec
import pytest

import netbench
from netbench.features.registry import diagnose
from support.findings import assert_only
from support.recorded import recording
from support.running_jobs import LINK, mlx, open_mpi, watch
from support.training_jobs import train


def watch_job(make_lab, start, flags, hosts=2, **options):
    lab = make_lab(LINK, hosts=hosts)
    start(lab, flags, **options)
    return watch(lab, seconds=8)


def stragglers_without_stacks(outcome):
    """Returns the hosts that are blamed if only the process states are known, as under Yama."""
    run = msgspec.json.decode(outcome.stdout, type=netbench.Run)
    for rank in run.stacks.ranks:
        rank.main, rank.threads, rank.children, rank.obstacle = None, [], [], "yama"
    return [finding.host for finding in diagnose(run) if finding.code == "straggler"]


@recording
def loader_is_slow(make_lab):
    return watch_job(make_lab, train, "--fault slow-loader --workers 2", hosts=3)


@recording
def loader_without_workers_is_slow(make_lab):
    return watch_job(make_lab, train, "--fault slow-loader --workers 0 --rank 0")


@recording
def two_loaders_of_a_host_are_slow(make_lab):
    return watch_job(make_lab, train, "--fault slow-loader --rank 2 3", per_host=2)


@recording
def rank_computes_more(make_lab):
    return watch_job(make_lab, train, "--fault slow-compute --width 128")


@recording
def rank_0_saves_checkpoints(make_lab):
    return watch_job(make_lab, train, "--fault checkpoints --rank 0 --width 128")


@recording
def mpi4py_rank_computes_more(make_lab):
    return watch_job(make_lab, open_mpi, "--kib 64 --work 0.1 --late 1 --spin")


@recording
def mlx_rank_is_late(make_lab):
    return watch_job(make_lab, mlx, "--kib 64 --work 0.1 --late 1")


@pytest.mark.parametrize(
    ("name", "host", "function", "advice"),
    [
        ("loader_is_slow", "b", "__getitem__", "num_workers"),
        ("loader_without_workers_is_slow", "a", "__getitem__", "num_workers"),
        ("two_loaders_of_a_host_are_slow", "b", "__getitem__", "num_workers"),
        ("rank_computes_more", "b", "augment", "share of the work"),
        ("rank_0_saves_checkpoints", "a", "flush", "Save less often"),
        ("mpi4py_rank_computes_more", "b", "work", "share of the work"),
        ("mlx_rank_is_late", "b", "work", "that line"),
    ],
)
def test_a_straggler_is_named_with_its_line_and_fitting_advice(
    request, name, host, function, advice
):
    outcome = request.getfixturevalue(name)
    finding = assert_only(outcome, "straggler", host, 0)
    assert (f"{function}." in finding["evidence"], advice in finding["fix"]) == (True, True)
    assert finding["quotes"][-1].endswith(function)
    # Only stacks tell a few checkpoints from a few steps that were slow by chance.
    assert stragglers_without_stacks(outcome) == ([] if "checkpoints" in name else [host])


@recording
def loaders_are_equally_slow(make_lab):
    return watch_job(make_lab, train, "--fault slow-loader --rank 0 1 --factor 3")


@recording
def like_ranks_fill_their_link(make_lab):
    return watch_job(make_lab, train, "--width 2048")


@pytest.mark.parametrize("name", ["loaders_are_equally_slow", "like_ranks_fill_their_link"])
def test_identical_ranks_raise_no_warning(request, name):
    outcome = request.getfixturevalue(name)
    assert (outcome.alarms(), outcome.status, stragglers_without_stacks(outcome)) == ([], 0, [])


def test_a_job_whose_loaders_are_all_slow_is_told_so(loaders_are_equally_slow):
    assert "PASS" in loaders_are_equally_slow.text
    assert "Every rank's data loader is busy all the time" in loaders_are_equally_slow.text
