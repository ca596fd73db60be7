"""The grouped stacks in each format, and what `--redact` leaves of them."""

import io

import msgspec
import pytest
from rich.console import Console

from netbench.checks.stacks.locations import locate
from netbench.model.index import indexed
from netbench.model.run import Finding
from netbench.model.stacks import Frame, Place, Thread
from netbench.report.redaction import redacted
from netbench.report.views import stacks
from support import outputs
from support.builders import host
from support.simulated_stacks import HOSTILE, PROGRAM, SITE, hung


def screen(run, verbose=True):
    console = Console(file=io.StringIO(), width=80)
    outputs.show(run, console, verbose=verbose)
    return console.file.getvalue()


def every_format(run):
    return screen(run), outputs.markdown_text([run]), outputs.html(run)


def test_every_format_shows_the_odd_rank_first_with_its_workers_stack():
    for text in every_format(hung(512, odd=77)):
        odd, others = text.index("rank 77 on gpu09"), text.index("ranks 0-76, 78-511")
        assert odd < text.index("bob_data.py:31 in read_shard (worker pid 4312)") < others
        assert "/home/bob/bob_data.py:31 in read_shard" in text
        assert text.count("odd one out") in (1, 2)
    assert "read_shard" not in screen(hung(2), verbose=False)


def test_hundreds_of_places_are_counted_and_the_page_stays_small():
    run = hung(512, places=400)
    assert "The JSON has 499 more ranks, in 389 other places." in screen(run)
    assert len(outputs.html(run)) < 40_000


def test_a_deep_stack_keeps_both_of_its_ends():
    run = hung(2)
    run.stacks.stacks[0][1:1] = [1] * 1000
    text = screen(run)
    assert "(923 more frames are in the JSON)" in text
    assert all(end in text for end in ("in <module>", "distributed_c10d.py:100 in all_reduce"))


def test_hostile_names_stay_text():
    run = hung(2, worker_frame=Frame(f"/data/{HOSTILE}.py", HOSTILE, 1))
    terminal, markdown, page = every_format(run)
    assert "<img src=x onerror=alert(1)></pre> ```[bold]&amp;" in terminal
    assert "<img" not in page
    assert "\x1b" not in terminal + markdown + page
    assert "<img" not in "".join(markdown.split("````")[::2])


def test_a_running_job_shows_the_late_rank_apart_with_its_shares():
    run = hung(3)
    waiting, loading = (run.stacks.ranks[rank].main.current for rank in (0, 1))
    for rank in run.stacks.ranks:
        share = 80 if rank.rank == 1 else 2
        places = [Place(loading, share), Place(waiting, 100 - share)]
        rank.main = Thread(places=places, samples=100, current=waiting)
    (block,) = stacks.profiled(indexed(run), {("gpu00", 101)}).blocks
    assert [(g.heading, [(p.what, p.share) for p in g.places]) for g in block.groups] == [
        ("rank 1 on gpu00 (odd one out)", [("DataLoader", 0.8), ("all_reduce", 0.2)]),
        ("workers of rank 1 on gpu00 (odd one out)", [("DataLoader", 1.0)]),
        ("ranks 0, 2 on gpu00", [("all_reduce", 0.98)]),
    ]


def test_redaction_leaves_no_directory_user_or_host_in_any_format():
    run = hung(16)
    run.stacks.frames.append(Frame(f"{SITE}ann_models/net.py", "forward", 3, ("ann.step",)))
    run.not_checked.append(f"{PROGRAM} was edited")
    run.hosts, run.options["python"] = [host("gpu00")], "/scratch/project-x/link/python"
    run.hosts[0].python = "/scratch/project-x/env/bin/python3"
    run.findings.append(
        Finding(
            code="rank-divergence",
            severity="error",
            certainty="proved",
            evidence=f"It is in {PROGRAM}:60.",
            fix="",
            quotes=(PROGRAM,),
        )
    )
    (safe,) = redacted([run])
    for text in (msgspec.json.encode(safe).decode(), *every_format(safe)):
        assert not any(
            word in text for word in ("/ann", "ann_", '"ann', "bob", "project-x", "gpu0")
        )
        assert ".../train.py" in text


@pytest.mark.parametrize(
    "call", ["batch.to", "world.gather", "dist.barrier", "mx.eval", "MPI.Finalize", "time.sleep"]
)
def test_a_redacted_line_means_the_same_whatever_the_hosts_are_called(call):
    run = hung(2)
    run.users = call.split(".")
    run.stacks.frames[:] = [Frame(PROGRAM, "Trainer.test", 1, (call,))] * len(run.stacks.frames)
    (safe,) = redacted([run])
    assert locate(safe.stacks.stack(0)) == locate(run.stacks.stack(0))
    assert locate(safe.stacks.stack(0)).activity != "computing"
