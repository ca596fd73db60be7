"""Tests real NCCL and PyTorch on a GPU: `make test-gpu`. One GPU and no network are enough.

With one GPU the two ranks share it, and NCCL treats them as two hosts on loopback. That
checks the operations and the data, but says nothing about speed.
"""

import statistics
import subprocess
import sys

import pytest

import netbench
from netbench.model.catalogue import PATTERNS, TRANSPORTS
from netbench.plan.availability import SHARE_GPU_VARIABLE
from support.needs import missing

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(600)]
BRIEF = {"sizes": "96,3M", "time": "10ms"}


@pytest.fixture(scope="module")
def host():
    (local_host,) = netbench.doctor().hosts
    if not local_host.gpus:
        missing("an NVIDIA GPU", "make test-gpu on a machine with one")
    return local_host


@pytest.fixture(autouse=True)
def _shared_gpu(host, monkeypatch):
    monkeypatch.setenv(SHARE_GPU_VARIABLE, "1")


def needs(host, library):
    if library in host.missing:
        missing(f"{library} ({host.missing[library]})", "make test-gpu GPU_PYTHON=one-that-has-it")


def measured(**options):
    run = netbench.sweep(**{**BRIEF, **options})
    assert [(series.status, series.fault) for series in run.series] == [("ok", None)] * len(
        run.series
    )
    assert all(series.device == "cuda" and len(series.points) == 2 for series in run.series)
    return run.series


@pytest.mark.parametrize("transport", ["nccl", "torch-nccl"])
def test_every_pattern_delivers_its_data(host, transport):
    needs(host, transport.partition("-")[0])
    all_series = measured(transport=transport, pattern=list(PATTERNS))
    assert [series.pattern for series in all_series] == list(PATTERNS)
    for series in all_series:
        assert ("caveat" in series.details) == (len(host.gpus) == 1)
        assert series.details["via"] == "NET/Socket" or len(host.gpus) > 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_types_sum_correctly_on_three_ranks(host, dtype):
    needs(host, "nccl")
    all_series = measured(transport="nccl", pattern="allreduce,reducescatter", dtype=dtype, ranks=3)
    assert [(series.ranks, series.dtype) for series in all_series] == [(3, dtype)] * 2


@pytest.mark.parametrize("transport", ["nccl", "torch-nccl"])
def test_in_place(host, transport):
    needs(host, transport.partition("-")[0])
    patterns = [pattern.name for pattern in TRANSPORTS[transport].in_place]
    all_series = measured(transport=transport, pattern=patterns, in_place=True)
    assert [series.pattern for series in all_series if series.in_place] == patterns


def test_every_pattern_as_a_graph(host):
    needs(host, "nccl")
    all_series = measured(transport="nccl", pattern=list(PATTERNS), cuda_graph=True)
    assert [series.pattern for series in all_series if series.cuda_graph] == list(PATTERNS)


@pytest.mark.parametrize("transport", ["nccl", "torch-nccl"])
def test_more_elements_than_an_int_can_count(host, transport):
    """Needs 10 GiB of GPU memory when both ranks share one GPU."""
    needs(host, transport.partition("-")[0])
    large = {"sizes": "1G,5G", "dtype": "bfloat16", "in_place": True}
    (series,) = measured(transport=transport, pattern="allreduce", **large)
    assert series.points[-1].bytes == 5 << 30


def test_gloo_takes_gpu_buffers(host):
    needs(host, "torch")
    assert len(measured(transport="torch-gloo", device="cuda", pattern="allreduce,broadcast")) == 2


def test_mpi_takes_gpu_buffers_or_is_refused(host):
    needs(host, "mpi")
    (series,) = netbench.sweep(transport="mpi", device="cuda", pattern="pingpong", **BRIEF).series
    assert (series.fault and series.fault.kind) == (
        None if host.mpi.cuda_aware else "mpi-not-cuda-aware"
    )


def test_rdma_reaches_gpu_memory_or_says_why_not(host):
    nic = next((nic for nic in host.interfaces if nic.rdma and nic.up), None)
    if not nic:
        pytest.skip("no RDMA device is up")
    flags = {"transport": "rdma", "device": "cuda", "iface": nic.name, "streams": 2}
    all_series = netbench.sweep(pattern="pingpong,stream,read", sizes="8,3M", **flags).series
    assert len(all_series) == 4
    for series in all_series:
        if series.status == "ok":
            assert series.details["GPUDirect"] in ("dma-buf", "peer memory")
        else:
            assert (series.status, "GPU" in series.reason) == ("skipped", True)


def test_ranks_do_not_share_a_gpu_by_default(host, monkeypatch):
    needs(host, "nccl")
    monkeypatch.delenv(SHARE_GPU_VARIABLE)
    (series,) = netbench.sweep(
        transport="nccl", pattern="allreduce", ranks=len(host.gpus) + 1
    ).series
    assert (series.status, "a GPU each" in series.reason) == ("skipped", True)


def test_every_copy_arrives_intact_and_within_its_ceiling(host):
    run = netbench.sweep(transport="cuda", sizes="100,64M")
    assert all(series.points for series in run.series)
    assert not [finding for finding in run.findings if finding.severity == "error"]
    if not (host.virtual or host.gpu_devices[0].integrated or "GH200" in host.gpus[0]):
        with_host = [series for series in run.series if len(series.copy.gpus) == 1]
        assert all(0.3 < s.points[-1].bits_per_s / s.ceiling.bits_per_s < 1.1 for s in with_host)


def test_host_copies_keep_up_with_torchs_pinned_copies(host):
    needs(host, "torch")
    script = """
import time, torch
pinned = torch.empty(256 << 20, dtype=torch.uint8).pin_memory()
device = pinned.cuda()
for to, source in ((device, pinned), (pinned, device)):
    to.copy_(source, non_blocking=True); torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(20):
        to.copy_(source, non_blocking=True)
    torch.cuda.synchronize()
    print(20 * 8 * (256 << 20) / (time.perf_counter() - start))
"""
    ratios = []
    for _ in range(3):
        # In a process of its own, since netbench leaves alone a GPU that is in use.
        theirs = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
        ours = netbench.sweep(transport="cuda", sizes="256M", time="200ms").series[:2]
        ratios.append([s.points[0].bits_per_s / rate for s, rate in zip(ours, theirs, strict=True)])
    assert all(statistics.median(direction) >= 0.97 for direction in zip(*ratios, strict=True))


def test_doctor_finds_peer_to_peer_working(host):
    if len(host.gpus) < 2:
        pytest.skip("it needs two GPUs")
    needs(host, "nccl")
    run = netbench.doctor(try_=True)
    assert {series.transport for series in run.gpu_checks if series.points} == {"cuda", "nccl"}
    assert not run.hosts[0].p2p_broken
