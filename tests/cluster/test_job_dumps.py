"""A real Gloo job deadlocks, and `doctor --log` reads its tracebacks and Flight Recorder dumps."""

import subprocess
from pathlib import Path

import pytest

import netbench
from support import needs

pytestmark = [pytest.mark.parallel, pytest.mark.slow]

JOB = Path(__file__).parents[1] / "support/jobs/mismatch.py"


def test_the_rank_and_the_line_of_a_mismatch_are_named(lab, tmp_path):
    python = f"{needs.environment('torch')}/bin/python"
    command = lab.command(["timeout", "-k1", "150", python, str(JOB), str(tmp_path)], "a")
    subprocess.run(command, stdin=subprocess.DEVNULL, check=False)
    line = [text.strip() for text in JOB.read_text().splitlines()].index("dist.barrier()") + 1
    for pattern, words in {
        "trace_*": f"rank 0 called barrier at mismatch.py:{line} in <module>",
        "*.json": "rank 0 called barrier, while ranks 1, 2 called all_reduce",
        "*.log": f"Rank 0: barrier at mismatch.py:{line} in <module>",
        "../" + tmp_path.name: f"rank 0 called barrier at mismatch.py:{line} in <module>",
    }.items():
        (finding,) = netbench.doctor(log=sorted(tmp_path.glob(pattern))).findings
        assert finding.code == "collective-mismatch"
        assert words in finding.evidence
