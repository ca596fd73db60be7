"""`watch` on the twin interfaces of two simulated DGX Sparks."""

import pytest

from netbench.features.registry import diagnose, verdict_of
from netbench.features.watch import load
from netbench.model.index import indexed
from netbench.model.run import Run
from netbench.model.watch import Process, Sample, TrafficChannel, Usage, Watch
from support.fixes import assert_is_data
from support.gpu_clusters import two_sparks


def twins(host):
    return [nic for nic in host.interfaces if nic.rdma and nic.carrier]


def watched(hosts, *gigabits):
    """Returns a judged watch in which each host's twins steadily send at those rates."""
    watch = Watch(seconds=10, tick_seconds=0.1)
    for host in hosts:
        usage = [Usage(at, "running", at, 0) for at in range(11)]
        watch.processes.append(
            Process(host=host.name, pid=1, name="python", library="nccl", usage=usage)
        )
        for nic, rate in zip(twins(host), gigabits, strict=True):
            size = round(rate * 1e9 / 80)
            samples = [Sample(tick / 10, size, size, 0) for tick in range(1, 101) if size]
            watch.lanes.append(
                TrafficChannel(host=host.name, by="rdma", interface=nic.name, samples=samples)
            )
    run = Run(kind="watch", status="complete", hosts=hosts, watch=watch)
    run.traffic, run.findings = load.traffic(indexed(run)), diagnose(run)
    return run


@pytest.fixture
def sparks(tmp_path):
    return two_sparks(tmp_path)


def test_twins_are_summed_against_the_ceiling_of_their_port(sparks):
    run = watched(sparks, 95, 95)
    names = [nic.name for nic in twins(sparks[0])]
    row, _ = run.traffic
    assert (row.interfaces["a"], row.bits_per_s) == (names, pytest.approx(190e9))
    assert row.busy_share == pytest.approx(0.97, abs=0.01)
    assert [finding.code for finding in run.findings] == ["network-bound"]
    assert verdict_of(run).headline == f"{'+'.join(names)} is busy 97% of the time."


@pytest.mark.parametrize("background", [0, 0.01])
def test_an_idle_twin_is_named_with_the_setting_that_adds_it(sparks, background):
    run = watched(sparks, 108, background)
    (finding,), (used, idle) = run.findings, twins(sparks[0])
    assert (finding.code, finding.severity, finding.interface) == (
        "twin-idle",
        "warning",
        idle.name,
    )
    assert f"NCCL_IB_HCA='={used.rdma.device}:1,{idle.rdma.device}:1'" in finding.fix
    assert idle.name in verdict_of(run).headline
    assert run.traffic[0].busy_share > 0.9
    assert_is_data(finding)


def test_a_full_twin_limits_the_port_even_if_the_other_carries_some(sparks):
    assert watched(sparks, 108, 20).traffic[0].busy_share > 0.9


def test_a_twin_without_an_address_is_repaired_first(sparks):
    for spark in sparks:
        twins(spark)[1].addresses = []
    (finding,) = watched(sparks, 108, 0).findings
    assert finding.commands[0].line == "netbench setup --hosts a,b --apply"
    assert [command.host for command in finding.commands] == [None, "a", "b"]


def test_an_idle_twin_that_would_not_help_is_no_finding(sparks):
    assert watched(sparks, 2, 0).findings == []
    for nic in twins(sparks[1]):
        nic.bits_per_s = 100e9
    assert [finding.code for finding in watched(sparks, 90, 0).findings] == ["network-bound"]
