"""Copies between GPUs in `sweep` and `doctor`, against the stand-ins for CUDA, NVML and NCCL."""

import csv
import io

import pytest

from support import cli, nccl_double

pytestmark = [pytest.mark.parallel, pytest.mark.slow]
SWEEP = "sweep", "--transport", "cuda", "--sizes", "100,1M", "--time", "6ms"
# The stand-in's copies sleep, so that a busy CPU cannot make one four times as slow as another.
PACED = "DOUBLE_GPUS=2 DOUBLE_COPY_MB_S=100"


@pytest.fixture
def run(make_lab, tmp_path_factory):
    def on_doubles(*args, settings="", hosts=1):
        lab = on_doubles.lab = make_lab(hosts=hosts)
        flags = nccl_double.flags(tmp_path_factory, f"{PACED} {settings}")
        return cli.in_lab(lab, *args, *flags, *cli.NO_PAGE)

    return on_doubles


def by_copy(all_series):
    return {
        (each["copy"]["source"], each["copy"]["destination"], each["copy"]["peer_access"]): each
        for each in all_series
        if each["copy"]
    }


def allreduces(outcome):
    return [each["status"] for each in outcome.run["gpu_checks"] if each["transport"] == "nccl"]


def test_every_copy_is_measured_against_its_link_under_load(run):
    links = "DOUBLE_NVLINKS=4,4,0 DOUBLE_NVLINKS_ASLEEP=0,1,0 DOUBLE_SPEED_BY_LINK=0,1,0"
    outcome = run(*SWEEP, settings=f"DOUBLE_GPUS=3 {links}")
    copies = by_copy(cli.assert_measured(outcome, 6 + 6 + 6))
    assert outcome.alarms() == []
    assert all(0 < each["points"][1]["bits_per_s"] <= 8 * 100e6 for each in copies.values())
    ceilings = {
        key: (each["ceiling"]["limit"], round(each["ceiling"]["bits_per_s"] / 8e9, 1))
        for key, each in copies.items()
    }
    assert {key for key, ceiling in ceilings.items() if ceiling == ("nvlink", 100)} == {
        (0, 1, True),
        (1, 0, True),
    }
    assert set(ceilings.values()) == {("nvlink", 100), ("pcie", 57.6)}
    exported = cli.in_lab(run.lab, "report", "latest", "--format", "csv").stdout
    assert len({row["copy"] for row in csv.DictReader(io.StringIO(exported))}) == 18
    assert cli.in_lab(run.lab, "report", "latest", "--out", "page.html").status == 0
    assert "GPUs of a" in (run.lab["a"].home / "page.html").read_text()
    metrics = cli.in_lab(run.lab, "report", "latest", "--format", "prometheus").stdout
    assert "GPU 2 → GPU 0 through the host" in metrics


def test_with_no_gpu_it_is_skipped_with_the_reason(run):
    outcome = run(*SWEEP, settings="DOUBLE_GPUS=0")
    assert outcome.status == 3
    assert "Skipped cuda on a: there is no NVIDIA GPU" in outcome.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("hang", "hangs"),
        ("block", "hangs"),
        ("drop", "delivers wrong data"),
        ("drop-middle", "delivers wrong data"),
        ("stale", "delivers wrong data"),
        ("crawl", "is far slower"),
        ("crash", "fails"),
    ],
)
def test_doctor_names_a_broken_direct_path_and_leaves_no_process(run, fault, words):
    outcome = run("doctor", settings=f"DOUBLE_PEER_FAULT={fault} DOUBLE_FAULTY_GPU=1")
    assert outcome.status == 1
    assert f"a copy (GPU 0 → 1) {words}" in outcome.finding("p2p-broken")["evidence"]
    assert "NCCL_P2P_DISABLE=1" in outcome.finding("p2p-broken")["fix"]
    cli.wait_until(lambda: not cli.leftovers(run.lab.hosts))


def test_a_loss_that_the_next_copy_would_fill_in_is_caught(run):
    outcome = run(*SWEEP, settings="DOUBLE_PEER_FAULT=drop-half DOUBLE_FAULTY_GPU=1")
    assert "(GPU 0 → 1) delivers wrong data" in outcome.finding("p2p-broken")["evidence"]


@pytest.mark.parametrize(
    ("faulty_gpu", "words", "wrong_words"),
    [(1, "joined by NVLink", "IOMMU"), (2, "NCCL_P2P_LEVEL=NVL", "joined by NVLink")],
)
def test_the_fix_depends_on_whether_nvlink_is_at_fault(run, faulty_gpu, words, wrong_words):
    links = "DOUBLE_GPUS=3 DOUBLE_NVLINKS=4,4,0" if faulty_gpu == 2 else "DOUBLE_NVLINKS=4"
    fault = f"DOUBLE_PEER_FAULT=drop DOUBLE_FAULTY_GPU={faulty_gpu}"
    fix = run(*SWEEP, settings=f"{links} {fault}").finding("p2p-broken")["fix"]
    assert words in fix
    assert wrong_words not in fix


def test_a_sweep_blames_peer_to_peer_and_not_the_network(run):
    outcome = run(*SWEEP, settings="DOUBLE_PEER_FAULT=stale")
    assert outcome.alarms() == [("p2p-broken", "a")]
    assert "✗ wrong" in outcome.text


