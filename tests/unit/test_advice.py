"""`doctor`'s advice for jobs, and a sweep's findings about NCCL, on simulated GPU clusters."""

import os
import shlex
import subprocess
from itertools import dropwhile

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from netbench.agent import libraries, mpi_installs
from netbench.checks.ceilings import series_ceiling
from netbench.checks.jobs.launch.spec import on_each_host
from netbench.features import registry
from netbench.features.registry import verdict_of
from netbench.features.sweep import path_check
from netbench.features.sweep.series import unmeasured
from netbench.model.evidence import Fault
from netbench.model.inventory import Gpu
from netbench.model.run import Point, Seconds
from netbench.model.software import Mpi
from support import outputs
from support.builders import host, nic
from support.gpu_clusters import eight_rails, planned, spark_ring, surveyed, two_sparks
from support.simulation import advised, alarms, verified


def predicted(run, library="nccl"):
    return [prediction.outlook for prediction in run.predictions if prediction.library == library]


def with_variables(hosts, settings, only=None):
    for machine in hosts:
        if only in (None, machine.name):
            machine.variables |= dict(word.split("=", 1) for word in settings.split())
    return surveyed(hosts)


def with_advice(run):
    """Sets the variables that `doctor` recommends on each host, and diagnoses the run again."""
    for machine in run.hosts:
        machine.variables |= run.settings[machine.name]
    return advised(run)


@pytest.mark.parametrize(
    ("settings", "only", "codes"),
    [
        ("", None, []),
        ("NCCL_IB_HCA=rocep1s0f0", None, ["job-on-slower-link"]),
        ("NCCL_IB_HCA=mlx5", None, ["no-such-interface"] * 2),
        ("NCCL_SOCKET_IFNAME=eth0", "b", ["no-such-interface"]),
        ("NCCL_SOCKET_IFNAME=mgmt", None, []),
        ("NCCL_NET=Socket", None, ["nccl-on-sockets"] * 2),
        ("NCCL_NET=Sockets", None, ["settings-conflict"]),
        ("NCCL_IB_DISABLE=1", "b", ["settings-conflict", "nccl-on-sockets"]),
        ("NCCL_IB_DISABLE=1 NCCL_NET=IB", None, ["settings-conflict", *["nccl-on-sockets"] * 2]),
        ("NCCL_IB_GID_INDEX=1", "a", ["gid-pinned"] * 2),
    ],
)
def test_bad_settings_on_two_sparks_are_found_and_the_advice_fixes_them(
    tmp_path, settings, only, codes
):
    run = with_variables(two_sparks(tmp_path), settings, only)
    assert [code for code, _ in alarms(run)] == codes
    assert (alarms(with_advice(run)), predicted(run)) == ([], ["best"] * 2)


def test_a_ring_needs_subnet_aware_routing_and_a_recent_nccl(tmp_path):
    run = surveyed(spark_ring(tmp_path))
    assert alarms(run) == [("nccl-on-ring", None)]
    assert "NCCL_IB_SUBNET_AWARE_ROUTING=1" in run.launch["torchrun"]["c"]
    run.hosts[1].libraries["nccl"] = "2.28.9"
    advised(run)
    assert all("NCCL_NET=Socket" in line for line in run.launch["torchrun"].values())
    assert ">=2.30.7" in next(
        finding.fix for finding in run.findings if finding.code == "nccl-on-ring"
    )
    run.hosts[1].libraries["nccl"] = "2.30.7"
    assert alarms(with_advice(advised(run))) == []


def test_rdma_is_decided_once_for_all_the_hosts(tmp_path):
    run = surveyed(eight_rails(tmp_path))
    assert (alarms(run), predicted(run)) == ([], ["best"] * 2)
    broken = [reach for reach in run.reachability if reach.rdma]
    for reach in broken[:2]:
        reach.rdma, reach.rdma_fault = False, Fault("stalled", None, "nothing arrived")
    devices = {variables["NCCL_IB_HCA"] for variables in advised(run).settings.values()}
    assert devices == {"=" + ",".join(f"mlx5_{n}:1" for n in range(1, 8))}
    assert predicted(run) == ["unreachable"] * 2
    for reach in broken:
        reach.rdma, reach.rdma_fault = False, Fault("stalled", None, "nothing arrived")
    for variables in advised(run).settings.values():
        assert (variables["NCCL_NET"], "NCCL_IB_HCA" in variables) == ("Socket", False)


