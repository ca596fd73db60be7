"""Each fault, staged for real. Everything here runs as an ordinary user."""

import time
from xml.etree import ElementTree

import pytest

from support import cli, forbid_cma, needs
from support.lab import DOCKER0, SHOW_RDMA_PORT

HOSTS = ("--hosts", "a,b", "--json")
FAST = ("--iface", "qsfp0")
CARD = "/sys/class/net/qsfp0"


@pytest.fixture
def lab(make_lab):
    return make_lab("qsfp0,speed=2500,mtu=9000", user="ordinary")


def verify(lab, *flags):
    return cli.in_lab(lab, "verify", *HOSTS, *flags)


def doctor(lab, *flags, **options):
    return cli.in_lab(lab, "doctor", *HOSTS, *flags, **options)


def firewall(host, rule, hook="input"):
    chain = f"chain {hook} {{ type filter hook {hook} priority 0; {rule}; }}"
    host.sh(f"{needs.program('nft')} 'table inet staged {{ {chain}; }}'")


def limit(lab, port, megabits):
    lab["switch"].sh(lab.links[1].shaper(port, megabits))


def assert_only(outcome, code, host, status):
    assert (outcome.alarms(), outcome.status) == ([(code, host)], status), outcome.stderr
    return outcome.finding(code)


def test_a_healthy_lab_passes_with_no_alarm(lab):
    outcome = verify(lab, "--junit", "ci.xml")
    assert (outcome.status, outcome.run["findings"], outcome.run["untested"]) == (0, [], [])
    assert all(link["both_ways_bits_per_s"] > 0 for link in outcome.run["links"])
    suite = ElementTree.parse(lab["a"].home / "ci.xml").getroot()
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", "0", "0"]


def test_doctor_ends_with_settings_that_a_shell_takes(lab):
    outcome = cli.in_lab(lab, "doctor", "--hosts", "a,b")
    assert (outcome.status, "warning" in outcome.text) == (0, False), outcome.text
    assert outcome.text.count("note name-on-slower-link") == 2
    script = outcome.stdout[outcome.stdout.index("# on a, b") :]
    show = (
        "; echo $MASTER_ADDR $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $OMPI_MCA_btl_tcp_if_include"
    )
    shown = cli.finish(cli.start([needs.program("zsh"), "-c", script.strip() + show]))
    assert shown.stdout.split() == ["198.18.1.1", "=qsfp0", "qsfp0", "qsfp0"]


def test_doctor_shows_what_differs_between_the_hosts(lab):
    lab["b"].sh("echo export NCCL_IB_DISABLE=1 > .bashrc")
    assert "NCCL_IB_DISABLE: not set on a; 1 on b" in doctor(lab).text


def test_ssh_failed(lab):
    (lab["a"].home / ".ssh/authorized_keys").write_text("")
    assert "b cannot ssh to a" in assert_only(doctor(lab), "ssh-failed", "a", 0)["evidence"]
    (lab["b"].home / ".ssh/authorized_keys").write_text("")
    assert_only(doctor(lab), "ssh-failed", "b", 1)
    assert_only(verify(lab), "ssh-failed", "b", 3)


@pytest.mark.parametrize(("shell", "rc"), [("bash", ".bashrc"), ("zsh", ".zshrc")])
def test_not_on_path(make_lab, shell, rc):
    lab = make_lab(shell=needs.program(shell), user="ordinary")
    lab["b"].sh(f"""
        mkdir 'my env'; install /bin/true 'my env/torchrun'
        echo 'case $- in *i*) PATH=~/"my env":$PATH;; esac' > {rc}""")
    fix = assert_only(doctor(lab), "not-on-path", "b", 0)["fix"].rpartition(": ")[2]
    if shell == "zsh":
        lab["b"].sh(f"HOME=$PWD; {fix}")
    else:
        (lab["b"].home / rc).write_text(f"{fix}\n{(lab['b'].home / rc).read_text()}")
    assert doctor(lab).alarms() == []


@pytest.mark.parametrize(
    ("fault", "code", "reason"),
    [
        ("ip link set qsfp0 down", "link-down", "down"),
        ("ip addr flush qsfp0", "no-address", "no address"),
    ],
)
def test_a_fast_port_that_cannot_be_used(lab, fault, code, reason):
    lab["b"].sh(fault)
    outcome = verify(lab)
    fix = assert_only(outcome, code, "b", 1)["fix"]
    assert {"host": "b", "interface": "qsfp0", "reason": reason} in outcome.run["untested"]
    lab["b"].sh(fix.partition("sudo ")[2])
    lab.wait_for_links()
    assert doctor(lab).alarms() == []


