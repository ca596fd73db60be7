"""Each fault that was staged in the lab has one cause, on two hosts and on six."""

import pytest

import netbench as api
from support import recorded_nights
from support.nights import Nights, netbench

#: By night: the exit status of `compare last-good`, and the causes on six hosts and on two.
EXPECTED = {
    "healthy": (0, [], []),
    "healthy_again": (0, [], []),
    "slower": (1, ["slower on b qsfp0"], ["slower on a ↔ b qsfp0"]),
    "lower_mtu": (1, ["mtu-mismatch on b qsfp0"], ["mtu-mismatch on b qsfp0"]),
    "dead_host": (1, ["ssh-failed on b"], ["ssh-failed on b"]),
    "unplugged": (1, ["link-down on b qsfp0"], ["link-down on b qsfp0"]),
    "slow_switch_port": (1, ["slow-host on b qsfp0"], ["slow-one-way on a ↔ b qsfp0"]),
    "small_switch_mtu": (1, ["mtu-blackhole on b qsfp0"], ["mtu-blackhole on a ↔ b qsfp0"]),
    "no_address": (0, ["no-address on b qsfp0"], ["no-address on b qsfp0"]),
    "lower_speed": (1, ["under-negotiated on b qsfp0"], ["under-negotiated on b qsfp0"]),
    "cannot_connect_out": (1, ["blocked on b qsfp0"], ["blocked on a ↔ b qsfp0"]),
    "firewall_on_all": (1, ["blocked on b mgmt0, qsfp0"], ["blocked on b mgmt0, qsfp0"]),
    "dead_host_and_slower": (1, ["ssh-failed on b", "slower on e qsfp0"], None),
    "small_switch_mtu_and_lower_mtu": (
        1,
        ["mtu-blackhole on b qsfp0", "mtu-mismatch on e qsfp0"],
        None,
    ),
}
CASES = [
    pytest.param(hosts, name, status, causes, id=f"{hosts}_hosts_{name}")
    for name, (status, *by_size) in EXPECTED.items()
    for hosts, causes in zip((6, 2), by_size, strict=True)
    if causes is not None
]


def causes_in(folder):
    return [cause.title for cause in api.compare("last-good", results=folder).causes]


# Recording a night on which connections hang takes minutes.
@pytest.mark.timeout(660)
@pytest.mark.parametrize(("hosts", "name", "status", "causes"), CASES)
def test_a_fault_has_one_cause(request, tmp_path, hosts, name, status, causes):
    if request.config.getoption("record"):
        recorded_nights.record(request.getfixturevalue("make_lab"), hosts, name, tmp_path)
    nights = Nights(tmp_path / "results")
    nights.add(recorded_nights.load(hosts, "healthy"), recorded_nights.load(hosts, name))
    assert causes_in(nights.folder) == causes
    # The second night shows that the first did not become the baseline.
    nights.add(recorded_nights.load(hosts, name))
    outcome = netbench("compare", "last-good", "--results", nights.folder)
    assert outcome.status == status
    assert [title for title in causes if f" {title}: " in outcome.text] == causes


@pytest.mark.parametrize(
    ("hosts", "name", "status", "causes"), [case for case in CASES if "slower" not in case.id]
)
def test_a_first_night_needs_no_baseline(tmp_path, hosts, name, status, causes):
    Nights(tmp_path).add(recorded_nights.load(hosts, name))
    assert causes_in(tmp_path) == causes
