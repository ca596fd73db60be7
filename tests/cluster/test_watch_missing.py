"""`watch`, on live jobs that lose a rank, and on those that start, finish or are seen in part."""

import json
import time

import pytest

from support import cli, needs
from support.findings import assert_only
from support.jobs import FOLDER
from support.ras_reports import Rank, report
from support.running_jobs import LINK, _start, _wait_until_running, pretend_nccl, watch
from support.scenes import named

PROGRAM = FOLDER / "leaving.py"
MISSING = "rank-divergence"


def start_gloo(lab, flags="", ranks=None, by_torchrun=False):
    size, python, logs = len(lab.hosts), needs.python("torch")[1], []
    for rank in range(ranks or size):
        launch = f"RANK={rank} WORLD_SIZE={size} MASTER_ADDR=a MASTER_PORT=29500 {python}"
        if by_torchrun:
            launch = f"{python} -m torch.distributed.run --nnodes {size} --node-rank {rank}"
            launch += " --master-addr a"
        words = ["env", "GLOO_SOCKET_IFNAME=cx0", *launch.split(), PROGRAM, "gloo", lab["a"].folder]
        logs.append(_start(lab, lab.hosts[rank].name, [*words, *flags.split()], "job.log"))
    if not ranks:
        _wait_until_running(logs, size)


def start_mpi(lab, flags="", launcher_flags=""):
    folder = needs.environment("openmpi5") / "bin"
    words = f"""--allow-run-as-root --host {",".join(host.name for host in lab.hosts)}
        --bind-to none --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include cx0
        {launcher_flags} {folder / "python"} {PROGRAM} mpi {lab["a"].folder} {flags}"""
    _wait_until_running(
        [_start(lab, "a", [folder / "mpirun", *words.split()], "job.log")], len(lab.hosts)
    )


def leave(lab, host="b", launcher_stays=False):
    """Lets the job go on to its end, and waits until the host's rank and its launcher have gone."""
    (lab["a"].folder / "go").touch()

    def is_left(command):
        return str(PROGRAM) in command and not (launcher_stays and "distributed.run" in command)

    cli.wait_until(lambda: not any(map(is_left, lab[host].processes().values())), 60)


def assert_no_verdict(outcome):
    assert (outcome.alarms(), outcome.status) == ([], 3), outcome.stderr


@pytest.mark.parallel
def test_a_gloo_rank_is_missing_once_it_is_killed_and_not_while_its_host_is_unwatched(make_lab):
    lab = make_lab(LINK, hosts=3)
    start_gloo(lab, "--leaver 2")
    partial = cli.in_lab(lab, "watch", "--hosts", "a,b", "--duration", "1s", "--json")
    assert MISSING not in [code for code, _ in partial.alarms()]
    leave(lab, "c")
    outcome = watch(lab)
    assert_only(outcome, MISSING, "c", 1)
    assert "MISSING RANK: rank 2 on c is no longer running." in outcome.text


def test_silent_ranks_on_a_host_that_was_not_named_are_not_called_missing(make_lab):
    lab = make_lab(LINK, hosts=4)
    start_gloo(lab, "--leaver 9")
    (lab["a"].folder / "go").touch()
    for hosts in ("a,b", "b,c"):
        assert_no_verdict(cli.in_lab(lab, "watch", "--hosts", hosts, "--duration", "3s", "--json"))


def test_the_last_rank_of_a_torchrun_job_is_missed_if_it_was_killed(make_lab):
    lab = make_lab(LINK)
    start_gloo(lab, by_torchrun=True)
    leave(lab)
    assert_only(watch(lab), MISSING, "b", 1)


@pytest.mark.parametrize(
    ("flags", "by_torchrun"), [("", True), ("--others save", False), ("--others destroy", False)]
)
def test_a_rank_that_has_finished_is_no_error(make_lab, flags, by_torchrun):
    lab = make_lab(LINK)
    start_gloo(lab, f"--leaves returns {flags}", by_torchrun=by_torchrun)
    leave(lab, launcher_stays=True)
    assert_no_verdict(watch(lab))


def test_a_job_that_waits_for_its_last_rank_to_start_is_no_error(make_lab):
    lab = make_lab(LINK, hosts=3)
    start_gloo(lab, ranks=2)
    cli.wait_until(lambda: ":29500" in lab["b"].sh("ss -tn state established"), 60)
    assert_no_verdict(watch(lab, seconds=6))


def test_an_mpi_rank_is_missing_if_mpirun_lets_the_others_go_on(make_lab):
    lab = make_lab(LINK)
    start_mpi(lab, launcher_flags="--runtime-options recoverable")
    leave(lab)
    assert_only(watch(lab), MISSING, "b", 1)


@pytest.mark.parametrize("others", ["sleep", "wait"])
def test_a_rank_that_is_killed_during_the_watch_is_named(make_lab, others):
    lab = make_lab(LINK, hosts=3)
    start_gloo(lab, f"--others {others}", by_torchrun=True)
    out = lab["a"].folder / "during.json"
    process = cli.start_in(lab, "watch", *named(lab), "--duration", "10s", "--json", "--out", out)
    # The run is first saved as sampling begins.
    cli.wait_until(out.exists, 60)
    time.sleep(1)
    (lab["a"].folder / "go").touch()
    assert_only(cli.finish(process), MISSING, "b", 1)


@pytest.mark.parallel
def test_nccl_is_asked_twice_and_in_json_if_it_can(make_lab):
    lab = make_lab(LINK)
    served = lab["a"].folder / "reports.json"

    def watch_with(version, *second_ranks):
        reports = [report(version, Rank("198.18.1.1", 41), rank) for rank in second_ranks]
        served.write_text(json.dumps(reports))
        return watch(lab)

    pretend_nccl(lab, f"--reports {served}")
    dead = watch_with("2.30.7", Rank("198.18.1.2", 42, state="dead"))
    assert assert_only(dead, MISSING, "b", 1)["certainty"] == "proved"
    advancing = watch_with("2.26.2", Rank("198.18.1.2", 42, 7), Rank("198.18.1.2", 42, 8))
    assert (advancing.run["watch"]["nccl"]["is_advancing"], advancing.alarms()) == (True, [])
