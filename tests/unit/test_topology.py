"""Every interface that should be connected gets a verdict or a finding, and no other does."""

import ipaddress
import random

import pytest

from netbench.checks.free_addresses import AddressBook
from netbench.features import registry
from netbench.features.registry import verdict_of
from netbench.model.index import indexed
from netbench.model.inventory import Rdma
from netbench.model.network import Route
from netbench.model.targets import Selector
from netbench.plan.selection import selected
from support.builders import host, nic
from support.simulation import alarms, verified

PASS = ("PASS", ())


def conclusion(run):
    return verdict_of(run).word, verdict_of(run).details


def cluster(count, fast="cx0"):
    return [
        host(
            name,
            nic("mgmt", f"10.0.0.{number}/24", gigabits=1, driver="igb"),
            nic(fast, f"10.1.0.{number}/24", driver="mlx5_core"),
        )
        for number, name in enumerate("abcdefgh"[:count], 1)
    ]


def with_named_interface(run, interface):
    run.named = {
        machine.name: [interface]
        for machine in run.hosts
        if interface in [nic.name for nic in machine.interfaces]
    }
    run.findings = registry.diagnose(run)
    return run


def remove_nic(machine):
    del machine.interfaces[1]


def unplug(machine):
    machine.interfaces[1].carrier, machine.interfaces[1].bits_per_s = False, None


def set_down(machine):
    unplug(machine)
    machine.interfaces[1].up, machine.interfaces[1].addresses = False, []


def remove_address(machine):
    machine.interfaces[1].addresses = []


def mistype_address(machine):
    machine.interfaces[1].addresses = ["10.11.0.9/24"]


FAULTS = {
    remove_nic: "link-missing",
    unplug: "link-down",
    set_down: "link-down",
    remove_address: "no-address",
    mistype_address: "link-missing",
}


@pytest.mark.parametrize("seed", range(60))
def test_fault_is_reported_on_its_host_regardless_of_interface_name(seed):
    rng = random.Random(seed)
    hosts, fault = cluster(rng.randint(3, 8)), rng.choice(list(FAULTS))
    for machine in hosts:
        machine.interfaces[1].name = rng.choice(["cx0", "ens1f0", "enp65s0"])
        machine.interfaces.append(nic("spare", gigabits=None, carrier=False, driver="igb"))
    assert (alarms(run := verified(hosts)), conclusion(run)) == ([], PASS)
    victim = rng.choice(hosts)
    fault(victim)
    run = verified(hosts)
    assert (alarms(run), verdict_of(run).exit_status) == ([(FAULTS[fault], victim.name)], 1)
    assert verdict_of(run).word == "FAIL"


@pytest.mark.parametrize("fault", FAULTS)
def test_two_hosts_never_pass_with_a_faulty_fast_link(fault):
    hosts = cluster(2)
    fault(hosts[1])
    run = verified(hosts)
    assert "Not tested: cx0 on a" in " ".join([verdict_of(run).headline, *verdict_of(run).details])
    assert verdict_of(run).exit_status == (3 if fault is remove_nic else 1)
    assert {code for code, _ in alarms(with_named_interface(run, "cx0"))} == {FAULTS[fault]}


def test_unplugged_direct_cable_is_reported_beside_a_working_one():
    hosts = cluster(2)
    for number, machine in enumerate(hosts, 1):
        machine.interfaces.append(nic("cx1", f"10.2.0.{number}/24", gigabits=None, carrier=False))
    assert alarms(verified(hosts)) == [("link-down", "a"), ("link-down", "b")]


def test_interface_unused_on_all_hosts_is_reported_only_if_named():
    hosts = cluster(2)
    for machine in hosts:
        unplug(machine)
        remove_address(machine)
    run = verified(hosts)
    assert (run.findings, conclusion(run)) == ([], PASS)
    assert alarms(with_named_interface(run, "cx0")) == [("link-down", "a"), ("link-down", "b")]


