"""The hostfile of `doctor --for mlx`, on simulated clusters."""

import itertools
import json
import random
import shlex

import pytest

from netbench.checks.jobs.host_ring import fastest_ring, possibly_faster_cables
from netbench.features.registry import diagnose
from netbench.model.index import indexed
from support.builders import host, nic
from support.simulation import alarms, rack, verified


def cabled(names, cables, gigabits=40, management=1):
    """Returns a run of `doctor`. Cable N is subnet 10.N.0.0/24, and is a pair of host names."""
    hosts = {name: host(name) for name in names}
    for number, machine in enumerate(hosts.values() if management else (), 1):
        machine.interfaces.append(nic("mgmt", f"10.200.0.{number}/24", gigabits=management))
    for subnet, cable in enumerate(cables):
        for number, name in enumerate(cable, 1):
            address = f"10.{subnet}.0.{number}/24"
            hosts[name].interfaces.append(nic(f"cable{subnet}", address, gigabits=gigabits))
    return verified(list(hosts.values()), kind="doctor")


def hostfile(run):
    (line,) = run.launch["mlx"].values()
    return json.loads(shlex.split(line)[2])


def test_each_rank_lists_its_end_of_the_cable_from_the_previous_rank():
    assert hostfile(cabled("abcd", ["ac", "cb", "bd", "da"])) == [
        {"ssh": "127.0.0.1", "ips": ["10.3.0.2"]},
        {"ssh": "c", "ips": ["10.0.0.2"]},
        {"ssh": "b", "ips": ["10.1.0.2"]},
        {"ssh": "d", "ips": ["10.2.0.2"]},
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_ring_is_found_in_any_order_and_among_other_cables(seed):
    rng = random.Random(seed)
    names = "abcdefgh"[: rng.randint(3, 8)]
    order = rng.sample(names, len(names))
    cables = [*itertools.pairwise([*order, order[0]])]
    cables += [rng.sample(names, 2) for _ in range(rng.randint(0, 2))]
    run = cabled(names, rng.sample(cables, len(cables)), management=rng.choice([0, 1]))
    for path in fastest_ring(indexed(run)).sockets:
        assert (path.hosts[0], sorted(path.hosts)) == ("a", list(names))
        for previous, end in itertools.pairwise([path.ends[-1], *path.ends]):
            assert end.interface != "mgmt"
            assert end.interface in [nic.name for nic in run.host(previous.host).interfaces]


def test_every_rank_has_as_many_addresses_as_the_hop_with_the_fewest_cables():
    assert [rank["ips"] for rank in hostfile(cabled("ab", ["ab", "ab"]))] == [
        ["10.0.0.1", "10.1.0.1"],
        ["10.0.0.2", "10.1.0.2"],
    ]
    uneven = cabled("abc", ["ab", "ab", "bc", "ca"])
    assert [len(rank["ips"]) for rank in hostfile(uneven)] == [1, 1, 1]


def test_hosts_on_a_switch_keep_their_order():
    hosts = rack(60)
    ranks = hostfile(verified(hosts, kind="doctor"))
    assert [rank["ssh"] for rank in ranks[1:]] == [machine.name for machine in hosts[1:]]


def test_a_chain_is_closed_over_the_management_network_or_not_at_all():
    chain = cabled("abc", ["ab", "bc"])
    chain.options["for"] = "mlx"
    chain.findings = diagnose(chain)
    assert [rank["ips"] for rank in hostfile(chain)] == [["10.200.0.1"], ["10.0.0.2"], ["10.1.0.2"]]
    assert ("uncabled-pairs", None) in alarms(chain)
    assert fastest_ring(indexed(cabled("abc", ["ab", "bc"], management=0))) is None


def test_a_cable_that_fails_or_is_not_routed_is_avoided():
    for field, value in (("error", "Timed out"), ("routed_by", "mgmt")):
        run = cabled("ab", ["ab"])
        reach = next(reach for reach in run.reachability if ("b", "cable0") in reach.ports)
        setattr(reach, field, value)
        assert fastest_ring(indexed(run)).sockets[0].ports == [("a", "mgmt"), ("b", "mgmt")]


def test_mlx_cannot_use_ipv6():
    hosts = [host(name, nic("eth0", f"fd00::{n}/64")) for n, name in enumerate("ab", 1)]
    assert set(verified(hosts, kind="doctor").launch) & {"mlx", "torchrun"} == {"torchrun"}


def test_cables_of_unknown_speed_are_not_passed_over_in_silence():
    run = indexed(cabled("abc", ["ab", "bc", "ca"], gigabits=None))
    assert len(possibly_faster_cables(run)) == 3


@pytest.mark.parametrize(("launchers", "severity"), [("mlx", "note"), ("mlx,ray", "warning")])
def test_a_ring_of_four_is_no_fault_for_mlx(launchers, severity):
    run = cabled("abcd", ["ab", "bc", "cd", "da"])
    run.options["for"] = launchers
    (found,) = (finding for finding in diagnose(run) if finding.code == "uncabled-pairs")
    assert (found.severity, "MLX" in found.evidence) == (severity, True)


@pytest.mark.parametrize(("shell", "works"), [("zsh", True), ("fish", False), ("tcsh", False)])
def test_the_other_hosts_need_a_shell_that_parses_bash(shell, works):
    run = cabled("ab", ["ab"])
    for machine in run.hosts:
        machine.shell = f"/bin/{shell}"
    blamed = [finding.host for finding in diagnose(run) if finding.code == "mlx-needs-bash"]
    assert blamed == ([] if works else ["b"])
