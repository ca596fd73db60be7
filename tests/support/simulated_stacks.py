"""Simulates the stacks of a hung DDP job. They are model-written."""

from netbench.model.run import Run
from netbench.model.stacks import Child, Frame, RankStacks, StackInterner, Thread

SITE = "/home/ann/env/lib/python3.12/site-packages/"
PROGRAM = "/scratch/project-x/train.py"
HOSTILE = "<img src=x onerror=alert(1)></pre>\n```[bold]\x1b[31m&amp;"


def _stack(line, *library):
    inner = (Frame(f"{SITE}torch/{file}", function, 100) for file, function in library)
    return Frame(PROGRAM, "<module>", 90), Frame(PROGRAM, "train", line), *inner


def hung(ranks, odd=1, places=1, worker_frame=None):
    """Returns a run in which one rank waits for its loader, and the others in `places` lines."""
    interner = StackInterner()
    loading = _stack(
        60, ("utils/data/dataloader.py", "__next__"), ("utils/data/dataloader.py", "_get_data")
    )
    fetch = Frame(f"{SITE}torch/utils/data/_utils/fetch.py", "fetch", 52)
    reading = fetch, worker_frame or Frame("/home/bob/bob_data.py", "read_shard", 31, ("f.read",))
    for rank in range(ranks):
        waiting = _stack(64 + rank % places, ("distributed/distributed_c10d.py", "all_reduce"))
        main = Thread.seen_once(interner.add(loading if rank == odd else waiting))
        stacks = RankStacks(host=f"gpu{rank // 8:02}", pid=100 + rank, rank=rank, main=main)
        if rank == odd:
            stacks.children.append(Child(pid=4312, main=Thread.seen_once(interner.add(reading))))
        interner.result.ranks.append(stacks)
    return Run(kind="doctor", status="complete", stacks=interner.result)
