"""The straggler rule, on simulated training jobs."""

import random

import pytest

from netbench.features.registry import diagnose, verdict_of
from netbench.features.watch import view
from netbench.model.index import indexed
from netbench.model.watch import Sample
from support.simulated_training import Rank, on_gpus, training
from support.simulated_watches import NAMES

with_and_without_stacks = pytest.mark.parametrize("stacks", [True, False])


def straggler(run):
    return next((finding for finding in diagnose(run) if finding.code == "straggler"), None)


def not_checked(run):
    return " ".join(view.not_checked(indexed(run)))


def verdict(run):
    run.findings = diagnose(run)
    return verdict_of(run)


@with_and_without_stacks
@pytest.mark.parametrize("seed", range(60))
def test_identical_ranks_are_never_stragglers(seed, stacks):
    rng = random.Random(seed)
    step = 0.02 * 100 ** rng.random()
    rank = Rank(compute=step * rng.uniform(0.02, 1), load=step * rng.choice([0, 0.5, 1, 1]))
    transfer, jitter = step * rng.choice([0.02, 0.3, 3]), rng.choice([0.001, 0.05, 0.3])
    samples = rng.choice([50, 150, 500])
    run = training([rank] * rng.randint(2, 5), transfer, seed, jitter, samples, stacks)
    assert straggler(run) is None


@with_and_without_stacks
@pytest.mark.parametrize("part", ["load", "compute"])
@pytest.mark.parametrize("seed", range(15))
def test_a_slow_rank_is_named_with_its_cause(seed, part, stacks):
    rng = random.Random(seed)
    step, count = 0.02 * 10 ** rng.random(), rng.randint(2, 5)
    ranks = [Rank(**{"compute": step / 5, "load": step / 5, part: step}) for _ in range(count)]
    late = rng.randrange(count)
    setattr(ranks[late], part, step * rng.uniform(2.5, 6))
    finding = straggler(training(ranks, step * rng.uniform(0, 0.5), seed, stacks=stacks))
    assert (finding.host, finding.certainty) == (NAMES[late], "proved")
    assert ("DataLoader" in finding.fix) == (part == "load")
    if stacks:
        line = "train.py:3 in decode" if part == "load" else "train.py:5 in forward"
        assert line in finding.evidence
        assert finding.quotes[-1].strip() == line


@with_and_without_stacks
def test_a_mild_straggler_is_found_and_priced(stacks):
    run = training([Rank(0.1), Rank(0.13)], 0.004, samples=1000, stacks=stacks)
    milliseconds = float(verdict(run).headline.split("waits ")[1].split()[0])
    assert milliseconds == pytest.approx(30, abs=6)


@with_and_without_stacks
def test_a_slow_loader_costs_only_what_the_other_loaders_have_to_spare(stacks):
    run = training([Rank(0.005, 0.1), Rank(0.005, 0.15)], 0.004, samples=1000, stacks=stacks)
    milliseconds = float(verdict(run).headline.split("waits ")[1].split()[0])
    assert milliseconds == pytest.approx(50, abs=12)


def test_two_slow_ranks_of_three_are_both_named():
    run = training([Rank(0.3), Rank(0.1), Rank(0.3)], 0.01)
    assert straggler(run).host is None
    assert "2 ranks on a, c" in verdict(run).headline


def test_periodic_checkpoints_are_named():
    finding = straggler(training([Rank(0.1, save=1), Rank(0.1)], 0.01))
    assert (finding.host, "async_save" in finding.fix) == ("a", True)


def test_one_checkpoint_is_no_finding_but_is_mentioned():
    run = training([Rank(0.6, save=4), Rank(0.6)], 0.01, seed=1)
    assert (straggler(run), verdict(run).exit_status) == (None, 0)
    assert "saving at train.py:12" in not_checked(run)


