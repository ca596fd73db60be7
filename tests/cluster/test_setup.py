"""`netbench setup` on real links: from no addresses to a working network, and back."""

import itertools

import pytest

from support import cli, scenes, setup_labs
from support.setup_labs import prepare, run, settings, state

LINK = "speed=100,mtu=9000"
# setup takes a link that has addresses, and is slower than that of ssh, for the management network.
AS_FAST_AS_SSH = "speed=1000,mtu=9000"
APPLY, UNDO = ("--apply", "--yes", "--json"), ("--undo", "--yes")
DROP_INCOMING = """nft 'add table inet wall
    add chain inet wall input { type filter hook input priority 0; policy drop; }
    add rule inet wall input iifname { lo, mgmt0 } accept
    add rule inet wall input meta l4proto icmpv6 accept'"""


def pair(make_lab, *links, **options):
    return prepare(make_lab(*(links or [f"qsfp0,{LINK}"]), user="ordinary"), **options)


def crossed_pair(make_lab):
    return pair(make_lab, f"cx0/cx1,{LINK}", f"cx1/cx0,{LINK}")


def twins(make_lab):
    """As on a DGX Spark, each of a port's two interfaces hears both of the other host's."""
    lab = prepare(scenes.twin_lab(make_lab))
    lab["switch"].sh("ip link set l2h1 master br1; ip link set l2h2 master br1")
    return lab


def ring(make_lab, hosts=3):
    lab = make_lab(hosts=hosts, user="ordinary")
    for number, (near, far) in enumerate(itertools.pairwise([*lab.hosts, lab["a"]]), 1):
        lab.cable((near, "port0"), (far, "port1"), f"198.19.{number}", 100)
    for host in lab.hosts:
        setup_labs.show_as_nics(host, 100)
    lab.wait_for_links()
    return prepare(lab)


def switch_of_six(make_lab):
    return prepare(make_lab(f"qsfp0,{LINK}", hosts=6, user="ordinary"))


def codes(outcome, severity):
    return [each["code"] for each in outcome.run["remarks"] if each["severity"] == severity]


def assert_every_link_connects(outcome):
    """`verify` also asserts a rate, which a busy machine can miss, so this checks the rest."""
    verified = outcome.run["verify"]
    assert verified, outcome.text
    assert all(link["bits_per_s"] for link in verified["links"]), outcome.text
    assert not any(reach["error"] for reach in verified["reachability"]), outcome.text
    tested = {
        (link["from"], name)
        for link in verified["links"]
        for name in link["interfaces"][link["from"]]
    }
    assert tested == {(each["host"], each["interface"]) for each in outcome.run["interfaces"]}


@pytest.mark.parametrize(
    ("build", "shape", "subnets", "warnings"),
    [
        (pair, "pair", 1, []),
        (crossed_pair, "pair", 2, ["crossed-cables"]),
        (twins, "pair", 2, []),
        (ring, "ring", 3, []),
        (switch_of_six, "switch", 1, []),
    ],
)
def test_one_command_leads_to_a_passing_verify(make_lab, build, shape, subnets, warnings):
    lab = build(make_lab)
    before = state(lab)
    outcome = run(lab, *APPLY)
    assert outcome.status == 0, outcome.text
    assert "PASS" in outcome.text
    assert_every_link_connects(outcome)
    assert outcome.run["cabling"] == shape
    assert (
        len({each["address"].rpartition(".")[0] for each in outcome.run["interfaces"]}) == subnets
    )
    assert codes(outcome, "warning") == [*warnings, "not-persistent"]
    assert run(lab, *UNDO).status == 0
    assert state(lab) == before


@pytest.mark.parallel
@pytest.mark.parametrize("build", [twins, ring])
def test_every_rail_connects_and_a_second_run_changes_nothing(make_lab, build):
    lab = build(make_lab)
    before = state(lab)
    assert run(lab).status == 0
    assert state(lab) == before
    assert_every_link_connects(run(lab, *APPLY))
    again = run(lab, "--json")
    assert not any(each["steps"] for each in again.run["interfaces"])
    assert "NO CHANGE" in again.text
    assert run(lab, *UNDO).status == 0
    assert state(lab) == before


@pytest.mark.parallel
def test_the_command_that_verify_suggests_gives_the_link_addresses(make_lab):
    lab = pair(make_lab, "qsfp0,speed=2500,mtu=9000")
    verified = cli.in_lab(lab, "doctor", "--hosts", "a,b", *cli.NO_PAGE)
    (command,) = verified.finding("no-address")["commands"]
    assert_every_link_connects(cli.in_lab(lab, *command["argv"][1:], "--yes", *cli.NO_PAGE))


@pytest.mark.parallel
@pytest.mark.parametrize(("is_jumbo_switch", "mtu"), [(True, 9000), (False, 1500)])
def test_jumbo_frames_are_used_only_if_the_switch_carries_them(make_lab, is_jumbo_switch, mtu):
    lab = pair(make_lab, "qsfp0,speed=100")
    if is_jumbo_switch:
        setup_labs.allow_jumbo_frames(lab)
    outcome = run(lab, *APPLY)
    assert_every_link_connects(outcome)
    assert [settings(host, "qsfp0")[1] for host in lab.hosts] == [mtu, mtu]
    assert ("does not carry jumbo frames" in outcome.text) != is_jumbo_switch
    assert "NO CHANGE" in run(lab).text