def test_a_pulled_cable(lab):
    lab["switch"].sh("ip link set l1h2 down")
    assert "no carrier" in assert_only(doctor(lab), "link-down", "b", 1)["evidence"]


def test_an_unused_port_is_only_listed(lab):
    lab["switch"].sh("ip link set l1h1 down; ip link set l1h2 down")
    for host in lab.hosts:
        host.sh("ip addr flush qsfp0")
    outcome = verify(lab)
    assert (outcome.status, outcome.run["findings"], len(outcome.run["untested"])) == (0, [], 2)
    assert verify(lab, *FAST).status == 3


def test_blocked_both_ways(lab):
    firewall(lab["b"], "iifname qsfp0 meta nfproto ipv4 drop")
    outcome = verify(lab, *FAST)
    assert_only(outcome, "blocked", None, 1)
    assert [link["verdict"] for link in outcome.run["links"]] == ["fail", "fail"]
    assert doctor(lab).run["settings"]["b"]["GLOO_SOCKET_IFNAME"] == "mgmt0"


def test_blocked_one_way(lab):
    firewall(lab["b"], "iifname qsfp0 tcp flags & (syn | ack) == syn reject with tcp reset")
    outcome = verify(lab, *FAST)
    assert_only(outcome, "blocked", "b", 1)
    assert [link["verdict"] for link in outcome.run["links"]] == ["fail", "pass"]


def test_mtu_mismatch(lab):
    lab["b"].sh("ip link set qsfp0 mtu 1500")
    assert_only(doctor(lab), "mtu-mismatch", "b", 0)


def test_mtu_blackhole(lab):
    lab["switch"].sh("ip link set l1h1 mtu 1500; ip link set l1h2 mtu 1500")
    for host in lab.hosts:
        host.sh("ip link set qsfp0 gso_max_segs 1")
    outcome = verify(lab, *FAST)
    assert "over 150" in assert_only(outcome, "mtu-blackhole", None, 1)["evidence"]
    assert "mtu 1500" in outcome.finding("mtu-blackhole")["fix"]


def test_shared_subnet(make_lab):
    lab = make_lab("left,speed=500", "right,speed=500", user="ordinary")
    for number, host in enumerate(lab.hosts, 1):
        host.sh(f"ip -4 addr flush right; ip addr add 198.18.1.1{number}/24 dev right")
    outcome = doctor(lab)
    assert (outcome.alarms(), outcome.status) == (
        [("shared-subnet", "a"), ("shared-subnet", "b")],
        0,
    )
    assert "everything by left" in outcome.finding("shared-subnet")["evidence"]


def test_wrong_path(lab):
    lab["a"].sh("ip route add 198.18.1.2 dev mgmt0")
    fix = assert_only(doctor(lab), "wrong-path", "a", 0)["fix"]
    lab["a"].sh(fix.partition("sudo ")[2])
    assert doctor(lab).alarms() == []


def test_duplicate_address(lab):
    for host in lab.hosts:
        host.sh(DOCKER0)
    assert "docker0" in assert_only(doctor(lab), "duplicate-address", None, 0)["evidence"]


def test_name_is_loopback(lab):
    (lab["b"].folder / "hosts").write_text("127.0.1.1 b\n198.18.0.1 a\n")
    assert_only(doctor(lab), "name-is-loopback", "b", 0)


def test_slow_link(make_lab):
    lab = make_lab("qsfp0,speed=2500,carries=2125,mtu=9000", user="ordinary")
    outcome = verify(lab, *FAST, "--junit", "ci.xml")
    assert (
        "Ruled out: the ports' speed, PCIe, the MTU"
        in assert_only(outcome, "slow-link", None, 1)["evidence"]
    )
    assert all("needs root" in unchecked for unchecked in outcome.run["not_checked"])
    assert len(outcome.run["not_checked"]) == 2
    assert ElementTree.parse(lab["a"].home / "ci.xml").getroot().get("failures") == "3"
    assert verify(lab, *FAST, "--min", "70%", "--junit", "ci.xml").status == 0


def test_slow_one_way_is_found_by_a_sweep_too(lab):
    limit(lab, "l1h1", 500)
    assert_only(verify(lab, *FAST), "slow-one-way", "b", 1)
    assert_only(
        cli.in_lab(lab, "sweep", *HOSTS, *FAST, "--transport", "tcp", *cli.SMALL),
        "slow-one-way",
        "b",
        0,
    )


