"""Verdicts and findings on recorded runs. `tests/cluster` stages each kind of fault for real."""

import pytest

from support import cli
from support.findings import CARD, FAST, HOSTS, assert_only, limit, verify
from support.recorded import recording
from support.scenes import QSFP, one_slow_host, twin_lab, widen_pcie


@recording
def slow_towards_a(make_lab):
    lab = make_lab(QSFP)
    limit(lab, "l1h1", 500)
    return verify(lab, *FAST)


def test_slow_one_way(slow_towards_a):
    assert_only(slow_towards_a, "slow-one-way", "b", 1)


@recording
def half_duplex(make_lab):
    lab = make_lab("qsfp0,speed=500")
    # The traffic of both switch ports goes through one shaped device.
    lab["switch"].sh(f"""
        ip link add half up type ifb; {lab.links[1].shaper("half", 500)}
        for port in l1h1 l1h2; do
            tc qdisc add dev $port ingress
            tc filter add dev $port ingress u32 match u32 0 0 action mirred egress redirect dev half
        done""")
    return verify(lab, *FAST)


def test_slow_only_when_both_directions_are_loaded(half_duplex):
    finding = assert_only(half_duplex, "slow-link", None, 1)
    assert "both directions are loaded" in finding["evidence"]


@recording
def quarter_rate_sweep(make_lab):
    lab = make_lab("qsfp0,speed=10000,carries=2500,mtu=9000")
    flags = ("--transport", "tcp", "--pattern", "stream", *cli.SMALL)
    return cli.in_lab(lab, "sweep", *HOSTS, *FAST, *flags)


def test_a_link_that_carries_less_than_it_claims_fails(quarter_rate_sweep):
    links = quarter_rate_sweep.run["links"]
    assert [link["verdict"] for link in links] == ["fail", "fail"]
    assert all(link["bits_per_s"] < 2.55e9 for link in links)
    assert "✗ a → b" in quarter_rate_sweep.text


@recording
def slower_port(make_lab):
    lab = make_lab(QSFP)
    lab["b"].sh(f"echo 1000 > {CARD}/speed")
    return verify(lab, *FAST)


def test_under_negotiated(slower_port):
    finding = assert_only(slower_port, "under-negotiated", "b", 1)
    assert "qsfp0 on a runs at 2.5 Gb/s" in finding["evidence"]


@recording
def one_slow_lane(make_lab):
    lab = make_lab(QSFP)
    lab["b"].sh(f"""
        echo 1 > {CARD}/device/current_link_width
        echo 2.5 GT/s PCIe > {CARD}/device/current_link_speed""")
    limit(lab, "l1h2", 1800)
    return verify(lab, *FAST)


def test_pcie_downgraded(one_slow_lane):
    assert "2.5 GT/s x1" in assert_only(one_slow_lane, "pcie-downgraded", "b", 1)["evidence"]


@recording
def lower_pass_mark(make_lab):
    return verify(make_lab("qsfp0,speed=2500,carries=2125,mtu=9000"), *FAST, "--min", "70%")


def test_a_slow_link_passes_a_lower_mark(lower_pass_mark):
    assert lower_pass_mark.status == 0


@recording
def understated_rate(make_lab):
    return verify(make_lab(QSFP), *FAST, "--expect", "1G")


def test_above_ceiling(understated_rate):
    assert_only(understated_rate, "above-ceiling", None, 3)


@recording
def faster_than_the_processor(make_lab):
    lab = make_lab("qsfp0,speed=200000,mtu=9000")
    widen_pcie(lab, "qsfp0")
    return verify(lab, *FAST, "--expect", "200G")


def test_cpu_bound(faster_than_the_processor):
    outcome = faster_than_the_processor
    assert ({code for code, _ in outcome.alarms()}, outcome.status) == ({"cpu-bound"}, 3)


@recording
def tiny_window(make_lab):
    lab = make_lab("qsfp0,speed=10000")
    lab["b"].sh("echo 4096 4096 4096 > /proc/sys/net/ipv4/tcp_rmem")
    return verify(lab, *FAST)


def test_window_limited(tiny_window):
    assert tiny_window.alarms()[0] == ("window-limited", "b"), tiny_window.stderr
    assert tiny_window.status != 0


@recording
def port_down(make_lab):
    lab = make_lab(QSFP)
    lab["b"].sh("ip link set qsfp0 down")
    return verify(lab)


@recording
def port_without_address(make_lab):
    lab = make_lab(QSFP)
    lab["b"].sh("ip addr flush qsfp0")
    return verify(lab)


@pytest.mark.parametrize(
    ("run", "code"), [("port_down", "link-down"), ("port_without_address", "no-address")]
)
def test_an_unusable_fast_interface_fails_verify(request, run, code):
    assert_only(request.getfixturevalue(run), code, "b", 1)


@recording
def unused_port(make_lab):
    lab = make_lab(QSFP)
    lab["switch"].sh("ip link set l1h1 down; ip link set l1h2 down")
    for host in lab.hosts:
        host.sh("ip addr flush qsfp0")
    return verify(lab)


def test_an_unused_interface_does_not_fail_verify(unused_port):
    assert (unused_port.status, unused_port.alarms()) == (0, [])


@recording
def twin_without_address(make_lab):
    lab = twin_lab(make_lab)
    lab["b"].sh("ip addr flush right")
    return verify(lab, "--config", "qsfp")


def test_a_twin_with_no_address(twin_without_address):
    finding = assert_only(twin_without_address, "twin-idle", "b", 1)
    assert [link["verdict"] for link in twin_without_address.run["links"]] == ["fail", "fail"]
    assert finding["fix"].endswith("netbench setup --hosts a,b --apply")


@recording
def slow_host_among_8(make_lab):
    return one_slow_host(make_lab, hosts=8, slow="g")


def test_one_slow_host_among_8_is_the_only_one_blamed(slow_host_among_8, tmp_path, open_report):
    assert_only(slow_host_among_8, "slow-host", "g", 1)
    links = slow_host_among_8.run["links"]
    assert len(links) == 8 * 7
    assert all(
        (link["verdict"] == "pass") == ("g" not in (link["from"], link["to"])) for link in links
    )
    (tmp_path / "run.json").write_text(slow_host_among_8.stdout)
    summary = cli.here(tmp_path, "report", "run.json", "--format", "text").stdout
    assert 0 < len(summary.splitlines()) <= 20
    assert cli.here(tmp_path, "report", "run.json").status == 0
    page = open_report(tmp_path / "run.html")
    assert page.evaluate("document.querySelector('.plot').data[0].z.length") == 8 * 7
