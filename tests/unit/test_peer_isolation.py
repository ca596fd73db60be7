"""The IOMMU and ACS readers and rules, on fake sysfs trees. tests/vm has a real kernel's."""

import struct

import pytest

from netbench.agent.linux import pci_isolation
from netbench.checks import peer_paths
from netbench.checks.findings import peer_isolation
from netbench.checks.findings.engine import run_rules
from netbench.checks.findings.gpu_isolation import likely_cause
from netbench.model.evidence import Fault
from netbench.model.gpus import GpuCopy, GpuLinks
from netbench.model.index import indexed
from netbench.model.inventory import Gpu, Rdma
from netbench.model.pci_isolation import Bridge, PciIsolation
from netbench.model.run import Point, Seconds, Series
from netbench.protocol.faults import FaultKind
from netbench.protocol.messages.gpus import NVSWITCH
from support import builders, simulation

IOMMU, ACS = "iommu-translating", "acs-redirect"
POINT = Point(bytes=1 << 20, seconds=Seconds(), bits_per_s=1e11)
AER_THEN_ACS = struct.pack("<I60x", 0x140 << 20 | 0x01)


@pytest.mark.parametrize(
    ("config", "redirects"),
    [
        (bytes(256) + AER_THEN_ACS + struct.pack("<IHH", 0x0D, 0x5F, 0x1D), True),
        # pci=disable_acs_redir leaves source validation and upstream forwarding on.
        (bytes(256) + AER_THEN_ACS + struct.pack("<IHH", 0x0D, 0x5F, 0x11), False),
        (bytes(4096), False),
        (bytes(256) + struct.pack("<I", 0x100 << 20 | 0x01), False),
        (bytes(64), None),
        (b"\xff" * 4096, None),
    ],
    ids=["on", "off", "absent", "loop", "not root", "no answer"],
)
def test_reading_acs(tmp_path, config, redirects):
    bridge = tmp_path / "0000:00:01.0"
    (bridge / "0000:01:00.0").mkdir(parents=True)
    (bridge / "config").write_bytes(config)
    assert pci_isolation.describe(["0000:01:00.0", "0000:09:00.0"], str(bridge)) == {
        "0000:01:00.0": {
            "iommu": None,
            "bridges": [{"address": bridge.name, "redirects": redirects}],
        }
    }


def machine(gpus=2, iommu="DMA-FQ", acs=True, switch=True, name="NVIDIA L40S", nic=False, **fields):
    """Returns a run on a host whose devices share a switch, or else each have a root port."""
    run = simulation.verified(simulation.rack(2), kind="doctor")
    host = run.hosts[0]
    host.gpus = [name] * gpus
    host.gpu_devices = [Gpu(address=f"gpu{gpu}") for gpu in range(gpus)]
    addresses = [gpu.address for gpu in host.gpu_devices]
    if nic:
        host.interfaces[0].rdma, host.interfaces[0].pcie = (
            Rdma(device="mlx5_0"),
            builders.pcie(32, 16),
        )
        host.open_gpu_driver = True
        addresses.append(host.interfaces[0].pcie.address)
    above = (Bridge("uplink", acs and False), Bridge("root", acs)) if switch else ()
    host.pci_isolation = {
        address: PciIsolation(iommu, (Bridge(f"port{port}", acs), *above))
        for port, address in enumerate(addresses)
    }
    for field, value in fields.items():
        setattr(host, field, value)
    return run


def copied(run, direct, staged="ok"):
    run.gpu_checks = [
        Series(
            transport="cuda",
            pattern="copy",
            hosts=[run.hosts[0].name],
            copy=GpuCopy(0, 1, peer_access),
            gpus={run.hosts[0].name: [0, 1]},
            status=status,
            fault=Fault(FaultKind.CORRUPT, None, "wrong data") if status == "failed" else None,
            points=[POINT] if status == "ok" else [],
        )
        for peer_access, status in ((True, direct), (False, staged))
        if status
    ]
    return run


def found(run):
    return {finding.code: finding.severity for finding in run_rules(peer_isolation.RULES, run)}


@pytest.mark.parametrize(
    "fields",
    [
        {"gpus": 1},
        {"gpus": 1, "nic": True, "switch": False},
        {"gpus": 1, "nic": True, "open_gpu_driver": False},
        {"name": "NVIDIA GeForce RTX 4090", "nic": True},
        {"name": "NVIDIA GB200", "nic": True},
        {"virtual": True, "nic": True},
        {"gpus": 1, "nic": True, "product": "NVIDIA_DGX_Spark"},
        {"iommu": "identity", "switch": False},
        {"iommu": None, "acs": False},
    ],
    ids=str,
)
def test_what_is_normal_is_not_mentioned(fields):
    assert found(machine(**fields)) == {}
    assert not list(peer_paths.not_checked(indexed(machine(**{**fields, "acs": False}))))


def test_gpus_without_peer_access_or_with_nvlink_are_not_mentioned():
    assert found(copied(machine(), None)) == {}
    run = copied(machine(), "failed")
    run.gpu_links = [GpuLinks(host=run.hosts[0].name, gpu=0, nvlinks=[NVSWITCH])]
    assert found(run) == {}


@pytest.mark.parametrize(
    "run",
    [
        machine(),
        machine(gpus=1, nic=True),
        copied(machine(), "ok"),
        copied(machine(), "skipped", "skipped"),
        copied(machine(), "failed", "failed"),
    ],
)
def test_they_are_notes_unless_only_the_direct_copies_fail(run):
    assert found(run) == {IOMMU: "note", ACS: "note"}


def test_they_are_warnings_if_the_direct_copies_fail():
    patched_driver = machine(name="NVIDIA GeForce RTX 4090")
    assert found(copied(patched_driver, "failed")) == {IOMMU: "warning", ACS: "warning"}
    assert found(copied(machine(iommu="identity", switch=False), "failed")) == {ACS: "warning"}


def test_acs_that_cannot_be_read_is_not_checked_where_it_matters():
    def not_checked(run):
        return "".join(peer_paths.not_checked(indexed(run)))

    assert found(machine(acs=None)) == {IOMMU: "note"}
    assert "--sudo" in not_checked(machine(acs=None))
    assert "--sudo" in not_checked(copied(machine(acs=None, switch=False), "failed"))
    assert not not_checked(machine(acs=None, switch=False))


def test_the_likely_cause_and_its_fix():
    def cause(**fields):
        return likely_cause(machine(**fields).hosts[0], [0, 1])

    assert (
        cause(iommu=None, acs=False) is cause(iommu=None, acs=None) is cause(virtual=True) is None
    )
    assert "iommu.passthrough=1" in cause(acs=None, architecture="aarch64")[1].text
    evidence, fix = cause(iommu="identity")
    assert evidence == "ACS redirects peer-to-peer traffic on PCIe bridges port0, port1."
    assert (
        fix.commands[0].line == "sudo setpci -s port0 ECAP_ACS+6.w=0000 -s port1 ECAP_ACS+6.w=0000"
    )
    # Turning ACS off is unsafe while the IOMMU translates.
    assert ("iommu=pt" in cause()[1].text, cause()[1].commands) == (True, ())