def test_a_config_file_that_disables_ucx_is_named_and_overridden(tmp_path):
    hosts, file = two_sparks(tmp_path), "/etc/openmpi/openmpi-mca-params.conf"
    for machine in hosts:
        machine.mpi = machine.launchers.mpi = Mpi(
            "Open MPI 4.1.4", "mpirun", parameters={"pml": ("^ucx", file)}, layers=("tcp", "ucx")
        )
    run = surveyed(hosts)
    assert file in next(each.evidence for each in run.findings if each.code == "job-on-slower-link")
    assert "--mca pml ucx" in run.launch["mpirun"]["a"]
    assert predicted(with_advice(run), "mpi") == ["best"] * 2


def two_hosts(first, second, prefix="10.0.1."):
    length = 64 if ":" in prefix else 24
    return [
        host(
            name,
            nic(slow, f"10.0.0.{n}/24", gigabits=1),
            nic(fast, f"{prefix}{n}/{length}"),
            nic("lo", "127.0.0.1/8", kind="loopback", gigabits=None),
            hostname=name,
        )
        for n, (name, (slow, fast)) in enumerate(zip("ab", (first, second), strict=True), 1)
    ]


def test_mpirun_forwards_the_first_hosts_interface_names():
    hosts = two_hosts(("eno1", "cx0"), ("eno1", "cx1"))
    hosts[0].variables["OMPI_MCA_btl_tcp_if_include"] = "cx0"
    run = verified(hosts, kind="doctor")
    assert alarms(run) == [("no-such-interface", "b")]
    assert "from the shell start-up files on a" in run.findings[0].fix


def test_variables_set_only_in_an_interactive_shell_count():
    hosts = two_hosts(("eno1", "cx0"), ("eno1", "cx0"))
    hosts[1].variables = {"NCCL_SOCKET_IFNAME": "cx0"}
    hosts[1].prompt_variables = {"GLOO_SOCKET_IFNAME": "eno1", "NCCL_SOCKET_IFNAME": "lo"}
    assert alarms(verified(hosts, kind="doctor")) == [
        ("wrong-interface", "b"),
        ("job-on-slower-link", "b"),
    ]


def test_the_exclude_list_never_matches_the_chosen_link():
    hosts = two_hosts(("eth1", "eth10"), ("eth10", "eth1"))
    hosts[1].variables["OMPI_MCA_btl_tcp_if_exclude"] = "virbr,eth"
    variables = verified(hosts, kind="doctor").settings["a"]
    assert variables["OMPI_MCA_btl_tcp_if_exclude"] == "virbr,10.0.0.0/24,lo"
    assert "OMPI_MCA_btl_tcp_if_include" not in variables


def test_ipv6_with_differing_interface_names_uses_an_exclude_list():
    run = verified(two_hosts(("eno1", "cx0"), ("eno1", "cx1"), "fd00::"), kind="doctor")
    assert run.settings["b"]["OMPI_MCA_btl_tcp_if_exclude"] == "eno1,lo"
    assert "--rdzv-endpoint '[fd00::1]:29400'" in run.launch["torchrun-c10d"]["b"]


def test_mpirun_logs_in_as_netbench_did():
    hosts = two_hosts(("eno1", "cx0"), ("eno1", "cx0"))
    network = hosts[1].network
    network.called, network.called_user, network.called_port = "spark-b.local", "me", 2222
    line = verified(hosts, kind="doctor").launch["mpirun"]["a"]
    assert "--host localhost:1,me@spark-b.local:1" in line
    assert "orte_keep_fqdn_hostnames 1 --mca plm_rsh_args '-p 2222'" in line


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.text("a1 '\"$`\\;*)|!\n", min_size=1, max_size=6), st.text("a'$*) |", max_size=4))
def test_each_host_gets_its_own_value_as_text(value, other):
    hosts = [host("a", hostname=os.uname().nodename), *(host(n, hostname=n + other) for n in "bc")]
    words = on_each_host(hosts, {"a": {"X": value}, "b": {"X": "b"}, "c": {"X": "b"}})
    shown = subprocess.check_output(shlex.join([*words, "printenv", "X"]), shell=True, text=True)
    assert shown == f"{value}\n"


