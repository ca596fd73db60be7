"""`estimate` on synthetic sweeps whose times follow a known formula."""

import io
import json
import math
import random
import shlex
from pathlib import Path

import pytest
from rich.console import Console

import netbench
from netbench import store
from netbench.command_options import parse_options
from netbench.errors import UsageError
from netbench.features.estimate.view import report
from netbench.model.run import Ceiling, Point, Run, Seconds, Series
from netbench.report.terminal.render import show
from support import builders
from support.model_configs import LLAMA3

FORMAT_1 = Path(__file__).parents[1] / "formats/1"
MIB, START_UP, PER_BYTE = 1 << 20, 20e-6, 1e-9
DDP = {"params": "7B", "parallel": "ddp"}
FSDP = {"params": "7B", "parallel": "fsdp"}
ALL_PATTERNS = "pingpong,allreduce,allgather,reducescatter"
SPARK_INTERFACES = ["enp1s0f0np0", "enP2p1s0f0np0"]


def time_for(size):
    return START_UP + size * PER_BYTE


def curve(pattern="allreduce", hosts="ab", on=("cx0",), slower=1, last=2048 * MIB, **fields):
    """Returns a series with sizes up to `last`, whose times are `slower` times `time_for`."""
    sizes = [size for size in (8 << step for step in range(29)) if size <= last]
    times = [slower * time_for(size) for size in sizes]
    points = [
        Point(bytes=size, seconds=Seconds(mean=time, p50=time / 2), bits_per_s=8 * size / time)
        for size, time in zip(sizes, times, strict=True)
    ]
    defaults = {"transport": "tcp", "status": "ok", "ranks": max(2, len(hosts)), "points": points}
    interfaces = {host: list(on) for host in hosts if on}
    return Series(pattern=pattern, hosts=list(hosts), interfaces=interfaces, **defaults | fields)


def sweep(*series, **options):
    hosts = dict.fromkeys(host for measured in series for host in measured.hosts)
    return Run(
        kind="sweep",
        started="2026-01-01T00:00:00+00:00",
        options={"hosts": ",".join(hosts), **options},
        hosts=list(map(builders.host, hosts)),
        series=list(series),
    )


FULL_SWEEP = sweep(
    *(curve(pattern, "abcd") for pattern in ("allreduce", "allgather", "reducescatter")),
    *(curve("pingpong", pair) for pair in ("ab", "bc", "cd")),
)


@pytest.fixture
def llama(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA3))
    return tmp_path / "config.json"


def rendered_lines(result):
    out = io.StringIO()
    show(report(result), Console(file=out, width=80))
    return out.getvalue().splitlines()


def text_of(result):
    return " ".join(" ".join(rendered_lines(result)).split())


LAYER, EMBEDDINGS = 2 * 218_112_000, 2 * 2 * 128256 * 4096


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"parallel": "ddp"}, [("allreduce", 612, 25 * MIB), ("allreduce", 1, 17_301_504)]),
        (
            {"parallel": "fsdp", "micro_batches": 2},
            [
                ("allgather", 128, LAYER),
                ("reducescatter", 64, LAYER),
                ("allgather", 2, EMBEDDINGS),
                ("reducescatter", 2, EMBEDDINGS),
            ],
        ),
        ({"parallel": "tp"}, [("allreduce", 65, 8192), ("allgather", 1, 2 * 128256)]),
        ({"parallel": "tp", "tokens": 1024, "dtype": "float32"}, [("allreduce", 130, 16 * MIB)]),
        ({"parallel": "pp"}, [("pingpong", 6, 8192), ("pingpong", 1, 8)]),
        ({"parallel": "pp", "tokens": 1024, "micro_batches": 8}, [("pingpong", 20, MIB)]),
    ],
)
def test_the_operations_of_each_parallelism_scheme(llama, options, expected):
    result = netbench.estimate(FULL_SWEEP, model=llama, **options)
    (estimate,) = result.estimates
    assert [(calls.pattern, calls.count, calls.bytes) for calls in estimate.calls] == expected
    assert estimate.seconds == pytest.approx(
        sum(count * time_for(size) for _, count, size in expected)
    )
    assert (estimate.ranks, estimate.share, estimate.extrapolated, result.sweep) == (
        4,
        None,
        False,
        None,
    )