@pytest.mark.parametrize("sign", ["neighbours", "default route"])
def test_interface_on_another_network_is_not_reported(sign):
    a, b = hosts = cluster(2)
    mistype_address(a)
    remove_nic(b)
    if sign == "neighbours":
        a.network.neighbours = {"cx0": ["10.11.0.200"]}
    else:
        a.network.routes = [Route("0.0.0.0/0", "cx0", "10.11.0.1")]
    run = verified(hosts)
    assert (run.findings, conclusion(run)) == ([], PASS)


def test_chain_of_direct_cables_has_no_missing_link():
    a, b, c = hosts = cluster(3)
    b.interfaces.append(nic("cx1", "10.2.0.2/24", driver="mlx5_core"))
    c.interfaces[1].addresses = ["10.2.0.3/24"]
    for end in (a, c):
        end.interfaces.append(nic("cx1", gigabits=None, carrier=False, driver="mlx5_core"))
    assert alarms(verified(hosts)) == []


def test_a_cable_between_two_hosts_of_four_is_not_expected_on_the_others():
    hosts = cluster(4)
    remove_nic(hosts[2])
    set_down(hosts[3])
    assert alarms(verified(hosts)) == []


def test_host_with_one_rail_fewer_than_its_peer_is_reported():
    a, _ = hosts = cluster(2)
    a.interfaces.append(nic("cx2", "10.3.0.1/24", driver="mlx5_core"))
    run = verified(hosts)
    assert (alarms(run), "may be missing" in verdict_of(run).details[0]) == ([], True)
    for number, machine in enumerate(hosts, 1):
        machine.interfaces.append(nic("cx1", f"10.2.0.{number}/24", driver="mlx5_core"))
    assert alarms(verified(hosts)) == [("link-missing", "b")]


@pytest.mark.parametrize(("state", "words"), [("Polling", "Plug in"), ("LinkUp", "opensm")])
def test_fix_for_a_down_infiniband_rail_depends_on_its_state(state, words):
    hosts = cluster(4)
    for machine in hosts:
        machine.interfaces[1].kind = "infiniband"
    unplug(hosts[2])
    remove_address(hosts[2])
    rdma = Rdma(device="mlx5_0", link_layer="infiniband", active=False, physical_state=state)
    hosts[2].interfaces[1].rdma = rdma
    run = verified(hosts)
    assert (alarms(run), words in run.findings[0].fix) == ([("link-down", "c")], True)


def test_infiniband_back_to_back_with_no_subnet_manager():
    hosts = cluster(2)
    for machine in hosts:
        rdma = Rdma(device="mlx5_0", link_layer="infiniband", active=False, physical_state="LinkUp")
        machine.interfaces[1] = nic("ib0", kind="infiniband", carrier=False, rdma=rdma)
    run = verified(hosts)
    assert alarms(run) == [("link-down", "a"), ("link-down", "b")]
    assert "no subnet manager" in run.findings[0].evidence


def test_suggested_addresses_are_free_and_distinct():
    hosts = cluster(5)
    hosts[0].interfaces[1].addresses = ["10.1.0.4/24"]
    hosts[0].network.neighbours = {"cx0": ["10.1.0.5"]}
    for machine in hosts[3:]:
        remove_address(machine)
    book, subnet = AddressBook(indexed(verified(hosts))), ipaddress.ip_network("10.1.0.0/24")
    offered = [book.address_in(subnet, machine) for machine in hosts[3:]]
    assert offered == ["10.1.0.9/24", "10.1.0.10/24"]


def test_bridge_without_its_nic_is_a_missing_link():
    hosts = cluster(3)
    for machine in hosts:
        member = machine.interfaces[1]
        machine.interfaces.append(nic("br0", *member.addresses, kind="bridge", lower=["cx0"]))
        member.addresses, member.master = [], "br0"
    assert [interface.name for interface in selected(hosts[0], [Selector(glob="cx0")])] == ["br0"]
    remove_nic(hosts[2])
    assert alarms(verified(hosts)) == [("link-missing", "c")]


def test_unknown_neighbours_do_not_hide_a_down_interface_on_the_peer():
    a, b = hosts = cluster(2)
    a.network.neighbours = {"cx0": ["10.1.0.200"]}
    set_down(b)
    assert alarms(verified(hosts)) == [("link-down", "b")]
