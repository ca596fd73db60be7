"""The rules about a GPU's PCIe link, which depend on the kind of machine."""

import pytest

from netbench.checks import gpu_copies
from netbench.checks.findings.gpus import gpu_pcie_downgraded
from netbench.measure.gpu_copies import unmeasured
from netbench.model.gpus import GpuCopy, GpuLinks
from netbench.model.index import indexed
from netbench.model.inventory import Gpu, PcieLink
from netbench.model.run import Point, Run, Seconds
from netbench.report.html import gpu_charts
from support.builders import host, pcie

FULL, HALF, OLD = PcieLink(16e9, 16), PcieLink(16e9, 8), PcieLink(2.5e9, 16)


@pytest.mark.parametrize(
    ("under_load", "slot", "is_virtual", "severities"),
    [
        (FULL, FULL, False, []),
        (HALF, FULL, False, ["warning"]),
        (OLD, FULL, False, ["warning"]),
        (HALF, HALF, False, ["note"]),
        (HALF, PcieLink(32e9, 8), False, ["note"]),
        (OLD, HALF, False, ["warning"]),
        (HALF, FULL, True, []),
    ],
)
def test_a_slow_link_is_a_fault_unless_the_machine_explains_it(
    under_load, slot, is_virtual, severities
):
    gpu = Gpu(address="0000:01:00.0", pcie=pcie(16, 16, slot=slot))
    machine = host("a", gpus=["RTX"], gpu_devices=[gpu], virtual=is_virtual)
    links = GpuLinks(host="a", gpu=0, pcie=under_load, max_pcie=FULL)
    run = indexed(Run(kind="sweep", hosts=[machine], gpu_links=[links]))
    assert [found.severity for found in gpu_pcie_downgraded.rules[0](run)] == severities


@pytest.mark.parametrize(("model", "bytes_per_s"), [("Unknown", 400e9), ("NVIDIA GH200", 1e6)])
def test_an_unused_pcie_link_is_neither_a_ceiling_nor_a_fault(model, bytes_per_s):
    machine = host("a", gpus=[model], gpu_devices=[Gpu()])
    links = GpuLinks(host="a", gpu=0, pcie=PcieLink(16e9, 1), max_pcie=FULL)
    series = unmeasured(machine, GpuCopy(None, 0))
    series.points = [Point(bytes=1 << 26, seconds=Seconds(), bits_per_s=8 * bytes_per_s)]
    gpu_copies.forget_unused_pcie(machine, links, [series])
    assert (links.pcie, gpu_copies.ceiling(machine, series, {0: links})) == (None, None)


def test_each_kind_of_copy_has_a_heat_map_that_names_it():
    all_series = []
    for peer_access, method in [(True, "read"), (True, "by kernel"), (False, "")]:
        for ends in [(0, 1), (1, 0)]:
            all_series.append(unmeasured(host("a"), GpuCopy(*ends, peer_access, method)))
            all_series[-1].points = [Point(bytes=1 << 20, seconds=Seconds(), bits_per_s=8e9)]
    titles = [chart.layout.title.text for chart in gpu_charts.draw(all_series)]
    assert titles == [
        "Peak GB/s with peer access (read), at 1 MiB",
        "Peak GB/s with peer access (by kernel), at 1 MiB",
        "Peak GB/s without peer access, through host memory, at 1 MiB",
    ]
