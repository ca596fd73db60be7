"""`watch` under Yama, which only a guest's kernel has."""

import shlex

import pytest

from support import cli, containers, guests, needs
from support.training_jobs import profile_of

RANK = """
import os, socket, time
if os.environ["RANK"] == "0":
    peer = socket.create_server(("", 40000)).accept()[0]
else:
    while (peer := socket.socket()).connect_ex(("198.18.0.1", 40000)):
        time.sleep(0.2)
print("running", flush=True)
for _ in range(3000):
    peer.sendall(bytes(8192)); peer.recv(8192, socket.MSG_WAITALL); time.sleep(0.1)
"""


@pytest.fixture
def hosts(lab, g1):
    """A lab host and a guest with Ubuntu's Yama setting. The lab's user may use sudo on both."""
    needs.program("sudo")
    g1.sh(f"modprobe -d {guests.KERNEL} tcp_diag; echo 1 > /proc/sys/kernel/yama/ptrace_scope")
    for host in (lab["a"], g1):
        host.sh("""
            mount -t tmpfs -o mode=755 sudoers /etc/sudoers.d
            echo 'ordinary ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/lab""")
    yield lab["a"], g1
    for host in (lab["a"], g1):
        host.sh("umount /etc/sudoers.d")


def start_ranks(hosts, prefix):
    """Starts a rank on each host after a command prefix, and returns the pids."""
    log = hosts[0].folder / "rank.log"
    log.write_text("")
    program = f"WORLD_SIZE=2 {guests.PYTHON} -c {shlex.quote(RANK)}"
    pids = [
        host.sh(f"{prefix} env RANK={rank} {program} > {output} 2>&1 & echo $!").strip()
        for rank, (host, output) in enumerate(zip(hosts, (log, "/dev/null"), strict=True))
    ]
    cli.wait_until(lambda: "running" in log.read_text(), 120)
    return pids


def refusal_whose_command_works(lab, *flags):
    flags = ("--hosts", "a,g1", "--duration", "6s", "--python", guests.PYTHON, *flags)
    refused = cli.in_lab(lab, "watch", *flags, *cli.NO_PAGE)
    print(refused.stderr)
    assert refused.run["traffic"], refused.stderr
    (text,) = (text for text in refused.run["not_checked"] if "which line of the program" in text)
    allowed = cli.in_lab(lab, *shlex.split(text.splitlines()[-1])[1:], *cli.NO_PAGE)
    ranks = profile_of(allowed).stacks.ranks
    assert [(rank.obstacle, bool(rank.main.places)) for rank in ranks] == [(None, True)] * 2
    return text


def test_a_users_own_job_needs_sudo(lab, hosts):
    pids = start_ranks(hosts, "setpriv --reuid=4242 --regid=4242 --clear-groups")
    try:
        assert "on g1, kernel.yama" in refusal_whose_command_works(lab)
    finally:
        for host, pid in zip(hosts, pids, strict=True):
            host.sh(f"kill {pid} || true")


@pytest.mark.timeout(600)
def test_a_job_in_a_container_is_read_from_the_hosts(lab, hosts):
    for host in hosts:
        containers.install_podman_once(host)
        containers.start(host)
    try:
        start_ranks(hosts, "podman exec job")
        text = refusal_whose_command_works(lab, "--container", "job", "--sudo")
        assert "on g1, the container lacks the SYS_PTRACE capability" in text
    finally:
        for host in hosts:
            host.sh("podman rm -f -t 0 job")
