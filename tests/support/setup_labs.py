"""Labs for `netbench setup`: private configuration folders, and real network daemons."""

import json
import os
import pty
import select
import subprocess
import time

from . import cli, needs
from .container_labs import allow_sudo
from .lab import Link, _write_nic

FOLDERS = (
    "/etc/netplan",
    "/etc/NetworkManager",
    "/etc/systemd/network",
    "/etc/sysctl.d",
    "/var/lib",
)
NETWORKD = "/lib/systemd/systemd-networkd"
MANAGERS = ("netplan+networkd", "netplan+NetworkManager", "NetworkManager", "networkd")
# The daemons leave mgmt0 alone, so any change to it comes from netbench.
NETWORK_MANAGER_CONFIG = """
[main]
plugins=keyfile
dns=none
auth-polkit=false
no-auto-default=*
hostname-mode=none
[keyfile]
unmanaged-devices=interface-name:mgmt0
[device]
managed=1
"""


def prepare(lab, sudo_rule="NOPASSWD: ALL", flush=True):
    """Gives each host its own configuration folders and sudo, and removes the links' addresses."""
    for host in lab.hosts:
        host.sh(f"""
            for folder in {" ".join(FOLDERS)} /run; do
                [ ! -d $folder ] || mount -t tmpfs -o mode=755 private $folder
            done
            mkdir /run/sshd""")
        if lab.user != "root":
            allow_sudo(host, sudo_rule)
        for name in links_of(host) if flush else ():
            host.sh(f"ip address flush dev {name}")
    return lab


def links_of(host):
    names = (link["ifname"] for link in json.loads(host.sh("ip -json link show type veth")))
    return [name for name in names if name != "mgmt0"]


def show_as_nics(host, megabits):
    """Gives the ends of direct cables a speed in sysfs, without which verify has no ceiling."""
    for slot, name in enumerate(sorted(links_of(host)), 2):
        device, entry = host.folder / f"pci0000:00/0000:{slot:02x}:00.0", host.folder / "net" / name
        entry.unlink()
        entry.symlink_to(_write_nic(device, host.folder / "drivers/labnic", Link(name, megabits)))


def unplug(lab, link, *hosts):
    for host in hosts:
        lab["switch"].sh(f"ip link set l{link}h{lab.hosts.index(lab[host]) + 1} down")


def allow_jumbo_frames(lab):
    """Raises the MTU of the switch's ports, and leaves the hosts' as they are."""
    lab["switch"].sh(
        "for port in $(ls /sys/class/net | grep '^l[1-9]'); do ip link set $port mtu 9216; done"
    )


def state(lab):
    """Returns all that `setup` could change, on every host."""
    script = f"""
        ip -oneline link | sed -E 's/,?(LOWER_UP|NO-CARRIER),?//; s/ state [A-Z]+//'
        ip -oneline address | sort
        ip route show table all | sed 's/ linkdown//' | sort
        grep . /proc/sys/net/ipv4/conf/*/arp_{{ignore,announce}}
        for folder in {" ".join(FOLDERS)} /run/systemd/network /run/NetworkManager; do
            [ ! -d $folder ] || find $folder -type f ! -path '/var/lib/NetworkManager/*' \
                '(' ! -path '/run/*' -o -name '*netplan*' ')' -exec md5sum {{}} +
        done
        find /var/lib /run -maxdepth 1 -name 'netbench*'"""
    return {host.name: host.sh(script).splitlines() for host in lab.hosts}


def settings(host, name):
    """Returns an interface's IPv4 addresses and its MTU."""
    (link,) = json.loads(host.sh(f"ip -json address show dev {name}"))
    inet = (each for each in link["addr_info"] if each["family"] == "inet")
    return [f"{each['local']}/{each['prefixlen']}" for each in inet], link["mtu"]


def run(lab, *args, **options):
    hosts = ",".join(host.name for host in lab.hosts)
    return cli.in_lab(lab, "setup", "--hosts", hosts, "--no-report", *args, **options)


def start_manager(host, manager):
    """Starts the daemon of one of `MANAGERS`, as at boot."""
    needs.program("dbus-daemon")
    # Both daemons wait for udev, unless a read-only /sys shows that this is a container.
    host.sh("""
        mount -o remount,bind,ro /sys
        mkdir -p /run/dbus /run/systemd/netif; chown systemd-network: /run/systemd/netif
        [ -S /run/dbus/system_bus_socket ] || dbus-daemon --system --fork >/dev/null 2>&1""")
    is_network_manager = manager.endswith("NetworkManager")
    if manager.startswith("netplan"):
        needs.program("netplan")
        renderer = "NetworkManager" if is_network_manager else "networkd"
        host.sh(f"""
            (umask 077; echo 'network: {{version: 2, renderer: {renderer}}}' > /etc/netplan/01.yaml)
            netplan generate 2>/dev/null""")
    if is_network_manager:
        needs.program("NetworkManager")
        host.sh(f"""
            mkdir -p /etc/NetworkManager/system-connections /var/lib/NetworkManager
            echo '{NETWORK_MANAGER_CONFIG}' > /etc/NetworkManager/NetworkManager.conf
            setsid NetworkManager --no-daemon >/run/daemon.log 2>&1 & echo $! > /run/daemon.pid
            for _ in $(seq 300); do nm-online -q -s -t 1 2>/dev/null && exit; sleep 0.1; done
            exit 1""")
    else:
        needs.program("networkctl")
        host.sh(f"""
            setsid {NETWORKD} >/run/daemon.log 2>&1 & echo $! > /run/daemon.pid
            for _ in $(seq 300); do networkctl reload 2>/dev/null && exit; sleep 0.1; done
            exit 1""")


def reboot(host, manager):
    """Stops the daemon, resets what a reboot would, and starts the daemon again."""
    host.sh("""
        pid=$(cat /run/daemon.pid); kill -KILL $pid
        while [ -e /proc/$pid/fd/0 ]; do sleep 0.05; done
        rm -rf /run/systemd /run/NetworkManager /run/netplan /run/udev""")
    for name in links_of(host):
        host.sh(f"ip link set {name} down mtu 1500; ip address flush dev {name}")
    start_manager(host, manager)


def at_terminal(lab, *args, answers):
    """Runs setup on a terminal, and types each (prompt, answer). Returns the status and screen."""
    master, slave = pty.openpty()
    argv = ["setsid", "--ctty", "--wait", cli.NETBENCH, "setup", "--hosts", "a,b", *args]
    process = subprocess.Popen(lab.command(argv), stdin=slave, stdout=slave, stderr=slave)
    os.close(slave)
    screen, seen, answers, deadline = b"", 0, list(answers), time.monotonic() + 150
    try:
        while select.select([master], [], [], max(0, deadline - time.monotonic()))[0]:
            try:
                screen += os.read(master, 1 << 16)
            except OSError:
                break
            if answers and answers[0][0].encode() in screen[seen:]:
                seen = len(screen)
                os.write(master, answers.pop(0)[1].encode() + b"\n")
        assert not answers, screen.decode()
        return process.wait(10), screen.decode()
    finally:
        process.kill()
        os.close(master)
