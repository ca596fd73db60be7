"""Checks each command's output against a snapshot at 80 columns, and its layout at other widths."""

import io
import random
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
import typer
from rich.cells import cell_len
from rich.console import Console

import netbench as api
from netbench import store
from netbench.cli import app
from netbench.command_options import COMMAND_OPTIONS, parse_options
from netbench.features.registry import diagnose
from netbench.report.terminal import tables
from netbench.report.terminal.wrapping import wrap
from support import gpu_clusters, outputs
from support.nights import Nights, netbench, night
from support.recorded import RUNS, replay
from support.simulation import rack, verified

TESTS = Path(__file__).parents[1]
SNAPSHOTS = Path(__file__).with_name("screens")
RECORDED = {
    "verify-soak": "soak_with_flap",
    "verify-8-hosts": "slow_host_among_8",
    "verify-port-down": "port_down",
    "sweep-slow": "quarter_rate_sweep",
    "stress": "sound_switch",
    "stress-bad-path": "slow_member",
}
SCREENS = {
    **{name: f"report {name}.json --format text" for name in RECORDED},
    "sweep": "report example.json --format text",
    "sweep-by-size": "report sweep.json --by-size",
    "verify": "report verify.json --format text",
    "doctor": "report doctor.json --format text",
    "doctor-launch-lines": "report sparks.json --format text",
    "doctor-log": "doctor --log nccl-no-route.log",
    "import": "import rccl_allreduce.txt --by-size --no-report --out imported.json --force",
    "estimate": "estimate example.json --params 7B --parallel ddp --step 0.8s --dtype bf16",
    "estimate-inference": "estimate example.json --params 70B --parallel tp",
    "estimate-lacking": "estimate example.json --params 7B --parallel fsdp",
    "estimate-expect": "estimate example.json --params 7B --parallel ddp --step 8s --expect 200G",
    "compare": "compare sweep.json example.json",
    "compare-last-good": "compare last-good",
    "runs": "runs",
    "runs-keep": "runs --keep 1",
    "help": "--help",
    **{f"help-{command}": f"{command} --help" for command in COMMAND_OPTIONS},
}
LONG_NAMES = {
    "a": "gpu-node-0001.rack-17.cluster.example.org",
    "b": "計算機-0002.rack-17.example.org",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screens")
    inputs = [TESTS / "logs/nccl-no-route.log", TESTS / "imports/rccl_allreduce.txt"]
    for path in [*TESTS.glob("formats/1/*.json"), *inputs]:
        shutil.copy(path, folder)
    shutil.copy(next(TESTS.parent.glob("results/examples/*sweep*.json")), folder / "example.json")
    for name, recording in RECORDED.items():
        (folder / f"{name}.json").write_text(replay(RUNS / f"{recording}.json").stdout)
    sparks = gpu_clusters.surveyed(gpu_clusters.two_sparks(tmp_path_factory.mktemp("sysfs")))
    sparks.options["for"] = "torchrun,mpirun"
    (folder / "sparks.json").write_bytes(store.encode(sparks))
    return folder


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    Nights("results").add(night(), night(), night(0.92), night(ports=["mgmt0"]))


def too_wide(text, width):
    """Returns the overlong lines, except those that hold only a command, a path or a name."""
    alone = r"#?\s*(\S+|(\w+=\S+|netbench|sudo|iperf3|ethtool|mpirun|export|tc|ip) .*)"
    lines = (line for line in text.splitlines() if cell_len(line) > width)
    return [line for line in lines if not re.fullmatch(alone, line)]


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", SCREENS)
def test_output_matches_its_snapshot(name, request):
    shown, path = netbench(*shlex.split(SCREENS[name])).stdout, SNAPSHOTS / f"{name}.txt"
    if request.config.getoption("snapshots"):
        path.write_text(shown, "utf-8")
    assert shown == path.read_text("utf-8"), "if that is meant, run: make snapshots"
    assert (too_wide(shown, 80), re.findall(r" $", shown, re.MULTILINE)) == ([], [])


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("width", [40, 80])
def test_narrow_screens_and_long_names_break_no_word(width):
    for path in Path().rglob("*.json"):
        text = re.sub(
            r'(?<=[" ])[ab](?=["\'])', lambda match: LONG_NAMES[match[0]], path.read_text()
        )
        path.write_text(text)
    for name, command in SCREENS.items():
        if name != "runs-keep":
            wide, shown = (netbench(*shlex.split(command), columns=n).stdout for n in (500, width))
            assert too_wide(shown, width) == [], name
            words = [{word.rstrip(":;") for word in text.split()} for text in (shown, wide)]
            assert words[0] <= words[1], name


def test_an_indented_line_is_a_command_and_is_never_broken():
    text = "There is no sweep here. Run:\n    netbench sweep --out 'a b.json'\nIt is quick."
    assert list(wrap(text, 20)) == [
        "There is no sweep",
        "  here. Run:",
        "    netbench sweep --out 'a b.json'",
        "  It is quick.",
    ]


def test_wrapping_counts_wide_characters_twice_and_keeps_a_unit_with_its_number():
    assert list(wrap("計算機 計算機 計算機", 14, hang=0)) == ["計算機 計算機", "計算機"]
    assert list(wrap("it carries 2.5 Gb/s", 15, hang=0)) == ["it carries", "2.5 Gb/s"]


@pytest.mark.usefixtures("folder")
def test_details_are_printed_only_with_verbose():
    command = ("report", "latest", "--format", "text")
    assert "A link passes at" not in netbench(*command).text
    assert "A link passes at" in netbench(*command, "-v").text


@pytest.mark.parametrize("seed", range(20))
def test_any_table_fits_and_loses_nothing(seed):
    rng = random.Random(seed)

    def cell():
        return " ".join(rng.choice("x漢é") * rng.randint(1, 7) for _ in range(rng.randint(1, 3)))

    count, width = rng.randint(2, 8), rng.randint(24, 100)
    headings, *rows = ([cell() for _ in range(count)] for _ in range(4))
    lines = tables.lay_out(headings, rows, width, indent=2)
    assert max(cell_len(line) for _, line in lines) <= width
    for position, row in enumerate(rows):
        shown = " ".join(line.replace(";", "") for index, line in lines if index == position)
        assert Counter(shown.split()) >= Counter(" ".join(row).split())


def test_output_does_not_refer_to_a_missing_report_or_missing_lines():
    hosts = rack(12)
    for host in hosts:
        host.variables["NCCL_SOCKET_IFNAME"] = "nonesuch"
    shown = io.StringIO()
    outputs.show(verified(hosts, kind="doctor"), Console(file=shown, width=500))
    assert "Affected hosts: node[0000-0011]." in shown.getvalue()
    assert re.findall("report|below", shown.getvalue()) == []


def test_fixes_mention_launch_lines_only_if_doctor_has_them():
    hosts = rack(2)
    hosts[0].hostname, hosts[0].names = "own", {"own": ["127.0.1.1"]}
    run = verified(hosts, kind="doctor")
    assert "launch lines" in " ".join(finding.fix for finding in diagnose(run))
    run.launch = {}
    fixes = " ".join(finding.fix for finding in diagnose(run))
    assert ("/etc/hosts" in fixes, "launch line" in fixes) == (True, False)


@pytest.mark.usefixtures("folder")
def test_the_table_by_size_has_every_point():
    shown = netbench("report", "example.json", "--by-size").stdout
    rows = [line.split() for line in shown.splitlines() if re.match(r" +\*?\d+ ", line)]
    points = [point for series in api.load("example.json").series for point in series.points]
    assert [(int(row[0].lstrip("*")), float(row[2]), float(row[3])) for row in rows] == [
        (
            point.bytes,
            *(pytest.approx(s * 1e6, 0.01) for s in (point.seconds.p50, point.seconds.p99)),
        )
        for point in points
    ]
    assert "no table by size" in netbench("report", "verify.json", "--by-size").stdout
    assert netbench("report", "example.json", "--by-size", "--format", "csv").status == 2


@pytest.mark.parametrize("name", COMMAND_OPTIONS)
def test_each_command_has_examples_that_it_accepts(name):
    command = typer.main.get_command(app).commands[name]
    examples = re.findall(rf"^  netbench {name}\b(.*)", netbench(name, "-h").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


def test_dtypes_accept_short_names():
    parsed = [parse_options({"dtype": name}).dtype for name in ("bf16", "FP16", "fp32", "bfloat16")]
    assert parsed == ["bfloat16", "float16", "float32", "bfloat16"]
