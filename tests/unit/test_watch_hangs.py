"""The verdicts that `watch` draws from stacks. The stacks are model-written and model-labelled."""

import random

import pytest

from netbench.checks.stacks import wording
from netbench.checks.stacks.comparison import Position, RankPosition, compare_ranks
from netbench.features.registry import diagnose, verdict_of
from netbench.features.watch.view import unexplained_absence
from netbench.model.index import indexed
from netbench.model.stacks import Child, Frame, Place, RankStacks, StackInterner, Thread
from netbench.model.watch import Lag, RollCall, Sample
from support import outputs
from support.simulated_stacks import HOSTILE, SITE
from support.simulated_watches import NAMES, said, silent


def at(line, *inner, calls=(), function="train"):
    """Returns a stack on that line of the program. `inner` are its "file:function" frames."""
    frames = (Frame(SITE + name.partition(":")[0], name.partition(":")[2], 1, ()) for name in inner)
    return Frame("/w/train.py", function, line, tuple(calls)), *frames


C10D, LOADER = "torch/distributed/distributed_c10d.py", "torch/utils/data/dataloader.py"
ALL_REDUCE, BARRIER = at(10, f"{C10D}:all_reduce"), at(20, f"{C10D}:barrier")
RECV, ITEM = at(30, f"{C10D}:recv"), at(40, calls=["loss.item"])
LOADING, SLEEPING = at(50, f"{LOADER}:_get_data"), at(60, calls=["time.sleep"])
IF_LOSS, COMPILING = at(70), at(80, "torch/_inductor/compile_fx.py:compile_fx")
DEQUEUE = "vllm/distributed/device_communicators/shm_broadcast.py:dequeue"
BUSY_LOOP = "vllm/v1/executor/multiproc_executor.py:worker_busy_loop"
POLLING = [at(1, BUSY_LOOP, DEQUEUE)[1:], at(1, BUSY_LOOP, DEQUEUE, "zmq/sugar/poll.py:poll")[1:]]
EVALUATING = [at(90, "torch/nn/modules/linear.py:forward"), at(91, calls=["correct.item"])]


def job(*ranks, library="gloo", worker=None):
    """Returns a silent job. Each rank is a stack, a list of stacks that alternate, or None."""
    state = "computing" if library == "nccl" else "blocked"
    run, interner = silent(*[(state, -3)] * len(ranks), library=library), StackInterner()

    def thread(stacks):
        stacks = stacks if isinstance(stacks, list) else [stacks]
        places = [Place(interner.add(stack), 100, 100, last=10.0) for stack in stacks]
        return Thread(places=places, samples=100 * len(places), current=places[-1].stack)

    for process, stacks in zip(run.watch.processes, ranks, strict=True):
        rank = RankStacks(host=process.host, pid=process.pid, rank=process.rank)
        rank.main, rank.obstacle = (thread(stacks), None) if stacks else (None, "yama")
        rank.children = [Child(pid=77, main=thread(worker))] if worker else []
        interner.result.ranks.append(rank)
    run.stacks = interner.result
    return run


STUCK, MISMATCH = ("error", "rank-divergence"), ("error", "collective-mismatch")
PAUSED = "warning", "straggler"


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([ITEM, LOADING], (*STUCK, "b")),
        # The synchronisation is implicit, as in `if loss > 0`.
        ([IF_LOSS, LOADING], (*STUCK, "b")),
        ([IF_LOSS, BARRIER, IF_LOSS], (*MISMATCH, "b")),
        ([BARRIER, ITEM, ITEM], (*MISMATCH, "a")),
        ([ITEM, ITEM, IF_LOSS], (*STUCK, "c")),
        # A rank that evaluates may be at a synchronisation in its last sample.
        ([EVALUATING, BARRIER], (*PAUSED, "a")),
        ([ITEM, COMPILING], (*PAUSED, "b")),
        # Rank 0 alone logs the loss, so it stands elsewhere while it waits for the same collective.
        ([at(41, calls=["loss.item"]), ITEM, ITEM], ("warning", "stall", None)),
        ([ITEM, ITEM], ("warning", "stall", None)),
        ([IF_LOSS, IF_LOSS], None),
        ([POLLING, POLLING], None),
        ([POLLING, RECV], None),
        ([at(2, calls=["input"]), ITEM], None),
        ([POLLING, ITEM], (*STUCK, "a")),
    ],
)
def test_under_nccl_a_rank_waits_at_its_next_synchronisation(ranks, expected):
    assert said(job(*ranks, library="nccl")) == ([expected] if expected else [])


