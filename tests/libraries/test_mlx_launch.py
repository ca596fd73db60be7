"""Runs real MLX jobs by the line that `doctor --for mlx` prints."""

import contextlib
import re

import pytest

from support import cli, jobs, needs

pytestmark = pytest.mark.parallel


def doctor(lab, hosts, *flags, **options):
    flags = "--hosts", hosts, "--for", "mlx", "--json", *needs.python("mlx"), *flags
    return cli.in_lab(lab, "doctor", *flags, **options)


def interfaces_used(lab, advice):
    """Runs the line, and returns the interfaces on which each host sent a mebibyte or more."""
    lines = advice.run["launch"]["mlx"]
    assert (advice.status, f"\n{lines['a']}\n" in advice.stderr) == (0, True), advice.stderr
    with contextlib.ExitStack() as stack:
        sent = [stack.enter_context(jobs.bytes_sent(host)) for host in lab.hosts]
        (outcome,) = jobs.run_lines(lab, lines, f"python {jobs.FOLDER / 'by_mlx.py'}")
    # mlx.launch exits with 0 even if a rank fails.
    sums = re.findall(r"has sum (\d)", outcome.stdout)
    assert sums == [str(len(lab.hosts))] * len(lab.hosts), outcome.stdout + outcome.stderr
    return [sorted(interfaces) for interfaces in sent]


def test_two_cables_and_a_login_with_a_user_and_a_port(make_lab):
    lab = make_lab("cx0,speed=2500", "cx1,speed=2500", user="ordinary")
    folder = lab["b"].folder
    lab["b"].sh(f"""/usr/sbin/sshd -f /dev/null -p 2222 -h {folder.parent}/host_key \
        -o PidFile=none -o StrictModes=no -o SetEnv=TMPDIR={lab["b"].scratch} </dev/null""")
    advice = doctor(lab, "a,ordinary@b:2222")
    assert '"ssh://ordinary@b:2222"' in advice.stderr
    assert interfaces_used(lab, advice) == [["cx0", "cx1"]] * 2


@pytest.mark.slow
def test_a_ring_of_direct_cables_in_another_order_than_the_hosts(make_lab):
    lab = make_lab(hosts=4)
    for number, (near, far) in enumerate(["ac", "cb", "bd", "da"]):
        lab.cable((lab[near], "east"), (lab[far], "west"), f"198.19.{number}", megabits=2000)
    lab.wait_for_links()
    advice = doctor(lab, "a,b,c,d", "--iface", "east,west")
    assert interfaces_used(lab, advice) == [["east", "west"]] * 4


@pytest.mark.slow
def test_three_hosts_on_a_switch_with_zsh(make_lab):
    shell = needs.program("zsh")
    lab = make_lab("cx0,speed=2500", hosts=3, shell=shell)
    advice = doctor(lab, "a,b,c", wrapper=("env", f"SHELL={shell}"))
    assert interfaces_used(lab, advice) == [["cx0"]] * 3
