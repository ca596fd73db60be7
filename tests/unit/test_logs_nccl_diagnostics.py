"""NCCL's `DIAG` lines. The logs are model-written, in the formats of NCCL's source."""

import pytest

from netbench.model.run import Run
from support.job_logs import case, findings

HEALTHY, BROKEN = case("ok-nccl-diag"), case("nccl-diag-write-mismatch")
SUMMARY = "egret:1 NCCL DIAG [INFO] p2p: only 2/4 GPU-to-GPU peer accesses passed verification\n"
OUT_OF_MEMORY = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB.\n"


def failure(what, path="PHB", handle="DIRECT", source=2, target=3):
    return (
        f"bittern:7 NCCL DIAG [INFO] p2p: {what} srcRank={source} srcCudaDev=0 "
        f"srcNvmlDev={source + 2} dstRank={target} dstCudaDev=0 dstNvmlDev={target + 2} "
        f"path={path} handle={handle} reason=x; inspect preceding CUDA errors\n"
    )


def codes(text):
    return [finding.code for finding in findings(text)]


@pytest.mark.parametrize(
    ("line", "certainty", "evidence", "fix"),
    [
        (failure("write mismatch"), "proved", "GPU 4 wrote directly to GPU 5", "IOMMU"),
        (failure("read mismatch", "NVL"), "proved", "GPU 4 read wrong data", "NVLinks"),
        (failure("peer-memory import failed"), "proved", "the memory of GPU 5", "containers"),
        (failure("launch/check failed"), "suspected", "from GPU 4 to GPU 5", "IOMMU"),
    ],
)
def test_a_failed_pair_is_named_on_the_host_that_printed_it(line, certainty, evidence, fix):
    (finding,) = findings(SUMMARY + line + "step 1 loss 2.0\nstep 2 loss 1.9\ndone\n")
    assert (finding.code, finding.severity, finding.host) == ("p2p-broken", "error", "bittern")
    assert finding.certainty == certainty
    assert evidence in finding.evidence
    assert fix in finding.fix
    assert "NCCL_P2P_DISABLE=1" in finding.fix


@pytest.mark.parametrize(
    "text",
    [
        SUMMARY,
        "egret:1 NCCL DIAG [INFO] p2p: 4/6 directed GPU P2P edges verified (skipped indirect=2)\n",
        failure("peer-memory import failed", "NVL", "CUMEM_FABRIC"),
    ],
)
def test_a_line_that_may_be_about_other_hosts_blames_none(text):
    (finding,) = findings(text)
    assert (finding.code, finding.host) == ("p2p-broken", None)
    assert "egret" not in finding.evidence + finding.fix
    assert "bittern" not in finding.evidence + finding.fix


def test_it_explains_a_timeout_but_not_another_error():
    assert codes(BROKEN) == ["p2p-broken"]
    assert codes(failure("write mismatch") + OUT_OF_MEMORY) == ["gpu-out-of-memory", "p2p-broken"]
    assert codes(HEALTHY * 300 + BROKEN) == ["p2p-broken"]


def test_a_check_that_could_not_run_is_no_broken_path():
    run = Run(kind="doctor")
    text = failure("write mismatch") + failure("local CUDA setup failed", source=3, target=2)
    assert not findings(SUMMARY + text, run=run)
    assert "could not set up its P2P check" in run.not_checked[0]


def test_other_lines_raise_nothing():
    run = Run(kind="doctor")
    assert not findings(HEALTHY, run=run)
    assert not run.not_checked
    remarks = (
        "p2p: resource cleanup failed rank=1 result=1; some temporary resources may remain",
        "NCCL environment: mismatch across 8 ranks in comm 0x12 for NCCL_DEBUG",
        "net bw: required external tool missing in comm 0x12",
    )
    assert not findings("".join(f"egret:1 NCCL DIAG [INFO] {line}\n" for line in remarks), run=run)
    assert run.not_checked[0].endswith("NCCL environment, net bw")