def test_ranks_that_wait_for_their_gpus_for_minutes_are_hung_unless_nccl_explains_it():
    run = job(ITEM, ITEM, library="nccl")
    for connection in run.watch.connections:
        connection.last_sent = -120
    assert said(run) == [("error", "stall", None)]
    run.watch.lags = [Lag(1, "b", 5, 6)]
    assert said(run) == [(*STUCK, "b")]


def test_with_every_rank_in_one_collective_the_transport_decides():
    run = job(ALL_REDUCE, ALL_REDUCE)
    assert said(run) == [(*MISMATCH, None)]
    run.watch.connections[0].queued = 4096
    (finding,) = diagnose(run)
    assert (finding.code, finding.certainty, "verify" in finding.fix) == (
        "stall",
        "suspected",
        True,
    )


def test_a_proved_network_fault_outranks_the_stacks():
    run = job(ALL_REDUCE, SLEEPING)
    run.watch.connections[0].retries = 5
    run.findings = diagnose(run)
    assert (said(run), verdict_of(run).table) == ([("error", "stall", None)], ())


def test_a_rank_whose_stack_was_not_read_is_not_taken_to_wait_with_the_rest():
    assert said(job(ALL_REDUCE, ALL_REDUCE, None)) == [("warning", "rank-divergence", None)]
    assert said(job(ALL_REDUCE, SLEEPING, None)) == [(*STUCK, "b")]


def test_a_loader_is_stuck_only_if_its_worker_does_not_move():
    fetch = at(1, "torch/utils/data/_utils/fetch.py:fetch")[1:]
    read, decode = fetch + at(5, function="read"), fetch + at(9, function="decode")
    assert said(job(ALL_REDUCE, LOADING, worker=read)) == [(*STUCK, "b")]
    assert said(job(ALL_REDUCE, LOADING, worker=[read, decode])) == [(*PAUSED, "b")]


def test_a_sleeping_rank_is_not_said_to_wait_for_an_unrelated_child():
    (finding,) = diagnose(job(ALL_REDUCE, SLEEPING, worker=at(5, function="upload_metrics")))
    assert ("train.py:60" in finding.evidence, "worker" in finding.evidence) == (True, False)


def test_a_wait_no_longer_than_a_few_earlier_steps_is_not_yet_a_hang():
    run = job(ALL_REDUCE, SLEEPING)
    for flow in run.watch.lanes:
        flow.samples = [Sample(0.5, 1 << 20, 0, 0), Sample(4, 1 << 20, 0, 0)]
    assert said(run) == [(*PAUSED, "b")]


