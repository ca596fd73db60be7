"""Rules for what a container lacks. They share one fix, so that it is created again only once."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import units
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Certainty, Severity, Snippet
from ...plan import rdma_use
from .. import containers, labels
from ..containers import Need, engine_of, outer_of, view_of
from . import host_limits
from .entry import Diagnosis, Stage, finding, note

RDMA_NEEDS = (containers.RDMA_DEVICES, containers.DEVICE_GROUP, containers.VERBS)
MEMLOCK_NEEDS = (containers.IPC_LOCK, containers.MEMLOCK)
MAX_DIFFERENCES = 6
_IMAGE_ID = re.compile(r"(?:sha256:)?[0-9a-f]{12,64}|")


class Lack(NamedTuple):
    host: Host
    need: Need
    severity: Severity
    #: The sentences that follow the need's evidence.
    effect: str
    certainty: Certainty = "proved"


def _unreachable(run: IndexedRun) -> dict[str, Certainty]:
    """Returns the hosts whose containers have a network of their own that no other host reaches."""
    found: dict[str, Certainty] = dict.fromkeys(run.cut_off, "proved")
    tried = [host for host in run.hosts if host.name not in found]
    for host in tried if tried[1:] and (run.reachability or run.untested) else []:
        probes = [reach for reach in run.reaches_to[host.name] if not reach.rdma_only]
        if host.has_own_network and all(reach.error for reach in probes):
            route = host.network.default_route
            # A failed probe of a macvlan or an overlay has the same causes as that of a NIC.
            if not probes or (route and route.interface in view_of(host).veths):
                found[host.name] = "suspected"
    return found


def _network_lack(run: IndexedRun, host: Host) -> Lack | None:
    if certainty := run.derived(_unreachable).get(host.name):
        if any(nic.private for nic in host.interfaces) and host.is_cut_off:
            effect = "That network exists only within its host, so no other host can connect to it."
        else:
            effect = "No other host can connect to it."
        effect += " A job across hosts then hangs or fails."
        return Lack(host, containers.NETWORK, "error", effect, certainty)
    if limits := " ".join(_limits_of_own_network(run, host)):
        return Lack(host, containers.NETWORK, "warning", f"Other hosts can connect to it. {limits}")
    return None


def _is_reached(run: IndexedRun, host: Host) -> bool:
    return any(not (reach.error or reach.rdma_only) for reach in run.reaches_to[host.name])


def _limits_of_own_network(run: IndexedRun, host: Host) -> Iterator[str]:
    """Yields a sentence for each thing that a container loses by a network that does work."""
    if not (host.has_own_network and _is_reached(run, host)):
        return
    speeds = list(_linked_speeds(run, host))
    if (outer := outer_of(host)) and outer.nics and all(speeds) and "iface" not in run.options:
        fastest = max(outer.nics, key=lambda nic: nic.bits_per_s)
        if max(speeds) < fastest.bits_per_s:
            yield (
                f"But it is on a NIC of {units.line_rate(max(speeds))}, while its host has "
                f"{fastest.name} ({units.line_rate(fastest.bits_per_s)})."
            )
    if _cannot_use_roce(host) and _is_rdma_intended(run, host):
        yield "RoCE cannot work in it, because none of its addresses is on an RDMA device."


def _linked_speeds(run: IndexedRun, host: Host) -> Iterator[float]:
    """Yields the line rate of the NIC beneath each linked interface, or 0 if that is unknown."""
    outer = outer_of(host)
    by_index = {nic.index: nic.bits_per_s for nic in outer.nics} if outer else {}
    for nic in run.linked_interfaces(host):
        yield nic.bits_per_s or by_index.get(view_of(host).parents.get(nic.name, 0), 0)


def _cannot_use_roce(host: Host) -> bool:
    return bool(containers.wanted_rdma_files(host)) and not any(nic.rdma for nic in host.interfaces)


def _is_rdma_intended(run: IndexedRun, host: Host) -> bool:
    # A container without its host's network does not see which interfaces have RDMA.
    return rdma_use.is_rdma_intended([(host, nic) for nic in host.interfaces], run.rdma_asked_for)


def _without_rdma(run: IndexedRun, host: Host, preflight: bool) -> tuple[Severity, str]:
    """Returns how serious it is that a container cannot use its RDMA devices, and why."""
    fallback = "NCCL and UCX will silently fall back to TCP."
    with_rdma = run.derived(_hosts_with_rdma)
    if host.name in with_rdma:
        return "warning", "A job cannot use that device."
    if host.job_variables.get("NCCL_NET", "").lower() == "ib":
        return "error" if preflight else "warning", "NCCL will fail, since NCCL_NET=IB forbids TCP."
    if with_rdma:
        return "warning", f"{fallback} An NCCL job hangs if other hosts use RDMA."
    return "warning", fallback


def _hosts_with_rdma(run: IndexedRun) -> set[str]:
    """Returns the hosts on which a job can open an RDMA device that has a link."""
    linked = ((host, nic) for host in run.hosts for nic in host.interfaces if nic.carrier)
    return {host.name for host, nic in linked if nic.rdma and not containers.hides_rdma(host, nic)}


def _rdma_lacks(run: IndexedRun, host: Host, preflight: bool) -> Iterator[Lack]:
    files = containers.wanted_rdma_files(host)
    if not (files or any(nic.rdma and nic.carrier for nic in host.interfaces)):
        return
    has_failed = host.name in run.derived(host_limits.memlock_failures)
    was_tried = has_failed or any(reach.rdma is not None for reach in run.reaches_from[host.name])
    if not (preflight or run.rdma_asked_for or was_tried):
        return
    is_intended = _is_rdma_intended(run, host)
    is_disabled = host.variables.get("NCCL_IB_DISABLE") == "1" and not is_intended
    without, fallback = _without_rdma(run, host, preflight)
    yield Lack(host, containers.RDMA_DEVICES, "note" if is_disabled else without, fallback)
    yield Lack(host, containers.DEVICE_GROUP, "warning", "", "suspected")
    # Someone who gives a container the devices means to use them. `--image` always gives them.
    was_given = not view_of(host).device_files.keys().isdisjoint(files) and not (
        is_disabled or (host.container and host.container.temporary)
    )
    severity: Severity = "warning" if is_intended or was_given else "note"
    yield Lack(host, containers.VERBS, without if severity == "warning" else severity, fallback)
    is_low = (host.memlock or 0) < containers.MIN_MEMLOCK_FOR_RDMA
    if has_failed or (is_low and (preflight or severity == "warning")):
        result = "and failed for that reason" if has_failed else "so large ones fail"
        effect = f"RDMA locks every buffer that it sends, {result}."
        severity = "warning" if has_failed else severity
        yield from (Lack(host, need, severity, effect) for need in MEMLOCK_NEEDS)


def _possible_lacks(run: IndexedRun, host: Host, preflight: bool) -> Iterator[Lack]:
    """Yields the needs that matter to this run, each with what a lack of it would mean."""
    yield from filter(None, [_network_lack(run, host)])
    if preflight or "gpus" in host.missing:
        yield Lack(host, containers.GPU, "warning", "CUDA and NCCL will find no GPU.")
    yield from _rdma_lacks(run, host, preflight)
    if preflight:
        # NCCL and MPI use it only between the ranks of one host, and each rank has its own GPU.
        severity: Severity = "note" if len(host.gpus) == 1 else "warning"
        yield Lack(host, containers.SHM, severity, host_limits.SHM_EFFECT)
    yield Lack(host, containers.PTRACE, "warning", host_limits.CMA_EFFECT)


def _lacks(run: IndexedRun, preflight: bool) -> list[Lack]:
    hosts = (host for host in run.hosts if host.in_container)
    possible = (lack for host in hosts for lack in _possible_lacks(run, host, preflight))
    return [lack for lack in possible if lack.need.is_lacking(lack.host)]


def _diagnose(run: IndexedRun, preflight: bool, *needs: Need) -> Iterator[Diagnosis]:
    lacks = _lacks(run, preflight)
    if not any(lack.need in needs for lack in lacks):
        return
    # The fix is always doctor's, so that the container has to be created again only once.
    to_fix = lacks if preflight else _lacks(run, True)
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
    isolates=lambda run: run.derived(_unreachable).keys(),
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
            if _is_reached(run, host):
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
    if outer and outer.nics and not all(_linked_speeds(run, host)):
        fastest = max(outer.nics, key=lambda nic: nic.bits_per_s)
        yield (
            f"Whether its traffic uses the host's fastest NIC, {fastest.name} "
            f"({units.line_rate(fastest.bits_per_s)}), is unknown."
        )
    if _cannot_use_roce(host):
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


#: `doctor` runs them all as preflight checks, so that they still agree on the fix.
NEEDS = (container_network, no_gpu, no_rdma, memlock_low, shm_small, cma_denied)


@finding(
    "version-mismatch",
    "Use the same image on every host",
    variant="image",
    stage=Stage.CONTAINER,
    rank=6,
)
def image_mismatch(run: IndexedRun) -> Iterator[Diagnosis]:
    """The hosts' containers have different images or packages. A note if only the image's ID
    differs, as it does when each host builds the image itself.
    """
    hosts = [host for host in run.hosts if host.in_container]
    ids = {host.container.image_id for host in hosts if host.container} - {""}
    names = {host.name: host.container.image for host in hosts if host.container}
    # One ID proves that the images are the same, and an image that is given by ID has no name.
    names = {host: name for host, name in names.items() if not _IMAGE_ID.fullmatch(name)}
    has_other_names = len(ids) != 1 and len(set(map(_canonical, names.values()))) > 1
    differences = [f"the image is {_by_host(names)}"] if has_other_names else []
    differences += _package_differences([host for host in hosts if host.container_view])
    fix = (
        "Create every container from one image, and install nothing in only some of them. To copy "
        "an image to another host, save it to a file and load it there, or pull it by its digest."
    )
    if differences:
        listed, more = differences[:MAX_DIFFERENCES], len(differences) - MAX_DIFFERENCES
        listed += [f"and {units.count(more, 'more package')}"] if more > 0 else []
        yield Diagnosis(
            severity="warning",
            evidence=f"The hosts' containers differ: {'; '.join(listed)}. A job may then behave "
            "differently on each host.",
            fix=fix,
        )
    elif len(ids) > 1:
        yield note(
            evidence="The containers' images have different IDs, but the same Python packages and "
            "communication libraries. That is normal if each host built or imported its own copy.",
            fix="If they should be identical, pull the image by its digest on every host.",
        )


def _canonical(image: str) -> str:
    """Returns an image's name without the parts that Podman adds and Docker leaves out."""
    return re.sub(r"^(?:localhost/|docker\.io/(?:library/)?)|:latest$", "", image)


def _package_differences(hosts: Sequence[Host]) -> Iterator[str]:
    installed = {host.name: view_of(host).packages | host.libraries for host in hosts}
    libraries = [name for host in hosts for name in host.libraries if name != "gpu driver"]
    packages = sorted(name for host in hosts for name in view_of(host).packages)
    for name in dict.fromkeys([*libraries, *packages]):
        versions = {host: has.get(name, "absent") for host, has in installed.items()}
        if len(set(versions.values())) > 1:
            yield f"{name} is {_by_host(versions)}"


def _by_host(values: dict[str, str]) -> str:
    by_value = grouped((value, host) for host, value in values.items())
    return " and ".join(f"{value} on {labels.host_list(of)}" for value, of in by_value.items())