def add_series(run, plan, gigabytes, via="NET/IB", gpu_direct="off", size=1 << 30):
    series, rate = unmeasured(plan, None), gigabytes * 8e9
    report = {"details": {"via": via}} | ({"gpu_direct": gpu_direct} if "IB" in via else {})
    path_check.record(plan, series, [report] * plan.ranks)
    seconds = Seconds(mean=size * 8 / rate)
    series.points = [Point(bytes=size, seconds=seconds, bits_per_s=rate, bus_bits_per_s=rate)]
    series.ceiling = series_ceiling(plan, series, [])
    run.kind = "sweep"
    run.predictions, run.launch, run.settings = [], {}, {}
    run.series.append(series)
    run.findings = registry.diagnose(run)
    return series


def screen(run):
    console = Console(record=True, width=100)
    outputs.show(run, console)
    return console.export_text().splitlines()


@pytest.mark.parametrize(
    ("gigabytes", "size", "codes"),
    [(19, 1 << 30, []), (14, 1 << 30, ["slow-job"]), (9, 1 << 24, [])],
)
def test_a_job_on_two_sparks_is_judged_against_both_twins(tmp_path, gigabytes, size, codes):
    run = surveyed(two_sparks(tmp_path))
    job, *_, twin = planned(run)
    add_series(run, twin, 13)
    series = add_series(run, job, gigabytes, size=size)
    assert round(series.ceiling.bits_per_s / 1e9) == 196
    assert [code for code, _ in alarms(run)] == codes
    heading, figure, *_ = dropwhile(lambda line: not line.startswith("a ↔ b"), screen(run))
    assert ("as a job runs" in heading, "of the rails' 24.5 GB/s" in figure) == (
        True,
        size == 1 << 30,
    )


@pytest.mark.parametrize(
    ("state", "facts", "words"),
    [
        ("on", {}, None),
        ("unsupported", {}, "sudo modprobe nvidia_peermem"),
        ("off", {"variables": {"NCCL_NET_GDR_LEVEL": "0"}}, "Remove NCCL_NET_GDR_LEVEL"),
        ("off", {"peer_memory": True}, "nvidia-smi topo"),
    ],
)
def test_gpu_direct_is_expected_only_where_the_gpu_is_near_the_nic(tmp_path, state, facts, words):
    run = surveyed(eight_rails(tmp_path))
    for name, value in facts.items():
        setattr(run.hosts[0], name, value)
    rail = planned(run)[-1]
    run.hosts[1].gpu_devices = [Gpu()] * 8
    add_series(run, rail, 45, gpu_direct=state)
    assert alarms(run) == ([("gpu-direct-off", "a")] if words else [])
    assert not words or words in run.findings[0].fix


def test_a_tree_may_beat_the_rails_and_a_plugins_network_has_no_ceiling(tmp_path):
    run = surveyed(eight_rails(tmp_path))
    job = planned(run)[0]
    series = add_series(run, job, 480, "NET/IB/GDRDMA+P2P", "on")
    assert (round(series.ceiling.bits_per_s / 8e9), alarms(run)) == (397, [])
    elsewhere = add_series(run, job, 30, "NET/AWS Libfabric/GDRDMA")
    assert (path_check.is_elsewhere(elsewhere), elsewhere.ceiling, alarms(run)) == (True, None, [])


def test_nccl_is_compared_with_the_transport_that_it_really_used(tmp_path):
    run = surveyed(two_sparks(tmp_path))
    for name, gigabytes in (("tcp", 4), ("rdma", 13), ("nccl", 5)):
        add_series(run, planned(run, transport=name)[-1], gigabytes)
    (finding,) = (each for each in run.findings if each.code == "slow-layer")
    assert ("where rdma" in finding.evidence, "QPS" in finding.fix) == (True, True)


