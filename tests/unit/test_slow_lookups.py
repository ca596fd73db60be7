"""The rules for name lookups, and the agent's reading of the resolver's settings."""

import threading

import msgspec
import pytest

from netbench.agent import name_lookups
from netbench.checks.jobs.launch.pytorch import torchrun_c10d
from netbench.checks.jobs.launch.spec import LaunchSpec
from netbench.features import registry
from netbench.model.names import Lookup, Resolver
from netbench.report.redaction import redacted
from support import fixes
from support.builders import host, nic
from support.simulation import verified


def cluster(count=2):
    hosts = [host(f"node{n}", nic("e", f"10.0.0.{n}/24")) for n in range(1, count + 1)]
    for machine in hosts:
        machine.hostname = machine.network.called = machine.name
        machine.names = {f"node{n}": [f"10.0.0.{n}"] for n in range(1, count + 1)}
    return verified(hosts, kind="doctor")


def name_findings(run):
    run.findings = registry.diagnose(run)
    return [finding for finding in run.findings if finding.code.startswith("name-")]


def test_a_reverse_lookup_that_fails_quickly_is_harmless():
    run = cluster()
    run.hosts[1].network.lookups = [Lookup("::ffff:10.0.0.1", True, "failed", 0.02)]
    assert name_findings(run) == []


def test_an_unanswered_lookup_is_slow_and_not_unresolved():
    run = cluster()
    run.hosts[1].names = {}
    run.hosts[1].network.lookups = [Lookup("node1", False, "unanswered", 2.0)]
    run.hosts[1].network.resolver = Resolver(("10.9.9.9",))
    (finding,) = name_findings(run)
    assert (finding.code, finding.host, finding.certainty) == (
        "name-lookup-slow",
        "node2",
        "suspected",
    )
    assert finding.commands[0].argv[-2:] == ("10.0.0.1", "node1")
    fixes.assert_is_data(finding)
    published = msgspec.json.encode(redacted([run])).decode()
    assert not any(secret in published for secret in ("node1", "10.9.9.9", "10.0.0.1"))


def test_a_wrong_answer_on_any_host_is_found_and_its_owner_is_named():
    run = cluster(10)
    run.hosts[9].names["node1"] = ["10.0.0.3"]
    (finding,) = name_findings(run)
    assert (finding.code, finding.host) == ("name-wrong-address", "node1")
    assert "On node10," in finding.evidence
    assert "an address of node3, not of node1" in finding.evidence


@pytest.mark.parametrize(
    ("sources", "reads_hosts_first"),
    [
        ("files mdns4_minimal [NOTFOUND=return] dns", True),
        ("mymachines resolve [!UNAVAIL=return] files dns", True),
        ("mdns4_minimal [NOTFOUND=return] files dns", True),
        ("dns files", False),
        ("dns # files", False),
    ],
)
def test_the_resolver_behind_systemd(monkeypatch, sources, reads_hosts_first):
    files = {
        "/etc/resolv.conf": "# nameserver 10.0.0.9\nnameserver 127.0.0.53\nsearch x.test y.test",
        "/run/systemd/resolve/resolv.conf": "nameserver 10.0.0.53\nnameserver 10.0.0.54",
        "/etc/nsswitch.conf": f"passwd: files\nhosts:   {sources}",
    }
    monkeypatch.setattr(name_lookups, "read", files.get)
    assert msgspec.convert(name_lookups.resolver(), Resolver) == Resolver(
        ("10.0.0.53", "10.0.0.54"), 2, reads_hosts_first
    )


def test_a_stuck_lookup_does_not_hold_up_the_results(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(name_lookups, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(name_lookups, "_look_up_name", lambda *_: release.wait(60))
    results = name_lookups.Lookups([], ["10.0.0.1", "10.0.0.2"]).results()
    release.set()
    assert [lookup["outcome"] for lookup in results["lookups"]] == ["unanswered"] * 2


def test_no_host_of_the_c10d_line_has_to_look_up_its_own_name():
    lines = torchrun_c10d(LaunchSpec(cluster().hosts, None))
    assert [line.split()[-1] for line in lines.values()] == ["is_host=1", "is_host=0"]