def test_a_pipeline_keeps_tied_embeddings_equal(llama):
    llama.write_text(json.dumps(LLAMA3 | {"tie_word_embeddings": True}))
    (estimate,) = netbench.estimate(FULL_SWEEP, model=llama, parallel="pp", tokens=8).estimates
    assert (estimate.calls[-1].count, estimate.calls[-1].bytes) == (1, EMBEDDINGS // 2)


def test_any_model_size_is_fully_counted_and_fits_the_screen():
    rng = random.Random(1)
    run = sweep(
        *(curve(series.pattern, on=SPARK_INTERFACES, job=True) for series in FULL_SWEEP.series[:4])
    )
    for _ in range(10):
        params = round(10 ** rng.uniform(3, 12))
        for parallel in ("fsdp", "tp", "pp", "ddp"):
            result = netbench.estimate(run, params=params, parallel=parallel, step="0.8s")
            lines = rendered_lines(result)
            assert max(map(len, lines)) <= 80
            assert lines[0].startswith("ESTIMATE: tcp takes")
        assert sum(calls.count * calls.bytes for calls in result.estimates[0].calls) == 4 * params


@pytest.mark.parametrize(("params", "layers", "hidden"), [("7B", 32, 4096), (405e9, 126, 16384)])
def test_a_parameter_count_alone_gives_a_likely_shape(params, layers, hidden):
    result = netbench.estimate(FULL_SWEEP, params=params, parallel="tp")
    model = result.job.model
    assert (model.layers, model.hidden) == pytest.approx((layers, hidden), rel=0.05)
    assert "guessed" in rendered_lines(result)[1]
    assert result.estimates[0].tokens_per_s == 1 / result.estimates[0].seconds


def test_overhead_as_a_share_of_the_step():
    seconds = netbench.estimate(FULL_SWEEP, **DDP).estimates[0].seconds
    for step, shares in ((4 * seconds, (0.25, 0)), (seconds / 3, (3, 2))):
        (estimate,) = netbench.estimate(FULL_SWEEP, step=step, **DDP).estimates
        assert (estimate.share, estimate.overlapped_share) == pytest.approx(shares)


def test_the_first_estimate_is_the_fastest_pytorch_library():
    run = sweep(
        curve(transport="shm", hosts="a", on=(), slower=0.1),
        curve(transport="rdma"),
        curve(transport="nccl", on=["eth0"], slower=9),
        curve(transport="nccl", slower=2),
    )
    order = [
        (estimate.transport, *estimate.interfaces["a"])
        for estimate in netbench.estimate(run, **DDP).estimates
    ]
    assert order == [("nccl", "cx0"), ("nccl", "eth0"), ("rdma", "cx0")]
    (chosen,) = netbench.estimate(run, iface="eth0", **DDP).estimates
    assert chosen.interfaces["a"] == ["eth0"]


def test_a_pipeline_is_timed_by_its_slowest_pair():
    run = sweep(curve("pingpong", "ab"), curve("pingpong", "bc", slower=3))
    (estimate,) = netbench.estimate(run, params="7B", parallel="pp").estimates
    assert estimate.seconds == pytest.approx(
        3 * (4 * time_for(estimate.calls[0].bytes) + time_for(8))
    )
    run.series[1].status = "failed"
    assert netbench.estimate(run, params="7B", parallel="pp").estimates == []


def test_failed_and_skipped_series_are_not_used():
    failed = curve(status="failed", reason="wrong data")
    skipped = curve(transport="nccl", status="skipped", reason="no GPU")
    result = netbench.estimate(sweep(failed, skipped, curve(transport="shm", hosts="a")), **DDP)
    assert result.estimates == []
    assert result.notes == [
        "tcp a ↔ b cx0: allreduce failed: wrong data",
        "nccl was skipped: no GPU",
    ]


def test_sizes_beyond_those_measured_are_extrapolated():
    result = netbench.estimate(sweep(curve(last=MIB)), **DDP)
    assert result.estimates[0].seconds == pytest.approx(28e9 * time_for(MIB) / MIB)
    assert result.estimates[0].extrapolated
    assert "* Extrapolated beyond what was measured." in rendered_lines(result)
    assert result.sweep == f"netbench sweep --hosts a,b --transport tcp --pattern {ALL_PATTERNS}"


def test_a_rate_limiter_burst_is_capped_at_the_ceiling(llama):
    series = curve(ceiling=Ceiling(8 / PER_BYTE, "wire"))
    (point,) = (point for point in series.points if point.bytes == 8192)
    point.seconds.mean, point.bits_per_s = 1e-6, 8 * 8192 / 1e-6
    (estimate,) = netbench.estimate(sweep(series), model=llama, parallel="tp").estimates
    assert estimate.calls[0].seconds == pytest.approx(65 * 8192 * PER_BYTE)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp", "tp", "pp"])
def test_a_plain_sweep_serves_every_kind_of_parallelism(llama, parallel):
    assert netbench.estimate(FORMAT_1 / "sweep.json", model=llama, parallel=parallel).estimates


def test_collectives_that_were_not_measured_follow_from_the_ring_algorithm(llama):
    result = netbench.estimate(sweep(curve()), model=llama, parallel="fsdp")
    for calls in result.estimates[0].calls:
        assert calls.seconds == pytest.approx(calls.count * time_for(calls.bytes) / 2)
        assert calls.extrapolated
    assert result.sweep.endswith(ALL_PATTERNS)
    halves = sweep(curve("allgather", slower=0.5), curve("reducescatter", slower=0.5))
    (whole,), (derived,) = (netbench.estimate(run, **DDP) for run in (sweep(curve()), halves))
    assert (derived.seconds, derived.extrapolated) == (pytest.approx(whole.seconds), True)


def test_the_reducescatter_of_gloo_costs_a_whole_allreduce():
    (estimate,) = netbench.estimate(sweep(curve(transport="torch-gloo")), **FSDP)
    gradients = estimate.calls[1]
    assert gradients.seconds == pytest.approx(gradients.count * time_for(gradients.bytes))


def test_a_failed_collective_is_not_replaced_by_another():
    run = sweep(curve(), curve("allgather", status="failed", reason="wrong data"))
    assert not netbench.estimate(run, **FSDP).estimates
    assert netbench.estimate(run, **DDP).estimates


def test_a_narrow_sweep_does_not_hide_the_one_before(tmp_path):
    def add(day, *series):
        run = sweep(*series)
        run.started = f"2026-01-0{day}T00:00:00+00:00"
        (tmp_path / f"{day}.json").write_bytes(store.encode(run))
        return netbench.estimate(results=tmp_path, **DDP)

    add(1, curve())
    result = add(2, curve("stream"))
    assert (result.run[:10], "an earlier one" in result.notes[0]) == ("2026-01-01", True)
    assert not add(3, curve("stream", "cd")).estimates
    assert not add(4, curve("stream", status="failed")).estimates
    assert not add(5, curve("stream")).estimates


def test_the_headline_has_the_compute_time(llama):
    result = netbench.estimate(FULL_SWEEP, model=llama, parallel="tp", step="150ms")
    assert text_of(result).startswith(
        "ESTIMATE: tcp takes 152 ms per token: 150 ms of compute and 2.11 ms of network, so 6.57 "
        "tokens/s."
    )
    (estimate,) = result.estimates
    assert estimate.total_seconds == pytest.approx(0.15 + estimate.seconds)
    assert estimate.total_tokens_per_s == pytest.approx(1 / estimate.total_seconds)
    (step,) = netbench.estimate(FULL_SWEEP, step=1, tokens=1000, **DDP)
    assert step.total_tokens_per_s == pytest.approx(1000 / (1 + step.seconds))


def test_an_uncertain_count_is_in_the_headline_until_it_is_corrected(llama):
    llama.write_text(json.dumps(LLAMA3 | {"num_memory_layers": 4}))
    text = text_of(netbench.estimate(FULL_SWEEP, model=llama, parallel="ddp"))
    assert "per step. The parameter count is uncertain. llama: about 8.03B" in text
    corrected = netbench.estimate(FULL_SWEEP, model=llama, params="90B", parallel="tp")
    assert "uncertain" not in text_of(corrected)
    assert (corrected.job.model.params, corrected[0].calls[0].count) == (90e9, 65)
    with pytest.raises(UsageError, match=r"less than the 1\.05B of the model's embeddings"):
        netbench.estimate(FULL_SWEEP, model=llama, params="20M", parallel="fsdp")


def on_link(gigabits, pattern="allreduce", hosts="ab", host_gigabits=math.inf, **fields):
    """Returns a series on a link that carries 94% of its line rate, unless the hosts are slower."""
    ceiling = Ceiling(0.94e9 * gigabits, "wire", gigabits * 1e9)
    series = curve(pattern, hosts, ceiling=ceiling, **fields)
    bus_factor = 2 * (len(hosts) - 1) / len(hosts)
    rate = min(0.98 * ceiling.bits_per_s, host_gigabits * 1e9)
    for point in series.points:
        point.seconds.mean = point.seconds.p50 = START_UP + 8 * point.bytes * bus_factor / rate
        point.bits_per_s = 8 * point.bytes / point.seconds.mean
        point.bus_bits_per_s = bus_factor * point.bits_per_s
    return series


@pytest.mark.parametrize("parallel", ["ddp", "fsdp", "tp", "pp"])
@pytest.mark.parametrize("gigabits", [0.1, 1, 10])
def test_a_modelled_link_matches_a_sweep_of_that_link(llama, parallel, gigabits):
    def estimate(speed, **options):
        run = sweep(on_link(speed, hosts="abcd"), on_link(speed, "pingpong"))
        return netbench.estimate(run, model=llama, parallel=parallel, **options)

    (measured, modelled), (real,) = estimate(1, expect=gigabits * 1e9), estimate(gigabits)
    assert (modelled.seconds, modelled.max_seconds) == pytest.approx([real.seconds] * 2, rel=0.03)
    assert (measured.modelled, modelled.modelled) == (False, True)
    assert modelled.speedup == pytest.approx(measured.seconds / modelled.seconds)


@pytest.mark.parametrize(("transport", "host_gigabits"), [("tcp", 12), ("tcp", 40), ("rdma", 110)])
def test_the_range_covers_hosts_that_become_the_limit(transport, host_gigabits):
    slow, fast = (
        sweep(on_link(speed, host_gigabits=host_gigabits, transport=transport))
        for speed in (10, 200)
    )
    _, modelled = netbench.estimate(slow, expect="200G", **DDP)
    assert modelled.seconds < netbench.estimate(fast, **DDP)[0].seconds < modelled.max_seconds
    assert modelled.host_bits_per_s == {"tcp": 10e9, "rdma": 100e9}[transport]


def test_a_link_that_is_not_full_promises_no_gain():
    result = netbench.estimate(sweep(on_link(100, host_gigabits=20)), expect="200G", **DDP)
    assert (result[1].min_speedup, result[1].speedup) == pytest.approx((1, 1.12), abs=0.01)
    assert result[1].host_bits_per_s == pytest.approx(20e9, rel=0.01)
    assert "reached only 21% of this link's ceiling" in result.notes[0]


def test_without_small_messages_the_range_allows_for_unknown_latency(llama):
    series = on_link(1)
    series.points = [point for point in series.points if point.bytes >= 8192]
    _, modelled = netbench.estimate(sweep(series), model=llama, parallel="tp", expect="10G")
    (real,) = netbench.estimate(sweep(on_link(10)), model=llama, parallel="tp")
    assert modelled.seconds < real.seconds <= 1.01 * modelled.max_seconds


def test_the_report_ends_with_the_answer():
    result = netbench.estimate(sweep(on_link(1)), expect=["10G", "200G"], step=8, **DDP)
    assert result.answer == (
        "10G would make a step 7.8 times as fast, and 200G 8.3 to 27 times. With full overlap: "
        "10G 10 times as fast, and 200G 11 to 30 times."
    )
    assert text_of(result).endswith(result.answer)
    assert "Modelled, not measured, from tcp on cx0 at 1 Gb/s:" in rendered_lines(result)


def test_a_job_that_computes_gains_nothing():
    job = {"params": "7B", "parallel": "pp", "step": 1, "expect": "10G,200G"}
    answer = netbench.estimate(sweep(on_link(1, "pingpong")), **job).answer
    assert answer == "10G or 200G would make a token no faster."


def test_no_speed_is_modelled_from_a_link_of_unknown_speed():
    result = netbench.estimate(FULL_SWEEP, expect="10G", **DDP)
    assert (len(result), result.answer) == (1, None)
    assert "no known line rate" in result.notes[0]


def test_the_answer_names_a_slower_link_and_an_equal_one_in_words():
    ceiling = Ceiling(8e9, "wire", 8e9)
    result = netbench.estimate(sweep(curve(ceiling=ceiling)), **DDP, expect="2G,8G,10G")
    assert result.answer.startswith(
        "2G would make a step's communication 4 times as slow, 8G no faster, and 10G 1.25 times as "
        "fast."
    )


@pytest.mark.parametrize("params", [None, "8B"])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"is_encoder_decoder": True}, "an encoder and a decoder"),
        ({"tie_word_embeddings": None}, "does not give tie_word_embeddings"),
        ({"vocab_size": None}, "does not give vocab_size"),
    ],
)
def test_a_guessed_shape_is_reported_where_it_enters_the_times(llama, params, changes, reason):
    def text():
        job = {"model": llama, "params": params, "parallel": "pp", "tokens": 64}
        return " ".join(" ".join(rendered_lines(netbench.estimate(FULL_SWEEP, **job))).split())

    assert "uncertain" not in text()
    llama.write_text(json.dumps(LLAMA3 | changes))
    assert "The shape is uncertain" in text()
    assert reason in text()
    assert "does not enter" not in text()


