"""`doctor --log` compares the ranks' tracebacks and stack dumps."""

import itertools

import msgspec
import pytest

from netbench.errors import UsageError
from netbench.features.logs import inputs
from support.dumps import (
    CLOSED,
    examine,
    faulthandler,
    in_call,
    interrupted,
    py_spy,
    py_spy_json,
    traceback,
    watchdog,
)

OPERATIONS = ["barrier", "all_reduce", "all_reduce"]
STUCK = [("read_shard", "/job/train.py", 31), ("<module>", "/job/train.py", 58)]


def suggests_soak(finding):
    return any("verify" in command.argv for command in finding.commands)


@pytest.mark.parametrize(
    "prefix", ["[rank{}]: ", "[1,{}]<stderr>:", "{}: ", "[default0]:[rank{}]: "]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_interleaved_tracebacks_are_judged_by_the_majority(tmp_path, prefix, newline):
    texts = [traceback(*each, prefix=prefix).splitlines() for each in enumerate(OPERATIONS)]
    lines = itertools.chain(*zip(*texts, strict=True))
    finding, run = examine(tmp_path, {"job.log": newline.join(lines)})
    assert finding.code == "collective-mismatch"
    assert not suggests_soak(finding)
    assert finding.evidence.startswith("Rank 0 is in barrier")
    assert finding.quotes[1].split() == ["rank", "0", "barrier", "train.py:51", "in", "<module>"]
    assert [rank.rank for rank in run.stacks.ranks] == [0, 1, 2]


def test_two_ranks_are_both_reported(tmp_path):
    text = traceback(0, "all_reduce", CLOSED) + traceback(1, "barrier")
    finding, _ = examine(tmp_path, {"job.log": text})
    assert finding.code == "collective-mismatch"
    assert "train.py:64" in finding.evidence
    assert "train.py:51" in finding.evidence


def test_the_same_collective_turns_to_the_transport(tmp_path):
    finding, _ = examine(tmp_path, {f"rank{r}.log": traceback(r, "all_reduce") for r in range(3)})
    assert finding.code == "stall"
    assert suggests_soak(finding)


def test_a_rank_that_torchrun_stopped_is_named(tmp_path):
    ending = "Sending process 43 closing signal SIGTERM\nfailed (exitcode: 1) local_rank: 0\n"
    finding, _ = examine(tmp_path, {"job.log": traceback(0, "all_reduce") + ending})
    assert "from rank 1" in finding.evidence
    assert not suggests_soak(finding)


def test_closed_connections_are_no_mismatch(tmp_path):
    victims = traceback(0, "all_reduce", CLOSED) + traceback(2, "barrier", CLOSED)
    assert examine(tmp_path, {"job.log": victims})[0].code == "peer-died"


@pytest.mark.parametrize("prefix", ["", "0: ", "[1,{}]<stderr>:", "2026-12-31T10:10:00.5Z "])
def test_the_watchdogs_stacks_give_the_lines(tmp_path, prefix):
    text = "".join(watchdog(*each, prefix=prefix) for each in enumerate(OPERATIONS))
    finding, run = examine(tmp_path, {"job.log": text})
    assert finding.code == "collective-mismatch"
    assert finding.quotes[1].split() == ["rank", "0", "barrier", "train.py:51", "in", "<module>"]
    assert [rank.rank for rank in run.stacks.ranks] == [0, 1, 2]


def test_the_watchdogs_stacks_and_a_dump_of_the_silent_rank(tmp_path):
    files = {f"rank{rank}": watchdog(rank, "all_reduce") for rank in (0, 2)}
    finding, _ = examine(tmp_path, files | {"rank1": py_spy(41, STUCK)})
    assert finding.code == "rank-divergence"
    assert finding.evidence.startswith("Rank 1 is not")


def test_the_stages_of_a_pipeline_are_not_blamed_for_waiting_apart(tmp_path):
    text = "".join(watchdog(*each) for each in enumerate(["all_reduce", "all_reduce", "recv"]))
    assert examine(tmp_path, {"job.log": text})[0].code == "stall"


@pytest.mark.parametrize(("peer", "code"), [("send", "stall"), ("recv", "rank-divergence")])
def test_sends_and_receives_may_be_waiting_for_the_network(tmp_path, peer, code):
    finding, _ = examine(tmp_path, {"job.log": traceback(0, "recv") + traceback(1, peer)})
    assert finding.code == code
    assert suggests_soak(finding) or "network failure" in finding.evidence


@pytest.mark.parametrize("has_launcher", [True, False])
def test_connections_that_ctrl_c_closed_are_not_the_cause(tmp_path, has_launcher):
    def waiting(rank):
        chain = f"[rank{rank}]: During handling of the above exception, another exception occurred:"
        after = "" if has_launcher else f"\n{chain}\n\n{interrupted(rank, 'all_reduce')}"
        return traceback(rank, "all_reduce", CLOSED) + after

    text = "Received 2 death signal, shutting down workers\n" * has_launcher
    text += waiting(1) + interrupted(0, "barrier") + waiting(2)
    finding, _ = examine(tmp_path, {"job.log": text})
    assert finding.code == "job-stopped"
    assert "If the job had hung, its stacks show why: rank 0 is in barrier" in finding.evidence


def test_a_peer_that_died_before_ctrl_c_stays_the_cause(tmp_path):
    text = traceback(0, "all_reduce", CLOSED) + interrupted(2, "all_reduce")
    assert examine(tmp_path, {"job.log": text})[0].code == "peer-died"


def test_a_crash_stays_the_cause(tmp_path):
    crash = traceback(1, "broadcast").replace("RuntimeError", "KeyError").split(": [gloo")[0]
    text = f"{crash}: 'x'\n" + traceback(0, "all_reduce") + traceback(2, "barrier")
    assert examine(tmp_path, {"job.log": text})[0].code == "program-error"


def test_mixed_lines_without_a_prefix_are_not_compared(tmp_path):
    texts = [traceback(0, operation, prefix="").splitlines(True) for operation in OPERATIONS]
    finding, run = examine(tmp_path, {"job.log": "".join(map("".join, zip(*texts, strict=True)))})
    assert finding.code == "stall"
    assert run.stacks is None


@pytest.mark.parametrize("dump", [py_spy, py_spy_json, lambda _, frames: faulthandler(frames)])
def test_a_dump_shows_the_rank_that_is_elsewhere(tmp_path, dump):
    stacks = [in_call("all_reduce"), STUCK, in_call("all_reduce")]
    finding, _ = examine(tmp_path, {f"rank{r}": dump(40 + r, s) for r, s in enumerate(stacks)})
    assert finding.code == "rank-divergence"
    assert finding.evidence.startswith("Rank 1 is not")
    assert "train.py:31 in read_shard" in finding.evidence


@pytest.mark.parametrize("dump", [py_spy, py_spy_json])
@pytest.mark.parametrize(
    "value", ["Connection refused hunter2", "a\nCUDA out of memory hunter2\nb"]
)
def test_variables_are_neither_stored_nor_diagnosed(tmp_path, dump, value):
    text = "\n".join(dump(40 + r, in_call(name), value) for r, name in enumerate(OPERATIONS))
    finding, run = examine(tmp_path, {"dumps.txt": text})
    assert finding.code == "collective-mismatch"
    assert "process 40" in finding.evidence.lower()
    assert b"hunter2" not in msgspec.json.encode(run)


def test_stacks_that_change_are_no_hang(tmp_path):
    files = {
        "rank0": py_spy(40, in_call("all_reduce")) * 2,
        "rank1": py_spy(41, in_call("broadcast")) + py_spy(41, STUCK),
    }
    assert examine(tmp_path, files)[0].code == "dumps-inconclusive"


def test_a_dump_that_the_job_outlived_is_ignored(tmp_path):
    steps = "".join(f"step {step}\n" for step in range(9))
    files = {
        "rank0": faulthandler(in_call("barrier")) + steps,
        "rank1": faulthandler(STUCK) + steps,
    }
    assert examine(tmp_path, files)[0] is None


def test_one_dump_is_inconclusive(tmp_path):
    assert examine(tmp_path, {"a": py_spy(40, STUCK)})[0].code == "dumps-inconclusive"


def test_two_dumps_of_one_process_are_not_two_ranks(tmp_path):
    files = dict.fromkeys(["first", "second"], py_spy(40, in_call("all_reduce")))
    assert examine(tmp_path, files)[0].code == "dumps-inconclusive"


def test_truncated_json_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="truncated"):
        examine(tmp_path, {"a.json": py_spy_json(40, STUCK)[:-40]})


def test_a_truncated_stack_is_not_a_rank_that_is_elsewhere(tmp_path):
    frames = in_call("all_reduce")
    with pytest.raises(UsageError, match="line 17 is truncated"):
        examine(tmp_path, {"a": py_spy(40, frames) + py_spy(41, frames) + py_spy(42, frames[:1])})


def test_py_spys_own_error_is_not_the_jobs(tmp_path):
    error = "Permission Denied: Try running again with elevated permissions by going 'sudo !!'\n"
    assert examine(tmp_path, {"rank0": error})[0] is None
    assert "py-spy failed" in inputs.read([tmp_path / "rank0"]).files[0].unread


def test_other_json_is_not_understood(tmp_path):
    (path := tmp_path / "config.json").write_text('{\n  "layers": 2,\n  "width": 8\n}\n')
    assert "is JSON" in inputs.read([path]).files[0].unread
    assert not inputs.is_dump(path)
