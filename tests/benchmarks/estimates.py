"""Checks `estimate` against real Gloo jobs, on links so slow that the CPU is not the limit."""

import json

from support import cli, preloaded_torch
from support.lab import Lab
from support.timed_jobs import time_step

# Gloo spends a millisecond or two on a collective when its ranks share two cores.
DDP_MEGABITS, TP_MEGABITS = 200, 20
PARAMS = 10_000_000
LAYERS, HIDDEN, VOCABULARY = 16, 5120, 32000
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "hidden_size": HIDDEN,
    "vocab_size": VOCABULARY,
    "num_attention_heads": 40,
    "intermediate_size": 4 * HIDDEN,
    "dtype": "float32",
}
# The default 50 ms fits only a dozen operations, so one scheduling delay would skew their mean.
SMALL_MESSAGES = ("--pattern", "allreduce,allgather", "--sizes", "16K,32K,128K", "--time", "1s")
# The link's Mb/s, the flags of `sweep`, the flags of `estimate`, and the job's arguments.
JOBS = {
    "ddp": (DDP_MEGABITS, ("--pattern", "allreduce"), ("--params", PARAMS), (PARAMS,)),
    "tp": (TP_MEGABITS, SMALL_MESSAGES, ("--model", "."), (LAYERS, HIDDEN, VOCABULARY)),
}


def run(board, args):
    for scheme, count in (("ddp", 2), ("ddp", 4), ("tp", 2)):
        megabits, series, model, job = JOBS[scheme]
        if args.only not in (name := f"{scheme} on {count} hosts at {megabits} Mb/s"):
            continue
        with Lab(f"slow0,speed={megabits}", hosts=count) as lab:
            (lab["a"].home / "config.json").write_text(json.dumps(CONFIG))
            hosts = ",".join(host.name for host in lab.hosts)
            sweep = ("sweep", "--hosts", hosts, "--iface", "slow0", "--transport", "torch-gloo")
            swept = cli.in_lab(lab, *sweep, *preloaded_torch.flags(), *series)
            assert swept.status == 0, swept.text
            outcome = cli.in_lab(lab, "estimate", *model, "--parallel", scheme, "--json")
            step = time_step(lab, "slow0", scheme, *job)
        seconds, real = outcome.run["estimates"][0]["seconds"], step.seconds - step.compute
        error = seconds / real - 1
        figure = f"{seconds:.4g} s for a real {real:.4g} s, {error:+.1%}"
        board.check(name, figure, "15%", abs(error) <= 0.15)
