"""Decides which of a container's lacks matter to a run, and what each means for a job."""

from collections.abc import Iterator
from typing import NamedTuple

from ... import units
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Certainty, Severity
from ...plan import rdma_use
from .. import containers
from ..containers import Need, outer_of, view_of
from . import host_limits, job_limits

MEMLOCK_NEEDS = (containers.IPC_LOCK, containers.MEMLOCK)


class Lack(NamedTuple):
    host: Host
    need: Need
    severity: Severity
    #: The sentences that follow the need's evidence.
    effect: str
    certainty: Certainty = "proved"


def unreachable_hosts(run: IndexedRun) -> dict[str, Certainty]:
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
    if certainty := run.derived(unreachable_hosts).get(host.name):
        if any(nic.private for nic in host.interfaces) and host.is_cut_off:
            effect = "That network exists only within its host, so no other host can connect to it."
        else:
            effect = "No other host can connect to it."
        effect += " A job across hosts then hangs or fails."
        return Lack(host, containers.NETWORK, "error", effect, certainty)
    if limits := " ".join(_limits_of_own_network(run, host)):
        return Lack(host, containers.NETWORK, "warning", f"Other hosts can connect to it. {limits}")
    return None


def is_reached(run: IndexedRun, host: Host) -> bool:
    return any(not (reach.error or reach.rdma_only) for reach in run.reaches_to[host.name])


def _limits_of_own_network(run: IndexedRun, host: Host) -> Iterator[str]:
    """Yields a sentence for each thing that a container loses by a network that does work."""
    if not (host.has_own_network and is_reached(run, host)):
        return
    speeds = list(linked_speeds(run, host))
    if (outer := outer_of(host)) and outer.nics and all(speeds) and "iface" not in run.options:
        fastest = max(outer.nics, key=lambda nic: nic.bits_per_s)
        if max(speeds) < fastest.bits_per_s:
            yield (
                f"But it is on a NIC of {units.line_rate(max(speeds))}, while its host has "
                f"{fastest.name} ({units.line_rate(fastest.bits_per_s)})."
            )
    if cannot_use_roce(host) and _is_rdma_intended(run, host):
        yield "RoCE cannot work in it, because none of its addresses is on an RDMA device."


def linked_speeds(run: IndexedRun, host: Host) -> Iterator[float]:
    """Yields the line rate of the NIC beneath each linked interface, or 0 if that is unknown."""
    outer = outer_of(host)
    by_index = {nic.index: nic.bits_per_s for nic in outer.nics} if outer else {}
    for nic in run.linked_interfaces(host):
        yield nic.bits_per_s or by_index.get(view_of(host).parents.get(nic.name, 0), 0)


def cannot_use_roce(host: Host) -> bool:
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
        yield Lack(host, containers.TMP, *job_limits.tmp_effect(host))
    yield Lack(host, containers.PTRACE, "warning", host_limits.CMA_EFFECT)


def find_lacks(run: IndexedRun, preflight: bool) -> list[Lack]:
    hosts = (host for host in run.hosts if host.in_container)
    possible = (lack for host in hosts for lack in _possible_lacks(run, host, preflight))
    return [lack for lack in possible if lack.need.is_lacking(lack.host)]
