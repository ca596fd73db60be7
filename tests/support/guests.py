"""Virtual machines on the lab's switch, for kernel features that this machine may lack: Soft-RoCE
(real verbs in software), Yama and bonding.

Guests are g1, g2 and so on. They run Debian's kernel on this machine's files, keep their writes in
memory, and are reached by ssh from the lab's hosts. Link N of the lab is their 198.18.N.101 and
up, and its port `lNgI`. The CPU is emulated: use them for behaviour, never for speed.
"""

import shutil
import subprocess
import time
from pathlib import Path

from . import needs
from .lab import USERS

KERNEL = Path(__file__).resolve().parents[2] / "build/envs/kernel"
PYTHON = "/usr/bin/python3"
ROOT_FILESYSTEM_MODULES = ("virtio_pci", "9pnet_virtio", "9p", "overlay")
DRIVERS = ("virtio_net", "crc32_generic", "rdma_rxe", "ib_uverbs", "bonding")
BOOT_TIMEOUT = 180

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /lower /memory /merged
for module in /modules/*; do insmod $module; done
mount -t 9p -o trans=virtio,ro,msize=512000,cache=loose files /lower
mount -t tmpfs memory /memory && mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/lower,upperdir=/memory/upper,workdir=/memory/work root /merged
exec switch_root /merged /bin/bash -e $script
"""
MOUNT = """export PATH=/usr/sbin:/usr/bin:/sbin:/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev"""


class Guest:
    def __init__(self, lab, number, initrd):
        self.name, self._lab = f"g{number}", lab
        self.folder = lab["switch"].folder / self.name
        self.home = self.folder / "home"
        self.folder.mkdir()
        (self.folder / "boot").write_text(self._boot_script(number))
        nic_flags = []
        for n, link in enumerate(lab.links):
            tap = f"l{n}g{number}"
            lab["switch"].sh(
                f"ip tuntap add {tap} mode tap; ip link set {tap} mtu {link.mtu} master br{n} up"
            )
            if link.speed:
                lab["switch"].sh(link.shaper(tap, link.speed))
            nic_flags += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no"]
            mac = f"02:00:00:00:0{n}:0{number}"
            speed = f",speed={link.speed},duplex=full" * bool(link.speed)
            nic_flags += ["-device", f"virtio-net-pci,netdev={tap},mac={mac},romfile={speed}"]
        machine = _qemu_command(self.folder, initrd, nic_flags)
        # QEMU runs in the switch's namespaces, so it is killed with the switch.
        self._qemu = subprocess.Popen([*lab["switch"].enter(), *machine], stdin=subprocess.DEVNULL)

    def _boot_script(self, number):
        home, keys = self.home, self._lab["a"].folder.parent
        users = "".join(f"{name}:*:{uid}:{uid}::{home}:/bin/bash\n" for name, uid in USERS.items())
        links = "".join(
            f"ip link set eth{n} name {link.name} mtu {link.mtu} up\n"
            f"ip addr add 198.18.{n}.{100 + number}/24 dev {link.name}\n"
            for n, link in enumerate(self._lab.links)
        )
        return f"""
            {MOUNT}
            mkdir -p /dev/shm /run/sshd {home}; mount -t tmpfs shm /dev/shm
            ln -s /proc/self/fd /dev/fd
            hostname {self.name}; ip link set lo up
            echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad >/dev/null
            {links}
            rdma link add rxe0 type rxe netdev {self._lab.links[1].name}
            chmod 666 /dev/infiniband/*
            printf '{users}sshd:*:99:99::/run/sshd:/bin/false\n' > /etc/passwd
            cp -r {keys}/ssh {home}/.ssh; chown -R {USERS[self._lab.user]} {home}
            /usr/sbin/sshd -f /dev/null -h {keys}/host_key -o StrictModes=no \
                -o KexAlgorithms=curve25519-sha256
            # Reading Python from this machine's disk is the slowest part of a first start.
            {PYTHON} -c 'import concurrent.futures, hashlib, ipaddress, json, platform, subprocess'
            echo ready
            while :; do sleep 86400 & wait; done"""

    def wait(self):
        console, deadline = self.folder / "console", time.monotonic() + BOOT_TIMEOUT
        while not (console.exists() and "ready\n" in console.read_text(errors="replace")):
            if self._qemu.poll() is not None or time.monotonic() > deadline:
                raise TimeoutError(f"{self.name} did not start:\n{console.read_text()}")
            time.sleep(0.2)

    def command(self, script):
        return self._lab.command(["ssh", "-o", "BatchMode=yes", f"root@{self.name}", script])

    def sh(self, script):
        """Runs a script as root, and returns what it printed."""
        command = self.command(f"set -e; PATH=/usr/sbin:/sbin:$PATH; {script}")
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=120)

    def processes(self):
        rows = (row.split(None, 2) for row in self.sh("ps -eww -o pid=,stat=,args=").splitlines())
        return {int(pid): args for pid, state, args in rows if state[0] != "Z"}


def boot(lab, count):
    """Boots and returns `count` guests, each with the RDMA device rxe0 on the lab's second link."""
    initrd = _write_initrd(lab["switch"].folder)
    with (lab["a"].folder / "hosts").open("a") as hosts:
        hosts.writelines(f"198.18.0.{100 + n} g{n}\n" for n in range(1, count + 1))
    # A key exchange takes an emulated CPU most of a second.
    (lab["a"].home / ".ssh/config").write_text(
        "Host g?\nControlMaster auto\nControlPath ~/.ssh/%r@%h\nControlPersist 600\n"
    )
    guests = [Guest(lab, number, initrd) for number in range(1, count + 1)]
    for guest in guests:
        guest.wait()
        quiet = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        subprocess.run(lab.command(["ssh", guest.name, "true"]), check=True, **quiet)
    return guests


def run_alone(folder, script, qemu_flags, kernel_parameters):
    """Boots a guest with no network, runs `script` as root, and returns the console's text."""
    initrd = _write_initrd(folder)
    (folder / "boot").write_text(f"{MOUNT}\n{script}\nbusybox poweroff -f")
    command = _qemu_command(folder, initrd, qemu_flags, kernel_parameters)
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=BOOT_TIMEOUT)
    return (folder / "console").read_text(errors="replace")


def require():
    """Skips the test unless this machine can boot a guest."""
    for name in ("qemu-system-x86_64", "busybox", "cpio", "modprobe"):
        needs.program(name)
    if not KERNEL.exists():
        needs.missing("Debian's kernel", "make test-envs")


def _qemu_command(folder, initrd, flags, kernel_parameters=""):
    parameters = f"console=ttyS0 quiet panic=-1 mitigations=off {kernel_parameters}"
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "1G"),
        *("-display", "none", "-no-reboot"),
        *("-monitor", "none", "-serial", f"file:{folder}/console", *flags),
        *("-kernel", next(KERNEL.glob("boot/vmlinuz-*")), "-initrd", initrd),
        *("-append", f"{parameters} script={folder}/boot"),
        "-virtfs",
        "local,path=/,mount_tag=files,security_model=none,readonly=on,multidevs=remap",
    ]


def _write_initrd(folder):
    root = folder / "initrd.d"
    for inside in ("bin", "modules"):
        (root / inside).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    version = next((KERNEL / "lib/modules").iterdir()).name
    dependencies = subprocess.check_output(
        ["/sbin/modprobe", "-d", KERNEL, "-S", version, "-Da", *ROOT_FILESYSTEM_MODULES, *DRIVERS],
        text=True,
    )
    modules = dict.fromkeys(
        row.split()[1] for row in dependencies.splitlines() if row[:6] == "insmod"
    )
    for order, module in enumerate(modules):
        shutil.copy(module, root / f"modules/{order:03}-{Path(module).name}")
    pack = "find . | cpio --quiet -o -H newc > ../initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    return folder / "initrd"