@pytest.mark.parallel
def test_hosts_with_jumbo_frames_that_one_switch_port_drops_are_planned_at_1500(make_lab):
    lab = prepare(make_lab(f"qsfp0,{LINK}", hosts=3, user="ordinary"))
    lab["switch"].sh("ip link set l1h3 mtu 1500")
    outcome = run(lab, "--json")
    assert {(each["mtu"], each["mtu_to_try"]) for each in outcome.run["interfaces"]} == {
        (1500, None)
    }
    assert "no-jumbo-frames" in codes(outcome, "note")


@pytest.mark.parallel
def test_a_firewall_does_not_hide_the_cabling(make_lab):
    lab = pair(make_lab, flush=False)
    for host in lab.hosts:
        host.sh(f"ip -4 address flush dev qsfp0; {DROP_INCOMING}")
    assert run(lab, "--json").run["rails"] == [{"a": "qsfp0", "b": "qsfp0"}]


@pytest.mark.parallel
def test_the_advice_for_a_cable_that_rp_filter_hides_makes_it_show(make_lab):
    lab = pair(make_lab)
    for host in lab.hosts:
        host.sh("sysctl -w net.ipv4.conf.all.rp_filter=2 net.ipv6.conf.qsfp0.disable_ipv6=1")
    assert "sudo ip address add 169.254.0.1/16 dev" in run(lab).text
    for number, host in enumerate(lab.hosts, 1):
        host.sh(f"ip address add 169.254.0.{number}/16 dev qsfp0")
    assert run(lab, "--json").run["rails"] == [{"a": "qsfp0", "b": "qsfp0"}]


@pytest.mark.parallel
def test_a_cable_moved_to_a_port_without_jumbo_frames_keeps_its_addresses(make_lab):
    lab = pair(make_lab, f"qsfp0,{LINK}", "qsfp1,speed=100")
    before = state(lab)
    run(lab, *APPLY, "--iface", "qsfp0")
    setup_labs.unplug(lab, 1, "b")
    lab["switch"].sh("ip link set l2h2 master br1")
    assert_every_link_connects(run(lab, *APPLY))
    assert settings(lab["a"], "qsfp0") == (["192.168.100.1/24"], 1500)
    assert settings(lab["b"], "qsfp0") == ([], 9000)
    assert settings(lab["b"], "qsfp1") == (["192.168.100.2/24"], 1500)
    assert run(lab, *UNDO).status == 0
    assert state(lab) == before


@pytest.mark.parallel
def test_an_unplugged_cable_is_named_and_nothing_is_applied(make_lab):
    lab = prepare(make_lab(f"qsfp0,{LINK}", hosts=3, user="ordinary"))
    setup_labs.unplug(lab, 1, "c")
    before, outcome = state(lab), run(lab, *APPLY)
    assert outcome.status == 1
    assert "No carrier, so no working cable: qsfp0 on c." in outcome.text
    assert state(lab) == before


@pytest.mark.parallel
def test_interfaces_that_are_down_are_traced_and_unused_ones_go_down_again(make_lab):
    lab = pair(make_lab, f"qsfp0,{LINK}", f"qsfp1,{LINK}")
    lab["switch"].sh("ip link set l2h1 nomaster")
    for host in lab.hosts:
        host.sh("ip link set qsfp0 down; ip link set qsfp1 down")
    before = state(lab)
    assert_every_link_connects(run(lab, *APPLY))
    assert all("qsfp1" not in host.sh("ip link show up") for host in lab.hosts)
    assert "NO CHANGE" in run(lab).text
    assert run(lab, *UNDO).status == 0
    assert state(lab) == before


@pytest.mark.parallel
def test_routed_subnets_are_avoided_and_working_addresses_are_kept(make_lab):
    lab = pair(make_lab, f"qsfp0,{AS_FAST_AS_SSH}", f"qsfp1,{LINK}", f"uplink0,{LINK}", flush=False)
    for host in lab.hosts:
        host.sh("ip address flush dev qsfp1")
    lab["a"].sh("ip route add default via 198.18.3.254")
    lab["b"].sh(
        "ip route add 192.168.0.0/16 dev mgmt0 table 52; ip route add blackhole 172.16.0.0/24"
    )
    planned = run(lab, "--json").run["interfaces"]
    assert [(each["interface"], each["address"], bool(each["steps"])) for each in planned] == [
        ("qsfp0", "198.18.1.1/24", False),
        ("qsfp0", "198.18.1.2/24", False),
        ("qsfp1", "172.16.1.1/24", True),
        ("qsfp1", "172.16.1.2/24", True),
    ]


@pytest.mark.parallel
def test_new_options_replace_the_earlier_settings_and_undo_restores_the_first(make_lab):
    lab = pair(make_lab, f"qsfp0,{AS_FAST_AS_SSH}")
    for host in lab.hosts:
        host.sh("ip address add 10.5.0.1/24 dev qsfp0")
    before = state(lab)
    assert "qsfp0 on b loses 10.5.0.1/24" in run(lab, *APPLY).text
    assert settings(lab["b"], "qsfp0") == (["10.5.0.2/24"], 9000)
    assert_every_link_connects(run(lab, *APPLY, "--subnet", "10.9.0.0/16", "--mtu", "4000"))
    assert settings(lab["b"], "qsfp0") == (["10.9.0.2/24"], 4000)
    assert run(lab, *UNDO).status == 0
    assert state(lab) == before


@pytest.mark.parallel
def test_undo_refuses_to_cut_the_connection_that_it_uses(make_lab):
    lab = pair(make_lab)
    run(lab, *APPLY)
    applied = state(lab)
    outcome = cli.in_lab(lab, "setup", "--hosts", "a,192.168.100.2", *UNDO)
    assert outcome.status == 3
    assert "ssh now uses qsfp0" in outcome.text
    assert state(lab) == applied
