"""Lab networks that are not one flat subnet. The tests also run each printed fix."""

import pytest

from support import needs
from support.findings import FAST, assert_cured, assert_only, doctor, firewall, verify

pytestmark = [pytest.mark.parallel, pytest.mark.slow]

TWO_LINKS = ("left,speed=500", "right,speed=500")


def readdress(host, interface, *addresses):
    host.sh(f"ip -4 addr flush {interface}")
    for address in addresses:
        host.sh(f"ip addr add {address} dev {interface}")


def route_the_fast_link(lab, forwarding=1):
    """Gives each host its own /30, with the switch as the router."""
    lab["switch"].sh(f"sysctl -qw net.ipv4.ip_forward={forwarding}")
    lab["switch"].sh("sysctl -qw net.ipv4.conf.{all,br1}.send_redirects=0")
    for number, host in enumerate(lab.hosts, 1):
        lab["switch"].sh(f"ip addr add 198.19.{number}.2/30 dev br1")
        readdress(host, "qsfp0", f"198.19.{number}.1/30")
        host.sh(f"ip route add 198.19.0.0/16 via 198.19.{number}.2")


def reached(outcome):
    working = (probe for probe in outcome.run["reachability"] if not probe["error"])
    return sorted((probe["from"], *probe["interfaces"][probe["from"]]) for probe in working)


def test_a_named_nic_that_has_disappeared_is_reported(lab):
    lab["b"].sh("rm /sys/class/net/qsfp0; ip link del qsfp0")
    for flags in (("--expect", "qsfp0=2.5G"), FAST):
        assert_only(doctor(lab, *flags), "link-missing", "b", 1)


def test_a_routed_link_when_healthy_not_forwarded_and_unplugged(lab):
    route_the_fast_link(lab)
    healthy = doctor(lab)
    assert (healthy.alarms(), len(reached(healthy))) == ([], 4)
    lab["switch"].sh("sysctl -qw net.ipv4.ip_forward=0")
    dropped = assert_only(doctor(lab), "blocked", None, 1)
    assert ("198.19.1.2" in dropped["evidence"], "ufw" in dropped["fix"]) == (True, False)
    lab["switch"].sh("ip link set l1h2 down")
    assert_only(doctor(lab), "link-down", "b", 1)


def test_a_macvlan_beside_its_parent_is_healthy(lab):
    for number, host in enumerate(lab.hosts, 1):
        host.sh(f"""
            ip link add mv0 link qsfp0 up type macvlan mode bridge
            ip addr add 198.19.7.{number}/24 dev mv0
            ln -s /sys/devices/virtual/net/mv0 /sys/class/net/""")
    outcome = doctor(lab)
    assert (outcome.alarms(), ("a", "qsfp0") in reached(outcome)) == ([], True)


def test_rails_that_are_routed_by_source_are_healthy(make_lab):
    lab = make_lab(*TWO_LINKS)
    lab["switch"].sh("ip link set l2h1 master br1; ip link set l2h2 master br1")
    for number, host in enumerate(lab.hosts, 1):
        readdress(host, "right", f"198.18.1.1{number}/24")
        host.sh(f"""
            sysctl -qw net.ipv4.conf.all.arp_ignore=1
            ip route add 198.18.1.0/24 dev right table 7
            ip rule add from 198.18.1.1{number} table 7""")
    outcome = doctor(lab)
    assert (outcome.alarms(), len(reached(outcome))) == ([], 6)


def test_different_vlans_are_not_blamed_on_a_firewall(lab):
    lab["switch"].sh("ip link set l1h2 nomaster")
    finding = assert_only(doctor(lab), "blocked", None, 1)
    assert ("ARP" in finding["evidence"], "firewall" in finding["fix"]) == (True, False)


def test_a_firewall_that_lets_in_only_ssh(lab):
    firewall(lab["b"], "iifname qsfp0 tcp flags & (syn | ack) == syn tcp dport != 22 drop")
    outcome = doctor(lab)
    assert "the cable is fine" in assert_only(outcome, "blocked", "b", 1)["evidence"]
    assert outcome.finding("ports-filtered")["host"] == "b"


