import pytest

from netbench.model.catalogue import PATTERNS
from support import cli, needs

GLOO = ("sweep", "--transport", "torch-gloo", "--sizes", "192,600K", "--time", "2ms", "--json")
COLLECTIVES = ",".join(name for name, pattern in PATTERNS.items() if pattern.is_collective)


def test_every_pattern_between_two_hosts(lab):
    flags = ("--hosts", "a,b", "--iface", "qsfp0", "--pattern", ",".join(PATTERNS))
    outcome = cli.in_lab(lab, *GLOO, *needs.python("torch"), *flags)
    assert all(series["path_confirmed"] for series in cli.assert_measured(outcome, len(PATTERNS)))
    cli.assert_nothing_left(lab)


@pytest.mark.parametrize(("ranks", "dtype"), [(3, "float16"), (2, "bfloat16")])
def test_every_collective_on_more_ranks(make_lab, ranks, dtype):
    flags = ("--pattern", COLLECTIVES, "--ranks", ranks, "--dtype", dtype)
    outcome = cli.in_lab(make_lab(hosts=1), *GLOO, *needs.python("torch"), *flags)
    assert {(s["ranks"], s["dtype"]) for s in cli.assert_measured(outcome, 5)} == {(ranks, dtype)}
