"""The IOMMU and ACS readers, and their fixes, on a real kernel with emulated PCIe hardware.

Two devices share a switch below one root port, and a third has a root port of its own. Of QEMU's
bridges, only the root ports have ACS.
"""

import re
import shlex
from pathlib import Path

import msgspec
import pytest

import netbench
from netbench.checks.findings.gpu_isolation import likely_cause
from netbench.cluster.sudo import CAPABILITIES
from netbench.model.inventory import Gpu, Host
from netbench.model.pci_isolation import Bridge, PciIsolation
from support import guests

DEVICES = (
    "intel-iommu",
    "pcie-root-port,id=root1,chassis=1,addr=2",
    "pcie-root-port,id=root2,chassis=2,addr=3",
    "x3130-upstream,id=switch,bus=root1",
    "xio3130-downstream,id=port1,bus=switch,chassis=3,addr=0",
    "xio3130-downstream,id=port2,bus=switch,chassis=4,addr=1",
    *(f"virtio-rng-pci,bus={bus}" for bus in ("port1", "port2", "root2")),
)
ADDRESSES = ["0000:03:00.0", "0000:04:00.0", "0000:05:00.0"]
ROOT_PORTS = ["0000:00:02.0", "0000:00:03.0"]
READER = (
    "import json; from netbench.agent.linux.pci_isolation import describe; "
    f"print('read:', json.dumps(describe({ADDRESSES})))"
)
READ = f"{guests.PYTHON} -S -c {shlex.quote(READER)}"
AS_USER = "setpriv --reuid 1000 --regid 1000 --clear-groups"
ADDED = ",".join(f"+{name}" for name in CAPABILITIES)
WITH_SUDO = f"{AS_USER} --inh-caps {ADDED} --ambient-caps {ADDED}"


def boot(folder, parameters, *commands):
    """Returns a host for each reading that the commands make, with the devices as its GPUs."""
    guests.require()
    folder.mkdir()
    flags = ["-machine", "q35", "-nic", "none", "-vga", "none"]
    flags += [word for device in DEVICES for word in ("-device", device)]
    # A mount of its own lets any user read the package, wherever the checkout is.
    setup = f"mount --bind {Path(netbench.__file__).parents[1]} /mnt; export PYTHONPATH=/mnt"
    console = guests.run_alone(folder, "\n".join([setup, *commands]), flags, parameters)
    readings = re.findall("read: (.*)", console)
    assert len(readings) == sum(READ in command for command in commands), console
    return [
        Host(
            name="a",
            gpus=["NVIDIA L40S"] * len(ADDRESSES),
            gpu_devices=[Gpu(address=address) for address in ADDRESSES],
            pci_isolation=msgspec.json.decode(reading, type=dict[str, PciIsolation]),
        )
        for reading in readings
    ]


def domains(host):
    return {device.iommu for device in host.pci_isolation.values()}


def redirection(host):
    bridges = (bridge for device in host.pci_isolation.values() for bridge in device.bridges)
    return {bridge.redirects for bridge in bridges}


def test_translation_and_its_lasting_fix(tmp_path):
    commands = READ, f"{WITH_SUDO} {READ}", f"{AS_USER} {READ}"
    root, with_sudo, user = boot(tmp_path / "before", "intel_iommu=on", *commands)
    assert domains(root) == domains(user) <= {"DMA", "DMA-FQ"}
    assert root.pci_isolation[ADDRESSES[0]].bridges == (
        Bridge("0000:02:00.0", False),
        Bridge("0000:01:00.0", False),
        Bridge(ROOT_PORTS[0], True),
    )
    assert with_sudo == root
    assert redirection(user) == {None}
    assert likely_cause(root, [0, 1])[0] == "The IOMMU translates the addresses of GPUs 0, 1."

    evidence, fix = likely_cause(root, [0, 2])
    assert ", ".join(ROOT_PORTS) in evidence
    advised = " ".join(re.findall(r"\S+=\S+", fix.text))
    (fixed,) = boot(tmp_path / "after", f"intel_iommu=on {advised}", READ)
    assert (domains(fixed), redirection(fixed)) == ({"identity"}, {False})
    assert likely_cause(fixed, [0, 2]) is None


@pytest.mark.parametrize(
    ("parameters", "domain", "redirecting"),
    [("intel_iommu=on iommu=pt", "identity", {False, True}), ("intel_iommu=off", None, {False})],
)
def test_without_translation(tmp_path, parameters, domain, redirecting):
    root, user = boot(tmp_path / "guest", parameters, READ, f"{AS_USER} {READ}")
    assert domains(root) == domains(user) == {domain}
    assert (redirection(root), redirection(user)) == (redirecting, {None})
    assert likely_cause(root, [0, 1]) is None
