"""Checks a link that `estimate` modelled against a real job. It needs idle CPUs."""

import pytest

from support import cli, preloaded_torch
from support.timed_jobs import time_step

PARAMS = 25_000_000
SWEEP = ("sweep", "--hosts", "a,b", "--transport", "torch-gloo", "--pattern", "allreduce")


def test_a_slow_link_predicts_a_gloo_step_on_one_ten_times_as_fast(make_lab):
    lab = make_lab("slow0,speed=250,mtu=9000", "fast0,speed=2500,mtu=9000")
    swept = cli.in_lab(lab, *SWEEP, "--iface", "slow0", *preloaded_torch.flags(), *cli.NO_PAGE)
    assert swept.status == 0, swept.text
    real = time_step(lab, "fast0", "ddp", PARAMS)
    job = ("--params", PARAMS, "--parallel", "ddp", "--step", f"{real.compute:.6f}s")
    outcome = cli.in_lab(lab, "estimate", *job, "--expect", "2.5G", "--json")
    _, modelled = outcome.run["estimates"]
    print(outcome.stderr, f"Predicted {modelled['total_seconds']:.4f} s, and measured {real}.")
    assert modelled["total_seconds"] == pytest.approx(real.seconds, rel=0.15)
