"""The `gpu-throttled` rule, on simulated training jobs and clocks."""

import msgspec
import pytest

from netbench.features.registry import diagnose, verdict_of
from netbench.features.watch.gpu_sampling import of_ranks
from netbench.model.run import Run
from netbench.model.watch import GpuClocks, Process
from support.simulated_training import Rank, on_gpus, training

FULL, HOT, CAPPED = (1980, None), (700, "thermal"), (1400, "power-cap")


def with_clocks(run, *readings, samples=40):
    """Gives each rank a GPU that always has that reading."""
    run.watch.gpus = [
        GpuClocks(
            host=rank.host,
            index=3,
            name="H100",
            pids=[rank.pid],
            power_limit_watts=700,
            samples=[reading] * samples,
        )
        for rank, reading in zip(run.watch.processes, readings, strict=True)
    ]
    return run


def over_tcp(*seconds):
    """Returns an NCCL job whose sockets show which rank is late."""
    run = training(list(map(Rank, seconds)), 0.01, compute="sync", reduce="sync")
    for process in run.watch.processes:
        process.library = "nccl"
    return run


def over_rdma(*seconds):
    return on_gpus(training(list(map(Rank, seconds)), 0.01, compute="sync", reduce="sync"))


def found(run):
    run.findings = diagnose(run)
    return [(f.severity, f.host) for f in run.findings if f.code == "gpu-throttled"]


def test_a_hot_gpu_explains_a_straggler():
    run = with_clocks(over_tcp(0.1, 0.28), FULL, HOT)
    run = msgspec.json.decode(msgspec.json.encode(run), type=Run)
    assert found(run) == [("warning", "b")]
    assert [finding.code for finding in run.findings] == ["gpu-throttled", "straggler"]
    assert "ran at 700 MHz, against 1,980 MHz" in run.findings[0].evidence
    assert "nvidia-smi -i 3" in run.findings[0].fix
    assert verdict_of(run).headline == (
        "The GPU of rank 1 on b has a clock 65% below the others', because of its temperature."
    )


def test_it_is_a_note_where_a_slow_gpu_cannot_show_as_a_straggler():
    run = with_clocks(over_rdma(0.1, 0.28, 0.28, 0.1), FULL, HOT, HOT, FULL)
    assert found(run) == [("note", "b"), ("note", "c")]
    assert verdict_of(run).headline.startswith("2 GPUs on b, c ")


@pytest.mark.parametrize("job", [over_tcp, over_rdma])
@pytest.mark.parametrize(
    "readings",
    [
        pytest.param((CAPPED, (1300, "power-cap")), id="all at their power cap"),
        pytest.param((FULL, (1100, "power-cap")), id="more work reaches the cap"),
        pytest.param((HOT, HOT), id="all hot"),
        pytest.param((FULL, (700, None)), id="no reason"),
        pytest.param((FULL, (1800, "thermal")), id="slightly slower"),
    ],
)
def test_normal_clocks_are_no_finding(job, readings):
    assert found(with_clocks(job(0.1, 0.16), *readings)) == []


def test_a_power_cap_counts_if_it_is_lower_or_gives_a_far_lower_clock():
    assert found(with_clocks(over_tcp(0.1, 0.2), CAPPED, (700, "power-cap"))) == [("warning", "b")]
    run = with_clocks(over_tcp(0.1, 0.2), FULL, (1000, "power-cap"))
    run.watch.gpus[1].power_limit_watts = 300
    assert found(run) == [("warning", "b")]
    assert "300 W, against 700 W" in run.findings[0].evidence


def test_a_gpu_is_not_blamed_for_what_it_does_not_explain():
    assert found(with_clocks(over_tcp(0.28, 0.1), FULL, HOT)) == []
    assert found(with_clocks(over_tcp(0.1, 0.5), FULL, (1500, "thermal"))) == []
    ranks = [Rank(0.05, 0.02), Rank(0.05, 0.15)]
    slow_loader = on_gpus(training(ranks, 0.01, compute="sync", reduce="sync"))
    assert found(with_clocks(slow_loader, FULL, HOT)) == []
    assert [finding.code for finding in slow_loader.findings] == ["straggler"]
    nobody_waits = training([Rank(0.1), Rank(0.1)], 0.01)
    assert found(with_clocks(nobody_waits, FULL, HOT)) == []


def test_other_models_and_few_samples_are_not_compared():
    assert found(with_clocks(over_tcp(0.1, 0.28), FULL, HOT, samples=3)) == []
    run = with_clocks(over_tcp(0.1, 0.28), FULL, HOT)
    run.watch.gpus[1].name = "T4"
    assert found(run) == []


def placed(*processes, library="nccl"):
    """Returns the PIDs that each GPU is given, of the ranks 10 and 11."""
    ranks = [Process(host="a", pid=pid, name="python", library=library) for pid in (10, 11)]
    gpus = [
        {"index": index, "name": "", "power_limit_watts": None, "processes": held, "samples": []}
        for index, held in enumerate(processes)
    ]
    return {gpu.index: gpu.pids for gpu in of_ranks(ranks, gpus)}


def test_a_rank_uses_the_gpu_on_which_it_holds_most_memory():
    assert placed([(10, 900), (11, 5)], [(11, 900)], [(99, 900)]) == {0: [10], 1: [11]}


def test_unknown_pids_leave_only_a_sole_gpu_to_nccl_ranks():
    assert placed([(99, 900)]) == {0: [10, 11]}
    assert placed([(98, 900)], [(99, 900)]) == placed([(99, 900)], library="gloo") == {}
