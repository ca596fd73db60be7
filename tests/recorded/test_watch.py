"""Recorded runs of `watch`, on real jobs of Gloo and Open MPI."""

import csv
import io
import json
from pathlib import Path

import msgspec
import pytest

import netbench
from netbench.report.export import csv as csv_export
from netbench.report.redaction import redacted
from support import outputs
from support.findings import assert_only, firewall
from support.recorded import recording
from support.running_jobs import LINK, gloo, open_mpi, signal_ranks, watch


def watch_job(make_lab, start, flags, hosts=2, seconds=3, **options):
    """Starts a job in a new lab, and returns the outcome of watching it."""
    lab = make_lab(LINK, hosts=hosts)
    start(lab, flags, **options)
    return watch(lab, seconds=seconds)


def as_run(outcome):
    return msgspec.json.decode(outcome.stdout, type=netbench.Run)


@recording
def job_that_computes(make_lab):
    return watch_job(make_lab, gloo, "--work 0.2")


def test_a_compute_bound_job_has_no_findings(job_that_computes):
    assert (job_that_computes.run["findings"], job_that_computes.status) == ([], 0)
    assert "The network is not this job's bottleneck" in job_that_computes.text
    for traffic in job_that_computes.run["traffic"]:
        assert traffic["bits_per_s"] == pytest.approx(8 * 2**20 / 0.21, rel=0.15)
        assert traffic["busy_share"] < 0.1


@recording
def job_that_fills_its_link(make_lab):
    lab = make_lab(LINK)
    for number, host in enumerate(lab.hosts, 1):
        host.sh(f"ip -4 addr flush dev cx0; ip addr add fd00:1::{number}/64 dev cx0 nodad")
    gloo(lab, "--kib 16384 --work 0.05")
    return watch(lab)


def test_network_bound_over_ipv6(job_that_fills_its_link):
    finding = job_that_fills_its_link.finding("network-bound")
    assert (job_that_fills_its_link.alarms(), job_that_fills_its_link.status) == ([], 0)
    assert all(
        words in finding["evidence"] for words in ("cx0 is saturated for", "ms step", "at most")
    )
    sweep, estimate = (command["argv"] for command in finding["commands"])
    assert sweep[1:6] == ["sweep", "--hosts", "a,b", "--iface", "cx0"]
    options = {flag[2:]: value for flag, value in zip(estimate[2::2], estimate[3::2], strict=True)}
    result = netbench.estimate(Path(__file__).parents[1] / "formats/1/sweep.json", **options)
    # The job reduces 16 MiB in each step.
    assert 4 * result.job.model.params == pytest.approx(16 << 20, rel=0.1)
    assert result.answer.startswith("10G would make a step")


@recording
def job_behind_a_slow_switch(make_lab):
    lab = make_lab("cx0,speed=2500,carries=300")
    gloo(lab, "--kib 8192")
    return watch(lab)


def test_a_link_slower_than_its_reported_speed_counts_as_busy(job_behind_a_slow_switch):
    finding = job_behind_a_slow_switch.finding("network-bound")
    assert ("but at only" in finding["evidence"], "verify" in finding["fix"]) == (True, True)


@recording
def job_on_the_management_link(make_lab):
    lab = make_lab("cx0,speed=2500")
    gloo(lab, "--kib 4096", link="mgmt0")
    outcome = watch(lab)
    assert "GLOO_SOCKET_IFNAME=cx0" in outcome.run["launch"]["torchrun"]["b"]
    return outcome


def test_the_ranks_environment_variable_explains_a_slower_link(job_on_the_management_link):
    ((code, _),) = job_on_the_management_link.alarms()
    assert (code, job_on_the_management_link.status) == ("job-on-slower-link", 1)
    assert "GLOO_SOCKET_IFNAME=mgmt0" in job_on_the_management_link.finding(code)["evidence"]


@recording
def last_of_five_is_late(make_lab):
    return watch_job(make_lab, gloo, "--kib 4096 --work 0.1 --late 4", hosts=5)


@recording
def first_is_late_with_tiny_tensors(make_lab):
    return watch_job(make_lab, gloo, "--kib 0 --work 0.02 --late 0")


@recording
def one_of_a_hosts_ranks_is_late(make_lab):
    return watch_job(make_lab, gloo, "--work 0.1 --late 2", per_host=2)


@recording
def two_hosts_are_late(make_lab):
    return watch_job(make_lab, gloo, "--kib 256 --work 0.1 --late 1 3", hosts=4)