def test_a_rank_that_lacks_a_cpu_is_blamed_only_if_the_others_have_theirs():
    starved = Rank(0.2, run_queue_share=0.5)
    assert "CPU affinity" in straggler(training([Rank(0.1), starved], 0.004)).fix
    all_compete = training([Rank(0.12, run_queue_share=0.1), starved], 0.004)
    assert (straggler(all_compete), "competing" in not_checked(all_compete)) == (None, True)


def test_a_loader_whose_work_is_not_seen_gets_neither_a_finding_nor_a_pass():
    run = training([Rank(0.005, 0.1), Rank(0.005, 0.6)], 0.004, stacks=False)
    # Workers that wait for an object store look as if they wait for a request.
    for worker in (rank.states.workers[0] for rank in run.stacks.ranks):
        worker.running, worker.reading = 0, worker.samples
    assert (straggler(run), verdict(run).word) == (None, "NO VERDICT")


def test_ranks_that_all_seem_to_wait_are_not_cleared():
    # With pin_memory or a prefetching thread, a rank waits for its batch on a futex too.
    run = training([Rank(0.005, 0.1), Rank(0.005, 0.6)], 0.004, stacks=False, load="reduce")
    assert "late ranks" in not_checked(run)


@pytest.mark.parametrize("waits_in", ["sync", "compute"])
def test_a_slow_loader_is_suspected_in_an_rdma_job(waits_in):
    ranks = [Rank(0.05, 0.02), Rank(0.05, 0.3)]
    finding = straggler(on_gpus(training(ranks, 0.01, compute=waits_in, reduce=waits_in)))
    assert (finding.host, finding.certainty) == ("b", "suspected")
    assert "train.py:3 in decode" in finding.evidence


def test_a_slow_gpu_is_not_visible_in_stacks_and_the_report_says_so():
    run = on_gpus(training([Rank(0.1), Rank(0.4)], 0.01, compute="sync", reduce="sync"))
    assert (straggler(run), "a slow GPU" in not_checked(run)) == (None, True)


def test_a_slow_gpu_is_found_from_the_sockets_of_an_nccl_job():
    run = training([Rank(0.1), Rank(0.4)], 0.01, compute="sync", reduce="sync")
    for process in run.watch.processes:
        process.library = "nccl"
    assert straggler(run).host == "b"


def test_an_rdma_job_without_stacks_is_not_cleared():
    run = on_gpus(training([Rank(0.1), Rank(0.4)], 0.01, stacks=False))
    assert (straggler(run), "late ranks" in not_checked(run)) == (None, True)


def test_a_rank_that_keeps_computing_after_it_sends_is_not_waiting():
    assert straggler(training([Rank(0.1), Rank(0.4)], 0.01, stacks=False, reduce="compute")) is None


@with_and_without_stacks
def test_a_step_longer_than_the_watch_still_shows_the_rank_that_never_waits(stacks):
    run = training([Rank(0.1), Rank(3)], 0.01, stacks=stacks)
    for flow in run.watch.lanes:
        flow.samples = [Sample(8, 1 << 20, 1 << 20, 0)]
    assert straggler(run).host == "b"


@with_and_without_stacks
@pytest.mark.parametrize("seed", range(10))
def test_extra_work_that_fits_within_the_loaders_time_costs_nothing(seed, stacks):
    run = training([Rank(0.01, 0.1), Rank(0.06, 0.1)], 0.004, seed, stacks=stacks)
    assert straggler(run) is None


def test_a_loader_that_is_measured_just_under_the_limit_gets_no_pass():
    run = training([Rank(0.005, 0.1), Rank(0.005, 0.13)], 0.004, stacks=False)
    workers = (rank.states.workers[0] for rank in run.stacks.ranks)
    for worker, idle in zip(workers, (14, 0), strict=True):
        worker.samples, worker.running, worker.reading = 100, 100 - idle, idle
    assert (straggler(run), verdict(run).word) == (None, "NO VERDICT")
