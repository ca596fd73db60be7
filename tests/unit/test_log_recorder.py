"""`doctor --log` reads PyTorch's Flight Recorder dumps, and loads only plain values."""

import json
import pickle
import random

import pytest

from netbench.errors import UsageError
from netbench.features.logs import inputs
from netbench.features.logs.formats import plain_pickle
from support.dumps import call, examine, recorder, traceback, watchdog

BEFORE, PENDING = [call()] * 4, call(done=False)
WORLD = {"0": [0, 1, 2]}


def judge(directory, endings, groups=WORLD, **options):
    """Returns the finding for ranks that end with these calls. None is a rank with no dump."""
    files = {
        f"trace_{rank}": recorder(BEFORE + ending, groups, clock=rank * 7, **options)
        for rank, ending in enumerate(endings)
        if ending is not None
    }
    return examine(directory, files)[0]


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize("keep", [None, 3])
@pytest.mark.parametrize("odd", [0, 2])
@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ([call("barrier", done=False)], "collective-mismatch", "called barrier at train.py:51"),
        (
            [call(size=16, done=False)],
            "collective-mismatch",
            "called all_reduce of 16 Float elements",
        ),
        ([call(dtype="Int", done=False)], "collective-mismatch", "called all_reduce of 8 Int"),
        ([], "rank-divergence", "never called collective number 5, all_reduce at train.py:64"),
        (None, "stall", "called it"),
    ],
)
def test_the_odd_rank_is_named(tmp_path, backend, keep, odd, ending, code, words):
    endings = [ending if rank == odd else [PENDING] for rank in range(3)]
    finding = judge(tmp_path, endings, backend=backend, keep=keep)
    assert finding.code == code
    assert f"rank {odd} {words}" in finding.evidence.replace("Rank", "rank")
    assert not any("verify" in command.argv for command in finding.commands)


def test_the_same_pending_collective_turns_to_the_transport(tmp_path):
    finding = judge(tmp_path, [[PENDING]] * 3)
    assert finding.code == "stall"
    assert "verify" in finding.commands[0].argv


def test_a_rank_that_came_after_the_timeout(tmp_path):
    finding = judge(tmp_path, [[PENDING], [call(done=False, delay=700)], [PENDING]])
    assert finding.code == "rank-divergence"
    assert finding.evidence.startswith("Rank 1 called")


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_dumps_of_a_healthy_job_from_different_moments(tmp_path, backend):
    finding = judge(tmp_path, [[call()] * 5, [], [call()] * 5], backend=backend)
    assert (finding.code, finding.severity) == ("collectives-match", "note")


def test_a_wait_is_followed_into_a_subgroup(tmp_path):
    endings = [[PENDING], [call(group="1", done=False)], []]
    finding = judge(tmp_path, endings, WORLD | {"1": [1, 2]})
    assert finding.code == "rank-divergence"
    assert finding.evidence.startswith("Rank 2 never")


def test_groups_used_in_different_orders(tmp_path):
    both = [PENDING, call(group="1", done=False)]
    finding = judge(tmp_path, [both, both[::-1]], {"0": [0, 1], "1": [0, 1]})
    assert finding.code == "collective-mismatch"
    assert "process group 1" in finding.evidence


@pytest.mark.parametrize(
    ("peer", "code"),
    [
        ([call("recv 1<-0", done=False)], "collective-mismatch"),
        ([call("send 1->0", done=False)], "stall"),
        ([], "rank-divergence"),
    ],
)
def test_a_pending_receive(tmp_path, peer, code):
    assert judge(tmp_path, [[call("recv 0<-1", done=False)], peer], {"0": [0, 1]}).code == code


def test_a_dump_of_an_earlier_run_is_left_out(tmp_path):
    files = {f"trace_{rank}": recorder([*BEFORE, PENDING], WORLD, clock=9000) for rank in (0, 1)}
    finding, _ = examine(tmp_path, files | {"trace_2": recorder([call("barrier")], WORLD)})
    assert finding.code == "stall"
    assert "left out" in finding.evidence


@pytest.mark.parametrize(
    ("sequence", "code"), [(5, "collective-mismatch"), (2, "stall"), (90, "stall")]
)
def test_dumps_count_only_if_they_have_the_logs_timeout(tmp_path, sequence, code):
    endings = [PENDING, call("barrier", done=False), PENDING]
    files = {f"trace_{rank}": recorder([*BEFORE, end], WORLD) for rank, end in enumerate(endings)}
    log = "".join(watchdog(rank, "all_reduce", sequence) for rank in range(3))
    finding, run = examine(tmp_path, files | {"job.log": log})
    assert finding.code == code
    assert any("another run" in text for text in run.not_checked) == (code == "stall")


def test_a_collective_that_nccl_retired_unfinished_has_failed(tmp_path):
    assert judge(tmp_path, [[call(done=False, retired=True)]] * 3).code == "stall"


def test_gloos_last_collective_is_not_blamed_for_a_receive_that_timed_out(tmp_path):
    files = {f"trace_{r}": recorder(BEFORE, {"0": [0, 1]}, backend="gloo") for r in (0, 1)}
    finding, _ = examine(tmp_path, files | {"job.log": traceback(0, "recv") + traceback(1, "recv")})
    assert finding.code == "rank-divergence"
    assert "recv at train.py:32" in finding.evidence


def test_a_gpu_that_never_started_the_collective(tmp_path):
    started = call(done=False, state="started")
    assert judge(tmp_path, [[started]] * 3).code == "stall"
    finding = judge(tmp_path, [[PENDING], [started], [started]])
    assert finding.code == "rank-divergence"
    assert finding.evidence.startswith("Rank 0 queued")


