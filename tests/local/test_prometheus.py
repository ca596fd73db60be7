"""Tests `--format prometheus`."""

import os
from pathlib import Path

import msgspec
import pytest

import netbench as api
from netbench import store
from netbench.report.export import prometheus
from support import cli, gpu_clusters, metrics, outputs
from support.nights import FIRST_NIGHT, Nights, netbench, night
from support.recorded import RUNS, replay
from support.simulation import verified

pytestmark = pytest.mark.parallel

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests/formats/1"
HOSTILE = 'a"} 1\nnetbench_run_ok{x="\\n\x1b[31m é\\'


def every_kind_of_run(folder):
    paths = [*FORMATS.glob("*.json"), *ROOT.glob("results/examples/*.json")]
    runs = list(map(api.load, paths))
    runs += [msgspec.json.decode(replay(p).stdout, type=api.Run) for p in RUNS.glob("*.json")]
    runs.append(verified(gpu_clusters.two_sparks(folder), transport="rdma"))
    for number, run in enumerate(runs):
        run.name = f"{HOSTILE}{number}"
    twice = api.load(FORMATS / "sweep.json")
    twice.series, twice.links = twice.series * 2, twice.links * 2
    twice.findings = api.load(FORMATS / "verify.json").findings * 3
    return [*runs, twice]


def test_promtool_and_node_exporter_take_every_kind_of_run(tmp_path):
    runs, served = every_kind_of_run(tmp_path), tmp_path / "served"
    files = [outputs.metrics([run]) for run in runs]
    files += [prometheus.of_comparison(api.compare(run, run)) for run in runs]
    files.append(prometheus.of_comparison(api.compare(runs[0], night())))
    for number, text in enumerate(files):
        store.replace(served / f"{number}.prom", text.encode(), 0o644)
    served.chmod(0o755)
    with metrics.node_exporter(served) as exporter:
        scraped = exporter.scrape()
    assert len(metrics.samples(scraped)) == len(metrics.samples("".join(files)))
    assert len(metrics.values(scraped, "run_ok")) == len(runs)
    assert r'name="a\"} 1\nnetbench_run_ok{x=\"\\n é\\0"' in scraped
    for text in (outputs.metrics(runs), files[-1], files[-2]):
        metrics.promtool("check", "metrics", stdin=text)


def test_metrics_match_the_run_in_base_units():
    run = api.load(FORMATS / "verify.json")
    text, slow = outputs.metrics([run]), ('from="b"', 'from_interface="qsfp0"')
    assert metrics.values(text, "link_bytes_per_second", *slow) == [pytest.approx(62.06e6, 1e-3)]
    assert metrics.values(text, "link_verdict", *slow) == [0, 1, 0]
    assert metrics.values(text, "run_outcome", '"fail"') == metrics.values(text, "findings") == [1]
    sweep = api.load(FORMATS / "sweep.json")
    text = outputs.metrics([sweep])
    latencies = metrics.values(text, "series_latency_seconds", "qsfp0", "pingpong", "p50")
    assert latencies == [pytest.approx(7.65e-6, 1e-2)]


def test_the_file_is_replaced_atomically_and_only_if_netbench_wrote_it(tmp_path):
    nights, out = Nights(tmp_path / "results"), tmp_path / "netbench.prom"
    first = nights.add(night())
    assert cli.here(tmp_path, "report", "latest", "--out", out, umask=0o077).status == 0
    assert out.stat().st_mode & 0o777 == 0o644
    with out.open() as being_read:
        assert netbench("report", nights.add(night(0.5)), first, "--out", out).status == 0
        assert metrics.values(being_read.read(), "run_ok") == [1]
    assert metrics.values(out.read_text(), "run_ok") == [0]
    assert metrics.values(out.read_text(), "run_timestamp_seconds") == [
        FIRST_NIGHT.timestamp() + 86400
    ]
    out.write_text("backup_age_seconds 5\n")
    assert netbench("report", first, "--out", out).status == 2
    assert (out.read_text(), len(os.listdir(tmp_path))) == ("backup_age_seconds 5\n", 2)
