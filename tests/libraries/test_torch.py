import pytest

from netbench.model.catalogue import PATTERNS
from support import cli, needs, preloaded_torch

GLOO = ("sweep", "--transport", "torch-gloo", "--sizes", "192,600K", "--time", "2ms", "--json")
FAST_LINK = ("--hosts", "a,b", "--iface", "qsfp0")
COLLECTIVES = ",".join(name for name, pattern in PATTERNS.items() if pattern.is_collective)


@pytest.mark.parallel
def test_ranks_that_import_torch_leave_nothing_behind(lab):
    flags = (*needs.python("torch"), *FAST_LINK, "--pattern", "stream,allreduce")
    cli.assert_measured(cli.in_lab(lab, *GLOO, *flags), 2)
    cli.assert_nothing_left(lab)


@pytest.mark.parallel
def test_every_pattern_between_two_hosts(lab):
    flags = (*FAST_LINK, "--pattern", ",".join(PATTERNS))
    outcome = cli.in_lab(lab, *GLOO, *preloaded_torch.flags(), *flags)
    assert all(series["path_confirmed"] for series in cli.assert_measured(outcome, len(PATTERNS)))


@pytest.mark.parallel
@pytest.mark.parametrize(("ranks", "dtype"), [(3, "float16"), (2, "bfloat16")])
def test_every_collective_on_more_ranks(make_lab, ranks, dtype):
    flags = ("--pattern", COLLECTIVES, "--ranks", ranks, "--dtype", dtype)
    outcome = cli.in_lab(make_lab(hosts=1), *GLOO, *preloaded_torch.flags(), *flags)
    assert {(s["ranks"], s["dtype"]) for s in cli.assert_measured(outcome, 5)} == {(ranks, dtype)}