@pytest.mark.parametrize(
    ("on_a", "on_b", "code", "host", "status"),
    [
        (
            "ip link set qsfp0 address 2:0:0:0:0:7",
            "ip link set qsfp0 address 2:0:0:0:0:7",
            "duplicate-mac",
            "b",
            1,
        ),
        ("ip neigh replace 198.18.1.2 dev qsfp0 lladdr 2:0:0:0:0:7", "", "blocked", "a", 1),
        (
            "",
            "ip route add 198.18.1.0/25 via 198.18.0.1; sysctl -qw net.ipv4.conf.all.rp_filter=1",
            "rp-filter",
            "b",
            1,
        ),
        (
            "ip route add default dev mgmt0 table 52; ip rule add pref 99 lookup 52",
            "",
            "routing-rule",
            "a",
            1,
        ),
        (
            "",
            "ip -4 addr flush qsfp0; ip addr add 198.18.11.2/24 dev qsfp0",
            "subnet-mismatch",
            "b",
            1,
        ),
        (
            "",
            "ip -4 addr flush qsfp0; ip addr add 198.18.1.1/24 dev qsfp0",
            "duplicate-address",
            None,
            1,
        ),
        (
            "",
            "tc qdisc replace dev qsfp0 root tbf rate 99mbit burst 1m limit 1m",
            "rate-limited",
            "b",
            0,
        ),
        (
            "",
            "ip -4 addr flush qsfp0; ip addr add fd00:2::2/64 dev qsfp0",
            "subnet-mismatch",
            "b",
            0,
        ),
        (
            "",
            "ip route add prohibit 198.18.1.0/24 table 7; ip rule add pref 9 lookup 7",
            "wrong-path",
            "b",
            1,
        ),
        (
            "",
            "ip route add default dev mgmt0 table 7; ip rule add from 198.18.1.2 lookup 7",
            "routing-rule",
            "b",
            1,
        ),
    ],
    ids="mac static-arp rp-filter rule subnet address shaper family prohibit by-source".split(),  # noqa: SIM905
)
def test_the_printed_fix_works(lab, on_a, on_b, code, host, status):
    lab["a"].sh(on_a)
    lab["b"].sh(on_b)
    outcome = doctor(lab)
    assert_only(outcome, code, host, status)
    assert ("a", "qsfp0") in reached(assert_cured(lab, outcome, code))


def test_a_nic_that_answers_arp_for_another_nics_address(make_lab):
    lab = make_lab(*TWO_LINKS)
    lab["b"].sh("sysctl -qw net.ipv6.conf.all.disable_ipv6=1")
    # An ARP request from b would correct the entry on a.
    mac_of_a = lab["a"].sh("cat /sys/class/net/left/address").strip()
    lab["b"].sh(f"ip neigh replace 198.18.1.1 dev left lladdr {mac_of_a}")
    other = lab["b"].sh("cat /sys/class/net/right/address").strip()
    lab["a"].sh(f"ip neigh replace 198.18.1.2 dev left lladdr {other} nud reachable")
    outcome = doctor(lab)
    assert "another NIC on b" in assert_only(outcome, "blocked", "b", 1)["evidence"]
    assert_cured(lab, outcome, "blocked")


def test_crossed_cables(make_lab):
    lab = make_lab(*TWO_LINKS)
    lab["switch"].sh("ip link set l1h2 master br2; ip link set l2h2 master br1")
    assert "Swap the two cables" in assert_only(doctor(lab), "blocked", "b", 1)["fix"]


def test_a_default_route_over_the_fast_link_marks_it_as_intended(lab):
    route_the_fast_link(lab, forwarding=0)
    for number, host in enumerate(lab.hosts, 1):
        host.sh(f"ip route del 198.19.0.0/16; ip route add default via 198.19.{number}.2")
    assert_only(doctor(lab), "blocked", None, 1)


def test_an_unknown_machine_with_the_same_address(make_lab):
    lab = make_lab("qsfp0,speed=2500", hosts=3)
    readdress(lab["c"], "qsfp0", "198.18.1.2/24")
    unknown_mac = lab["c"].sh("cat /sys/class/net/qsfp0/address").strip()
    # Either of two ARP replies may win, so drop the one from b.
    lab["b"].sh(f"""{needs.program("nft")} 'table arp staged {{ chain out {{
        type filter hook output priority 0; arp saddr ip 198.18.1.2 drop; }}; }}'""")
    outcome = doctor(lab)
    assert unknown_mac in assert_only(outcome, "duplicate-address", "b", 1)["evidence"]
    assert_cured(lab, outcome, "duplicate-address")


