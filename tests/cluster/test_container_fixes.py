"""Stages faults under `--container`, and applies each fix where netbench says to run it."""

import pytest

from support import cli, containers, needs
from support.findings import commands_of, doctor, firewall, run_fix

PLACE = "--container", "job"


@pytest.fixture
def hosts(lab):
    for host in lab.hosts:
        containers.install_podman(host)
    return lab


def start(lab, flags=""):
    for host in lab.hosts:
        containers.start(host, flags=f"--network host --ipc host {flags}")


def codes(outcome):
    return {finding["code"] for finding in outcome.run["findings"]}


@pytest.mark.parallel
def test_the_mtu_is_fixed_on_the_host_and_the_name_in_the_container(hosts):
    names = hosts["b"].folder / "hosts"
    names.write_text(names.read_text().replace("198.18.0.2 b", "127.0.1.1 b"))
    hosts["b"].sh("ip link set qsfp0 mtu 1400")
    start(hosts)
    before, staged = doctor(hosts, *PLACE), {"mtu-mismatch", "name-is-loopback"}
    mtu, name = (before.finding(code) for code in sorted(staged))
    assert [command.argv[0] for command in commands_of(mtu)] == ["ip"]
    assert [command.argv[:2] for command in commands_of(name)] == [("podman", "exec")]
    assert "restart the container" in name["fix"]
    run_fix(hosts, mtu)
    run_fix(hosts, name)
    assert not staged & codes(doctor(hosts, *PLACE))


def test_a_firewall_is_listed_with_the_hosts_tools(hosts):
    start(hosts, f"-v {hosts['a'].scratch}:/usr/sbin")
    firewall(hosts["b"], 'iifname "qsfp0" meta l4proto tcp reject')
    outcome = doctor(hosts, *PLACE)
    steps = [step for finding in outcome.run["findings"] for step in commands_of(finding)]
    assert {step.argv[0] for step in steps if step.host == "b"} == {"nft", "iptables-save"}
    assert "reject" in hosts["b"].sh(f"{needs.program('nft')} list ruleset")


@pytest.mark.parallel
@pytest.mark.slow
def test_ssh_is_tried_between_the_hosts_and_variables_are_read_in_the_container(hosts):
    start(hosts)
    (hosts["b"].home / ".ssh/id_ed25519").unlink()
    (hosts["b"].home / ".bashrc").write_text("export GLOO_SOCKET_IFNAME=of_the_host\n")
    hosts["a"].sh(
        "podman exec job sh -c 'mkdir -p ~; echo export GLOO_SOCKET_IFNAME=gone0 > ~/.bashrc'"
    )
    outcome = doctor(hosts, *PLACE)
    assert outcome.finding("ssh-failed")["evidence"].startswith(
        "b cannot ssh to a: it accepts none"
    )
    variable = outcome.finding("no-such-interface")
    assert (variable["host"], "the container's" in variable["fix"]) == ("a", True)
    assert "of_the_host" not in outcome.text


def test_no_mpirun_line_would_leave_the_containers(hosts):
    start(hosts)
    flags = "--launcher", "ssh {host} podman exec -i job", "--for", "mpirun"
    outcome = cli.in_lab(hosts, "doctor", "--hosts", "a,b", "--json", *flags)
    assert (outcome.status, "mpirun" in outcome.run["launch"]) == (3, False)
    assert "bare hosts" in outcome.text
