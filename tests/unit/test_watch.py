"""The rules of `watch`, on simulated timelines, and how it finds a job among the processes."""

import os
import random
import re
import socket
import time

import pytest

import netbench
from netbench import _core
from netbench.agent.watch import ras
from netbench.features.registry import diagnose, verdict_of
from netbench.features.watch import view
from netbench.features.watch.job_finder import find_jobs
from netbench.features.watch.timeline import Timeline
from netbench.model.index import indexed
from netbench.model.inventory import Rdma
from netbench.model.watch import Lag, Sample, Usage
from support import needs
from support.simulated_watches import NAMES, TICK, hosts, said, silent, stepping


@pytest.mark.parametrize("seed", range(40))
def test_the_late_host_is_named_and_a_balanced_job_has_no_straggler(seed):
    rng = random.Random(seed)
    count, work = rng.randint(2, 5), 0.02 * 25 ** rng.random()
    late, transfer = rng.randrange(count), max(TICK, work * rng.uniform(0, 0.4))
    work_times = [work * (4 if rank == late else 1) for rank in range(count)]
    assert said(stepping(work_times, transfer, seed)) == [("warning", "straggler", NAMES[late])]
    balanced = stepping([work] * count, transfer, seed)
    assert said(balanced) == []
    assert Timeline(indexed(balanced)).step_seconds == pytest.approx(work + transfer, rel=0.12)


def test_network_bound_gives_the_share_and_the_step():
    (finding,) = diagnose(stepping([0.1, 0.1], 0.3))
    share, step = map(float, re.search(r"(\d+)% of each (\d+) ms", finding.evidence).groups())
    assert (share, step) == (pytest.approx(75, abs=3), pytest.approx(400, rel=0.03))


def test_a_lost_packet_is_not_a_late_rank():
    run = stepping([0.1, 0.4], 0.01)
    flow = run.watch.lanes[1]
    flow.samples = [Sample(sample.at, sample.sent, 0, 1) for sample in flow.samples]
    assert said(run) == [("warning", "stall", None)]


def test_no_host_is_named_unless_all_were_watched():
    run = stepping([0.1, 0.4], 0.01)
    run.watch.is_partial = True
    assert said(run) == [("warning", "straggler", None)]


HUNG = "error", "rank-divergence"


@pytest.mark.parametrize(
    ("ranks", "library", "expected"),
    [
        ([("blocked", -1), ("asleep", -1.1)], "gloo", (*HUNG, "b")),
        # A rank is blocked on its data loader, or the kernel does not report what it waits for.
        ([("blocked", -1.1), ("blocked", -1), ("blocked", -1)], "gloo", (*HUNG, "a")),
        ([("idle", -1), ("idle", -1.1)], "gloo", (*HUNG, "b")),
        ([("blocked", -1), ("asleep", -1.1), ("asleep", -1.1)], "gloo", (*HUNG, None)),
        ([("blocked", -1), ("gone", -1)], "gloo", (*HUNG, "b")),
        ([("polling", -1), ("computing", -1)], "mpi", (*HUNG, "b")),
        ([("blocked", -1), ("blocked", -1)], "gloo", ("warning", "rank-divergence", None)),
        ([("polling", -1), ("polling", -2)], "mpi", (*HUNG, None)),
        # Either rank may be the one in the wrong collective, as may the last of three to send.
        ([("blocked", -1), ("blocked", -1.5)], "gloo", (*HUNG, None)),
        ([("blocked", -1), ("blocked", -1.5), ("blocked", -1.5)], "gloo", (*HUNG, None)),
        # The states and the order of sending point to different ranks.
        ([("asleep", -1), ("blocked", -1.1)], "gloo", ("warning", "rank-divergence", None)),
        # Steps of 5 s, and a rank that may only be slow.
        ([("blocked", -1), ("computing", -6)], "gloo", ("warning", "straggler", "b")),
        # Long steps, one of them after a broadcast; and a rank 0 that saves its model at the end.
        ([("computing", -1), ("computing", -3)], "gloo", None),
        ([("asleep", -1), ("asleep", -1)], "mpi", None),
        ([("idle", -1), ("idle", -1)], "gloo", None),
        ([("computing", -1), ("gone", -1)], "gloo", None),
        # The state of an NCCL rank's thread does not show what its GPU is doing.
        ([("computing", -1), ("blocked", -2)], "nccl", None),
    ],
)
def test_a_job_with_no_traffic_is_judged_by_its_ranks_states(ranks, library, expected):
    assert said(silent(*ranks, library=library)) == ([expected] if expected else [])