def test_a_container_behind_nat(make_lab):
    lab = make_lab()
    readdress(lab["b"], "mgmt0", "198.19.0.2/24")
    lab["b"].sh("ip route add default via 198.19.0.1")
    lab["switch"].sh(f"""
        ip link set l0h2 nomaster; ip addr add 198.19.0.1/24 dev l0h2
        ip addr add 198.18.0.2/24 dev br0; sysctl -qw net.ipv4.ip_forward=1
        {needs.program("nft")} 'table ip staged {{
            chain in {{ type nat hook prerouting priority 0
                ip daddr 198.18.0.2 tcp dport 22 dnat to 198.19.0.2; }}
            chain out {{ type nat hook postrouting priority 0; oifname br0 masquerade; }}
        }}'""")
    assert "as 198.18.0.2" in assert_only(doctor(lab), "behind-nat", "b", 1)["evidence"]


def test_wide_netmasks_that_make_the_hosts_route_over_different_links(make_lab):
    lab = make_lab(*TWO_LINKS)
    for host, order in (("a", ("left", "right")), ("b", ("right", "left"))):
        for interface in order:
            third, last = 17 if interface == "left" else 18, " ab".index(host)
            readdress(lab[host], interface, f"198.18.{third}.{last}/20")
    outcome = doctor(lab)
    assert "/24" in outcome.finding("routes-differ")["fix"]
    assert len(reached(assert_cured(lab, outcome, "routes-differ"))) == 6


def test_a_shared_subnet_is_moved_to_one_that_is_free(make_lab):
    lab = make_lab(*TWO_LINKS)
    for number, host in enumerate(lab.hosts, 1):
        readdress(host, "right", f"198.18.1.1{number}/24")
    lab["b"].sh("ip addr add 192.168.100.9/23 dev lo")
    outcome = doctor(lab)
    assert outcome.alarms() == [("shared-subnet", "a"), ("shared-subnet", "b")]
    assert "everything over left" in outcome.finding("shared-subnet")["evidence"]
    assert "192.168.102.2/24" in outcome.finding("shared-subnet")["fix"]
    assert len(reached(assert_cured(lab, outcome, "shared-subnet"))) == 6


def test_doctor_recommends_no_slow_network_until_the_fast_one_has_addresses(make_lab):
    lab = make_lab("left,speed=2500", "right,speed=2500")
    for host in lab.hosts:
        host.sh("ip -4 addr flush left; ip -4 addr flush right")
    outcome = doctor(lab, "--for", "torchrun,mlx", "--try")
    assert [code for code, _ in outcome.alarms()] == ["no-address"] * 4
    assert outcome.finding("no-address")["fix"].endswith("netbench setup --hosts a,b --apply")
    assert not any(outcome.run.get(key) for key in ("settings", "launch", "job_trials"))
    (problem,) = outcome.run["problems"]
    assert (outcome.status, "would keep jobs on mgmt0" in problem) == (3, True)

    outcome = doctor(lab, "--iface", "mgmt0")
    assert (outcome.status, outcome.run["settings"]["a"]["GLOO_SOCKET_IFNAME"]) == (0, "mgmt0")

    for number, host in enumerate(lab.hosts, 1):
        readdress(host, "left", f"198.18.1.{number}/24")
        readdress(host, "right", f"198.18.2.{number}/24")
    outcome = doctor(lab)
    assert (outcome.alarms(), len(reached(outcome))) == ([], 6)
    assert outcome.run["settings"]["a"]["GLOO_SOCKET_IFNAME"] == "left"


def test_a_shaper_fails_a_link_though_its_burst_outlasts_the_test(make_lab):
    lab = make_lab("qsfp0,speed=200,carries=200")
    lab["b"].sh("tc qdisc replace dev qsfp0 root tbf rate 50mbit burst 200mb latency 25ms")
    outcome = verify(lab, *FAST)
    assert ("rate-limited", "b") in outcome.alarms()
    assert (outcome.run["links"][1]["reason_code"], outcome.status) == ("rate-limited", 1)
