"""`netbench setup --apply` asks first, keeps the password to itself, and rolls back."""

import os
import signal
import subprocess

import pytest

from support import cli, setup_labs
from support.lab import first_child
from support.setup_labs import prepare, run, settings, state

pytestmark = pytest.mark.parallel
APPLY = "setup", "--hosts", "a,b,c", "--apply", "--yes", "--no-report"
PASSWORD = "c0rrect 'horse' $taple"


@pytest.fixture
def three(make_lab):
    lab = prepare(make_lab("qsfp0,speed=100", hosts=3, user="ordinary"))
    setup_labs.allow_jumbo_frames(lab)
    return lab


def intercept_new_addresses(host, action):
    """Runs a shell command on the host, whenever root is about to add an address there."""
    host.sh(f"""
        mount -t tmpfs -o mode=755 tools /usr/local/bin
        printf '%s\\n' '#!/bin/sh' 'if [ "$2" = replace ]; then {action}; fi' \
            'exec /usr/bin/ip "$@"' > /usr/local/bin/ip
        chmod +x /usr/local/bin/ip""")


def start_and_pause_on_c(lab):
    """Returns a running `--apply` once a and b have changed. c goes on when /run/resume exists."""
    intercept_new_addresses(
        lab["c"], "for _ in $(seq 500); do [ -e /run/resume ] || sleep 0.1; done"
    )
    process = cli.start_in(lab, *APPLY)
    cli.wait_until(lambda: all(settings(lab[name], "qsfp0")[0] for name in "ab"), 100)
    return process


def test_a_failing_host_rolls_every_host_back(three):
    setup_labs.start_manager(three["b"], "netplan+networkd")
    intercept_new_addresses(three["c"], "echo the NIC is on fire >&2; exit 2")
    before, outcome = state(three), cli.in_lab(three, *APPLY)
    assert outcome.status == 3
    assert (
        "On c, ip address replace 192.168.100.3/24 dev qsfp0 failed: the NIC is on fire"
        in outcome.text
    )
    assert "The earlier settings are back on a, b, c." in outcome.text
    assert state(three) == before


@pytest.mark.slow
def test_a_host_that_is_cut_off_rolls_back_by_itself(three):
    before, process = state(three), start_and_pause_on_c(three)
    three["switch"].sh("ip link set l0h2 nomaster")
    three["c"].sh("touch /run/resume")
    outcome = cli.finish(process)
    assert outcome.status == 3
    assert "The rollback on b could not be confirmed" in outcome.text
    cli.wait_until(lambda: state(three) == before, 60)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_every_host_rolls_back_if_the_controller_is_killed(three, number):
    before, process = state(three), start_and_pause_on_c(three)
    os.kill(first_child(process.pid), number)
    three["c"].sh("touch /run/resume")
    outcome = cli.finish(process)
    assert (outcome.status == 130) == (number == signal.SIGINT)
    cli.wait_until(lambda: state(three) == before, 60)
    cli.wait_until(
        lambda: not any("sudo" in " ".join(host.processes().values()) for host in three.hosts)
    )


def test_it_changes_nothing_without_a_yes(make_lab):
    lab = prepare(make_lab("qsfp0,speed=100", user="ordinary"))
    before, outcome = state(lab), run(lab, "--apply")
    assert outcome.status == 2
    assert "add --yes" in outcome.text
    status, screen = setup_labs.at_terminal(lab, "--apply", answers=[("[y/N]", "")])
    assert (status, "Cancelled" in screen) == (3, True)
    assert state(lab) == before


def set_password(host, password):
    hashing = ["openssl", "passwd", "-6", "-stdin"]
    hashed = subprocess.check_output(hashing, input=password, text=True).strip()
    passwd = host.folder / "passwd"
    passwd.write_text(passwd.read_text().replace("ordinary:*:", f"ordinary:{hashed}:"))


def test_a_sudo_password_is_asked_for_and_never_shown(make_lab):
    lab = prepare(make_lab("qsfp0,speed=100,mtu=9000", user="ordinary"), sudo_rule="ALL")
    set_password(lab["a"], PASSWORD)
    set_password(lab["b"], PASSWORD + "2")
    outcome = run(lab, "--apply", "--yes")
    assert outcome.status == 3
    assert "sudo on a, b needs a password, and there is no terminal" in outcome.text
    answers = [("[y/N]", "y"), ("sudo on a, b: ", PASSWORD), ("sudo on b: ", PASSWORD + "2")]
    _, screen = setup_labs.at_terminal(lab, "--apply", "--debug", "--no-report", answers=answers)
    assert "APPLIED" in screen
    assert screen.count("[y/N]") == 1
    assert "horse" not in screen
    for host in lab.hosts:
        assert not host.sh(f"grep -rlF '$taple' {host.home} {host.scratch} /run /var/lib || true")


def test_a_refusal_by_sudo_is_quoted_without_the_program(make_lab):
    lab = prepare(make_lab("qsfp0,speed=100", user="ordinary"), sudo_rule="/bin/ls")
    for host in lab.hosts:
        set_password(host, PASSWORD)
    answers = [("sudo on a, b: ", PASSWORD)]
    status, screen = setup_labs.at_terminal(lab, "--apply", "--yes", answers=answers)
    assert status == 3
    assert "Cannot become root on a" in screen
    assert "import" not in screen
