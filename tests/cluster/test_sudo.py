"""`--sudo`, with the real sudo and an ordinary user."""

import os
import signal

import pytest

from support import cli, needs
from support.container_labs import (
    BRIEF_SWEEP,
    RUNNING,
    TEMPORARY,
    allow_sudo,
    assert_nothing_left,
    files_of_others,
    with_podman,
)
from support.staging import Sweep, netbench_processes

pytestmark = pytest.mark.ordinary
NO_CAPABILITIES = "0" * 16


@pytest.mark.parallel
def test_the_agent_keeps_the_users_identity_environment_and_limits(lab):
    for host in lab.hosts:
        allow_sudo(host)
    (lab["b"].home / ".bashrc").write_text(
        "export ODD=$'a \"b\" \\'c\\' $(d)\\nEND\\n\\\\' PATH=/mine:$PATH LD_LIBRARY_PATH=/libs\n"
        "umask 027; ulimit -l 128; ulimit -Sn 777"
    )
    report = 'id; umask; ulimit -l; ulimit -n; echo "$ODD $PATH $HOME $TMPDIR $LD_LIBRARY_PATH"'
    seen = []
    for flags in ((), ("--sudo",)):
        init = f"({report}) > ~/seen; grep CapEff /proc/self/status > ~/rights"
        cli.assert_measured(cli.in_lab(lab, *BRIEF_SWEEP, "--shell-init", init, *flags), 1)
        seen.append((lab["b"].home / "seen").read_text())
        assert (NO_CAPABILITIES in (lab["b"].home / "rights").read_text()) == (not flags)
    assert seen[1] == seen[0]
    assert "0027\n128\n777\n" in seen[0]
    assert "$(d)\nEND\n\\ /mine:" in seen[0]
    cli.assert_nothing_left(lab)


@pytest.mark.parallel
@pytest.mark.parametrize(
    "command", [("doctor",), ("watch", "--duration", "1s")], ids=lambda c: c[0]
)
def test_no_file_of_root_is_left(lab, command):
    for host in lab.hosts:
        allow_sudo(host)
    wrapper = "env", "-uPYTHONDONTWRITEBYTECODE"
    outcome = cli.in_lab(lab, *command, "--hosts", "a,b", "--sudo", *cli.NO_PAGE, wrapper=wrapper)
    assert len(outcome.run["hosts"]) == 2, outcome.stderr
    assert [files_of_others(host) for host in lab.hosts] == [[], []]
    cli.assert_nothing_left(lab)


@pytest.mark.parallel
@pytest.mark.parametrize("place", [(), RUNNING], ids=["host", "container"])
def test_a_password_is_never_asked_for_even_on_a_terminal(make_lab, place):
    lab = with_podman(make_lab(hosts=1, user="ordinary"))
    allow_sudo(lab["a"], "ALL")
    line = f"set -f; {cli.NETBENCH} doctor --no-report --sudo {' '.join(place)}"
    outcome = cli.finish(cli.start(lab.command(["ssh", "-tt", "a", line])), stdin=None)
    assert outcome.status == 1
    assert "password" in outcome.text
    assert "[sudo]" not in outcome.text


@pytest.mark.parallel
def test_roots_container_is_pointed_to_and_needs_only_a_rule_for_podman(lab):
    for host in with_podman(lab).hosts:
        allow_sudo(host, "NOPASSWD: /usr/bin/podman")
    refused = cli.in_lab(lab, *BRIEF_SWEEP, *RUNNING)
    assert "job_b belongs to root" in refused.text
    assert "Add --sudo" in refused.text
    cli.assert_measured(cli.in_lab(lab, *BRIEF_SWEEP, *RUNNING, "--sudo"), 1)
    assert [files_of_others(host) for host in lab.hosts] == [[], []]


@pytest.mark.parametrize("place", [(), TEMPORARY], ids=["host", "image"])
def test_nothing_outlives_a_killed_controller_and_ranks_have_only_the_users_rights(lab, place):
    for host in with_podman(lab).hosts:
        allow_sudo(host)
    flags = "--hosts", "a,b", "--iface", "qsfp0", "--transport", "tcp", "--sudo", *place
    sweep = Sweep(lab, flags, ["pingpong"], each="2s")
    sweep.await_middle_of("pingpong")
    if not place:
        rank = netbench_processes(lab["b"])[-1]
        assert lab["b"].sh(f"grep CapPrm /proc/{rank}/status").split()[1] == NO_CAPABILITIES
    os.kill(sweep.controller, signal.SIGKILL)
    sweep.finish(30)
    assert_nothing_left(lab)


def test_roots_files_are_removed_from_the_hosts_shared_memory_if_its_container_is_killed(lab):
    folder = needs.environment("system-mpi")
    for host in with_podman(lab, *{folder, folder.resolve()}).hosts:
        allow_sudo(host, "NOPASSWD: /usr/bin/podman")
    flags = "--hosts", "a,b", "--iface", "qsfp0", "--transport", "mpi-tcp", "--sudo", *RUNNING
    sweep = Sweep(lab, (*flags, *needs.python("system-mpi")), ["pingpong"], each="2s")
    sweep.await_middle_of("pingpong")
    assert lab["b"].sh("find /dev/shm -maxdepth 1 -name 'netbench*' -user root")
    lab["b"].sh("podman rm -f -t 0 job_b")
    assert "container job_b stopped" in sweep.finish(60).text
    assert_nothing_left(lab)
