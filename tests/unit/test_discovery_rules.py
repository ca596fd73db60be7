"""Tests the rules for untested NICs, ARP replies, and hosts with very many interfaces."""

import errno

import pytest

from netbench.agent import unread
from netbench.agent.linux import netlink, read, routing
from netbench.features import registry
from netbench.features.registry import verdict_of
from netbench.model.inventory import Unread
from netbench.model.network import ArpAnswer, Neighbour, Route
from netbench.model.topology import Topology
from netbench.options.shared import LoadOptions
from netbench.plan import cabling
from netbench.steps import coverage
from netbench.steps.recording import Recording
from support import simulation
from support.builders import host, nic
from support.simulation import alarms, verified

UNKNOWN_MAC = "02:00:00:00:00:99"


def two_hosts(extra=lambda number: []):
    return [
        host(name, nic("eth0", f"10.0.0.{n}/24", mac=f"02:00:00:00:00:0{n}"), *extra(n))
        for n, name in enumerate("ab", 1)
    ]


def vlans(count, address, name="vlan{}"):
    return [nic(name.format(n), address(n), kind="vlan", lower=["eth0"]) for n in range(count)]


@pytest.mark.parametrize("owners", [(1,), (1, 2)])
def test_a_cabled_nic_as_fast_as_the_tested_one_and_with_no_address(owners):
    run = verified(two_hosts(lambda n: [nic("eth1")] * (n in owners)))
    assert alarms(run) == [("no-address", "ab"[n - 1]) for n in owners]
    assert run.findings[0].commands[0].line == "netbench setup --hosts a,b --apply"
    assert (verdict_of(run).outcome, verdict_of(run).exit_status) == ("incomplete", 3)


NORMAL = {
    "slower": [nic("eth1", gigabits=25)],
    "unplugged": [nic("eth1", carrier=False)],
    "a BMC's": [nic("usb0", driver="cdc_ether")],
    "a virtual function": [nic("eth1", physical_function="0000:01:00.0")],
    "with virtual functions": [nic("eth1", virtual_functions=8)],
    "under a VLAN": [nic("eth1"), nic("eth1.5", kind="vlan", lower=["eth1"])],
    "in a bridge": [nic("eth1", master="br0"), nic("br0", kind="bridge", lower=["eth1"])],
}


@pytest.mark.parametrize("kind", NORMAL)
def test_an_interface_that_normally_has_no_address(kind):
    run = verified(two_hosts(lambda _: NORMAL[kind]))
    assert (alarms(run), verdict_of(run).outcome) == ([], "pass")


def answered(macs_by_host, through=None):
    run = verified(two_hosts(lambda n: [nic("eth1", carrier=False, mac=f"02:00:00:00:01:0{n}")]))
    for number, (named, macs) in enumerate(zip(run.hosts, macs_by_host, strict=True), 1):
        named.network.arp_answers = [ArpAnswer("eth0", f"10.0.0.{number}", macs)]
    for reach in run.reachability if through else []:
        reach.neighbour = Neighbour(through)
    return [(finding.code, finding.severity, finding.host) for finding in registry.diagnose(run)]


def test_only_an_arp_reply_from_another_machine_is_a_duplicate_address():
    assert answered([(), (UNKNOWN_MAC,)]) == [("duplicate-address", "error", "b")]
    assert answered([(), ("02:00:00:00:01:02",)]) == []
    assert answered([(UNKNOWN_MAC,), (UNKNOWN_MAC,)], through=UNKNOWN_MAC) == []
    assert {severity for _, severity, _ in answered([(UNKNOWN_MAC,), (UNKNOWN_MAC,)])} == {"note"}


LAYOUTS = {
    "a subnet each": lambda number, n: f"10.{1 + n // 250}.{n % 250}.{number}/24",
    "one subnet": lambda number, n: f"172.16.{2 * number + n // 250}.{n % 250 + 1}/16",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("peers_name", ["vlan{}", "other{}"])
def test_hundreds_of_interfaces_are_all_paired_in_few_tries(layout, peers_name):
    a, b = two_hosts(
        lambda number: vlans(
            300, lambda n: LAYOUTS[layout](number, n), "vlan{}" if number == 1 else peers_name
        )
    )
    candidates = cabling.candidates([(a, b)], [])
    assert (len(candidates) < 1000, len(cabling.match(candidates))) == (True, 301)


def test_routes_and_nics_are_paired_among_hundreds_of_interfaces():
    a, b = two_hosts(
        lambda number: vlans(300, lambda n: f"10.{10 * number + n // 250}.{n % 250}.1/24")
    )
    a.network.routes = [Route("10.20.9.0/24", "vlan5", "10.10.5.254")]
    b.network.routes = [Route("10.10.5.0/24", "vlan9", "10.20.9.254")]
    a.interfaces.append(nic("ens1", "192.168.1.1/24"))
    b.interfaces.insert(1, nic("ens7", "192.168.2.1/24"))
    tried = {
        tuple(end.interface for end in candidate.path.ends)
        for candidate in cabling.candidates([(a, b)], [])
    }
    assert {("vlan5", "vlan9"), ("ens1", "ens7")} <= tried
    assert (len(tried) < 1000, cabling.hosts_with_too_many_addresses([(a, b)], [])) == (
        True,
        {"a", "b"},
    )


@pytest.mark.parametrize(("count", "loaded"), [(15, 16), (300, 2)])
def test_many_links_on_one_nic_are_sampled_and_prevent_a_pass(count, loaded):
    hosts = two_hosts(
        lambda number: vlans(count, lambda n: LAYOUTS["a subnet each"](number, n), "a{}")
    )
    links, port_pairs = simulation.cabling(hosts)
    recording = Recording("verify", LoadOptions(out=None))
    kept = coverage.links_to_load(recording, hosts, Topology(links, links, port_pairs, []))
    assert (len(kept.working), len(kept.port_pairs)) == (loaded, loaded)
    assert ("a", "eth0") in [port for link in kept.working for port in link.ports]
    assert bool(recording.run.problems) == (loaded <= count)


def test_only_what_can_hide_a_link_blocks_the_pass():
    a, b = two_hosts()
    a.unread, b.unread = [Unread("routes", "timed out")], [Unread("shapers", "tc failed")]
    recording = Recording("verify", LoadOptions(out=None))
    coverage.record_unread(recording, [a, b], looks_for_links=True)
    assert ["routes of a" in problem for problem in recording.run.problems] == [True]
    assert recording.run.not_checked == ["some shapers on b: tc failed"]


def test_ctrl_c_during_a_long_diagnosis_does_not_leave_a_complete_run(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("netbench.steps.recording.run_rules", interrupt)
    with pytest.raises(KeyboardInterrupt), Recording("doctor", LoadOptions(out=None)) as recording:
        recording.run.hosts = two_hosts()
    assert recording.run.status == "interrupted"


def test_a_refusal_by_the_kernel_is_not_an_empty_answer():
    with pytest.raises(netlink.RefusedError) as refusal:
        list(netlink.ask(0x7FFE, bytes(routing.ROUTE.size), dump=True))
    assert refusal.value.errno == errno.EOPNOTSUPP


def test_a_file_that_fails_is_reported_and_one_that_is_absent_is_not(tmp_path):
    unread.take()
    (tmp_path / "loop").symlink_to("loop")
    assert (read(f"{tmp_path}/absent"), read(f"{tmp_path}/loop")) == (None, None)
    assert [item["reason"].partition(":")[0] for item in unread.take()] == [f"{tmp_path}/loop"]
