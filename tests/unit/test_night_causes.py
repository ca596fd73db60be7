"""The causes that `compare last-good` gives, for simulated faults of every shape."""

import itertools
import random

import pytest

import netbench as api
from netbench.checks.link_verdicts import judge
from netbench.features.registry import diagnose
from netbench.model.evidence import Fault
from netbench.model.run import Finding, Run
from netbench.protocol.faults import FaultKind
from support import metrics, pages, simulation
from support.builders import host, nic
from support.nights import Nights, netbench, night, published

SIX = "abcdef"


@pytest.fixture
def causes(tmp_path):
    """Returns a function that stores runs in a new directory, and gives the last one's causes."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def find(*runs, **options):
        Nights(folder := next(folders)).add(*runs)
        return [each.title for each in api.compare("last-good", results=folder, **options).causes]

    return find


def cluster(share=lambda link: 1, names=SIX, mtus=None, hosts=None):
    """Returns a night in which each direction of qsfp0 reaches `share(link)` of its ceiling."""
    hosts = hosts or [
        host(
            name,
            nic("mgmt0", f"10.0.0.{n}/24", gigabits=1),
            nic("qsfp0", f"10.0.1.{n}/24", mtu=(mtus or {}).get(name, 9000)),
        )
        for n, name in enumerate(names, 1)
    ]
    run = simulation.verified(
        hosts, lambda link: 1 if "mgmt0" in link.interfaces[link.sender] else share(link)
    )
    run.version, run.options = "0.1.0", {"hosts": ",".join(names)}
    return run


def ring(share=lambda link: 1):
    hosts = [
        host(name, nic("left", f"10.1.{(n - 1) % 4}.2/24"), nic("right", f"10.1.{n}.1/24"))
        for n, name in enumerate("abcd")
    ]
    return cluster(share, "abcd", hosts=hosts)


def slow(share, *places):
    """A place is a host, or the two hosts of a link."""
    return lambda link: share if any(set(place) <= set(link.hosts) for place in places) else 1


def with_finding(run, code, severity, host=None, interface=None):
    fields = {"certainty": "proved", "evidence": "Seen.", "fix": ""}
    run.findings.append(
        Finding(code=code, severity=severity, host=host, interface=interface, **fields)
    )
    return run


@pytest.mark.parametrize(
    ("share", "expected"),
    [
        (slow(0.93, "d"), ["slower on d qsfp0"]),
        (slow(0.5, "d"), ["slow-host on d qsfp0"]),
        (lambda link: 0.93 if link.receiver == "d" else 1, ["slower on d qsfp0"]),
        (slow(0.93, "b", "e"), ["slower on b qsfp0", "slower on e qsfp0"]),
        (slow(0.93, "ab"), ["slower on a ↔ b qsfp0"]),
        (slow(0.5, "ab"), ["slow-link on a ↔ b qsfp0"]),
        (slow(0.93, "ab", "cd"), ["slower on a ↔ b qsfp0", "slower on c ↔ d qsfp0"]),
        (slow(0.93, "da", "db"), ["slower on d qsfp0"]),
        (slow(0.93, ""), ["slower on qsfp0"]),
        (slow(0.5, ""), ["slow-link on qsfp0"]),
        (slow(0.93, "a", "b", "c", "d"), ["slower on qsfp0"]),
        # A narrow uplink between two switches.
        (slow(0.5, *itertools.product("abc", "def")), ["slow-link on qsfp0"]),
        (
            lambda link: min(slow(0.5, "ab")(link), slow(0.93, "d")(link)),
            ["slow-link on a ↔ b qsfp0", "slower on d qsfp0"],
        ),
        # Only one of d's directions is over the threshold, or under the pass mark.
        (
            lambda link: slow(0.945 if "a" in link.hosts else 0.955, "d")(link),
            ["slower on d qsfp0"],
        ),
        (
            lambda link: slow(0.89 if "a" in link.hosts else 0.91, "d")(link),
            ["slow-link on d qsfp0"],
        ),
    ],
)
def test_slow_links_are_blamed_on_what_they_share(causes, share, expected):
    assert causes(cluster(), cluster(share)) == expected


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        (["ab"], ["slower on a ↔ b left, right"]),
        (["c"], ["slower on c left, right"]),
        (["ab", "cd"], ["slower on a ↔ b left, right", "slower on c ↔ d left, right"]),
        ([""], ["slower on left, right"]),
    ],
)
def test_direct_cables(causes, places, expected):
    assert causes(ring(), ring(slow(0.93, *places))) == expected


@pytest.mark.parametrize("names", ["abc", SIX])
@pytest.mark.parametrize("seed", range(6))
def test_noise_does_not_move_the_blame(causes, names, seed):
    rng = random.Random(seed)
    culprit, share = rng.choice(names), rng.choice([0.93, 0.9, 0.6])
    runs = [
        cluster(lambda link, mean=mean: mean(link) * rng.uniform(0.99, 1), names)
        for mean in (slow(1), slow(share, culprit))
    ]
    assert [title.partition(" on ")[2] for title in causes(*runs)] == [f"{culprit} qsfp0"]


@pytest.mark.parametrize(
    ("names", "old", "new", "expected"),
    [
        (SIX, {}, dict.fromkeys(SIX, 8000), ["mtu-lowered on qsfp0"]),
        ("ab", {}, dict.fromkeys("ab", 8000), ["mtu-lowered on a ↔ b qsfp0"]),
        (
            SIX,
            {},
            dict.fromkeys("be", 1500),
            ["mtu-mismatch on b qsfp0", "mtu-mismatch on e qsfp0"],
        ),
        # The findings name the others, whose MTU is now the smaller.
        (SIX, {}, {"d": 9216}, ["mtu-mismatch on d qsfp0"]),
        ("ab", {}, {"b": 9216}, ["mtu-mismatch on b qsfp0"]),
        (SIX, {"d": 9216}, {}, []),
        (SIX, dict.fromkeys(SIX, 1500), {}, []),
    ],
)
def test_a_changed_mtu_is_reported_every_night(causes, names, old, new, expected):
    runs = (cluster(names=names, mtus=mtus) for mtus in (old, new, new))
    assert causes(*runs) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(1e-4, []), (2e-3, ["latency-rose on d qsfp0"])])
def test_a_much_longer_round_trip_is_a_regression(causes, seconds, expected):
    runs = [cluster() for _ in range(3)]
    for run in runs:
        for link in run.links:
            is_delayed = run is not runs[0] and ("d", "qsfp0") in link.ports
            link.trials[0].tcp.min_rtt_seconds = seconds if is_delayed else 2e-5
    assert causes(*runs) == expected


def test_a_warning_that_the_good_runs_have_does_not_hide_a_regression(causes):
    runs = (
        with_finding(cluster(slow(share, "d")), "shared-subnet", "warning", "d", "qsfp0")
        for share in (1, 0.93)
    )
    assert causes(*runs) == ["slower on d qsfp0", "shared-subnet on d qsfp0"]


@pytest.mark.parametrize(
    ("finding", "title"),
    [
        (("memlock-low", "warning", "d"), "memlock-low on d"),
        (("cable-errors", "warning", "e", "qsfp0"), "cable-errors on e qsfp0"),
        (("of-a-later-release", "warning"), "of-a-later-release"),
    ],
)
def test_an_unrelated_finding_is_a_second_cause(causes, finding, title):
    run = with_finding(cluster(slow(0.93, "d")), *finding)
    assert causes(cluster(), run) == ["slower on d qsfp0", title]


def test_links_without_a_ceiling_do_not_hide_a_regression(causes):
    runs = [cluster(), cluster(slow(0.2, "d"))]
    for run in runs:
        for link in run.links:
            link.ceiling = None
            judge(link, run.pass_mark)
        run.findings = diagnose(run)
    assert sorted(causes(*runs)) == ["slow-host on d qsfp0", "unjudged on mgmt0, qsfp0"]


@pytest.mark.parametrize("names", ["ab", SIX])
def test_a_host_that_is_lost_during_the_run(causes, names):
    run = cluster(names=names)
    for link in [link for link in run.links if "b" in link.hosts][1:]:
        link.fault = Fault(FaultKind.LOST, "b", "the connection closed")
        judge(link, run.pass_mark)
    run.problems = ["b was lost during the run: the connection closed"]
    assert causes(cluster(names=names), run) == ["host-lost on b"]


@pytest.mark.parametrize(
    ("dead", "expected"), [("be", ["ssh-failed on b", "ssh-failed on e"]), (SIX, ["ssh-failed"])]
)
def test_several_dead_hosts(causes, dead, expected):
    run = cluster()
    run.hosts = [each for each in run.hosts if each.name not in dead]
    run.links = [link for link in run.links if set(dead).isdisjoint(link.hosts)]
    run.reachability = [each for each in run.reachability if set(dead).isdisjoint(each.hosts)]
    run.status, run.problems = "complete" if run.links else "failed", ["Not tested."]
    for name in dead:
        with_finding(run, "ssh-failed", "error", name)
    assert causes(cluster(), run) == expected


def test_a_network_that_is_gone(causes):
    assert causes(night(names=SIX), night(names=SIX, ports=["mgmt0"])) == ["missing on qsfp0"]


def test_a_fault_that_nothing_explains_is_still_a_cause(causes):
    failed = Run(kind="verify", status="failed", problems=["Odd."], options=cluster().options)
    with_problem, interrupted = cluster(), cluster(slow(0.5, "d"))
    with_problem.problems, interrupted.status = ["Odd."], "interrupted"
    del interrupted.links[:8]
    assert causes(cluster(), failed) == causes(cluster(), with_problem) == ["incomplete"]
    assert causes(cluster(), interrupted) == ["slow-host on d qsfp0", "incomplete"]


def test_iface_leaves_out_the_causes_on_other_interfaces(causes):
    assert causes(cluster(), cluster(slow(0.5, "d")), iface="mgmt0") == []


@pytest.mark.parametrize("path", sorted(pages.FORMATS.glob("*.json")), ids=lambda path: path.stem)
def test_a_stored_run_of_any_kind_that_is_not_ok_has_a_cause(tmp_path, path):
    outcome = netbench("compare", "last-good", path, "--json", "--results", tmp_path)
    has_error = any(cause["severity"] == "error" for cause in outcome.run["causes"])
    assert has_error == (not api.load(path).ok)


def test_an_unusable_twin_is_one_cause(causes):
    assert causes(pages.replayed("twin_without_address")) == ["twin-idle on b left+right"]


def test_a_regression_of_a_series_has_a_cause(causes):
    def share(item):
        return 0.3 if "qsfp0" in item.interfaces.get("a", ()) else 1

    assert causes(pages.sweep(), pages.scaled(pages.sweep(), share)) == ["slow-link on a ↔ b qsfp0"]


def test_a_users_text_stays_text_in_a_cause(tmp_path):
    name = 'x"} 1\nnetbench_run_ok{y="{{ 1 }}\\'
    run = with_finding(night(), "link-down", "error", name, name)
    text = published(tmp_path, night(), run)[1]
    assert metrics.values(text, "cause") == [1]
    assert metrics.values(text, "run_ok") == []