def test_slow_only_when_both_directions_are_loaded(make_lab):
    lab = make_lab("qsfp0,speed=500", user="ordinary")
    # Both ports' traffic goes through one shaped device, as on a half-duplex link.
    lab["switch"].sh(f"""
        ip link add half up type ifb; {lab.links[1].shaper("half", 500)}
        for port in l1h1 l1h2; do
            tc qdisc add dev $port ingress
            tc filter add dev $port ingress u32 match u32 0 0 action mirred egress redirect dev half
        done""")
    assert (
        "both directions are loaded"
        in assert_only(verify(lab, *FAST), "slow-link", None, 1)["evidence"]
    )


def test_under_negotiated(lab):
    lab["b"].sh(f"echo 1000 > {CARD}/speed")
    assert (
        "a's qsfp0 at 2.5 Gb/s"
        in assert_only(verify(lab, *FAST), "under-negotiated", "b", 1)["evidence"]
    )
    expected = doctor(lab, "--expect", "qsfp0=10G")
    assert expected.alarms() == [("under-negotiated", "a"), ("under-negotiated", "b")]


def test_pcie_downgraded(lab):
    lab["b"].sh(f"echo 1 > {CARD}/device/current_link_width")
    assert_only(doctor(lab), "pcie-downgraded", "b", 0)
    lab["b"].sh(f"echo 2.5 GT/s PCIe > {CARD}/device/current_link_speed")
    limit(lab, "l1h2", 1800)
    assert "2.5 GT/s x1" in assert_only(verify(lab, *FAST), "pcie-downgraded", "b", 1)["evidence"]


def test_packet_loss(lab):
    # Without this a veth carries, and the firewall drops, 64 KiB at a time.
    lab["a"].sh("ip link set qsfp0 gso_max_segs 1")
    firewall(
        lab["b"],
        "iifname qsfp0 meta length > 1000 meta l4proto tcp numgen random mod 100 < 20 drop",
    )
    assert_only(verify(lab, *FAST), "packet-loss", "b", 1)


def test_cable_errors(lab):
    counter = f"{CARD}/statistics/rx_crc_errors"
    lab["b"].sh(f"""
        rm {counter}; echo 0 > {counter}
        for n in $(seq 600); do echo $n > crc; mv crc {counter}; sleep 0.1; done &>/dev/null &""")
    limit(lab, "l1h2", 1000)
    outcome = verify(lab, *FAST)
    assert "rx_crc_errors by" in assert_only(outcome, "cable-errors", "b", 1)["evidence"]


def test_cpu_bound(make_lab):
    outcome = verify(
        make_lab("qsfp0,speed=200000,mtu=9000", user="ordinary"), *FAST, "--expect", "200G"
    )
    assert ({code for code, _ in outcome.alarms()}, outcome.status) == ({"cpu-bound"}, 3), (
        outcome.stderr
    )
    assert outcome.finding("cpu-bound")["host"] in ("a", "b")


def test_window_limited(make_lab):
    lab = make_lab("qsfp0,speed=10000", user="ordinary")
    lab["b"].sh("echo 4096 4096 4096 > /proc/sys/net/ipv4/tcp_rmem")
    outcome = verify(lab, *FAST)
    assert outcome.alarms()[0] == ("window-limited", "b"), outcome.stderr
    assert outcome.status != 0


def test_link_busy(lab):
    iperf3 = needs.program("iperf3")
    lab["b"].sh(f"{iperf3} -s -1 -B 198.18.1.2 >/dev/null 2>&1 & sleep 0.3")
    lab["a"].sh(f"{iperf3} -c 198.18.1.2 -t 60 >/dev/null 2>&1 & sleep 0.5")
    outcome = verify(lab, *FAST)
    assert (outcome.alarms()[0], outcome.status) == (("link-busy", "a"), 3), outcome.stderr


def test_above_ceiling(lab):
    assert_only(verify(lab, *FAST, "--expect", "1G"), "above-ceiling", None, 3)


def test_cma_denied(lab):
    wrapper = forbid_cma.WRAPPER
    assert "seccomp" in assert_only(doctor(lab, wrapper=wrapper), "cma-denied", "a", 0)["evidence"]


def test_shm_small(lab):
    lab["b"].sh("mount -o remount,size=64M /dev/shm")
    assert "64 MiB" in assert_only(doctor(lab), "shm-small", "b", 0)["evidence"]


def test_memlock_low(lab):
    lab["b"].sh("echo ulimit -l 64 > .bashrc")
    without_rdma = doctor(lab)
    assert (without_rdma.alarms(), without_rdma.finding("memlock-low")["host"]) == ([], "b")
    lab["b"].sh(SHOW_RDMA_PORT)
    assert "64 KiB" in assert_only(doctor(lab), "memlock-low", "b", 0)["evidence"]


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
    assert "three quarters of its earlier rate" in outcome.text