def test_a_copy_that_is_wrong_without_peer_access_too_is_not_blamed_on_it(run):
    outcome = run(*SWEEP, settings="DOUBLE_PEER_FAULT=drop DOUBLE_STAGED_FAULT=drop")
    assert outcome.alarms() == [("gpu-copy-fails", "a")]


def test_the_launch_lines_carry_the_workaround(run):
    outcome = run(
        "doctor",
        "--hosts",
        "a,b",
        "--for",
        "torchrun,mpirun,vllm",
        settings="DOUBLE_PEER_FAULT=drop",
        hosts=2,
    )
    lines = [line for by_host in outcome.run["launch"].values() for line in by_host.values()]
    assert len(lines) >= 4
    assert all("NCCL_P2P_DISABLE" in line for line in lines)


@pytest.mark.parametrize(("settings", "is_broken"), [("", False), ("DOUBLE_FAULT=p2p", True)])
def test_try_runs_an_allreduce_with_and_without_peer_to_peer(run, settings, is_broken):
    outcome = run("doctor", "--try", settings=settings)
    assert allreduces(outcome) == ["ok", "failed" if is_broken else "ok"]
    assert ("an NCCL allreduce delivers wrong data" in outcome.text) == is_broken


def test_an_allreduce_that_fails_without_peer_access_is_not_blamed_on_it(run):
    outcome = run("doctor", "--try", settings="DOUBLE_PEER_ACCESS=0 DOUBLE_FAULT=p2p")
    assert (outcome.status, allreduces(outcome), outcome.alarms()) == (3, ["failed"], [])
    assert "arrive intact" not in outcome.text


def test_no_allreduce_follows_a_hang_in_the_last_copy(run):
    outcome = run("doctor", "--try", settings="DOUBLE_PEER_FAULT=hang DOUBLE_FAULTY_GPU=0")
    assert allreduces(outcome) == []
    assert "NCCL was not tried within a: a copy did not finish" in outcome.text


def test_a_lost_host_is_not_blamed_on_its_gpus(run):
    fault = "$(test $(hostname) = b && echo DOUBLE_PEER_FAULT=kill-agent)"
    outcome = run("doctor", "--try", "--hosts", "a,b", settings=fault, hosts=2)
    assert "b was lost" in outcome.text
    assert not [problem for problem in outcome.run["problems"] if "GPU" in problem]
    assert not {"p2p-broken", "gpu-copy-fails"} & {code for code, _ in outcome.alarms()}


def test_a_job_that_starts_during_the_copies_is_left_alone(run):
    outcome = run("doctor", "--try", settings="DOUBLE_LATE_JOB=$HOME/job")
    copies = by_copy(outcome.run["gpu_checks"])
    measured = {key[:2] for key, each in copies.items() if each["status"] != "skipped"}
    assert measured == {(None, 0), (0, None), (None, 1)}
    assert (outcome.status, allreduces(outcome)) == (3, [])
    assert "another program began to use GPU 1" in outcome.text
    assert "offers no peer access" not in outcome.text


def test_buffers_that_the_host_cannot_spare_are_not_pinned(run):
    huge = "sweep", "--transport", "cuda", "--sizes", "4096G"
    outcome = run(*huge, settings="DOUBLE_GPUS=1 DOUBLE_INTEGRATED=1")
    assert outcome.status == 3
    assert "half of the host's available memory" in outcome.text


def test_a_sweep_says_what_it_could_not_take_into_account(run):
    outcome = run(*SWEEP, "--expect", "100G", settings="DOUBLE_GPUS=1 DOUBLE_NO_NVML=1")
    cli.assert_measured(outcome, 2)
    assert "whether a job was using the GPUs of a" in outcome.text
    assert "against --expect" in outcome.text


@pytest.mark.parametrize("busy", ["DOUBLE_PROCESSES=0,1,0", "DOUBLE_USED_MIB=500,9000,500"])
def test_a_gpu_that_a_job_uses_is_left_alone(run, busy):
    outcome = run("doctor", settings=f"DOUBLE_GPUS=3 {busy}")
    assert {end for key in by_copy(outcome.run["gpu_checks"]) for end in key[:2]} == {None, 0, 2}
    assert "another program is using GPU 1" in " ".join(outcome.run["not_checked"])


def test_doctor_touches_no_gpu_if_it_cannot_tell_whether_they_are_in_use(run):
    outcome = run("doctor", settings="DOUBLE_NO_NVML=1")
    assert not by_copy(outcome.run["gpu_checks"])
    assert "NVML cannot tell" in " ".join(outcome.run["not_checked"])


@pytest.mark.parametrize(
    ("settings", "codes"),
    [
        ("DOUBLE_PEER_ACCESS=0", []),
        ("DOUBLE_REPLAYS=3", []),
        ("DOUBLE_GPUS=1 DOUBLE_INTEGRATED=1 DOUBLE_PCIE_GENERATION=1 DOUBLE_PCIE_WIDTH=1", []),
        ("DOUBLE_REPLAYS=0,900", ["pcie-replays"]),
        ("DOUBLE_NVSWITCH=1 DOUBLE_NVLINKS=18,0", ["nvlink-down"]),
        ("DOUBLE_NVLINKS=12,8", ["nvlink-down"]),
    ],
)
def test_only_what_is_abnormal_about_the_links_raises_an_alarm(run, settings, codes):
    assert [code for code, _ in run(*SWEEP, settings=settings).alarms()] == codes
