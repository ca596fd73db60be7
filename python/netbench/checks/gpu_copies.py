"""Reads the copies between a host's GPUs: their rates, their ceilings, and which are broken."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..model.evidence import Fault, is_corruption
from ..model.gpus import GpuCopy, GpuLinks
from ..model.inventory import Host
from ..model.run import Ceiling, Run, Series
from ..protocol.faults import FaultKind
from ..protocol.messages.gpus import NVSWITCH
from .buses import pcie_bits_per_s

# Direct copies are normally as slow as 45% of staged ones on some boards. A broken path is far
# slower still.
MIN_SHARE_OF_STAGED = 0.25
# Small copies are limited by the time to launch them, which says nothing about the path.
MIN_COMPARED_BYTES = 1 << 20
# Packets can be larger than the 256 bytes that a PCIe ceiling assumes, but not by more than this.
MAX_SHARE_OF_CEILING = 1.1
HANGS = (FaultKind.STALLED, FaultKind.TIMEOUT)
P2P_DISABLE = "NCCL_P2P_DISABLE"

Symptom = Literal["hangs", "corrupts", "fails", "crawls"]


class BrokenPath(NamedTuple):
    """A test with peer-to-peer that went wrong, and the same test without it, which worked."""

    symptom: Symptom
    direct: Series
    control: Series


def peak(series: Series) -> float:
    """Returns the highest rate in bit/s, or 0 if nothing was measured."""
    return max((point.bits_per_s for point in series.points), default=0)


def tests_on(run: Run, host: str) -> list[Series]:
    """Returns the host's copies, and `doctor`'s allreduces between its GPUs."""
    copies = (series for series in run.series if series.copy)
    return [series for series in (*copies, *run.gpu_checks) if series.hosts == [host]]


def symptom_of(fault: Fault) -> Symptom:
    if fault.kind in HANGS:
        return "hangs"
    return "corrupts" if is_corruption(fault) else "fails"


def is_unfinished(series: Series) -> bool:
    """Returns whether the test hung or lost its host, after which the GPUs may be frozen."""
    return bool(series.fault and series.fault.kind in (*HANGS, FaultKind.LOST))


def uses_peer_access(series: Series) -> bool | None:
    """Returns whether the test used peer-to-peer, or None if it involved only one GPU."""
    return series.copy.peer_access if series.copy else P2P_DISABLE not in series.details


def is_faulty_without_peer_access(series: Series) -> bool:
    """Returns whether a copy that needs no peer access hung or delivered wrong data."""
    is_plain = series.copy and not series.copy.peer_access
    return bool(is_plain and series.fault and symptom_of(series.fault) != "fails")


def broken_paths(run: Run, host: str) -> Iterator[BrokenPath]:
    def ends(series: Series) -> object:
        return series.copy and (series.copy.source, series.copy.destination)

    tests = tests_on(run, host)
    controls = {
        ends(test): test for test in tests if uses_peer_access(test) is False and test.points
    }
    for direct in filter(uses_peer_access, tests):
        if not (control := controls.get(ends(direct))):
            continue
        # A lost host says nothing about its GPUs.
        if direct.status == "failed" and direct.fault and direct.fault.kind != FaultKind.LOST:
            yield BrokenPath(symptom_of(direct.fault), direct, control)
        elif crawls(direct, control):
            yield BrokenPath("crawls", direct, control)


def crawls(direct: Series, control: Series) -> bool:
    """Returns whether even the best round was far slower. Any one round may have lost the CPU."""
    points = (point for point in direct.points if point.bytes >= MIN_COMPARED_BYTES)
    rates = (8 * p.bytes / min(p.rounds) if p.rounds else p.bits_per_s for p in points)
    best = max(rates, default=None)
    return best is not None and best < MIN_SHARE_OF_STAGED * peak(control)


def forget_unused_pcie(host: Host, links: GpuLinks, copies: Sequence[Series]) -> None:
    """Clears a PCIe reading that the GPU's host copies cannot have used.

    GB10 and Grace Hopper reach host memory by another bus, and a virtual machine's is made up.
    """
    with_host = (each for each in copies if each.copy and each.copy.gpus == [links.gpu])
    fastest = max(map(peak, with_host), default=0)
    is_outrun = links.pcie and fastest > MAX_SHARE_OF_CEILING * pcie_bits_per_s(links.pcie)
    if is_outrun or host.gpu_devices[links.gpu].integrated or host.has_c2c(links.gpu):
        links.pcie = links.max_pcie = None


def ceiling(host: Host, series: Series, by_gpu: dict[int, GpuLinks]) -> Ceiling | None:
    """Returns the rate of the links that a copy crossed, or None if that is unknown."""
    found = _link_rate(host, series.copy, by_gpu) if series.copy else None
    # A copy that outran those links took another path.
    return found if found and peak(series) <= MAX_SHARE_OF_CEILING * found.bits_per_s else None


def _link_rate(host: Host, copy: GpuCopy, by_gpu: dict[int, GpuLinks]) -> Ceiling | None:
    ends = [by_gpu[gpu] for gpu in copy.gpus if gpu in by_gpu]
    if len(ends) < len(copy.gpus):
        return None
    if copy.peer_access and all(end.nvlinks for end in ends):
        if not all(other for end in ends for other in end.nvlinks):
            return None
        addresses = (host.gpu_devices[end.gpu].address for end in reversed(ends))
        counts = [
            end.nvlinks.count(NVSWITCH) + end.nvlinks.count(address)
            for end, address in zip(ends, addresses, strict=True)
        ]
        if all(counts):
            rate = min(counts) * min(end.nvlink_bits_per_s or 0 for end in ends)
            return Ceiling(rate, "nvlink") if rate else None
    rates = [pcie_bits_per_s(end.pcie) for end in ends if end.pcie]
    return Ceiling(min(rates), "pcie") if len(rates) == len(ends) else None
