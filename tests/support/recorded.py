"""Replays runs that were recorded in the lab, and evaluates them with the current rules."""

import io
import json
import re
from pathlib import Path

import pytest
from rich.console import Console

import netbench
from netbench import store
from netbench.checks.link_verdicts import judge
from netbench.checks.stacks.files import without_directories
from netbench.features.registry import diagnose
from netbench.features.stress import scenarios

from . import cli, outputs

RUNS = Path(__file__).parents[1] / "recorded/runs"
#: The link fields that `judge` computes. They are left out of recordings.
JUDGED = ("verdict", "reason", "reason_code", "bits_per_s", "both_ways_bits_per_s", "streams")
#: Host fields that describe the machine that the lab ran on. No rule needs them.
PRIVATE = ("python", "identity", "kernel", "processor", "product", "variables", "launchers")


def recording(stage):
    """Turns `stage`, which takes `make_lab` and returns an outcome, into a fixture.

    The fixture replays the recorded run. `stage` itself is run only with `--record`.
    """
    path = RUNS / f"{stage.__name__}.json"

    @pytest.fixture(name=stage.__name__)
    def replayed(request):
        if request.config.getoption("record"):
            _record(stage(request.getfixturevalue("make_lab")), path)
        return replay(path)

    return replayed


def replay(path):
    """Returns the outcome of a recorded run, with its verdicts and findings computed again."""
    run = netbench.load(path)
    for link in run.links:
        judge(link, run.pass_mark)
    for scenario in run.scenarios:
        scenarios.judge(scenario)
    run.findings = diagnose(run)
    printed = io.StringIO()
    outputs.show(run, Console(file=printed, highlight=False, width=80))
    return cli.Outcome(run.verdict.exit_status, store.encode(run).decode(), printed.getvalue())


def _record(live, path):
    run = without(live.run, ["findings", "launch"])
    run["links"] = [without(link, JUDGED) for link in run["links"]]
    run["scenarios"] = [
        without(scenario, ("verdict", "reason", "groups")) for scenario in run["scenarios"]
    ]
    run["hosts"] = [without(host, PRIVATE) for host in run["hosts"]]
    for rank in (run["watch"] or {}).get("processes", ()):
        rank["variables"] = without(rank["variables"], ["LD_LIBRARY_PATH"])
    for frame in (run.get("stacks") or {}).get("frames", ()):
        frame[0] = without_directories(frame[0])
    text = json.dumps(compact(run), separators=(",", ":"))
    assert not re.findall(r'[" =]/(?!bin/)\w[^" ]*', text), "it holds paths of this machine"
    path.write_text(f"{text}\n")
    assert _judgement(replay(path)) == _judgement(live), "it lacks evidence that the rules need"


def _judgement(outcome):
    reasons = [(link["verdict"], link["reason"]) for link in outcome.run["links"]]
    return outcome.status, outcome.alarms(), reasons


def without(fields, names):
    return {name: value for name, value in fields.items() if name not in names}


def compact(value):
    """Rounds floats and drops nulls. A fault's `host` is kept, since it has no default."""
    if isinstance(value, dict):
        return {
            key: compact(item) for key, item in value.items() if item is not None or key == "host"
        }
    if isinstance(value, list):
        return list(map(compact, value))
    if isinstance(value, float):
        return round(value, 3) if value > 1 else float(f"{value:.4g}")
    return value
