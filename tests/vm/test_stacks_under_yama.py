"""`watch` under Yama, which only a guest's kernel has."""

import shlex

from support import cli, guests, needs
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


def test_the_refusal_is_reported_with_a_command_that_works(lab, g1):
    needs.program("sudo")
    program, log = (lab["a"].folder / name for name in ("rank.py", "rank.log"))
    program.write_text(RANK)
    g1.sh(f"modprobe -d {guests.KERNEL} tcp_diag; echo 1 > /proc/sys/kernel/yama/ptrace_scope")
    pids = {
        host: host.sh(f"""
            mount -t tmpfs -o mode=755 sudoers /etc/sudoers.d
            echo 'ordinary ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/lab
            RANK={rank} WORLD_SIZE=2 setpriv --reuid=4242 --regid=4242 --clear-groups \\
                {guests.PYTHON} {program} > {log} 2>&1 & echo $!""").strip()
        for rank, host in enumerate((lab["a"], g1))
    }
    try:
        cli.wait_until(lambda: "running" in log.read_text(), 60)
        flags = ("--hosts", "a,g1", "--duration", "6s", "--python", guests.PYTHON)
        refused = cli.in_lab(lab, "watch", *flags, *cli.NO_PAGE)
        assert refused.run["traffic"], refused.stderr
        (text,) = (text for text in refused.run["not_checked"] if "on g1, kernel.yama" in text)
        allowed = cli.in_lab(lab, *shlex.split(text.splitlines()[-1])[1:], *cli.NO_PAGE)
        ranks = profile_of(allowed).stacks.ranks
        assert [(rank.obstacle, bool(rank.main.places)) for rank in ranks] == [(None, True)] * 2
    finally:
        for host, pid in pids.items():
            host.sh(f"umount /etc/sudoers.d; kill {pid} || true")
