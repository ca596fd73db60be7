"""Simulates a training job step by step, and samples its stacks and states as `watch` does."""

import bisect
import random
from collections import Counter
from dataclasses import dataclass

from netbench.model.stacks import (
    Child,
    Frame,
    Place,
    RankStacks,
    StackInterner,
    StateCounts,
    States,
    Thread,
)
from netbench.model.watch import Sample, Usage

from .simulated_watches import SECONDS, TICK, ring

TORCH, PYTHON = "/env/site-packages/torch/", "/env/lib/python3.12/"
PREFETCHED_BATCHES = 2


def _stack(line, *frames, calls=()):
    return [Frame("train.py", "<module>", line, calls), *(Frame(*frame, ()) for frame in frames)]


_SELECT = (f"{PYTHON}selectors.py", "select", 415)
_WORKER = [
    (f"{PYTHON}multiprocessing/process.py", "_bootstrap", 314),
    (f"{TORCH}utils/data/_utils/worker.py", "_worker_loop", 330),
]
_FETCH = (f"{TORCH}utils/data/_utils/fetch.py", "fetch", 52)
#: The stack and the process state of each phase.
PHASES = {
    "load": (_stack(10, (f"{TORCH}utils/data/dataloader.py", "__next__", 7), _SELECT), "reading"),
    "compute": (_stack(11, ("train.py", "forward", 5)), "running"),
    "save": (_stack(12, (f"{TORCH}serialization.py", "save", 9)), "running"),
    "reduce": (_stack(13, (f"{TORCH}distributed/distributed_c10d.py", "all_reduce", 3)), "locked"),
    "sync": (_stack(14, calls=("loss.item",)), "running"),
    "fetch": (_stack(10, *_WORKER, _FETCH, ("train.py", "decode", 3)), "running"),
    "rest": (_stack(10, *_WORKER, _SELECT), "reading"),
}


@dataclass
class Rank:
    """The seconds that each part of a rank's step takes."""

    compute: float
    #: For a batch, in a worker that prefetches. The rank has no worker if this is zero.
    load: float = 0.0
    #: In every tenth step.
    save: float = 0.0
    run_queue_share: float = 0.0


def training(ranks, transfer, seed=0, jitter=0.05, samples=400, stacks=True, **phases):
    """Returns a run. `compute="sync"` and the like give a phase the stack of another."""
    run, chance = ring(len(ranks)), random.Random(seed)
    mains, workers, taken = ([[] for _ in ranks] for _ in range(3))
    longest = max(max(rank.load, rank.compute) for rank in ranks)
    now = -chance.uniform(20, 30) * longest
    # Each loader begins at another time, as real ones do.
    loaded = [now + chance.uniform(0, 2 * rank.load) for rank in ranks]

    def vary(seconds):
        return seconds * chance.lognormvariate(0, jitter)

    while now < SECONDS:
        arrivals = []
        for index, rank in enumerate(ranks):
            requested = taken[index][-PREFETCHED_BATCHES:][:1] if taken[index][1:] else []
            start = max([loaded[index], *requested])
            loaded[index] = start + vary(rank.load)
            workers[index] += [(start, "fetch"), (loaded[index], "rest")]
            taken[index].append(max(now, loaded[index]))
            computed = taken[index][-1] + vary(rank.compute)
            arrivals.append(computed + rank.save * (len(taken[index]) % 10 == 0))
            times = now, taken[index][-1], computed, arrivals[-1]
            mains[index] += zip(times, ("load", "compute", "save", "reduce"), strict=True)
        for lane, arrival in zip(run.watch.lanes, arrivals, strict=True):
            ticks = (max(arrivals) + TICK * tick for tick in range(1 + int(transfer / TICK)))
            sent = [Sample(arrival, 48, 0, 0), *(Sample(at, 470_000, 0, 0) for at in ticks)]
            lane.samples += [sample for sample in sent if 0 <= sample.at <= SECONDS]
        now = max(arrivals) + transfer
    interner = StackInterner()

    def observe(changes, count, run_queue_share):
        moments = (chance.uniform(0, SECONDS) for _ in range(count))
        seen = (changes[bisect.bisect(changes, at, key=lambda c: c[0]) - 1][1] for at in moments)
        places, states = [], Counter()
        for phase, times in Counter(phases.get(phase, phase) for phase in seen).most_common():
            stack, state = PHASES[phase]
            places.append(Place(interner.add(stack), times, times * (state == "running")))
            states[state] += times
        counts = StateCounts(samples=count, run_queue_share=run_queue_share, **states)
        return Thread(places=places, samples=count), counts

    for process, rank, main, worker in zip(run.watch.processes, ranks, mains, workers, strict=True):
        process.usage = [Usage(at, "running", at, 0) for at in range(11)]
        thread, counts = observe(main, samples, rank.run_queue_share)
        children = [observe(worker, samples // 4, rank.run_queue_share)] if rank.load else []
        record = RankStacks(host=process.host, pid=process.pid, rank=process.rank, obstacle="yama")
        record.states = States(main=counts, workers=[states for _, states in children])
        if stacks:
            record.main, record.obstacle = thread, None
            record.children = [Child(pid=2, main=child) for child, _ in children]
        interner.result.ranks.append(record)
    run.stacks = interner.result
    return run


def on_gpus(run):
    """Makes it an NCCL job whose traffic only the RDMA counters show."""
    for process, lane in zip(run.watch.processes, run.watch.lanes, strict=True):
        process.library, lane.by, lane.pid, lane.peer = "nccl", "rdma", None, None
    return run
