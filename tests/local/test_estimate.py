import shlex

import pytest

import netbench
from support import cli

FSDP = ("estimate", "--params", "1M", "--parallel", "fsdp")


@pytest.mark.parallel
def test_the_suggested_sweep_measures_what_was_missing(tmp_path):
    brief = {"pattern": "pingpong", "sizes": "8", "time": "1ms"}
    netbench.sweep(transport="shm", out=f"{tmp_path}/results/", **brief)
    incomplete = cli.here(tmp_path, *FSDP)
    assert incomplete.status == 3
    (line,) = (line for line in incomplete.stdout.splitlines() if "netbench sweep" in line)
    # Run the printed command, shortened to keep the test fast.
    assert cli.here(tmp_path, *shlex.split(line)[1:], "--time", "1ms").status == 0
    outcome = cli.here(tmp_path, *FSDP, "--step", "0.5s", "--json")
    (estimate,) = outcome.run["estimates"]
    assert (outcome.status, estimate["transport"], estimate["interfaces"]) == (0, "shm", {})
    assert estimate["share"] == 2 * estimate["seconds"] > 0
    assert (estimate["extrapolated"], outcome.run["sweep"]) == (False, None)
    for parallel in ("ddp", "tp", "pp"):
        assert cli.here(tmp_path, *FSDP[:-1], parallel).status == 0