def test_the_headline_names_the_missing_results():
    lines = rendered_lines(netbench.estimate(sweep(curve("reducescatter")), **FSDP))
    assert lines[0] == "NO ESTIMATE: The run of 2026-01-01 00:00:00 has no allgather results."
    apart = sweep(curve("allgather"), curve("reducescatter", on=["eth0"]))
    text = text_of(netbench.estimate(apart, **FSDP))
    assert "has no link with complete allgather and reducescatter results." in text
    assert "tcp a ↔ b eth0 has no allgather results." in text


def test_the_suggested_sweep_keeps_the_host_and_launcher_options():
    options = {"launcher": "docker exec -i {host}", "iface": "cx*", "ranks": "2"}
    series = curve("stream", transport="udp"), curve(transport="nccl", cuda_graph=True)
    result = netbench.estimate(sweep(*series, sizes="8", **options), params="7B", parallel="fsdp")
    *words, graph = shlex.split(result.sweep)[2:]
    flags = {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}
    wanted = {"hosts": "a,b", "transport": "nccl", "pattern": ALL_PATTERNS}
    assert (flags, graph) == (options | wanted, "--cuda-graph")
    assert parse_options(flags | {"cuda_graph": True}).ranks == 2


def test_stored_runs_of_each_kind():
    swept = netbench.estimate(FORMAT_1 / "sweep.json", **DDP).estimates
    assert [estimate.interfaces["a"] for estimate in swept] == [["qsfp0"], ["mgmt0"]]
    (imported,) = netbench.estimate(FORMAT_1 / "import.json", **DDP).estimates
    assert (imported.transport, imported.ranks) == ("nccl", 4)
    for kind in ("verify", "doctor"):
        with pytest.raises(UsageError, match=rf"a {kind} run.*\n    netbench sweep --hosts a,b"):
            netbench.estimate(FORMAT_1 / f"{kind}.json", **DDP)


