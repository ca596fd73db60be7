"""Rules for what a container lacks. They share one fix, so that it is created again only once."""

from collections.abc import Iterator, Sequence

from ... import units
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Snippet
from .. import containers, labels
from ..containers import Need, engine_of, outer_of
from . import host_limits
from .container_lacks import (
    MEMLOCK_NEEDS,
    Lack,
    cannot_use_roce,
    find_lacks,
    is_reached,
    linked_speeds,
    unreachable_hosts,
)
from .entry import Diagnosis, Stage, finding, note

RDMA_NEEDS = (containers.RDMA_DEVICES, containers.DEVICE_GROUP, containers.VERBS)


def _diagnose(run: IndexedRun, preflight: bool, *needs: Need) -> Iterator[Diagnosis]:
    lacks = find_lacks(run, preflight)
    if not any(lack.need in needs for lack in lacks):
        return
    # The fix is always doctor's, so that the container has to be created again only once.
    to_fix = lacks if preflight else find_lacks(run, True)
    reasons = (
        ["netbench doctor gives the reason for each flag."] if len(to_fix) > len(lacks) else []
    )
    advice, snippets = " ".join([*_advice(to_fix), *reasons]), tuple(_snippets(to_fix))
    commands = [host_limits.lift_memlock(host) for host in _limited_by_host(to_fix)]
    for host, need, severity, effect, certainty in lacks:
        if need in needs:
            yield Diagnosis(
                severity=severity,
                certainty=certainty,
                evidence=f"The container on {host.name} {need.evidence(host)}. {effect}".strip(),
                fix=advice,
                snippets=snippets,
                commands=commands,
            ).at(host)


def _limited_by_host(lacks: Sequence[Lack]) -> list[Host]:
    """Returns the hosts whose rootless containers cannot lock more than the host's user may."""
    memlock = (lack.host for lack in lacks if lack.need is containers.MEMLOCK)
    return [host for host in memlock if host.user_namespace]


def _advice(lacks: Sequence[Lack]) -> Iterator[str]:
    hosts = {lack.host.name: lack.host for lack in lacks}.values()
    if any(host.container and host.container.temporary for host in hosts):
        yield "Give the job's containers what they lack."
    else:
        names = labels.all_host_names([host.name for host in hosts])
        yield f"Create the container again on {names}, with what it lacks."
    if _limited_by_host(lacks):
        yield (
            "A rootless container cannot lock more memory than its user may, so first remove "
            "that limit on the host and log in again."
        )
    for host, need, *_ in lacks:
        if need is containers.NETWORK and engine_of(host) == "docker" and host.user_namespace:
            yield "Docker may be unable to share the host's network from a user namespace."
            break


def _snippets(lacks: Sequence[Lack]) -> Iterator[Snippet]:
    by_engine = grouped((engine_of(lack.host), lack) for lack in lacks if lack.need.flags)
    for engine, of_engine in by_engine.items():
        needs = [lack.need for lack in of_engine]
        hosts = labels.host_list([*dict.fromkeys(lack.host.name for lack in of_engine)])
        start = f"On {hosts}, add" if len(by_engine) > 1 else "Add"
        program = f"{engine} run" if engine else "docker run, or give your engine their equivalent"
        flags = " ".join(containers.run_flags(needs, engine))
        yield Snippet("flags", f"{start} these flags to {program}:", (flags,))
        keys = tuple(containers.compose_lines(needs, engine))
        yield Snippet("compose", "Or add these keys to its service in the Compose file:", keys)
    if packages := dict.fromkeys(name for lack in lacks for name in lack.need.packages):
        install = f"RUN apt-get update && apt-get install -y {' '.join(packages)}"
        yield Snippet("dockerfile", "Add this line to the image's Dockerfile:", (install,))


@finding(
    "container-network",
    "`--network host`",
    isolates=lambda run: run.derived(unreachable_hosts).keys(),
    stage=Stage.CONTAINER,
)
def container_network(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """A container does not use its host's network, and no other host can connect to it (an error).
    If they can, it is a warning where that costs a faster NIC or RoCE, and otherwise a note.
    """
    reported = list(_diagnose(run, preflight, containers.NETWORK))
    yield from reported
    names = {diagnosis.host for diagnosis in reported}
    for host in run.hosts:
        if host.container and host.has_own_network and host.name not in names:
            if is_reached(run, host):
                effect = "Other hosts can connect to it."
            elif preflight and host.is_cut_off:
                effect = "No other host can connect to it."
            else:
                continue
            yield note(
                evidence=f"The container on {host.name} {containers.NETWORK.evidence(host)}. "
                + " ".join([effect, *_doubts_about_own_network(run, host)]),
                fix="For a job to use the host's own NICs, create the container with "
                f"{' '.join(containers.NETWORK.flags)}.",
            ).at(host)


def _doubts_about_own_network(run: IndexedRun, host: Host) -> Iterator[str]:
    outer = outer_of(host)
    if outer and outer.nics and not all(linked_speeds(run, host)):
        fastest = max(outer.nics, key=lambda nic: nic.bits_per_s)
        yield (
            f"Whether its traffic uses the host's fastest NIC, {fastest.name} "
            f"({units.line_rate(fastest.bits_per_s)}), is unknown."
        )
    if cannot_use_roce(host):
        yield "RoCE cannot work in it."


@finding("too-few-gpus", "`--gpus all`", variant="container", stage=Stage.CONTAINER, rank=1)
def no_gpu(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """The host has an NVIDIA GPU, and its container was not given it or has lost it."""
    return _diagnose(run, preflight, containers.GPU)


@finding(
    "rdma-unusable",
    "`--device /dev/infiniband`; install libibverbs in the image",
    variant="container",
    stage=Stage.CONTAINER,
    rank=2,
)
def no_rdma(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """A container lacks or cannot open an RDMA device file of its host, or has no libibverbs or no
    provider for the NIC.
    """
    return _diagnose(run, preflight, *RDMA_NEEDS)


@finding(
    "memlock-low",
    "`--cap-add IPC_LOCK` or `--ulimit memlock=-1`",
    variant="container",
    stage=Stage.CONTAINER,
    rank=3,
)
def memlock_low(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """A container on a host with RDMA may lock less than 1 GiB of memory."""
    return _diagnose(run, preflight, *MEMLOCK_NEEDS)


@finding("shm-small", "`--shm-size 8g`", variant="container", stage=Stage.CONTAINER, rank=4)
def shm_small(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """Less than 256 MiB is free in a container's own `/dev/shm`. A note if it has only one GPU."""
    return _diagnose(run, preflight, containers.SHM)


@finding("cma-denied", "`--cap-add SYS_PTRACE`", variant="container", stage=Stage.CONTAINER, rank=5)
def cma_denied(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """A container's seccomp filter denies cross-memory attach (CMA)."""
    return _diagnose(run, preflight, containers.PTRACE)


@finding("tmp-unwritable", "`--tmpfs /tmp`", variant="container", stage=Stage.CONTAINER, rank=6)
def tmp_unwritable(run: IndexedRun) -> Iterator[Diagnosis]:
    """A container's user can write neither to `/tmp` nor to `TMPDIR`, as with `--read-only`."""
    return _diagnose(run, True, containers.TMP)


#: `doctor` runs them all as preflight checks, so that they still agree on the fix.
NEEDS = (container_network, no_gpu, no_rdma, memlock_low, shm_small, cma_denied)
