"""Twins: each physical 3.6 Gb/s port with two interfaces, each on a PCIe link of half that rate."""

import pytest

from support import cli
from support.findings import doctor
from support.scenes import twin_lab

HOSTS = ("--hosts", "a,b", "--json", "--config", "qsfp")


@pytest.fixture
def lab(make_lab):
    return twin_lab(make_lab)


def test_twins_pass_as_one_port(lab):
    outcome = cli.in_lab(lab, "verify", *HOSTS)
    assert (outcome.status, outcome.alarms()) == (0, []), outcome.stderr
    assert [link["interfaces"]["b"] for link in outcome.run["links"]] == [["left", "right"]] * 2
    for link in outcome.run["links"]:
        assert link["ceiling"]["bits_per_s"] == pytest.approx(3.564e9, rel=1e-3)
        assert link["bits_per_s"] == pytest.approx(3.56e9, rel=0.05)


@pytest.mark.parallel
def test_each_twin_alone_is_a_series_under_its_pcie_limit(lab):
    flags = ("--transport", "tcp", "--pattern", "stream", *cli.SMALL)
    series = cli.assert_measured(cli.in_lab(lab, "sweep", *HOSTS, *flags), 2)
    assert [(each["interfaces"]["a"], each["ceiling"]["limit"]) for each in series] == [
        (["left"], "pcie"),
        (["right"], "pcie"),
    ]


def test_a_twin_with_only_a_link_local_address(lab):
    lab["b"].sh("ip -4 addr flush right")
    outcome = cli.in_lab(lab, "verify", *HOSTS)
    assert (outcome.status, outcome.alarms()) == (1, [("twin-idle", "b")]), outcome.stderr
    assert [link["verdict"] for link in outcome.run["links"]] == ["fail", "fail"]
    assert outcome.finding("twin-idle")["fix"].endswith("netbench setup --hosts a,b --apply")
    lab["b"].sh("ip addr add 198.18.2.2/24 dev right")
    after = doctor(lab)
    assert (after.alarms(), after.status) == ([], 0), after.stderr


def test_one_twin_named_is_held_against_its_own_limit(lab):
    outcome = cli.in_lab(lab, "verify", *HOSTS, "--iface", "left")
    assert (outcome.status, outcome.run["links"][0]["ceiling"]["limit"]) == (0, "pcie")
    assert "leaves out its twin, right" in outcome.run["not_checked"][0]