def test_a_rank_that_has_only_just_finished_a_long_step_shows_no_hang():
    run = silent(("asleep", -20), ("asleep", -20))
    run.watch.processes[0].usage[-1] = Usage(10, "blocked", 0, 0)
    run.watch.lanes[0].samples = [Sample(9.9, 48, 0, 0)]
    assert said(run) == []


@pytest.mark.parametrize(("behind", "expected_host"), [("b", "b"), ("bc", None), ([None], None)])
def test_nccl_counts_name_a_host_only_if_it_has_all_the_lagging_ranks(behind, expected_host):
    run = silent(*[("computing", -1)] * 3, library="nccl")
    run.watch.lags = [Lag(1, name, 5, 6) for name in behind]
    assert said(run) == [(*HUNG, expected_host)]


@pytest.mark.parametrize(("stalled", "expected_host"), [("ab", "b"), ("a", None), ("abc", None)])
def test_a_stall_names_only_a_host_that_all_stalled_connections_share(stalled, expected_host):
    run = silent(("blocked", -1), ("asleep", -2), ("blocked", -1))
    for connection in run.watch.connections:
        connection.retries = 5 * (connection.host in stalled)
    assert said(run) == [("error", "stall", expected_host)]


def test_a_link_that_is_down_at_both_ends_blames_neither_host():
    run = silent(("blocked", -1), ("blocked", -1))
    for host in run.hosts:
        host.interfaces[0].carrier = False
    assert said(run) == [("error", "link-down", None)]
    run.hosts[1].interfaces[0].up = False
    assert said(run) == [("error", "link-down", "b")]


@pytest.mark.parametrize(
    ("library", "variables", "software", "expected"),
    [
        ("nccl", {"NCCL_IB_DISABLE": "1"}, False, ["error"]),
        ("gloo", {}, False, ["warning"]),
        ("nccl", {}, True, []),
    ],
)
def test_a_job_that_uses_tcp_while_rdma_is_idle(library, variables, software, expected):
    run = stepping([0.1, 0.1], 0.02)
    run.hosts = hosts(2, rdma=Rdma(device="mlx5_0", software=software))
    for process in run.watch.processes:
        process.library, process.variables = library, variables
    assert [f.severity for f in diagnose(run) if f.code == "job-on-slower-link"] == expected


def test_a_job_that_ends_is_not_called_healthy():
    run = stepping([0.1, 0.1], 0.01)
    run.watch.processes[1].usage[-1] = Usage(10, "gone", 0, 0)
    assert "exited during the watch, first on b" in view.exited_ranks_message(run.watch)
    assert "Watch it again" not in str(verdict_of(run).details)


def test_a_job_that_has_just_stopped_sending_is_not_called_healthy():
    run = stepping([0.1, 0.1], 0.01)
    for flow in run.watch.lanes:
        flow.samples = [sample for sample in flow.samples if sample.at < 7]
    assert (said(run), "Watch it again" in verdict_of(run).details[0]) == ([], True)


def first_line(run):
    run.findings = diagnose(run)
    return str(verdict_of(run))


