"""Where a stack is and what it does. The stacks are model-written and model-labelled."""

import random

import pytest

from netbench.agent.stacks.tally import SLACK, Tally
from netbench.checks.stacks.files import identify, without_directories
from netbench.checks.stacks.locations import locate
from netbench.checks.stacks.samples import Profile
from netbench.model.run import Run
from netbench.model.stacks import Frame, Place, RankStacks, StackInterner, Thread
from netbench.protocol.source_lines import called_names
from netbench.report.redaction import redacted

SITE, STANDARD = "/opt/env/lib/python3.12/site-packages/", "/opt/env/lib/python3.12/"
C10D = f"{SITE}torch/distributed/distributed_c10d.py"


def stack(*frames, line=""):
    """Returns frames given as "file:function", after the user's own. `line` is the innermost."""
    named = [frame.rsplit(":", 1) for frame in frames]
    found = [Frame("/home/ann/train.py", "main", 7), *(Frame(*pair, 1) for pair in named)]
    last = found.pop()
    return (*found, Frame(last.file, last.function, last.line, called_names(line)))


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("comm.Allreduce(a, b)  # then go()", ["comm.Allreduce"]),
        ("login('hunter2(x)', \"it's(\") or f(1)", ["login", "f"]),
        ("print(f'{{no()}} pass(word) {loss.item():.2f}')", ["print", "loss.item"]),
        ("f\"{table['key(x)']}\"", []),
        ("model(x).mean().item()", ["model", ".mean", ".item"]),
        ('key = """begins(here', []),
        (r"'a\'b(' + g()", ["g"]),
    ],
)
def test_only_the_called_names_of_a_line_are_kept(line, names):
    assert list(called_names(line)) == names


@pytest.mark.parametrize(
    ("line", "activity", "operation"),
    [
        ("MPI.COMM_WORLD.Allreduce(a, b)", "collective", "Allreduce"),
        ("rows = self.comm.gather(row)", "collective", "gather"),
        ("work.wait()", "collective", "wait"),
        ("mx.eval(mx.distributed.all_sum(x))", "collective", "all_sum"),
        ("data = comm.recv(source=0)", "point-to-point", "recv"),
        ("mx.eval(loss)", "gpu-sync", "mx.eval"),
        ("print(f'{loss.item()}')", "gpu-sync", "item"),
        ("time.sleep(1)", "idle", ""),
        *(
            (line, "computing", "")
            for line in ("torch.gather(a)", "sock.recv(1)", "model.eval()", "functools.reduce(f)")
        ),
    ],
)
def test_a_native_call_is_recognised_from_its_line(line, activity, operation):
    location = locate(stack(line=line))
    assert (location.activity, location.operation) == (activity, operation)


@pytest.mark.parametrize(
    ("frames", "what"),
    [
        ([f"{C10D}:all_gather_object", f"{C10D}:all_gather"], "all_gather_object"),
        (["/src/pytorch/torch/distributed/distributed_c10d.py:recv"], "recv"),
        (["torch/distributed/distributed_c10d.py:barrier"], "barrier"),
        (["src/mpi4py/MPI.src/Comm.pyx:mpi4py.MPI.Comm.Bcast"], "Bcast"),
        ([f"{C10D}:get_rank"], "computing"),
        ([f"{SITE}torch/autograd/graph.py:_engine_run_backward"], "backward"),
        ([f"{SITE}torch/cuda/streams.py:Stream.synchronize"], "synchronize"),
        ([f"{SITE}torch/utils/data/dataloader.py:__next__", "queue.py:get"], "DataLoader"),
        ([f"{SITE}torch/utils/data/_utils/worker.py:_worker_loop", "selectors.py:select"], "idle"),
        ([f"{SITE}torch/serialization.py:_save"], "saving"),
        ([f"{SITE}torch/serialization.py:load"], "computing"),
        ([f"{SITE}torch/_dynamo/convert_frame.py:_compile", "threading.py:wait"], "compiling"),
        ([f"{SITE}torch/_dynamo/eval_frame.py:compile_wrapper"], "computing"),
        ([f"{STANDARD}threading.py:Condition.wait"], "idle"),
    ],
)
def test_library_frames_say_what_the_users_line_does(frames, what):
    location = locate(stack(*frames))
    assert (location.what, location.where) == (what, "train.py:7 in main")


