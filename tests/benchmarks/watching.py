"""Measures the CPU usage of `watch`, and how much it slows the watched job."""

import statistics
import time

from support import cli
from support.lab import Lab
from support.running_jobs import LINK, gloo, pretend_nccl, watch

SECONDS = 10


def cpu_usage(board, _):
    with Lab(LINK) as lab:
        pretend_nccl(lab, "--connections 100 --send 1024")
        record = watch(lab, seconds=SECONDS).run["watch"]
    share = max(record["cpu_seconds"].values()) / record["seconds"]
    board.check("watch's share of a core, 100 connections", f"{share:.2%}", "3%", share < 0.03)
    board.note(f"a sample every {record['tick_seconds'] * 1e3:.1f} ms")


def waiting_job(board, args):
    """The ranks sleep as if for a GPU, so CPUs are idle and stacks are sampled at the full rate."""
    _step_time(board, args, "a waiting job", "--kib 4096 --work 0.02")


def computing_job(board, args):
    """The ranks have a fixed amount of work, so any CPU time taken from them slows the job."""
    _step_time(board, args, "a computing job", "--kib 64 --work 0 --count 3000000")


def _step_time(board, args, name, flags):
    """Compares the step time of one job during alternating watched and unwatched periods."""
    with Lab(LINK) as lab:
        times = lab["a"].home / "steps"
        gloo(lab, f"{flags} --times {times}")
        samples = []

        def step(is_watched):
            process = is_watched and cli.start_in(
                lab, "watch", "--hosts", "a,b", "-v", *cli.NO_PAGE
            )
            while process and "begins: watching" not in (line := process.stderr.readline()):
                assert line
            start = time.monotonic()
            time.sleep(SECONDS)
            ends = [end for end in map(float, times.read_text().split()) if end > start]
            if process:
                outcome = cli.finish(process)
                assert outcome.status == 0
                samples.extend(rank["main"]["samples"] for rank in outcome.run["stacks"]["ranks"])
            return (ends[-1] - ends[0]) / (len(ends) - 1)

        turns = ((True, False)[:: -1 if pair % 2 else 1] for pair in range(args.pairs))
        pairs = [{is_watched: step(is_watched) for is_watched in turn} for turn in turns]
    changes = [pair[True] / pair[False] - 1 for pair in pairs]
    median, usual = statistics.median(changes), statistics.median(pair[False] for pair in pairs)
    figure = f"{median:+.2%} of {usual * 1e3:.1f} ms ({min(changes):+.1%} to {max(changes):+.1%})"
    board.check(f"the step of {name}, watched", figure, "2%", median < 0.02)
    board.note(f"{statistics.median(samples):.0f} stacks of each rank in {SECONDS} s")