@pytest.mark.parametrize(
    ("ranks", "library", "cause"),
    [
        ([("blocked", -3), ("asleep", -3.1)], "gloo", "rank 1 on b has not entered the collective"),
        (
            [("polling", -3), ("computing", -3)],
            "mpi",
            "the other ranks are waiting for rank 1 on b",
        ),
        ([("blocked", -3), ("stopped", -3)], "gloo", "rank 1 on b is stopped"),
    ],
)
def test_a_hang_headline_names_the_rank_and_the_run_still_fails(ranks, library, cause):
    run = silent(*ranks, library=library)
    assert first_line(run) == f"HANG: no traffic for 13.0 s; {cause}."
    assert (verdict_of(run).outcome, verdict_of(run).exit_status) == ("fail", 1)


def test_a_hang_headline_blames_no_rank_without_evidence():
    all_waiting = silent(("blocked", -3), ("blocked", -3))
    partial = silent(("blocked", -3), ("asleep", -3.1))
    partial.watch.is_partial = True
    for run in (all_waiting, partial):
        assert first_line(run).startswith("HANG: no traffic for 13.0 s; ranks are waiting, and")
    assert (verdict_of(all_waiting).outcome, verdict_of(all_waiting).exit_status) == (
        "incomplete",
        3,
    )


def test_a_straggler_headline_gives_the_wait_per_step():
    expected = r"STRAGGLER: Rank 0 waits \d+ ms per step for rank 1 on b\."
    assert re.fullmatch(expected, first_line(stepping([0.1, 0.4], 0.01)))


class FakeScans:
    """Builds the processes and sockets that the agents on hosts a and b would report."""

    def __init__(self):
        self.scans = {name: {"holders": [], "sockets": [], "has_hidepid": False} for name in "ab"}
        self._ports = iter(range(40000, 50000))

    def add(self, name, pid, **fields):
        unset = dict.fromkeys(("rank", "ranks", "job", "store_port", "library", "matches"))
        defaults = {
            "pid": pid,
            "name": "python",
            "parent": 0,
            "has_verbs": False,
            "has_ras": False,
            "is_worker": False,
            "ancestor_matches": False,
            **unset,
        }
        self.scans[name]["holders"].append(defaults | fields)

    def connect(self, on_a, on_b, sent=1000, port=None, peer_address="10.0.0.2"):
        ends = [("10.0.0.1", next(self._ports)), (peer_address, port or next(self._ports))]
        for name, pid, (local, peer) in (("a", on_a, ends), ("b", on_b, ends[::-1])):
            names = ("address", "port", "peer_address", "peer_port")
            entry = dict(zip(names, (*local, *peer), strict=True))
            entry |= {"state": "open", "sent": sent, "received": 0, "retries": 0}
            if pid:
                self.scans[name]["sockets"].append(
                    {"pid": pid, "socket": entry, "routed_by": "eth0"}
                )

    def jobs(self, match=None):
        return find_jobs(hosts(2), self.scans, match)


def test_launchers_stores_and_servers_carry_no_data():
    processes = FakeScans()
    for rank, name in enumerate("ab"):
        processes.add(name, 10, library="torch")
        processes.add(name, 11, parent=10, rank=rank, ranks=2, library="gloo", store_port=29500)
    processes.connect(10, 10)
    processes.connect(11, 11, port=29500)
    processes.connect(11, None, sent=1 << 30, port=6379)
    processes.connect(11, None, sent=1 << 30, port=6379, peer_address="10.0.0.9")
    processes.connect(11, 11, sent=7)
    (job,) = processes.jobs()
    assert ([end.total_bytes for end in job.data_ends], job.is_partial) == ([7, 7], False)
    assert list(job.ranks) == [("a", 11), ("b", 11)]


def test_launchers_that_wait_for_another_host_are_a_job_with_no_data():
    processes = FakeScans()
    for name in "ab":
        processes.add(name, 10, library="torch")
        processes.scans[name]["holders"][0]["name"] = "pt_elastic"
    processes.connect(10, 10)
    assert [(job.data_ends, len(job.control_ends)) for job in processes.jobs()] == [([], 2)]


