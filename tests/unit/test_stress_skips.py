"""The reasons that `stress` gives for the scenarios that it skips."""

from types import SimpleNamespace

import pytest

from netbench.features.stress import command
from support.simulation import rack, verified


@pytest.mark.parametrize("bits_per_s", [None, 1e9])
def test_a_lost_host_is_not_blamed_on_its_link(bits_per_s, monkeypatch):
    run = verified(rack(2))
    first, second = (host.name for host in run.hosts)
    for link in run.links:
        link.bits_per_s = bits_per_s
    monkeypatch.setattr(command, "PortPair", lambda _: SimpleNamespace(interfaces={}))
    monkeypatch.setattr(command.labels, "place", lambda *_: "cx0")
    rail = SimpleNamespace(hosts=[first, second])
    network = SimpleNamespace(rails=[rail], hosts=[first], links=run.links)
    recording = SimpleNamespace(run=run, options=SimpleNamespace(scenario=()))
    run.not_checked.clear()
    command._stress(recording, network, SimpleNamespace(watch=lambda _: None), None)
    assert {line.partition(": ")[2] for line in run.not_checked} == {f"netbench lost {second}"}