@pytest.mark.parametrize(
    ("vendor", "library", "banner", "name"),
    [
        (
            "MPICH",
            "MVAPICH2 Version :\t2.3.7",
            "HYDRA build details:\n Version: 3.2.1",
            "MVAPICH 2.3.7",
        ),
        (
            "Intel MPI",
            "Intel(R) MPI Library 2021.10 for Linux* OS",
            "Intel(R) MPI Library for Linux* OS, Version 2021.10 Build 20230619",
            "Intel MPI 2021.10",
        ),
        ("MPICH", "MPI VERSION : CRAY MPICH version 8.1.25", "", "Cray MPICH 8.1.25"),
    ],
)
def test_a_launcher_is_matched_by_its_family(tmp_path, vendor, library, banner, name):
    launcher = tmp_path / "mpirun"
    launcher.write_text(f"#!/bin/sh\necho '{banner}'")
    launcher.chmod(0o755)
    assert mpi_installs.library_name(vendor, library, "0") == name
    assert mpi_installs.owner(str(launcher), name) == (name if banner else None)
    assert mpi_installs.owner(str(launcher), "Open MPI 5.0.1") != "Open MPI 5.0.1"


@pytest.mark.parametrize(
    ("needed", "driver", "cuda"),
    [(["nvidia-nccl-cu12==2.21.5"], "580.95", 12), ([], "570.86.10", 12), ([], "580.95", 13)],
)
def test_nccls_package_follows_torch_and_then_the_driver(monkeypatch, needed, driver, cuda):
    monkeypatch.setattr(libraries.importlib.metadata, "requires", lambda _: needed)
    monkeypatch.setattr(libraries, "read", lambda _: f"NVRM version: Module  {driver}  Release")
    assert libraries.nccl_package() == f"nvidia-nccl-cu{cuda}"


def test_a_storage_nic_is_not_a_rail(tmp_path):
    hosts = eight_rails(tmp_path)
    for number, machine in enumerate(hosts, 1):
        rdma = msgspec.structs.replace(
            machine.interfaces[1].rdma, device="mlx5_8", board="MT_2", lid=90 + number
        )
        machine.interfaces.append(nic("mlx5_8", kind="infiniband", gigabits=800, rdma=rdma))
    run = surveyed(hosts)
    assert (run.settings["a"]["NCCL_IB_HCA"].count(":1"), alarms(run)) == (8, [])
    assert "mlx5_8" not in planned(run)[0].interfaces["a"]
    assert alarms(with_advice(run)) == []


def test_a_ring_that_is_managed_over_wifi(tmp_path):
    hosts = spark_ring(tmp_path)
    for machine in hosts:
        machine.interface("mgmt").kind = "wifi"
    run = surveyed(hosts)
    assert ("nccl-on-ring", None) in alarms(run)
    assert "NCCL_SOCKET_IFNAME='=mgmt'" in run.launch["torchrun"]["b"]


def test_a_setting_that_disables_an_nccl_plugin_is_named():
    hosts = two_hosts(("eno1", "cx0"), ("eno1", "cx0"))
    for machine in hosts:
        machine.nccl_plugin, machine.variables = True, {"NCCL_NET": "Socket"}
    (finding,) = verified(hosts, kind="doctor").findings
    assert (finding.code, finding.fix.startswith("Remove NCCL_NET ")) == (
        "job-on-slower-link",
        True,
    )


def test_mpirun_without_mpi4py_gives_no_warning_but_needs_a_launch_line():
    hosts = two_hosts(("eno1", "cx0"), ("eno1", "cx0"))
    for machine in hosts:
        machine.launchers.mpi = Mpi("Open MPI 4.1.4", "mpirun", layers=("tcp",))
    run = verified(hosts, kind="doctor")
    assert (alarms(run), "MPI needs a launch line" in verdict_of(run).details[0]) == ([], True)


def test_settings_for_hydra_omit_values_that_differ_between_hosts():
    hosts = two_hosts(("eno1", "cx0"), ("eno1", "cx1"))
    for machine in hosts:
        machine.launchers.mpi = Mpi("MPICH 4.0.2", "mpirun", layers=("ucx",))
    assert "no-such-interface" not in dict(alarms(with_advice(verified(hosts, kind="doctor"))))
