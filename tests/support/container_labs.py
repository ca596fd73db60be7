"""Labs in which netbench enters a container, and checks of what it leaves there."""

import contextlib
import re

from . import cli, containers, needs
from .lab import USERS

RUNNING, TEMPORARY = ("--container", "job_*"), ("--image", containers.IMAGE)
#: One short series, for tests that only need the agents to start.
BRIEF_SWEEP = ("sweep", "--hosts", "a,b", "--iface", "qsfp0", "--transport", "tcp")
BRIEF_SWEEP += ("--pattern", "pingpong", *cli.SMALL, *cli.NO_PAGE)
ENGINE_PROCESS = re.compile(r"\S*conmon .* -n job_\w+ (?!.*--exec-attach)")


def with_podman(lab, *shared, flags="--network host --ipc host"):
    """Gives each host Podman, and a running container named job_HOST."""
    for host in lab.hosts:
        containers.install_podman(host, *shared)
        containers.start(host, f"job_{host.name}", flags)
    return lab


def import_minimal_image(host, name, *programs):
    """Imports an image with only these programs. Later containers get no more of /usr/bin."""
    host.sh(f"""
        sed -i "s|'/usr:/usr:ro'|'/usr/lib:/usr/lib:ro', '/usr/lib64:/usr/lib64:ro'|" \
            /etc/containers/containers.conf
        mkdir -p {host.folder}/{name}/usr/bin; cd {host.folder}/{name}
        ln -s usr/bin usr/lib usr/lib64 .
        for program in {" ".join(programs)}; do cp -L /usr/bin/$program usr/bin; done
        tar -c . | podman import --quiet - {name}""")


def allow_sudo(host, rule="NOPASSWD: ALL"):
    """Gives the ordinary user a sudo rule, on this host only."""
    needs.program("sudo")
    host.sh(f"""
        cd {host.folder}
        printf '%s\\n' 'Defaults use_pty, secure_path=/usr/local/bin:/usr/sbin:/usr/bin' \
            'ordinary ALL=(ALL) {rule}' > sudoers
        chmod 440 sudoers; mount --bind sudoers /etc/sudoers
        mkdir -p /run/sudo; mount -t tmpfs -o mode=711 sudo /run/sudo""")


def files_of_others(host):
    """Returns the files in the ordinary user's home and TMPDIR that belong to someone else."""
    return host.sh(
        f"find {host.home} {host.scratch} -mindepth 1 ! -uid {USERS['ordinary']}"
    ).split()


def names(host):
    return host.sh("podman ps -a --format '{{.Names}}'").split()


def leftovers(lab):
    """Returns what the hosts have besides the job_HOST containers, in them or outside."""
    left = []
    for host in lab.hosts:
        left += [name for name in names(host) if name != f"job_{host.name}"]
        left += host.sh("podman volume ls -q").split()
        own = [line for line in host.processes().values() if ENGINE_PROCESS.match(line)]
        left += cli.leftovers([host], also_own=("sleep infinity", "libpod_lock", *own))
    return left


def assert_nothing_left(lab, seconds=30):
    with contextlib.suppress(AssertionError):
        cli.wait_until(lambda: not leftovers(lab), seconds)
        return
    assert leftovers(lab) == []
