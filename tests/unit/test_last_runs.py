"""`report --last N`: which runs it takes, how it judges them, and which file it replaces."""

import re
from pathlib import Path

import pytest

from support import recorded_nights
from support.nights import Nights, netbench, night


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Nights("results")


def days(*args):
    outcome = netbench("report", *args, "--format", "text")
    return [int(day) for day in re.findall(r"(?m)^verify .*2026-01-(\d+)", outcome.stdout)]


def test_it_takes_the_runs_of_one_job(nights):
    named, lost_host = [night(), night(), night()], recorded_nights.load(2, "dead_host")
    for run in named:
        run.name = "trial"
    nights.add(night(), *named, night(names="abc"), lost_host)
    nights.add(night()).write_text("")
    nights.add(night(names="ba"))
    assert days("--last", 30) == days("latest", "--last", 30) == [1, 6, 7, 8]
    assert days("--last", 2) == [7, 8]
    assert days("trial", "--last", 2) == [3, 4]
    assert days("previous", "--last", 2) == [6, 7]


def test_the_page_shows_a_regression_that_began_before_its_first_run(nights):
    names = ["healthy", "slower", "dead_host", "slower"]
    nights.add(*(recorded_nights.load(2, name) for name in names))
    outcome = netbench("report", "--last", 3, "--out", "history.html")
    assert (outcome.status, outcome.stdout.split(":")[0]) == (0, "REGRESSION")
    page = Path("history.html").read_text()
    assert "<title>REGRESSION · netbench: the last of 3 runs" in page
    assert "2 regression, 1 incomplete." in page
    assert "No longer seen: ssh-failed on b" in page


@pytest.mark.parametrize("outage", ["dead_host", "unplugged"])
def test_a_cause_ends_only_in_a_run_that_measured_its_place(nights, outage):
    def times_ended():
        assert netbench("report", "--last", 30, "--out", "history.html").status == 0
        return Path("history.html").read_text().count("No longer seen: slower")

    nights.add(*(recorded_nights.load(2, name) for name in ("healthy", "slower", outage)))
    assert times_ended() == 0
    nights.add(recorded_nights.load(2, "healthy_again"))
    assert times_ended() == 1


def test_it_replaces_only_its_own_page(nights):
    nights.add(night())
    for name in ("history.html", "history.html"):
        assert netbench("report", "--last", 30, "--out", name).status == 0
    Path("mine.html").write_text("<!doctype html><title>netbench: the last of 3 runs</title>")
    assert netbench("report", "--last", 30, "--out", "mine.html").status == 2


@pytest.mark.parametrize("args", [[], ["--last", "0"], ["--last", "3"]])
def test_it_needs_a_run(nights, args):
    assert netbench("report", *args).status == 2