def compare(*stacks):
    return compare_ranks(
        [RankPosition(rank, NAMES[rank % 5], Position.of(s)) for rank, s in enumerate(stacks)]
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_odd_rank_is_found_by_majority_whatever_its_number(seed):
    rng = random.Random(seed)
    count = rng.randint(3, 40)
    odd = rng.choice([0, rng.randrange(count)])
    usual, other = rng.sample([ALL_REDUCE, BARRIER, at(11, f"{C10D}:all_reduce")], 2)
    comparison = compare(*(other if rank == odd else usual for rank in range(count)))
    assert (comparison.kind, [rank.rank for rank in comparison.odd_ranks]) == ("mismatch", [odd])
    assert wording.table(comparison)[0][0] == f"rank {odd}"


def test_the_table_shows_the_caller_in_which_ranks_on_the_same_line_differ():
    first, second = (at(line, function="main") + BARRIER for line in (3, 4))
    comparison = compare(first, first, second, first, first, first)
    assert wording.headline(comparison) == (
        "rank 2 on c called barrier from a different line than the others."
    )
    assert wording.table(comparison) == [
        ("rank 2", "barrier", "train.py:20 in train, called from train.py:4 in main"),
        ("ranks 0, 1, 3-5", "barrier", "train.py:20 in train, called from train.py:3 in main"),
    ]


def test_ranks_are_grouped_whatever_their_paths_and_python_versions():
    def in_step(directory, function):
        return Frame(f"{directory}/train.py", function, 9), Frame(C10D, "barrier", len(directory))

    assert compare(in_step("/a", "step"), in_step("/mnt/b", "Model.step")).kind == "same"


def test_ranks_that_hold_up_a_minority_are_named_and_equal_groups_are_not():
    assert [rank.rank for rank in compare(SLEEPING, BARRIER, SLEEPING).odd_ranks] == [0, 2]
    tied = compare(BARRIER, BARRIER, ALL_REDUCE, ALL_REDUCE)
    assert (tied.kind, tied.odd, len(tied.groups)) == ("no-majority", [], 2)


def test_ranks_in_different_collectives_of_one_line_are_still_a_majority():
    comparison = compare(ALL_REDUCE, BARRIER, at(10, f"{C10D}:broadcast"))
    assert (comparison.kind, [rank.rank for rank in comparison.odd_ranks]) == ("mismatch", [1])
    assert wording.headline(comparison).startswith("rank 1 on b is not in the collective")


def test_the_table_of_a_large_job_is_short_and_keeps_the_place_where_most_ranks_wait():
    stacks = [at(100 + rank) for rank in range(200)] + [ALL_REDUCE] * 312
    ranks = [RankPosition(rank, "a", Position.of(stack)) for rank, stack in enumerate(stacks)]
    *odd, omitted, usual = wording.table(compare_ranks(ranks))
    assert (len(odd), omitted) == (10, ("190 more ranks", "–", "in 190 other places"))
    assert usual == ("ranks 200-511", "all_reduce", "train.py:10 in train")


def test_the_pages_banner_has_the_table_as_text():
    run = job(ALL_REDUCE, at(60, calls=["time.sleep"], function=HOSTILE))
    run.findings = diagnose(run)
    banner = outputs.html(run).partition('id="banner"')[2].partition("<dl>")[0]
    assert "train.py:60 in &lt;img src=x" in banner
    assert len(banner.partition("<pre>")[2].partition("</pre>")[0].splitlines()) == 2


BACKWARD = at(11, "torch/autograd/graph.py:_engine_run_backward")
PDB = *at(3), Frame("/usr/lib/python3.12/pdb.py", "Pdb.interaction", 1, ())
PDB += (Frame("/usr/lib/python3.12/cmd.py", "Cmd.cmdloop", 1, ("input",)),)


@pytest.mark.parametrize(
    ("others", "stack", "words"),
    [(BARRIER, PDB, "in a debugger"), (BACKWARD, at(2, calls=["input"]), "keyboard input")],
)
def test_a_rank_at_a_prompt_is_not_taken_for_an_idle_server(others, stack, words):
    (finding,) = diagnose(job(others, stack))
    assert (finding.severity, finding.host) == ("error", "b")
    assert (words in finding.evidence, "prompt" in finding.fix) == (True, True)


@pytest.mark.parametrize(
    ("called", "where"),
    [
        (["mine/loop.py:fit", "mine/comm.py:sync", f"{C10D}:barrier"], "mine/comm.py:1 in sync"),
        (["pandas/io/parsers.py:read_csv"], "train.py:5 in <module>"),
        (["transformers/trainer.py:train"], "train.py:5 in <module>"),
    ],
)
def test_a_program_that_is_installed_as_a_package_is_the_users_own_code(called, where):
    assert Position.of(at(5, *called, function="<module>")).location.where == where


def test_a_quote_gives_a_pid_that_equals_the_rank():
    assert "(pid 1)" in next(wording.quoted_stack("rank 1 on b", Position.of(BARRIER, 1)))


def test_a_pause_does_not_hide_a_rank_that_has_left():
    leaving = at(99, f"{C10D}:destroy_process_group")
    run = job(leaving, EVALUATING, leaving)
    run.watch.roll_call = RollCall(world_size=4, absent=[3], is_complete=True, has_group=False)
    assert said(run) == [(*PAUSED, "b")]
    assert unexplained_absence(indexed(run)).startswith("Rank 3 of 4 is not running")
