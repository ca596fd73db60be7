"""One 3.6 Gb/s port that shows as two interfaces, each behind a PCIe link of half that."""

import pytest

from support import cli

TWIN = "speed=3600,carries=1800,mtu=9000"
AS_ONE_PORT = """
    for card in /sys/class/net/{left,right}; do
        echo 0a1b > $card/phys_switch_id; echo p0 > $card/phys_port_name
        echo 2.5 GT/s PCIe | tee $card/device/{current,max}_link_speed
        echo 1 | tee $card/device/{current,max}_link_width
    done"""
HOSTS = ("--hosts", "a,b", "--json", "--config", "qsfp")


@pytest.fixture
def lab(make_lab):
    lab = make_lab(f"left,{TWIN}", f"right,{TWIN}", user="ordinary")
    for host in lab.hosts:
        host.sh(AS_ONE_PORT)
    return lab


def test_twins_pass_as_one_port(lab):
    outcome = cli.in_lab(lab, "verify", *HOSTS)
    assert (outcome.status, outcome.alarms()) == (0, []), outcome.stderr
    assert [link["interfaces"]["b"] for link in outcome.run["links"]] == [["left", "right"]] * 2
    for link in outcome.run["links"]:
        assert link["ceiling"]["bits_per_s"] == pytest.approx(3.564e9, rel=1e-3)
        assert link["bits_per_s"] == pytest.approx(3.56e9, rel=0.05)


def test_each_twin_alone_is_a_series_under_its_pcie_limit(lab):
    flags = ("--transport", "tcp", "--pattern", "stream", *cli.SMALL)
    series = cli.assert_measured(cli.in_lab(lab, "sweep", *HOSTS, *flags), 2)
    assert [(one["interfaces"]["a"], one["ceiling"]["limit"]) for one in series] == [
        (["left"], "pcie"),
        (["right"], "pcie"),
    ]


@pytest.mark.parametrize("fault", ["ip addr flush right", "ip -4 addr flush right"])
def test_a_twin_with_no_address(lab, fault):
    lab["b"].sh(fault)
    outcome = cli.in_lab(lab, "verify", *HOSTS)
    assert (outcome.status, outcome.alarms()) == (1, [("twin-idle", "b")]), outcome.stderr
    assert [link["verdict"] for link in outcome.run["links"]] == ["fail", "fail"]
    assert outcome.finding("twin-idle")["fix"].endswith("ip addr add 198.18.2.2/24 dev right")


def test_one_twin_named_is_held_against_its_own_limit(lab):
    outcome = cli.in_lab(lab, "verify", *HOSTS, "--iface", "left")
    assert (outcome.status, outcome.run["links"][0]["ceiling"]["limit"]) == (0, "pcie")
    assert "leaves out its twin, right" in outcome.run["not_checked"][0]