@recording
def mpi_rank_computes_longer(make_lab):
    return watch_job(make_lab, open_mpi, "--work 0.1 --late 1 --spin")


@recording
def mpi_rank_is_awaited_in_silence(make_lab):
    return watch_job(make_lab, open_mpi, "--kib 0 --late 0", hosts=3)


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("last_of_five_is_late", "e"),
        ("first_is_late_with_tiny_tensors", "a"),
        ("one_of_a_hosts_ranks_is_late", "b"),
        ("two_hosts_are_late", None),
        ("mpi_rank_computes_longer", "b"),
        ("mpi_rank_is_awaited_in_silence", "a"),
    ],
)
def test_straggler(request, name, host):
    assert_only(request.getfixturevalue(name), "straggler", host, 0)


@recording
def gloo_rank_strays(make_lab):
    return watch_job(make_lab, gloo, "--work 0.1 --stray 2", hosts=4)


@recording
def mpi_rank_strays_and_computes(make_lab):
    return watch_job(make_lab, open_mpi, "--kib 4096 --stray 1 --spin", seconds=5)


@recording
def gloo_rank_is_stopped(make_lab):
    lab = make_lab(LINK, hosts=3)
    gloo(lab, "--kib 16384")
    signal_ranks(lab["a"], "STOP")
    return watch(lab)


@pytest.mark.parametrize(
    ("name", "host", "words"),
    [
        ("gloo_rank_strays", "c", "before the others"),
        ("mpi_rank_strays_and_computes", "b", "is computing"),
        ("gloo_rank_is_stopped", "a", "is stopped"),
    ],
)
def test_rank_divergence(request, name, host, words):
    outcome = request.getfixturevalue(name)
    assert outcome.stderr.startswith("HANG: no traffic for ")
    finding = assert_only(outcome, "rank-divergence", host, 1)
    assert words in finding["evidence"]


@recording
def long_step_of_gloo(make_lab):
    return watch_job(make_lab, gloo, "--kib 8192 --work 60", hosts=3)


@recording
def long_step_of_mpi(make_lab):
    return watch_job(make_lab, open_mpi, "--kib 8192 --work 60 --spin", seconds=5)


@pytest.mark.parametrize("name", ["long_step_of_gloo", "long_step_of_mpi"])
def test_a_long_step_is_not_a_hang(request, name):
    outcome = request.getfixturevalue(name)
    assert (outcome.run["findings"], outcome.status) == ([], 3)
    assert ("long step" in outcome.text, outcome.stderr[:10]) == (True, "NO VERDICT")


@recording
def job_loses_its_port(make_lab):
    lab = make_lab(LINK)
    gloo(lab)
    lab["b"].sh("ip link set cx0 down")
    return watch(lab)


def test_link_down(job_loses_its_port):
    assert "ip link set cx0 up" in assert_only(job_loses_its_port, "link-down", "b", 1)["fix"]


@recording
def job_is_dropped_one_way(make_lab):
    lab = make_lab(LINK)
    gloo(lab)
    firewall(lab["b"], "iifname cx0 drop")
    return watch(lab, seconds=4)


def test_between_two_hosts_a_stall_names_the_direction_and_no_host(job_is_dropped_one_way):
    finding = assert_only(job_is_dropped_one_way, "stall", None, 1)
    assert "Packets from b reach a, but not in the other direction" in finding["evidence"]


def test_exports_hold_the_traffic(job_that_computes):
    run = as_run(job_that_computes)
    rows = list(csv.DictReader(io.StringIO(csv_export.of_runs([run]))))
    assert [(row["hosts"], row["pattern"]) for row in rows] == [
        ("a b", "traffic"),
        ("b a", "traffic"),
    ]
    assert float(rows[0]["busy_share"]) == run.traffic[0].busy_share
    assert "| a → b | cx0 |" in outputs.markdown_text([run])
    assert "198.18." not in json.dumps(msgspec.to_builtins(redacted([run])))


def test_the_page_has_a_timeline_row_for_each_host(last_of_five_is_late, open_report, tmp_path):
    path = tmp_path / "watch.html"
    path.write_text(outputs.html(as_run(last_of_five_is_late)))
    plot = open_report(path).locator("#timeline")
    assert plot.locator(".ytick").all_text_contents() == list("edcba")
    assert "the others wait for it" in plot.text_content()