def test_the_threads_state_and_an_unread_line_qualify_the_activity():
    backward = stack(f"{SITE}torch/autograd/graph.py:_engine_run_backward")
    assert locate(backward, is_running=True).activity == "computing"
    assert locate(stack(line="os.read(fd, 1)"), is_running=False).activity == "blocked"
    assert locate([Frame("train.py", "main", 7)], is_running=True).activity == "unknown"
    assert locate([]).where == "outside Python code"


def test_a_program_of_library_code_is_located_in_its_own_package():
    frames = stack(
        "/opt/env/bin/vllm:<module>",
        f"{SITE}vllm/model_executor/layers/linear.py:forward",
        f"{SITE}vllm/distributed/parallel_state.py:all_reduce",
        f"{C10D}:all_reduce",
    )
    assert locate(frames[1:]).where == "vllm/model_executor/layers/linear.py:1 in forward"


def test_a_forked_worker_is_not_at_the_line_that_forked_it():
    frames = stack(
        f"{SITE}torch/utils/data/dataloader.py:__iter__",
        f"{STANDARD}multiprocessing/process.py:BaseProcess._bootstrap",
        f"{SITE}torch/utils/data/_utils/worker.py:_worker_loop",
        f"{STANDARD}selectors.py:select",
    )
    assert (locate(frames).activity, locate(frames).frame.function) == ("idle", "_worker_loop")


@pytest.mark.parametrize(
    ("path", "origin"),
    [
        ("/home/ann/torch/train.py", "user"),
        ("/home/ann/vllm/bench.py", "user"),
        ("/home/ann/bin/train.py", "user"),
        ("/home/ann/profile.py", "user"),
        ("code/ann/train.py", "user"),
        ("multiprocessing/queues.py", "standard"),
        ("/home/ann/.local/lib/python3.9/site-packages/six.py", "library"),
        ("/home/ann/sglang/python/sglang/srt/managers/scheduler.py", "library"),
        ("/home/ann/env/lib64/python3.14t/queue.py", "standard"),
        ("/home/ann/env/bin/torchrun", "generated"),
        ("/tmp/torchinductor_ann/ab/cab.py", "generated"),
        ("<frozen runpy>", "generated"),
    ],
)
def test_a_file_keeps_its_origin_without_its_directories(path, origin):
    assert identify(path).origin == identify(without_directories(path)).origin == origin
    assert "ann" not in without_directories(path)


def test_redaction_removes_the_directories_and_keeps_the_location():
    frames = stack("/scratch/project-x/data.py:ann_load", f"{C10D}:barrier")
    interner = StackInterner()
    interner.result.ranks.append(RankStacks(main=Thread.seen_once(interner.add(frames))))
    (run,) = redacted([Run(kind="watch", users=["ann", "torch"], stacks=interner.result)])
    assert not any(word in repr(run.stacks) for word in ("ann", "project-x", "/opt"))
    location = locate(run.stacks.stack(0))
    assert (location.what, location.where) == ("barrier", "data.py:1 in user1_load")


def tallied(stacks, max_places=8):
    """Returns the profile and thread of stacks that were sampled once a second."""
    tally, interner = Tally(max_places), StackInterner()
    for at, frames in enumerate(stacks):
        tally.add(frames, at, None)
        assert len(tally._counts) <= SLACK * max_places
    fields = tally.report(interner.add)
    fields["places"] = [Place(*place) for place in fields["places"]]
    return Profile(interner.result), Thread(**fields)


def test_polling_within_a_library_is_one_stay():
    loader = f"{SITE}torch/utils/data/dataloader.py"
    polls = [stack(f"{loader}:_try_get_data"), stack(f"{loader}:_get_data")]
    profile, thread = tallied([stack(), stack(), *polls * 4])
    stay = profile.stay(thread)
    assert stay.last_elsewhere == 1
    assert list(profile.shares(thread).values()) == [0.8, 0.2]


@pytest.mark.parametrize("seed", range(20))
def test_a_late_hang_survives_the_bound_and_a_stay_is_never_overstated(seed):
    rng = random.Random(seed)
    lines = [rng.choice([0, 0, rng.randrange(500)]) for _ in range(600)]
    lines += [-1, *[rng.choice([0, 999])] * (length := rng.randrange(1, 6))]
    profile, thread = tallied([(Frame("train.py", "main", line, ()),) for line in lines])
    stay = profile.stay(thread)
    assert (stay.location.frame.line, stay.last_elsewhere) == (lines[-1], len(lines) - length - 1)
    assert len(thread.places) <= 8
    assert thread.places[0].samples == lines.count(0)
