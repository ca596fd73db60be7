"""When `watch` calls a rank missing, on simulated jobs, and how it reads an exit status."""

import subprocess
import sys

import pytest

from netbench.agent.watch.presence import ExitWatcher
from netbench.features.registry import diagnose, verdict_of
from netbench.model.roll_call import Exit, RollCall
from netbench.model.watch import Usage
from support import cli, needs
from support.simulated_watches import said, silent, stepping

MISSING = "error", "rank-divergence"


def without_rank_1(state="asleep", library="gloo", **fields):
    run = silent(*[(state, -1)] * 3, library=library)
    watch = run.watch
    del watch.processes[1], watch.connections[1], watch.lanes[1]
    known = {"world_size": 3, "absent": [1], "is_complete": True, "has_group": True}
    watch.roll_call, watch.is_partial = RollCall(**known | fields), True
    return run


@pytest.mark.parametrize(
    ("state", "library", "certainty"),
    [("asleep", "gloo", "suspected"), ("polling", "mpi", "proved")],
)
def test_a_rank_that_can_be_nowhere_else_is_missing(state, library, certainty):
    run = without_rank_1(state, library)
    assert (said(run), diagnose(run)[0].certainty) == ([(*MISSING, "b")], certainty)


@pytest.mark.parametrize(
    "fields", [{"is_complete": False}, {"has_group": False}, {"has_all_launchers": True}]
)
def test_a_rank_that_may_be_elsewhere_starting_or_finished_is_not(fields):
    assert said(without_rank_1(**fields)) == []


def test_a_closed_connection_means_nothing_if_every_rank_is_there():
    run = silent(*[("asleep", -1)] * 2)
    run.watch.connections[0].state = "peer-closed"
    run.watch.roll_call = RollCall(world_size=2, has_group=True)
    assert said(run) == []


def exiting(*exits):
    run = stepping([0.1] * len(exits), 0.01)
    for rank, end in zip(run.watch.processes, exits, strict=True):
        rank.exit = end and Exit(*end)
        rank.usage[-1:] = [Usage(10, "gone", 0, 0)] if end else rank.usage[-1:]
    run.findings = diagnose(run)
    return run


@pytest.mark.parametrize(
    ("exits", "host", "headline"),
    [
        ([None, (9, -9)], "b", "rank 1 on b was killed by SIGKILL."),
        ([(8.9, -15), (9, -11), (9.1, 1)], "b", "rank 1 on b was killed by SIGSEGV."),
        ([(9, 1), (8, 3)], "b", "rank 1 on b exited with status 3."),
        ([(9, 1), (9.1, 1)], None, "2 ranks on a, b exited with status 1."),
        # The rank that ran out of batches made the other fail, unless that was much later.
        ([(9, 1), (8, 0)], "b", "rank 1 on b exited with status 0."),
        ([(9, 1), (2, 0)], "a", "rank 0 on a exited with status 1."),
    ],
)
def test_the_first_rank_to_fail_is_named(exits, host, headline):
    run = exiting(*exits)
    assert (said(run), verdict_of(run).headline) == ([(*MISSING, host)], headline)


@pytest.mark.parametrize("exits", [[(9, 0), (9, 0)], [(9, None), (9, 0)], [None, None, (2, 0)]])
def test_ranks_that_end_well_or_that_the_job_goes_on_without_are_no_error(exits):
    assert "error" not in [finding.severity for finding in exiting(*exits).findings]


@pytest.mark.parametrize(("ending", "code"), [("0", 0), ("3", 3), ("os.kill(os.getpid(), 9)", -9)])
def test_an_exit_status_is_read_before_the_parent_collects_it(ending, code):
    needs.linux()
    program = f"import os, sys; sys.stdin.read(); sys.exit({ending})"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        watcher = ExitWatcher([process.pid])
        process.stdin.close()
        ((pid, _, seen),) = cli.wait_until(lambda: watcher.exits)
    assert (pid, seen) == (process.pid, code)
