"""A fast link without IP addresses is left to `setup`, and `doctor` recommends no slower one."""

import io

import pytest
from rich.console import Console

from netbench.checks import gaps
from netbench.checks.findings.fixes import assign_addresses
from netbench.checks.findings.twins import repair_twins
from netbench.command_options import parse_options
from netbench.features.registry import verdict_of
from netbench.model.index import indexed
from netbench.model.run import Run
from support import outputs
from support.builders import host, nic
from support.simulation import advised, alarms, verified

SETUP = "netbench setup --hosts a,b --apply"


def doctor(*extra, gigabits=1):
    """Returns a run on hosts that have a management network, and each its `extra` interfaces."""
    hosts = [
        host(name, nic("mgmt0", f"10.0.0.{number}/24", gigabits=gigabits), *interfaces)
        for number, (name, interfaces) in enumerate(zip("abcd", extra, strict=False), 1)
    ]
    return verified(hosts, kind="doctor")


def screen(run):
    output = io.StringIO()
    outputs.show(run, Console(file=output, width=500), verbose=True)
    return output.getvalue()


def ring_of_four():
    return [
        [nic("cx0", f"10.1.{number}.1/24"), nic("cx1", f"10.1.{(number + 1) % 4}.2/24")]
        for number in range(4)
    ]


@pytest.mark.parametrize("on_a", [(), ("10.1.0.1/24",)], ids=["both ends", "one end"])
def test_the_slow_network_is_not_recommended(on_a):
    run = doctor([nic("cx0", *on_a)], [nic("cx0")])
    assert (run.settings, run.launch, run.predictions) == ({}, {}, [])
    assert not verdict_of(run).ok
    assert "they would keep jobs on mgmt0" in screen(run)
    assert screen(run).count(SETUP) == 1


def test_the_command_is_shown_once_for_several_interfaces():
    run = doctor([nic("cx0"), nic("cx1")], [nic("cx0"), nic("cx1")])
    assert [code for code, _ in alarms(run)] == ["no-address"] * 4
    assert screen(run).count(SETUP) == 1


@pytest.mark.parametrize(
    "extra",
    [
        ([nic("cx0")], []),
        ([nic("cx0")], [nic("cx0")], []),
        ([nic("cx0")], [nic("cx0", carrier=False)]),
        ([nic("cx0", gigabits=1)], [nic("cx0", gigabits=1)]),
        ([nic("cx0", virtual_functions=8)], [nic("cx0", virtual_functions=8)]),
        [[nic("cx0", f"10.1.0.{number}/24"), nic("cx1")] for number in (1, 2)],
    ],
    ids=["one host", "two of three", "unplugged", "no faster", "SR-IOV", "a second fast link"],
)
def test_an_interface_that_gives_no_faster_network_leaves_the_lines(extra):
    assert doctor(*extra).launch


def test_an_interface_on_another_network_leaves_the_lines():
    run = doctor([nic("cx0", "10.9.0.1/24")], [nic("cx0")])
    run.hosts[0].network.neighbours = {"cx0": ["10.9.0.200"]}
    assert advised(run).launch


def test_a_spare_interface_beside_a_ring_leaves_the_lines():
    extra = ring_of_four()
    extra[0].append(nic("spare"))
    assert doctor(*extra).launch


def test_a_network_of_unknown_speed_keeps_its_lines():
    assert doctor([nic("cx0")], [nic("cx0")], gigabits=None).launch


@pytest.mark.parametrize(("option", "has_lines"), [("iface", True), ("expect", False)])
def test_naming_the_slow_interface_gives_lines_for_it(option, has_lines):
    run = doctor([nic("cx0")], [nic("cx0")])
    run.options, run.named = {option: "mgmt0"}, {"a": ["mgmt0"], "b": ["mgmt0"]}
    assert bool(advised(run).launch) == has_lines


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ({"hosts": "me@a:2222,b", "iface": "cx0"}, "--hosts me@a:2222,b"),
        ({"hosts": "a,b", "python": "py", "sudo": True}, "--hosts a,b --python py"),
        ({"hosts": "a,b", "python": "py", "container": "job"}, "--hosts a,b"),
        ({"hosts": "a,b", "python": "py", "image": "job"}, "--hosts a,b"),
        ({"hosts": "a,b", "launcher": "slurm"}, "--hosts a,b --launcher slurm"),
    ],
)
def test_setup_reaches_the_bare_hosts_as_the_run_did(flags, kept):
    options = dict(parse_options(flags, "verify").given)
    run = Run(kind="verify", options=options, hosts=[host("a"), host("b")])
    assert [step.line for step in assign_addresses(run).commands] == [
        f"netbench setup {kept} --apply"
    ]


@pytest.mark.parametrize(
    ("names", "addresses", "line"),
    [
        ("ab", (), SETUP),
        ("ab", ("10.1.0.1/24",), "sudo ip link set cx1 up"),
        ("a", (), "sudo ip link set cx1 up"),
    ],
    ids=["no address", "an address", "one host"],
)
def test_a_twin_that_is_down_needs_one_command(names, addresses, line):
    hosts = [host(name, nic("cx1", *addresses, up=False)) for name in names]
    run = indexed(Run(kind="watch", hosts=hosts))
    fix = repair_twins(run, [run.port("a", "cx1")])
    assert [step.line for step in fix.commands] == [line]
    assert bool(fix.text) != bool(addresses)


def test_iface_is_not_said_to_leave_out_an_interface_that_it_selected():
    hosts = [
        host(name, nic("eth0", f"10.0.0.{number}/24", gigabits=1), nic("qsfp0"), nic("spare0"))
        for number, name in enumerate("ab", 1)
    ]
    run = verified(hosts)
    run.options["iface"] = "eth0,qsfp0"
    run.untested = [each for each in run.untested if each.interface == "qsfp0"]
    assert gaps.untested_interfaces(indexed(run)) == "Not tested: spare0 on a, b."