def exchange(rank, number, done, collectives=4):
    """Returns a batch of a send and a receive around a ring. Only its last entry has a state."""
    numbers = {"collective_seq_id": collectives, "p2p_seq_id": number}
    names = f"send {rank}->{(rank + 1) % 3}", f"recv {rank}<-{(rank - 1) % 3}"
    operations = [call(name, done=False, **numbers) for name in names]
    return [*operations, call("coalesced", done=done, **numbers)]


@pytest.mark.parametrize(
    ("waiting", "words"),
    [
        ([], "show the same collectives"),
        ([0, 1, 2], "called a matching send and receive"),
        ([0, 1], "rank 2 has no send or receive pending"),
    ],
)
def test_coalesced_sends_and_receives(tmp_path, waiting, words):
    endings = [
        exchange(rank, 1, True) + (exchange(rank, 2, False) if rank in waiting else [])
        for rank in range(3)
    ]
    assert words in judge(tmp_path, endings).evidence


def test_coalesced_collectives_may_differ_in_size(tmp_path):
    def batch(size):
        member = call("broadcast", size, done=False, collective_seq_id=5)
        return [member, member, call("coalesced", collective_seq_id=5)]

    assert judge(tmp_path, [batch(size) for size in (8, 8, 4)]).code == "collectives-match"


def test_batches_numbered_as_collectives_before_2_6_blame_no_rank(tmp_path):
    def ending(rank, batches):
        before = [each for n in range(batches) for each in exchange(rank, 0, True, 5 + n)]
        return [*before, call(done=False, collective_seq_id=5 + batches)]

    finding = judge(tmp_path, [ending(0, 1), ending(1, 2), ending(2, 1)])
    assert finding.code == "dumps-inconclusive"
    assert "2.6" in finding.fix


@pytest.mark.parametrize(
    "name", ["job.61904.trace{}", "rank{}_61904.pkl", "61904_{}.pickle", "trace.{}"]
)
def test_the_rank_in_a_files_name(tmp_path, name):
    endings = enumerate([PENDING, call("barrier", done=False), PENDING])
    files = {name.format(rank): recorder([ending], WORLD) for rank, ending in endings}
    assert "rank 1 called barrier" in examine(tmp_path, files)[0].evidence
    assert all(inputs.is_dump(tmp_path / file) for file in files)


def test_a_pid_in_a_files_name_is_no_rank(tmp_path):
    with pytest.raises(UsageError, match="must end with its rank"):
        examine(tmp_path, {f"trace_{pid}": recorder(BEFORE, WORLD) for pid in (4120, 4121)})


def test_the_json_form(tmp_path):
    dumps = [recorder([call(name)], WORLD) for name in ("all_reduce", "barrier", "all_reduce")]
    files = {
        f"rank{rank}.json": json.dumps(pickle.loads(dump), sort_keys=True).encode("utf-16")
        for rank, dump in enumerate(dumps)
    }
    assert "rank 1 called barrier" in examine(tmp_path, files)[0].evidence


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value] * 10
    return pickle.dumps(value)


REFUSED = {
    "truncated": (recorder(BEFORE, WORLD)[:-60], "truncated"),
    "truncated JSON": (b'{"entries":[{"record_id":0', "truncated"),
    "function": (pickle.dumps({"entries": len}), "class or function"),
    "class, protocol 0": (pickle.dumps(ValueError(), protocol=0), "class or function"),
    "nested marks": (b"\x80\x02" + b"(" * 10**6, "nested"),
    "nested tuples": (b"\x80\x02N" + b"\x85" * 10**4 + b".", "nested"),
    "cycle": (b"\x80\x02]q\x00h\x00a.", "nested"),
    "shared lists": (doubled(12), "20,000,000 values"),
    "huge memo index": (b"\x80\x02}r\xff\xff\xff\x7f.", "not a Flight Recorder dump"),
    "huge string": (b"\x80\x04\x8d" + (1 << 40).to_bytes(8, "little"), "truncated"),
    "other data": (pickle.dumps({"weights": [1.0]}), "not a Flight Recorder dump"),
    "recorder off": (recorder([], WORLD), "TORCH_FR_BUFFER_SIZE"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_dump_gets_a_clear_error(tmp_path, name):
    data, words = REFUSED[name]
    with pytest.raises(UsageError, match=words):
        examine(tmp_path, {"trace_0": data})


def test_a_dump_over_the_size_limit(tmp_path):
    with pytest.raises(UsageError, match="over the limit of 32 MiB"):
        examine(tmp_path, {"trace_0": b"\x80\x02" + b"N" * (32 << 20)})


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_load_as_pickle_loads_them(protocol):
    value = pickle.loads(recorder(BEFORE, WORLD)) | {
        "more": [None, 1.5, (), (1, 2, 3, 4), -(2**70)]
    }
    assert plain_pickle.load(pickle.dumps(value, protocol)) == value


def test_damaged_dumps_never_crash(tmp_path):
    rng, whole, refused = random.Random(1), recorder([*BEFORE, PENDING], WORLD), 0
    for _ in range(300):
        data = bytearray(whole)
        data[rng.randrange(2, len(data))] = rng.randrange(256)
        try:
            assert examine(tmp_path, {"trace_0": whole, "trace_1": bytes(data)})[0]
        except UsageError:
            refused += 1
    assert refused > 50
