"""Recorded runs of `watch`, on real jobs that hang, pause or wait for work."""

import re

import msgspec
import pytest

import netbench
from netbench.features.registry import diagnose, verdict_of
from support import outputs
from support.findings import assert_only
from support.jobs import FOLDER
from support.recorded import recording
from support.running_jobs import LINK, gloo, mlx, open_mpi, watch
from support.scenes import QSFP
from support.training_jobs import train


def watch_fault(make_lab, start, flags, hosts=2, **options):
    lab = make_lab(QSFP if start is mlx else LINK, hosts=hosts)
    if start is not train:
        options["program"] = FOLDER / "hanging.py"
    start(lab, flags, **options)
    return watch(lab, seconds=4)


def rows(outcome):
    """Returns the table under the headline, without its line numbers and pids."""
    table = verdict_of(as_run(outcome)).table
    return [" | ".join(re.sub(r":\d+| \d+(?=\))", "", cell) for cell in row) for row in table]


def as_run(outcome):
    return msgspec.json.decode(outcome.stdout, type=netbench.Run)


@recording
def one_of_two_workers_spins(make_lab):
    return watch_fault(make_lab, train, "--fault spinning-loader --rank 0 --workers 2")


def test_the_worker_that_spins_is_named_with_its_own_pid(one_of_two_workers_spins):
    outcome = one_of_two_workers_spins
    finding = assert_only(outcome, "rank-divergence", "a", 1)
    assert outcome.stderr.startswith(
        "HANG: rank 0 on a is not in the collective that the others wait in.\n  rank 0 "
    )
    assert rows(outcome) == [
        "rank 0 | DataLoader | train.py in decode_sample (worker pid)",
        "rank 1 | backward | train.py in <module>",
    ]
    (rank,) = (rank for rank in outcome.run["stacks"]["ranks"] if rank["rank"] == 0)
    pid = int(re.search(r"worker pid (\d+)", outcome.stderr)[1])
    assert pid in [child["pid"] for child in rank["children"]]
    assert (finding["quotes"][-1].endswith("in decode_sample"), "dataset" in finding["fix"]) == (
        True,
        True,
    )
    assert "\nrank 0   DataLoader   train.py" in outputs.markdown_text([as_run(outcome)])


@recording
def loader_without_workers_is_stuck(make_lab):
    return watch_fault(make_lab, train, "--fault stuck-loader --workers 0")


@recording
def rank_0_enters_a_barrier_late(make_lab):
    return watch_fault(make_lab, gloo, "late_barrier --rank 0", hosts=3)


@recording
def one_of_two_enters_a_barrier_late(make_lab):
    return watch_fault(make_lab, gloo, "late_barrier")


@recording
def one_of_four_takes_a_lock_twice(make_lab):
    return watch_fault(make_lab, open_mpi, "lock_twice --rank 2", per_host=2)


@recording
def mpi_receive_has_no_send(make_lab):
    return watch_fault(make_lab, open_mpi, "receive_unsent", hosts=3)


@recording
def all_mpi_ranks_receive(make_lab):
    return watch_fault(make_lab, open_mpi, "all_receive")


@recording
def mpi_ranks_pass_different_roots(make_lab):
    return watch_fault(make_lab, open_mpi, "different_roots")


@recording
def mpi_rank_leaves_early(make_lab):
    return watch_fault(make_lab, open_mpi, "leave_early")


@recording
def mlx_rank_spins(make_lab):
    return watch_fault(make_lab, mlx, "spin")


