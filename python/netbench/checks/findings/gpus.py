"""Rules for the paths between the GPUs of one host."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from ... import units
from ...model.gpus import GpuLinks
from ...model.index import IndexedRun
from ...model.inventory import Host, PcieLink
from ...model.run import Series
from ...protocol.messages.gpus import NVSWITCH
from .. import gpu_copies
from ..buses import pcie_bits_per_s
from ..gpu_copies import P2P_DISABLE, BrokenPath
from ..peer_paths import has_nvlink
from . import gpu_isolation
from .entry import Diagnosis, Stage, error, finding, note, warning
from .fixes import Fix, command

MAX_LISTED_PAIRS = 4
# A healthy link replays a packet now and then. This many in a moment of copying is a bad signal.
MAX_REPLAYS = 100
P2P_LEVEL = "NCCL_P2P_LEVEL"
PCIE_FIX = Fix(
    "For a lasting fix, look for the IOMMU and ACS settings in the BIOS (in a virtual machine, ask "
    "its provider), and update NVIDIA's driver."
)
NVLINK_FIX = Fix(
    "These GPUs are joined by NVLink: look for Xid errors in the kernel's log, and reseat their "
    "bridges or check nvidia-fabricmanager."
)
SYMPTOMS = {
    "hangs": "hangs",
    "corrupts": "delivers wrong data",
    "fails": "fails",
    "crawls": "is far slower",
}


def _subject(tests: Sequence[Series]) -> str:
    copies = [f"GPU {test.copy.source} → {test.copy.destination}" for test in tests if test.copy]
    listed = ", ".join(copies[:MAX_LISTED_PAIRS])
    if more := len(copies[MAX_LISTED_PAIRS:]):
        listed += f" and {more} more"
    return f"a copy ({listed})" if copies else "an NCCL allreduce"


def _describe(paths: Sequence[BrokenPath]) -> Iterator[str]:
    for symptom, words in SYMPTOMS.items():
        for is_copy in (True, False):
            alike = [p for p in paths if p.symptom == symptom and bool(p.direct.copy) == is_copy]
            if not alike:
                continue
            _, direct, control = alike[0]
            rates = (units.byte_rate(gpu_copies.peak(test)) for test in (direct, control))
            detail = f": {' against '.join(rates)}" if symptom == "crawls" else ""
            detail = f": {direct.fault.cause}" if symptom == "fails" and direct.fault else detail
            yield f"{_subject([path.direct for path in alike])} {words}{detail}"


@finding(
    "p2p-broken",
    f"Set `{P2P_DISABLE}=1`, and then correct the IOMMU or ACS",
    stage=Stage.CORRUPTION,
)
def p2p_broken(run: IndexedRun) -> Iterator[Diagnosis]:
    """With [peer-to-peer](gpus.md), a copy or an NCCL allreduce between a host's GPUs hangs, fails,
    delivers wrong data or has under a quarter of its rate without. An error, or a warning if
    `NCCL_P2P_DISABLE=1` or `NCCL_P2P_LEVEL` avoids those paths already.
    """
    for host in run.hosts:
        if not (paths := list(gpu_copies.broken_paths(run, host.name))):
            continue
        pairs = {pair for path in paths for pair in combinations(path.direct.gpus[host.name], 2)}
        # Neither the IOMMU nor ACS is in the path of an NVLink.
        over_pcie = {pair for pair in pairs if not has_nvlink(run, host, *pair)}
        gpus = {gpu for pair in over_pcie for gpu in pair}
        unknown = PCIE_FIX if over_pcie else NVLINK_FIX
        cause, lasting = gpu_isolation.likely_cause(host, gpus) or ("", unknown)
        has_hung = any(path.symptom == "hangs" for path in paths)
        carried = " The launch lines do that." if run.launch else ""
        harmless_levels = ["LOC"]
        has_nvlinks = any(links.nvlinks for links in run.gpu_links if links.host == host.name)
        if has_nvlinks and over_pcie == pairs:
            carried += f" {P2P_LEVEL}=NVL in its place keeps the NVLinks in use."
            harmless_levels.append("NVL")
        variables = host.job_variables
        is_avoided = (
            variables.get(P2P_DISABLE) == "1" or variables.get(P2P_LEVEL) in harmless_levels
        )
        yield Diagnosis(
            severity="warning" if is_avoided else "error",
            host=host.name,
            evidence=f"With peer-to-peer (P2P) between the GPUs of {host.name}, "
            f"{'; '.join(_describe(paths))}. Without it, the same test works. {cause}".strip(),
            fix=f"Until it is fixed, start jobs with {P2P_DISABLE}=1.{carried} That covers only "
            "NCCL: turn P2P off in other libraries too, such as vLLM's custom allreduce. "
            f"{lasting.text}{' If nvidia-smi now hangs, reboot the host.' * has_hung}",
            commands=lasting.commands,
        )


@finding(
    "gpu-copy-fails", "Read the kernel's log, and reseat or replace the GPU", stage=Stage.CORRUPTION
)
def gpu_copy_fails(run: IndexedRun) -> Iterator[Diagnosis]:
    """A copy to or from a GPU hangs or delivers wrong data, even without peer-to-peer."""
    for host in run.hosts:
        tests = filter(
            gpu_copies.is_faulty_without_peer_access, gpu_copies.tests_on(run, host.name)
        )
        if failures := [(test, gpu_copies.symptom_of(test.fault)) for test in tests if test.fault]:
            test, symptom = failures[0]
            more = f" In all, {len(failures)} copies went wrong." if failures[1:] else ""
            yield error(
                host=host.name,
                evidence=f"On {host.name}, the copy {test.copy} {SYMPTOMS[symptom]}. It does not "
                f"use peer-to-peer, so turning that off will not help.{more}",
                fix="Look for Xid errors in the kernel's log. Then reboot, and if it happens "
                "again, reseat the GPU and its riser, and test the host's memory.",
                commands=[command(host, "journalctl", "-k", "--grep", "Xid", root=True)],
            )


def _each_gpu(run: IndexedRun) -> Iterator[tuple[Host, GpuLinks, str]]:
    for links in run.gpu_links:
        host = run.host(links.host)
        yield host, links, f"GPU {links.gpu} ({host.gpu_devices[links.gpu].address}) on {host.name}"


@finding(
    "pcie-downgraded",
    "Reseat the GPU and its riser, and check the BIOS",
    variant="gpu",
    stage=Stage.LINE_RATE,
    rank=2,
)
def gpu_pcie_downgraded(run: IndexedRun) -> Iterator[Diagnosis]:
    """Under load, a GPU's PCIe link is slower or narrower than the GPU supports. A warning, or a
    note if its slot supports no more.
    """
    for host, links, name in _each_gpu(run):
        if host.virtual or not (links.pcie and links.max_pcie):
            continue
        rate, attached = pcie_bits_per_s(links.pcie), host.gpu_devices[links.gpu].pcie
        if rate >= pcie_bits_per_s(links.max_pcie) or (attached and attached.tunnelled):
            continue
        evidence = (
            f"Under load, the PCIe link of {name} ran at {links.pcie}, which carries "
            f"{units.byte_rate(rate)}. The GPU supports {links.max_pcie}."
        )
        # NVML's maximum ignores a slot that has fewer lanes.
        slot = attached.slot if attached and attached.slot else links.max_pcie
        speed = min(slot.transfers_per_s, links.max_pcie.transfers_per_s)
        if rate >= pcie_bits_per_s(PcieLink(speed, min(slot.lanes, links.max_pcie.lanes))):
            fix = "For faster copies, move it to a slot with more lanes."
            yield note(host=host.name, evidence=f"{evidence} Its slot supports no more.", fix=fix)
        else:
            fix = (
                "Check in the board's manual whether the slot shares its lanes. If not, power off "
                f"{host.name}, reseat the GPU and its riser, and check the slot's BIOS settings."
            )
            yield warning(host=host.name, evidence=evidence, fix=fix)


@finding("pcie-replays", "Reseat the GPU, or replace its riser", stage=Stage.CABLE)
def pcie_replays(run: IndexedRun) -> Iterator[Diagnosis]:
    """A GPU's PCIe link resent over 100 damaged packets during a short copy (a warning)."""
    for host, links, name in _each_gpu(run):
        if (links.replays or 0) > MAX_REPLAYS:
            yield warning(
                host=host.name,
                evidence=f"The PCIe link of {name} resent {links.replays:,} damaged packets during "
                "a short copy, so its signal is poor.",
                fix="Reseat the GPU, and replace any riser. Until then, a lower PCIe generation "
                "for the slot, set in the BIOS, may be stable.",
            )


@finding("nvlink-down", "Reseat the bridge, or reset the GPUs", stage=Stage.LINE_RATE)
def nvlink_down(run: IndexedRun) -> Iterator[Diagnosis]:
    """A GPU has fewer NVLinks up than another of its model in the host (a warning). One with no
    bridge at all is normal.
    """
    for host, links, name in _each_gpu(run):
        alike = (
            other
            for other in run.gpu_links
            if other.host == host.name and host.gpus[other.gpu] == host.gpus[links.gpu]
        )
        best = max(alike, key=lambda other: len(other.nvlinks))
        if len(links.nvlinks) < len(best.nvlinks) and (links.nvlinks or NVSWITCH in best.nvlinks):
            yield warning(
                host=host.name,
                evidence=f"{name} has {len(links.nvlinks)} NVLinks up, and GPU {best.gpu} of the "
                f"same model has {len(best.nvlinks)}.",
                fix="Reseat its NVLink bridges if it has any, and otherwise reboot the host. If "
                "the links stay down, contact the vendor.",
                commands=[command(host, "nvidia-smi", "nvlink", "--status")],
            )


RULES = (p2p_broken, gpu_copy_fails, gpu_pcie_downgraded, pcie_replays, nvlink_down)