def test_two_jobs_stay_apart_and_one_process_matches_for_its_whole_job():
    processes = FakeScans()
    for rank, name in enumerate("ab"):
        processes.add(name, 1, rank=rank, matches=name == "a")
        processes.add(name, 2, rank=rank)
        processes.add(name, 3)
    for pid in (1, 2, 3):
        processes.connect(pid, pid, sent=pid)
    assert [list(job.ranks) for job in processes.jobs()] == [[("a", n), ("b", n)] for n in (2, 1)]
    assert [list(job.ranks) for job in processes.jobs("text")] == [[("a", 1), ("b", 1)]]


def test_a_rank_on_a_host_that_was_not_named_makes_the_view_partial():
    processes = FakeScans()
    for rank, name in enumerate("ab"):
        processes.add(name, 1, rank=rank)
    processes.connect(1, 1)
    processes.connect(1, None, peer_address="10.0.0.3")
    assert processes.jobs()[0].is_partial


def test_the_ras_port_is_used_only_on_loopback_and_if_no_other_job_shares_it():
    def listening(inode, address="127.0.0.1"):
        return {"inode": inode, "address": address, "port": ras.PORT, "state": "listening"}

    assert ras.listener([listening(1), listening(2)], ras.PORT, {1, 2}) == "127.0.0.1"
    assert ras.listener([listening(1), listening(2)], ras.PORT, {1}) is None
    assert ras.listener([listening(1, "10.0.0.1")], ras.PORT, {1}) is None
    assert ras.listener([], ras.PORT, {1}) is None


def test_the_sampler_counts_each_byte_once_and_outlives_a_closed_socket():
    needs.linux()
    with socket.create_server(("127.0.0.1", 0)) as server:
        senders = [socket.create_connection(server.getsockname()) for _ in range(40)]
        receivers = [server.accept()[0] for _ in senders]
    inodes = [[os.fstat(sock.fileno()).st_ino for sock in side] for side in (senders, receivers)]
    sampler = _core.Sampler([{"inodes": side} for side in inodes], 0.001)
    senders[0].close()
    for number, sender in enumerate(senders[1:], 1):
        sender.sendall(bytes(number))
    sent, unread, deadline = 0, 0, time.monotonic() + 30
    while (sent < 780 or not unread) and time.monotonic() < deadline:
        time.sleep(0.02)
        _, (sender_side, receiver_side) = sampler.take()
        sent += sum(sample[1] for sample in sender_side["samples"])
        unread += receiver_side["unread_seconds"]
    for sock in (*senders, *receivers):
        sock.close()
    assert (sent, unread > 0) == (780, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"hosts": "a"}, "two or more"), ({"hosts": "a,b", "duration": "2h"}, "at most 1h")],
)
def test_bad_options_are_refused_before_connecting_to_any_host(options, words):
    with pytest.raises(netbench.NetbenchError, match=words):
        netbench.watch(**options)


@pytest.mark.parametrize(("dimension", "is_compared"), [("PP", False), ("TP", True)])
def test_the_stages_of_a_pipeline_are_not_compared(dimension, is_compared):
    run = stepping([0.2, 0.05], 0.01)
    for rank in run.watch.processes:
        rank.name = f"VLLM::Worker_{dimension}{rank.rank}"
    assert said(run) == [("warning", "straggler", "a")] * is_compared


def test_a_process_that_only_inherited_a_rank_number_is_not_a_rank():
    processes = FakeScans()
    for rank, name in enumerate("ab"):
        processes.add(name, 11, rank=rank, ranks=2, library="gloo")
    processes.add("a", 12, parent=11, rank=0, ranks=2, library="gloo")
    processes.connect(12, None, port=9000)
    processes.connect(11, 11)
    assert [list(job.ranks) for job in processes.jobs()] == [[("a", 11), ("b", 11)]]
