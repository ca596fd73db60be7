"""The agent's stack sampler, on real processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from netbench import _core
from netbench.agent.stacks import family
from netbench.agent.stacks.sampler import StackSampler
from netbench.agent.worker import Shared
from netbench.checks.stacks.samples import Profile
from netbench.features.watch.stack_sampling import convert
from netbench.model.stacks import StackInterner
from support import cli, needs

pytestmark = pytest.mark.parallel

PROGRAM = """
import multiprocessing, os, subprocess, sys, threading

def read_shard(password="hunter2"):
    os.write(1, b"."); os.read(os.pipe()[0], len("hunter2"))

def pin():
    read_shard()

def main():
    threading.Thread(target=threading.Event().wait).start()
    subprocess.Popen(["sleep", "600"])
    for method in ("fork", "spawn", "forkserver"):
        multiprocessing.get_context(method).Process(target=read_shard).start()
    threading.Thread(target=pin).start()
    read_shard()

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Returns a function that starts a Python program and waits for it to print some dots."""
    needs.linux()
    # The machine may be busy, and these tests count no CPU time.
    monkeypatch.setattr("netbench.agent.stacks.sampler.BUSY_BUDGET", 0.15)
    started = []

    def start_program(source, dots=1, python=sys.executable):
        (tmp_path / "job.py").write_text(source)
        process = subprocess.Popen(
            [python, "job.py"], cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
        )
        started.append(process)
        assert process.stdout.read(dots) == b"." * dots
        return process

    yield start_program
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def sample(pids, until):
    """Samples until the condition holds for the ranks' families, and returns the profile."""
    sampler = StackSampler(Shared(None, None))
    sampler.begin(pids, 0.01)
    try:
        cli.wait_until(lambda: until(*sampler._families), 90)
    finally:
        answer = json.loads(json.dumps(sampler.finish()))
    interner = StackInterner()
    interner.result.ranks = convert(answer, interner)
    return Profile(interner.result)


def children_in(sampled, function):
    stacks = [tally.current for tally in list(sampled._children.values())]
    return sum(bool(stack) and stack[-1][1] == function for stack in stacks)


@pytest.mark.parametrize("environment", [None, "python39", "torch"])
def test_a_rank_its_threads_and_every_kind_of_worker_are_read(start, environment):
    python = needs.python(environment)[1] if environment else sys.executable
    pid = start(PROGRAM, 5, python).pid
    profile = sample([pid], lambda rank: children_in(rank, "read_shard") == 3)
    (rank,) = profile.stacks.ranks
    location = profile.stay(rank.main).location
    assert [name for _, name, _ in location.chain] == ["<module>", "main", "read_shard"]
    assert (location.where, rank.obstacle) == ("job.py:5 in read_shard", None)
    assert location.frame.calls == ("os.write", "os.read", "os.pipe", "len")
    chains = [profile.stay(thread).location.chain for thread in rank.threads]
    assert (("job.py", "pin", 8), ("job.py", "read_shard", 5)) in chains
    workers = [profile.stay(child.main).location.chain for child in rank.children if child.pid]
    assert workers.count((("job.py", "read_shard", 5),)) == 3
    assert "hunter2" not in repr(profile.stacks)


def test_workers_that_come_and_go_are_counted_together(start):
    source = """if True:
        import os, time
        os.write(1, b".")
        for _ in range(200):
            if not os.fork():
                time.sleep(1.5); os._exit(0)
            os.wait()"""
    profile = sample([start(source).pid], lambda rank: rank._exited.samples)
    exited = profile.stacks.ranks[0].children[-1]
    assert (exited.pid, exited.main.current) == (None, None)
    assert next(iter(profile.shares(exited.main))).where == "job.py:6 in <module>"


def test_a_rank_that_exits_or_is_not_python_is_no_failure(start):
    python = start("import os, time; os.write(1, b'.'); time.sleep(600)")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as native:

        def has_exited(rank, other):
            if rank._main.samples:
                python.kill()
            return rank._main.samples and not rank._main.current and other._obstacle

        profile = sample([python.pid, native.pid], has_exited)
    exited, other = profile.stacks.ranks
    assert (other.main, other.obstacle, profile.stay(exited.main)) == (None, "not-python", None)
    assert exited.obstacle is None
    assert "idle" in [location.activity for location in profile.shares(exited.main)]


def test_a_file_that_was_edited_since_the_start_is_not_believed(start, tmp_path):
    pid = start("import os, time; os.write(1, b'.'); time.sleep(600)").pid
    (tmp_path / "job.py").write_text("comm.Barrier()")
    os.utime(tmp_path / "job.py", (2**32, 2**32))
    profile = sample([pid], lambda rank: rank._main.samples)
    assert profile.stay(profile.stacks.ranks[0].main).location.activity == "unknown"


def test_a_read_that_blocks_costs_only_that_ranks_samples(start, monkeypatch):
    stuck, other = (start("import os; os.write(1, b'.'); os.read(os.pipe()[0], 1)") for _ in "ab")
    released, real_reader = threading.Event(), _core.StackReader

    def reader(pid):
        if pid == stuck.pid:
            released.wait(120)
        return real_reader(pid)

    def has_waited(first, second):
        waited = first._busy_since is not None and first._clock() - first._busy_since
        return waited > family.STUCK_SECONDS and second._main.samples

    monkeypatch.setattr(_core, "StackReader", reader)
    ranks = sample([stuck.pid, other.pid], has_waited).stacks.ranks
    released.set()
    assert (ranks[0].obstacle, ranks[0].main) == ("failed", None)
    assert ranks[1].main.samples
