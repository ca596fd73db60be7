"""`watch`, on live jobs in the lab. More cases are in tests/recorded and tests/unit."""

import os
import pty
import subprocess
import sys

import pytest

from support import cli, pretend_mac
from support.findings import assert_only, firewall
from support.jobs import bytes_sent
from support.lab import SHOW_RDMA_PORT
from support.running_jobs import LINK, gloo, open_mpi, pretend_nccl, signal_ranks, watch
from support.scenes import QSFP

# Gives a lab host an RDMA verbs device for the job to open.
WITH_VERBS = """
    mkdir -p dev/infiniband; touch dev/infiniband/uverbs0 dev/{null,urandom}
    for name in null urandom; do mount --bind /dev/$name dev/$name; done
    ln -s /proc/self/fd dev/fd; mount --rbind dev /dev"""


def test_an_unprivileged_user_finds_a_gloo_straggler_and_then_a_stall(make_lab):
    lab = make_lab(LINK, hosts=3, user="ordinary")
    gloo(lab, "--kib 256 --work 0.06 --late 1 --label a-secret-argument")
    late = watch(lab, "--match", "a-secret-argument")
    assert "rank 1 on b" in assert_only(late, "straggler", "b", 0)["evidence"]
    assert {(row["from"], *row["interfaces"][row["from"]]) for row in late.run["traffic"]} == {
        (host, "cx0") for host in "abc"
    }
    assert late.run["watch"]["processes"][0]["variables"]["GLOO_SOCKET_IFNAME"] == "cx0"
    # The script's name is in the stacks, but its arguments and its other variables are nowhere.
    private = ("secret", "--kib", "--label", "hf_not_for_storing")
    assert [word for word in private if word in late.stdout + late.stderr] == []
    firewall(lab["b"], "iifname cx0 drop")
    assert [code for code, _ in watch(lab, seconds=3).alarms()] == ["stall"]


@pytest.mark.parallel
def test_the_open_mpi_rank_that_skips_a_collective_is_named(make_lab):
    lab = make_lab(LINK)
    open_mpi(lab, "--stray 0")
    with bytes_sent(lab["b"]) as sent:
        assert_only(watch(lab, seconds=3), "rank-divergence", "a", 1)
    assert "cx0" not in sent
    signal_ranks(lab["a"], "STOP")
    assert "kill -CONT" in assert_only(watch(lab, seconds=1), "rank-divergence", "a", 1)["fix"]


@pytest.mark.parallel
def test_an_idle_login_is_not_a_job_and_watch_sends_nothing_over_the_link(lab):
    cli.start(lab.command(["ssh", "b", "echo in; sleep 60"])).stdout.readline()
    firewall(lab["a"], "oifname qsfp0 meta l4proto { tcp, udp, icmp } counter", "output")
    outcome = watch(lab)
    assert (outcome.status, outcome.run["traffic"], outcome.run["findings"]) == (3, [], [])
    assert "No job was found" in outcome.stderr
    assert "packets 0 " in lab["a"].sh("nft list ruleset")


@pytest.mark.parallel
def test_nccl_names_the_rank_that_is_behind_and_heartbeats_do_not_count_as_traffic(make_lab):
    lab = make_lab(LINK)
    pretend_nccl(lab)
    outcome = watch(lab)
    found = assert_only(outcome, "rank-divergence", "b", 1)
    assert "rank 1 has launched 6,649 collectives" in found["evidence"]
    assert watch(lab, "--match", "another-program").status == 3


@pytest.mark.parallel
def test_rdma_is_read_from_the_nic_counters(make_lab):
    lab = make_lab(QSFP)
    for host in lab.hosts:
        host.sh(SHOW_RDMA_PORT + WITH_VERBS)
    pretend_nccl(lab, "--rdma /sys/class/net/qsfp0/device/infiniband/mlx5_0/ports/1/counters")
    outcome = watch(lab)
    directions = [(row["from"], row["to"], row["by"]) for row in outcome.run["traffic"]]
    assert (directions, outcome.status) == ([("a", "b", "rdma"), ("b", "a", "rdma")], 0)
    assert outcome.run["traffic"][0]["bits_per_s"] == pytest.approx(1e9, rel=0.4)
    assert "Not checked: late ranks" in outcome.text


@pytest.mark.parallel
def test_macs_show_only_their_counters_and_a_terminal_shows_them_live(make_lab):
    lab = make_lab("en0,speed=1000")
    python = lab["a"].folder / "python"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} {pretend_mac.__file__} "$@"\n')
    python.chmod(0o755)
    pretend_nccl(lab, "--send 32768")
    master, terminal = pty.openpty()
    words = cli.NETBENCH, "watch", "--hosts", "a,b", "--python", python, "--duration", "2s"
    command = lab.command(["env", "TERM=xterm", "COLUMNS=200", *words])
    process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    output = read_until_closed(master)
    assert process.wait() == 0, output
    assert all(words in output for words in ("Receives", "s left", "a → b", "macOS does not show"))


def read_until_closed(master):
    output = b""
    with open(master, "rb", buffering=0) as file:
        try:
            while chunk := file.read(4096):
                output += chunk
        except OSError:
            pass
    return output.decode()
