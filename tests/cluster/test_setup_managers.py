"""`netbench setup` with real netplan, NetworkManager and systemd-networkd."""

import pytest

from support import cli, setup_labs
from support.setup_labs import prepare, run, settings, state

pytestmark = pytest.mark.parallel
APPLY = "--apply", "--yes"
OTHER_FILES = {
    "netplan+networkd": (
        "/etc/netplan/40-cx7.yaml",
        "network: {version: 2, ethernets: {qsfp0: {dhcp4: true}}}",
    ),
    "networkd": (
        "/etc/systemd/network/50-fast.network",
        "[Match]\nName=qsfp0\n[Network]\nDHCP=yes",
    ),
    "NetworkManager": (
        "/etc/NetworkManager/system-connections/fast.nmconnection",
        "[connection]\nid=fast\ntype=ethernet\ninterface-name=qsfp0",
    ),
}


def managed_pair(make_lab, manager, speed=100, **options):
    lab = prepare(make_lab(f"qsfp0,speed={speed}", user="ordinary"), **options)
    setup_labs.allow_jumbo_frames(lab)
    for host in lab.hosts:
        setup_labs.start_manager(host, manager)
    return lab


@pytest.mark.slow
@pytest.mark.parametrize("manager", setup_labs.MANAGERS)
def test_settings_survive_a_restart_and_undo_removes_them(make_lab, manager):
    lab = managed_pair(make_lab, manager)
    before, expected = state(lab), [([f"192.168.100.{number}/24"], 9000) for number in (1, 2)]
    outcome = run(lab, *APPLY)
    assert "APPLIED" in outcome.text
    assert "will not last" not in outcome.text
    assert [settings(host, "qsfp0") for host in lab.hosts] == expected
    for host in lab.hosts:
        setup_labs.reboot(host, manager)
    cli.wait_until(lambda: [settings(host, "qsfp0") for host in lab.hosts] == expected)
    cli.wait_until(lambda: all("fe80:" in host.sh("ip address show qsfp0") for host in lab.hosts))
    assert "NO CHANGE" in run(lab).text
    assert run(lab, "--undo", "--yes").status == 0
    assert state(lab) == before


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["networkd", "NetworkManager"])
def test_addresses_that_were_set_by_hand_are_made_to_last_and_then_restored(make_lab, manager):
    lab = managed_pair(make_lab, manager, speed=1000, flush=False)
    before = {host.name: settings(host, "qsfp0") for host in lab.hosts}
    assert "198.18.1.2/24 (kept)" in run(lab, *APPLY).text
    setup_labs.reboot(lab["b"], manager)
    cli.wait_until(lambda: settings(lab["b"], "qsfp0") == (["198.18.1.2/24"], 9000))
    assert run(lab, "--undo", "--yes").status == 0
    assert {host.name: settings(host, "qsfp0") for host in lab.hosts} == before


@pytest.mark.parametrize("manager", OTHER_FILES)
def test_another_file_for_the_interface_stops_it_even_if_only_root_can_read_it(make_lab, manager):
    lab, (path, text) = managed_pair(make_lab, manager), OTHER_FILES[manager]
    lab["b"].sh(f"umask 077; echo '{text}' > {path}")
    before, outcome = state(lab), run(lab, *APPLY)
    assert outcome.status == 1
    assert f"But {path} configures it" in outcome.text
    assert state(lab) == before


def add_netplan_file(host, ethernets):
    host.sh(f"""
        (umask 077; echo 'network: {{version: 2, ethernets: {ethernets}}}' > /etc/netplan/50.yaml)
        netplan generate 2>/dev/null; networkctl reload""")


@pytest.mark.slow
def test_a_catch_all_in_netplan_is_overridden_and_undo_names_a_later_file(make_lab):
    lab = managed_pair(make_lab, "netplan+networkd")
    add_netplan_file(lab["b"], '{all: {match: {name: "qsfp*"}, dhcp4: true}}')
    cli.wait_until(lambda: "netplan-all" in lab["b"].sh("cat /run/systemd/netif/links/*"))
    assert "APPLIED" in run(lab, *APPLY).text
    setup_labs.reboot(lab["b"], "netplan+networkd")
    cli.wait_until(lambda: settings(lab["b"], "qsfp0") == (["192.168.100.2/24"], 9000))
    add_netplan_file(lab["a"], "{qsfp0: {addresses: [10.0.0.1/24]}}")
    assert "/etc/netplan/50.yaml also configures qsfp0 on a" in run(lab, "--undo", "--yes").text
    assert settings(lab["b"], "qsfp0") == ([], 1500)


def test_hosts_that_share_their_configuration_folder_are_rolled_back(make_lab):
    lab = managed_pair(make_lab, "networkd")
    shared = lab["switch"].folder / "network"
    shared.mkdir()
    for host in lab.hosts:
        host.sh(f"mount --bind {shared} /etc/systemd/network")
    outcome = run(lab, *APPLY)
    assert outcome.status == 3
    assert "Hosts that share /etc" in outcome.text
    assert not list(shared.iterdir())
    assert [settings(host, "qsfp0") for host in lab.hosts] == [([], 1500)] * 2
