"""Faults staged in the middle of a soak."""

import time

import pytest

from support import cli
from support.findings import FAST, HOSTS, assert_only, limit

pytestmark = pytest.mark.ordinary


def soak_through(lab, disturbance, seconds=6):
    """Runs the disturbance two seconds into a soak, and returns when it began."""
    process = cli.start_in(lab, "verify", *HOSTS, *FAST, "--duration", f"{seconds}s")
    while "both ways" not in (line := process.stderr.readline()):
        assert line
    time.sleep(2)
    began = time.time()
    disturbance()
    return cli.finish(process), began


def events(outcome, kind):
    soaks = (link["trials"][-1] for link in outcome.run["links"])
    return [event for soak in soaks for event in soak["events"] if event["kind"] == kind]


def test_a_clean_soak_clears_the_network(lab, open_report):
    outcome, _ = soak_through(lab, lambda: None, seconds=3)
    assert (outcome.status, outcome.alarms()) == (0, [])
    assert "the network was not to blame" in outcome.text
    assert all(
        len(link["trials"][-1]["timeline"]["bits_per_s"]) == 3 for link in outcome.run["links"]
    )
    page = open_report(next(lab["a"].home.glob("results/*.html")))
    assert page.locator(".plot .scatterlayer .trace").count() == 2


def test_link_flap(lab):
    outcome, began = soak_through(
        lab, lambda: lab["switch"].sh("ip link set l1h2 down; sleep 1; ip link set l1h2 up")
    )
    assert_only(outcome, "link-flap", "b", 1)
    flap = events(outcome, "flap")[0]
    assert (flap["at"], flap["seconds"]) == (pytest.approx(began, abs=1), pytest.approx(1, abs=0.6))


def test_stall(lab):
    outage = "bridge link set dev l1h2 state 0; sleep 1; bridge link set dev l1h2 state 3"
    outcome, began = soak_through(lab, lambda: lab["switch"].sh(outage))
    assert_only(outcome, "stall", None, 1)
    stall = events(outcome, "stall")[0]
    assert (stall["at"], stall["seconds"] > 0.8) == (pytest.approx(began, abs=1), True)


def test_a_frozen_host_is_not_blamed_on_the_network(lab):
    def freeze():
        ranks = " ".join(map(str, sorted(cli.agent_processes(lab["b"]))[2:]))
        lab["b"].sh(f"kill -STOP {ranks}; sleep 1; kill -CONT {ranks}")

    outcome, _ = soak_through(lab, freeze)
    assert "not the network" in assert_only(outcome, "stall", "b", 0)["evidence"]


def test_a_link_that_slows_down_during_the_soak(lab):
    outcome, _ = soak_through(lab, lambda: (time.sleep(4), limit(lab, "l1h1", 500)), seconds=13)
    assert outcome.status == 1
    assert outcome.run["links"][1]["reason"] == "its rate fell during the soak"
    assert events(outcome, "slow")
