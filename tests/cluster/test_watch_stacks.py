"""The stacks that `watch` records of real jobs."""

import sys
from pathlib import Path

import pytest

from support import cli, containers
from support.findings import assert_only
from support.jobs import FOLDER
from support.running_jobs import LINK, gloo, mlx, open_mpi, pretend_nccl, watch
from support.scenes import QSFP, named
from support.training_jobs import final_locations, profile_of, train

USR = Path("/usr")


@pytest.mark.parallel
def test_the_worker_of_a_stuck_loader_is_named(make_lab):
    lab = make_lab(LINK, user="ordinary")
    train(lab, "--fault stuck-loader")
    outcome = watch(lab, seconds=6)
    # On a busy machine the steps can be so slow that the wait does not yet count as a hang.
    (finding,) = (finding for finding in outcome.run["findings"] if finding["host"] == "b")
    assert finding["quotes"][-1].endswith("in read_shard")
    assert "in read_shard (worker pid" in outcome.stderr


def test_an_extra_barrier_is_told_from_the_reduction_of_gradients(make_lab):
    lab = make_lab(LINK, hosts=3)
    train(lab, "--fault extra-barrier")
    finding = assert_only(watch(lab, seconds=4), "collective-mismatch", "b", 1)
    assert "in save_checkpoint" in finding["evidence"]


def test_a_checkpoint_that_ends_during_the_watch_is_no_error(make_lab):
    lab = make_lab(LINK)
    gloo(lab, "save_checkpoint --seconds 7", program=FOLDER / "hanging.py")
    outcome = watch(lab, seconds=10)
    assert (outcome.status, {code for code, _ in outcome.alarms()} <= {"straggler"}) == (0, True)


def test_the_shares_show_who_waits_for_a_slow_loader(make_lab):
    lab = make_lab(LINK)
    train(lab, "--fault slow-loader")
    profile = profile_of(watch(lab, seconds=4))
    for rank, what in zip(profile.stacks.ranks, ("backward", "DataLoader"), strict=True):
        location, share = next(iter(profile.shares(rank.main).items()))
        assert (location.what, share > 0.7, rank.main.samples > 40) == (what, True, True)


@pytest.mark.parallel
def test_an_mpi4py_collective_is_named_although_it_has_no_frame(make_lab):
    lab = make_lab(LINK)
    open_mpi(lab, "--stray 0")
    profile = profile_of(watch(lab, seconds=3))
    assert final_locations(profile) == [("idle", "work"), ("Allreduce", "allreduce")]


def test_an_mlx_rank_waits_where_it_evaluates(make_lab):
    lab = make_lab(QSFP)
    mlx(lab, "--stray 0")
    assert final_locations(profile_of(watch(lab))) == [("idle", "work"), ("all_sum", "allreduce")]


@pytest.mark.parallel
def test_a_sampler_that_crashes_leaves_the_rest_of_the_watch(make_lab):
    lab = make_lab(LINK)
    pretend_nccl(lab, "--send 1024")
    process = cli.start_in(lab, "watch", *named(lab), "--duration", "4s", "-v")
    while "begins: watching" not in (line := process.stderr.readline()):
        assert line

    def samplers():
        # In order: the agent, the inspector, the watcher, the stack sampler and the GPU sampler.
        pids = sorted(cli.agent_processes(lab["b"]))
        return pids if len(pids) >= 5 else None

    lab["b"].sh(f"kill -SEGV {cli.wait_until(samplers)[-2]}")
    run = cli.finish(process).run
    assert (len(run["traffic"]), run["problems"]) == (2, [])
    assert [rank["obstacle"] for rank in run["stacks"]["ranks"]] == [None, "failed"]
    assert any("on b: py-spy failed" in text and "SIGSEGV" in text for text in run["not_checked"])


@pytest.mark.parallel
def test_root_on_the_host_reads_the_stack_and_the_source_of_a_rank_in_a_container(make_lab):
    lab = make_lab(LINK)
    for rank, host in enumerate(lab.hosts):
        containers.install_podman(host, *{FOLDER, Path(sys.prefix), Path(sys.base_prefix)} - {USR})
        containers.start(host)
        # This copy exists only in the container.
        host.sh(f"""
            podman exec job cp {FOLDER}/pretend_nccl.py /tmp/inside.py
            setsid --fork podman exec -e RANK={rank} -e WORLD_SIZE=2 job \\
                {sys.executable} /tmp/inside.py --send 1024 > {host.folder}/job.log 2>&1""")
    logs = [host.folder / "job.log" for host in lab.hosts]
    cli.wait_until(lambda: all("running" in log.read_text() for log in logs), 60)
    profile = profile_of(watch(lab, seconds=3))
    for rank in profile.stacks.ranks:
        frames = [location.frame for location in profile.shares(rank.main)]
        assert ("/tmp/inside.py", ("time.sleep",)) in [(at.file, at.calls) for at in frames]
    assert len(profile.stacks.ranks) == 2
