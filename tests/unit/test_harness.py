"""The suite's own plugins, on a small suite of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import time, pytest
from support import needs

def note(kind):
    began = time.time()
    time.sleep(0.2)
    with open("spans", "a") as spans:
        print(began, time.time(), kind, file=spans)

def test_unmarked():
    note("alone")

@pytest.mark.parallel
@pytest.mark.parametrize("number", range(3))
def test_marked(number):
    note("parallel")

@pytest.mark.parametrize("name", ["no-such-program", "nor-this"])
def test_skipped(name):
    needs.program(name)
"""
LAST_LINE = "Skipped 2 for want of no-such-program, nor-this (run .ci/run as root on Debian)."


@pytest.fixture
def run_suite(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    plugins = ("xdist.plugin", "support.sharing", "support.skips")

    def run(*flags, ci=""):
        own = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-m", "pytest", *(f"-p{name}" for name in plugins), *flags]
        command += ["--basetemp", tmp_path / "temporary"]
        environment = {**os.environ, **own, "CI": ci}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return done.returncode, done.stdout.splitlines()

    return run


def test_an_unmarked_test_runs_alone_and_the_last_line_names_the_skips(run_suite, tmp_path):
    status, lines = run_suite("-n2", "--dist=loadgroup", "--no-loadscope-reorder")
    assert (status, lines[-1]) == (0, LAST_LINE)
    spans = [line.split() for line in (tmp_path / "spans").read_text().splitlines()]
    ((began, ended),) = [(float(a), float(b)) for a, b, kind in spans if kind == "alone"]
    assert sum(float(b) <= began or ended <= float(a) for a, b, _ in spans) == 3


def test_in_ci_a_skip_is_a_failure(run_suite):
    status, lines = run_suite("-k", "skipped", ci="true")
    assert (status, " 2 failed" in lines[-2]) == (1, True)
