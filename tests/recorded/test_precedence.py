"""Which finding wins is declared on the findings, and does not depend on any list's order."""

import importlib
import pkgutil
import random

import pytest

from netbench.checks import findings
from netbench.checks.findings.engine import by_precedence, run_rules
from netbench.checks.findings.entry import Entry
from netbench.features import registry
from support import pages


def test_every_declared_finding_is_registered_once_with_one_meaning():
    names = [f"checks.findings.{module.name}" for module in pkgutil.iter_modules(findings.__path__)]
    names += [f"features.{feature}.rules" for feature in ("sweep", "stress", "watch")]
    names += [f"features.watch.{subject}_rules" for subject in ("failure", "hang")]
    names.append("features.logs.kinds")
    modules = [importlib.import_module(f"netbench.{name}") for name in names]
    values = (value for module in modules for value in vars(module).values())
    declared = {value for value in values if isinstance(value, Entry)}
    assert sorted(e.name for e in declared) == sorted(e.name for e in registry.all_findings())
    assert all(entry.meaning and entry.fix for entry in declared)


@pytest.mark.parametrize("kind", registry.FEATURES)
def test_shuffling_the_rules_does_not_change_their_precedence(kind):
    rules = list(registry.FEATURES[kind].rules)
    expected = by_precedence(rules)
    names = [entry.name for entry in rules]
    assert len(set(names)) == len(names)
    assert {name for entry in rules for name in entry.supersedes} <= set(names)
    for seed in range(5):
        random.Random(seed).shuffle(rules)
        assert by_precedence(rules) == expected


def test_reversing_the_rules_does_not_change_the_findings():
    run, rules = pages.replayed("slow_towards_a"), registry.VERIFY.rules
    assert run_rules(reversed(rules), run) == run_rules(rules, run) != []


def test_supersedes_is_transitive_and_may_not_form_a_cycle():
    a, b = Entry("a", "", ""), Entry("b", "", "", supersedes=("a",))
    c = Entry("c", "", "", supersedes=("b",))
    assert by_precedence([a, b, c]) == [c, b, a]
    with pytest.raises(ValueError, match="cycle"):
        by_precedence([Entry("a", "", "", supersedes=("c",)), b, c])
