"""Variables in a host's shell that lead a job astray."""

import contextlib
import ipaddress
from collections.abc import Collection, Iterator

from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Severity
from .entry import Diagnosis, finding, note


def _nccl_finds(value: str, names: Collection[str]) -> bool:
    """A list of prefixes, or after = of whole names. After ^ it says what to leave out."""
    wanted = [one.partition(":")[0] for one in value.removeprefix("=").split(",") if one]
    if value.startswith("="):
        return any(one in names for one in wanted)
    return value.startswith("^") or any(name.startswith(tuple(wanted)) for name in names)


def _is_in(text: str, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    with contextlib.suppress(ValueError):
        return address in ipaddress.ip_network(text, strict=False)
    return False


def _unmatched(host: Host) -> Iterator[tuple[str, Severity]]:
    ready = {port.name for port in host.interfaces if port.up and port.ips}
    ips = [address.ip for port in host.interfaces for address in port.ips]
    devices = {port.rdma_device for port in host.interfaces if port.rdma_device}
    for name, value in ((name, value) for name, value in host.variables.items() if value):
        words = [one.strip().partition(":")[0] for one in value.split(",") if one]
        in_subnet = any(_is_in(one, ip) for one in value.split(",") for ip in ips)
        is_found = {
            "NCCL_SOCKET_IFNAME": _nccl_finds(value, ready),
            "GLOO_SOCKET_IFNAME": ready.issuperset(words),
            "OMPI_MCA_btl_tcp_if_include": in_subnet or not ready.isdisjoint(words),
        }
        if not is_found.get(name, True):
            yield name, "error"
        # These two fall back on something slower, with no error.
        if name == "NCCL_IB_HCA" and not _nccl_finds(value, devices):
            yield name, "warning" if devices else "note"
        if (
            name == "UCX_NET_DEVICES"
            and value[0] != "^"
            and not {*ready, *devices, "all"} & {*words}
        ):
            yield name, "warning"


@finding("no-such-interface", fix="`doctor`'s settings")
def no_such_interface(run: IndexedRun) -> Iterator[Diagnosis]:
    """A variable of NCCL, Gloo, Open MPI or UCX names an interface or device that its host does
    not have, or that has no address.
    """
    for host in run.hosts if run.kind == "doctor" else []:
        for name, severity in _unmatched(host):
            yield Diagnosis(
                severity=severity,
                evidence=f"On {host.name}, {name} is {host.variables[name]}, and nothing of that "
                "name is ready there.",
                fix=f"Remove {name} from {host.name}'s shell start-up files or nccl.conf, or give "
                "it the value in the settings below.",
            ).at(host)


@finding("proxy-set", fix="Add the hosts to `no_proxy`")
def proxy_set(run: IndexedRun) -> Iterator[Diagnosis]:
    """A web proxy is set, with no exception for the other hosts (a note)."""
    for host in (one for one in run.hosts if one.limits and one.limits.proxies):
        assert host.limits
        spared = [one.strip() for one in host.limits.no_proxy.split(",")]
        reaches = (one for one in run.reaches_from[host.name] if not (one.error or one.rdma_only))
        peers = dict.fromkeys(reach.addresses[reach.receiver] for reach in reaches)
        exposed = [
            peer
            for peer in peers
            if not peer.startswith("fe80:")
            if not any(one == "*" or _is_in(one, ipaddress.ip_address(peer)) for one in spared)
        ]
        if exposed:
            yield note(
                evidence=f"{host.name} sets {host.limits.proxies[0]} with no exception for "
                f"{exposed[0]}, so gRPC, as in Ray and JAX, calls it through the proxy.",
                fix=f"On {host.name}, add to no_proxy: {','.join(exposed)}",
            ).at(host)