def test_the_latest_sweep_is_the_default(tmp_path):
    with pytest.raises(UsageError, match="There is no sweep"):
        netbench.estimate(results=tmp_path, **DDP)
    for day, kind in enumerate(("sweep", "sweep", "import", "verify"), 1):
        run = sweep(curve())
        run.kind, run.started = kind, f"2026-01-0{day}T00:00:00+00:00"
        (tmp_path / f"{9 - day}.json").write_bytes(store.encode(run))
    assert netbench.estimate(results=tmp_path, **DDP).run.startswith("2026-01-02")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"parallel": "ddp"}, 'params="7B" and model='),
        (DDP | {"expect": "10"}, "Did you mean '10G'"),
        ({"params": "7B"}, 'parallel="ddp'),
        (DDP | {"params": "7"}, "Did you mean '7B'"),
        (DDP | {"params": "8x7B"}, "not a count"),
        (DDP | {"step": 0}, "outside the limits"),
        (DDP | {"parallel": "pp", "micro_batches": 4}, "as many `tokens`"),
        ({"model": "Qwen/Qwen3-0.6B", "parallel": "tp"}, "hf download Qwen/Qwen3-0.6B config.json"),
        ({"model": "absent.json", "parallel": "tp"}, "Cannot read the model's config"),
    ],
)
def test_bad_options_are_explained(options, words):
    with pytest.raises(UsageError, match=words):
        netbench.estimate(FULL_SWEEP, **options)
