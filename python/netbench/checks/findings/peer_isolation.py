"""Rules for an IOMMU or ACS in the path of peer-to-peer traffic between PCIe devices."""

from collections.abc import Callable, Iterator, Sequence

from ...model.index import IndexedRun
from ...model.inventory import Host
from .. import labels, peer_paths
from ..peer_paths import PeerPath
from . import gpu_isolation
from .entry import Diagnosis, Stage, finding, note, warning
from .fixes import Fix


@finding(
    "iommu-translating",
    fix="Boot with `iommu=pt`, or turn the IOMMU off",
    stage=Stage.JOB_RESULT,
    rank=8,
)
def iommu_translating(run: IndexedRun) -> Iterator[Diagnosis]:
    """On bare metal, the IOMMU translates addresses between GPUs, or between a GPU and an RDMA NIC
    on its PCIe switch. A warning if peer-to-peer between those GPUs is broken, or else a note.
    """
    for host, paths in _affected(run, _is_translated):
        evidence = (
            f"On {host.name}, the IOMMU translates the addresses of PCIe traffic {_between(paths)}."
            " NVIDIA does not support peer-to-peer transfers with translation."
        )
        yield _diagnosis(host, paths, evidence, gpu_isolation.iommu_fix(host))


@finding(
    "acs-redirect",
    fix="Turn ACS off in the BIOS, or boot with `pci=disable_acs_redir=`",
    stage=Stage.JOB_RESULT,
    rank=9,
)
def acs_redirect(run: IndexedRun) -> Iterator[Diagnosis]:
    """On bare metal, PCIe Access Control Services send traffic within a PCIe switch, between GPUs
    or to an RDMA NIC, through the CPU (a note). A warning if any bridge redirects between GPUs
    whose peer-to-peer is broken. It needs root or `--sudo`.
    """
    for host, paths in _affected(run, _is_redirected):
        bridges = gpu_isolation.redirecting(path.ends for path in paths)
        evidence = (
            f"On {host.name}, ACS on {gpu_isolation.bridge_list(bridges)} redirects PCIe traffic "
            f"{_between(paths)} to the CPU, which can slow or block it."
        )
        fix = gpu_isolation.acs_fix(host, bridges, any(map(_is_translated, paths)))
        yield _diagnosis(host, paths, evidence, fix)


def _is_translated(path: PeerPath) -> bool:
    return any(end.is_translated for end in path.ends)


def _is_redirected(path: PeerPath) -> bool:
    return path.is_acs_suspect and bool(gpu_isolation.redirecting([path.ends]))


def _affected(
    run: IndexedRun, applies: Callable[[PeerPath], bool]
) -> Iterator[tuple[Host, list[PeerPath]]]:
    """Yields each host's paths to which a rule applies, or only the broken ones if it has any."""
    for name, all_paths in run.derived(peer_paths.by_host).items():
        if paths := list(filter(applies, all_paths)):
            yield run.host(name), [path for path in paths if path.state == "broken"] or paths


def _between(paths: Sequence[PeerPath]) -> str:
    peers = {gpu for path in paths if not path.nic for gpu in path.gpus}
    near_nics = {gpu for path in paths if path.nic for gpu in path.gpus}
    nics = labels.host_list(list(dict.fromkeys(path.nic for path in paths if path.nic)))
    parts = (
        f"between {gpu_isolation.gpu_list(peers)}" if peers else "",
        f"between {gpu_isolation.gpu_list(near_nics)} and {nics}" if nics else "",
    )
    return " and ".join(filter(None, parts))


def _diagnosis(host: Host, paths: Sequence[PeerPath], evidence: str, fix: Fix) -> Diagnosis:
    if paths[0].state == "broken":
        return warning(
            certainty="suspected",
            host=host.name,
            evidence=f"{evidence} Peer-to-peer between those GPUs is broken.",
            fix=fix.text,
            commands=fix.commands,
        )
    if any(path.state == "works" for path in paths):
        evidence += " The direct copies that were tried arrived intact."
    return note(
        host=host.name,
        evidence=evidence,
        fix=f"Change this only if jobs hang or are slow on those paths. {fix.text}",
        commands=fix.commands,
    )


RULES = (iommu_translating, acs_redirect)
