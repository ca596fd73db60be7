"""Configuration faults, reproduced in a lab of network namespaces."""

from xml.etree import ElementTree

import pytest

from support import cli, forbid_cma, needs
from support.findings import (
    CARD,
    FAST,
    assert_cured,
    assert_only,
    doctor,
    firewall,
    run_fix,
    verify,
)
from support.lab import SHOW_RDMA_PORT

pytestmark = pytest.mark.ordinary


def test_a_healthy_lab_passes_with_no_alarm(lab):
    outcome = verify(lab, "--junit", "ci.xml")
    assert (outcome.status, outcome.alarms(), outcome.run["untested"]) == (0, [], [])
    assert all(link["both_ways_bits_per_s"] > 0 for link in outcome.run["links"])
    suite = ElementTree.parse(lab["a"].home / "ci.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "0", "0"]


@pytest.mark.parallel
def test_doctor_fits_one_screen_and_verbose_adds_settings_that_a_shell_accepts(lab):
    outcome = cli.in_lab(lab, "doctor", "--hosts", "a,b")
    assert (outcome.status, "warning" in outcome.text) == (0, False), outcome.text
    assert outcome.text.count("note name-on-slower-link") == 1
    assert "Affected hosts: a, b" in outcome.text
    assert len(outcome.stdout.splitlines()) <= 24, outcome.stdout
    verbose = cli.in_lab(lab, "doctor", "--hosts", "a,b", "-v").stdout
    script = verbose[verbose.rindex("# on a, b") : verbose.index("torchrun ignores")]
    show = (
        "; echo $MASTER_ADDR $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $OMPI_MCA_btl_tcp_if_include"
    )
    shown = cli.finish(cli.start([needs.program("zsh"), "-c", script.strip() + show]))
    assert shown.stdout.split() == ["198.18.1.1", "=qsfp0", "qsfp0", "qsfp0"]


@pytest.mark.parallel
def test_doctor_shows_what_differs_between_the_hosts(lab):
    lab["b"].sh("echo export NCCL_IB_DISABLE=1 > .bashrc")
    assert "NCCL_IB_DISABLE: not set on a; 1 on b" in doctor(lab, "-v").text


@pytest.mark.parallel
def test_ssh_failed(lab):
    (lab["a"].home / ".ssh/authorized_keys").write_text("")
    assert "b cannot ssh to a" in assert_only(doctor(lab), "ssh-failed", "a", 0)["evidence"]
    (lab["b"].home / ".ssh/authorized_keys").write_text("")
    assert_only(doctor(lab), "ssh-failed", "b", 1)
    assert_only(verify(lab), "ssh-failed", "b", 3)


@pytest.mark.parallel
@pytest.mark.parametrize(("shell", "rc"), [("bash", ".bashrc"), ("zsh", ".zshrc")])
def test_not_on_path(make_lab, shell, rc):
    lab = make_lab(shell=needs.program(shell), user="ordinary")
    lab["b"].sh(f"""
        mkdir 'my env'; install /bin/true 'my env/torchrun'
        echo 'case $- in *i*) PATH=~/"my env":$PATH;; esac' > {rc}""")
    run_fix(lab, assert_only(doctor(lab), "not-on-path", "b", 0))
    assert doctor(lab).alarms() == []


@pytest.mark.parallel
def test_a_fast_interface_with_no_address_is_left_to_setup(lab):
    lab["b"].sh("ip addr flush qsfp0")
    outcome = doctor(lab)
    finding = assert_only(outcome, "no-address", "b", 1)
    assert {"host": "b", "interface": "qsfp0", "reason": "no address"} in outcome.run["untested"]
    assert finding["fix"].endswith("netbench setup --hosts a,b --apply")
    lab["b"].sh("ip addr add 198.18.1.2/24 dev qsfp0")
    assert doctor(lab).alarms() == []


@pytest.mark.parallel
def test_a_fast_interface_that_is_down_is_reported_and_the_fix_works(lab):
    lab["b"].sh("ip link set qsfp0 down")
    outcome = doctor(lab)
    finding = assert_only(outcome, "link-down", "b", 1)
    assert {"host": "b", "interface": "qsfp0", "reason": "down"} in outcome.run["untested"]
    run_fix(lab, finding)
    lab.wait_for_links()
    assert doctor(lab).alarms() == []


@pytest.mark.parallel
def test_a_pulled_cable(lab):
    lab["switch"].sh("ip link set l1h2 down")
    assert "no carrier" in assert_only(doctor(lab), "link-down", "b", 1)["evidence"]


@pytest.mark.parallel
def test_an_unused_interface_is_only_listed(lab):
    lab["switch"].sh("ip link set l1h1 down; ip link set l1h2 down")
    for host in lab.hosts:
        host.sh("ip addr flush qsfp0")
    outcome = doctor(lab)
    assert (outcome.status, outcome.alarms(), len(outcome.run["untested"])) == (0, [], 2)
    assert verify(lab, *FAST).status == 3


@pytest.mark.parallel
def test_a_ci_job_sets_the_pass_mark_and_replaces_its_own_junit_file(lab):
    lab["b"].sh("ip link set qsfp0 down")
    for percent in (80, 70):
        outcome = verify(lab, *FAST, "--min", f"{percent}%", "--junit", "ci.xml")
        assert (outcome.status, outcome.run["pass_mark"]) == (1, pytest.approx(percent / 100))


@pytest.mark.parallel
def test_blocked_both_ways(lab):
    firewall(lab["b"], "iifname qsfp0 meta nfproto ipv4 drop")
    outcome = verify(lab, *FAST)
    assert_only(outcome, "blocked", "b", 1)
    assert [link["verdict"] for link in outcome.run["links"]] == ["fail", "fail"]
    assert doctor(lab).run["settings"]["b"]["GLOO_SOCKET_IFNAME"] == "mgmt0"


def test_blocked_one_way(lab):
    firewall(lab["b"], "iifname qsfp0 tcp flags & (syn | ack) == syn reject with tcp reset")
    outcome = verify(lab, *FAST)
    assert_only(outcome, "blocked", "b", 1)
    assert [link["verdict"] for link in outcome.run["links"]] == ["fail", "pass"]


@pytest.mark.parallel
def test_mtu_mismatch(lab):
    lab["b"].sh("ip link set qsfp0 mtu 1500")
    outcome = doctor(lab)
    assert_only(outcome, "mtu-mismatch", "b", 0)
    assert_cured(lab, outcome, "mtu-mismatch")


@pytest.mark.parallel
def test_mtu_blackhole(lab):
    lab["switch"].sh("ip link set l1h1 mtu 1500; ip link set l1h2 mtu 1500")
    for host in lab.hosts:
        host.sh("ip link set qsfp0 gso_max_segs 1")
    outcome = verify(lab, *FAST)
    assert "over 150" in assert_only(outcome, "mtu-blackhole", None, 1)["evidence"]
    assert_cured(lab, outcome, "mtu-blackhole")


@pytest.mark.parallel
def test_under_negotiated(lab):
    lab["b"].sh(f"echo 1000 > {CARD}/speed")
    expected = doctor(lab, "--expect", "qsfp0=10G")
    assert expected.alarms() == [("under-negotiated", "a"), ("under-negotiated", "b")]


@pytest.mark.parallel
def test_pcie_downgraded(lab):
    lab["b"].sh(f"echo 1 > {CARD}/device/current_link_width")
    assert_only(doctor(lab), "pcie-downgraded", "b", 0)


@pytest.mark.parallel
def test_wrong_path(lab):
    lab["a"].sh("ip route add 198.18.1.2 dev mgmt0")
    run_fix(lab, assert_only(doctor(lab), "wrong-path", "a", 1))
    assert doctor(lab).alarms() == []


@pytest.mark.parallel
def test_cma_denied(lab):
    wrapper = forbid_cma.WRAPPER
    assert "seccomp" in assert_only(doctor(lab, wrapper=wrapper), "cma-denied", "a", 0)["evidence"]


@pytest.mark.parallel
def test_shm_small(lab):
    lab["b"].sh("mount -o remount,size=64M /dev/shm")
    finding = assert_only(doctor(lab), "shm-small", "b", 0)
    assert "64 MiB" in finding["evidence"]
    run_fix(lab, finding)
    assert doctor(lab).alarms() == []


@pytest.mark.parallel
def test_memlock_low(lab):
    lab["b"].sh("echo ulimit -l 64 > .bashrc")
    without_rdma = doctor(lab)
    assert (without_rdma.alarms(), without_rdma.finding("memlock-low")["host"]) == ([], "b")
    lab["b"].sh(f"{SHOW_RDMA_PORT}; echo export NCCL_IB_HCA=mlx5_0 >> .bashrc")
    finding = doctor(lab).finding("memlock-low")
    assert (finding["severity"], finding["host"], "64 KiB" in finding["evidence"]) == (
        "warning",
        "b",
        True,
    )