ELSEWHERE = "is not in the collective that the others wait in."
HANGS = {
    "loader_without_workers_is_stuck": (
        ("rank-divergence", "b", f"rank 1 on b {ELSEWHERE}", "dataset"),
        [
            "rank 1 | DataLoader | train.py in read_shard",
            "rank 0 | backward | train.py in <module>",
        ],
    ),
    "rank_0_enters_a_barrier_late": (
        (
            "collective-mismatch",
            "a",
            "rank 0 on a is in barrier, while the others wait in all_reduce.",
            "same order",
        ),
        [
            "rank 0 | barrier | hanging.py in barrier",
            "ranks 1, 2 | all_reduce | hanging.py in allreduce",
        ],
    ),
    "one_of_two_enters_a_barrier_late": (
        ("collective-mismatch", None, "the ranks are in different collectives.", "same order"),
        [
            "rank 0 | all_reduce | hanging.py in allreduce",
            "rank 1 | barrier | hanging.py in barrier",
        ],
    ),
    "one_of_four_takes_a_lock_twice": (
        ("rank-divergence", "b", f"rank 2 on b {ELSEWHERE}", "lock"),
        [
            "rank 2 | blocked | hanging.py in lock_twice",
            "ranks 0, 1, 3 | Allreduce | hanging.py in allreduce",
        ],
    ),
    "mpi_receive_has_no_send": (
        ("rank-divergence", "b", f"rank 1 on b {ELSEWHERE}", "needs a send"),
        [
            "rank 1 | Recv | hanging.py in receive",
            "ranks 0, 2 | Allreduce | hanging.py in allreduce",
        ],
    ),
    "all_mpi_ranks_receive": (
        ("rank-divergence", None, "all the ranks wait in the same Recv.", "needs a send"),
        ["ranks 0, 1 | Recv | hanging.py in receive"],
    ),
    "mpi_ranks_pass_different_roots": (
        ("collective-mismatch", None, "all the ranks wait in the same Bcast.", "root"),
        ["ranks 0, 1 | Bcast | hanging.py in broadcast"],
    ),
    "mpi_rank_leaves_early": (
        ("rank-divergence", "b", f"rank 1 on b {ELSEWHERE}", "MPI_Finalize"),
        ["rank 1 | – | outside Python code", "rank 0 | Allreduce | hanging.py in allreduce"],
    ),
    "mlx_rank_spins": (
        ("rank-divergence", "b", f"rank 1 on b {ELSEWHERE}", "loop that never ends"),
        ["rank 1 | computing | hanging.py in spin", "rank 0 | mx.eval | hanging.py in allreduce"],
    ),
}


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_shows_where_each_rank_is(request, name):
    (code, host, headline, advice), table = HANGS[name]
    outcome = request.getfixturevalue(name)
    assert advice in assert_only(outcome, code, host, 1)["fix"]
    assert (str(verdict_of(as_run(outcome))), rows(outcome)) == (f"HANG: {headline}", table)


def without_stacks(outcome):
    run = as_run(outcome)
    run.stacks = None
    run.findings = diagnose(run)
    return run


@pytest.mark.parametrize("name", [*HANGS, "one_of_two_workers_spins"])
def test_without_stacks_a_hang_blames_no_innocent_host_and_does_not_exit_with_0(request, name):
    outcome = request.getfixturevalue(name)
    run = without_stacks(outcome)
    (finding,) = run.findings
    ((_, culprit),) = outcome.alarms()
    assert (finding.code, verdict_of(run).exit_status != 0) == ("rank-divergence", True)
    assert finding.host in (culprit, None)
    assert finding.host or len(finding.commands) == len(run.watch.processes)


@recording
def first_stage_of_a_pipeline_works(make_lab):
    return watch_fault(make_lab, open_mpi, "pipeline --rank 0", hosts=3)


@recording
def rank_0_saves_a_checkpoint(make_lab):
    return watch_fault(make_lab, open_mpi, "save_checkpoint --rank 0")


@pytest.mark.parametrize("name", ["first_stage_of_a_pipeline_works", "rank_0_saves_a_checkpoint"])
def test_a_rank_that_may_still_finish_is_no_error(request, name):
    outcome = request.getfixturevalue(name)
    assert "--duration 2m" in assert_only(outcome, "straggler", "a", 0)["fix"]
    assert outcome.stderr.startswith("WAITING: the other ranks are waiting for rank 0 on a")


def test_a_checkpoint_that_has_not_moved_for_minutes_is_a_hang(rank_0_saves_a_checkpoint):
    run = as_run(rank_0_saves_a_checkpoint)
    for connection in run.watch.connections:
        connection.last_sent -= 400
    (finding,) = diagnose(run)
    assert (finding.severity, finding.host, "disk" in finding.fix) == ("error", "a", True)


@recording
def server_waits_for_a_request(make_lab):
    return watch_fault(make_lab, open_mpi, "serve --rank 0")


@recording
def gloo_ranks_wait_for_work(make_lab):
    return watch_fault(make_lab, gloo, "wait_for_work")


@recording
def mlx_ranks_compute_in_eval(make_lab):
    return watch_fault(make_lab, mlx, "long_eval")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("server_waits_for_a_request", "idle server"),
        ("gloo_ranks_wait_for_work", "no rank is waiting for another"),
        ("mlx_ranks_compute_in_eval", "long step"),
    ],
)
def test_a_job_that_is_idle_or_in_a_long_step_is_not_hung(request, name, words):
    outcome = request.getfixturevalue(name)
    assert (outcome.run["findings"], outcome.status) == ([], 3)
    assert (words in outcome.text, "hanging.py" in outcome.text) == (True, True)
