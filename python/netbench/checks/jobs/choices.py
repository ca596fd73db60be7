"""Reproduces how NCCL, Gloo and MPI choose network interfaces, following their source code."""

import contextlib
import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ...model.inventory import Host, Interface
from ...model.jobs import PredictedResult
from ...model.software import Mpi
from ...plan import open_mpi
from ...plan.gpus import nearest_nics
from ...plan.steering import ucx_allows
from ..ceilings import line_rate
from ..containers import hides_rdma

Variables = Mapping[str, str]
# Older versions of NCCL also select interfaces whose link is down, and libvirt bridges.
MIN_NCCL_CHECKING_CARRIER = (2, 28)
MAX_NCCL_INTERFACES = 16


@dataclass(frozen=True)
class Choice:
    """The interfaces that a library would select on one host."""

    #: The interfaces that it may use for data.
    interfaces: Sequence[Interface] = ()
    #: How it sends data. With "plugin", an NCCL plugin or libfabric chooses the interfaces.
    by: Literal["tcp", "rdma", "plugin"] = "tcp"
    #: The interface that NCCL uses for bootstrap.
    setup: Interface | None = None
    #: The variable or MCA parameter that determines the choice, with its value.
    setting: str | None = None
    #: Why it cannot work, regardless of the other hosts.
    fault: PredictedResult | None = None
    #: Whether the library skips an interface that shares no subnet with the peer.
    skips_unshared: bool = False


def nccl_list_matches(value: str, name: str, rdma_port: int | None = None) -> bool:
    """Returns whether a list such as `NCCL_SOCKET_IFNAME` or `NCCL_IB_HCA` selects that name.

    Entries are prefixes, or exact names after a leading `=`. A leading `^` makes it an exclude
    list.
    """
    entries = value.removeprefix("^")
    listed = [
        entry.split(":") for entry in entries.removeprefix("=").split(",") if entry.split(":")[0]
    ]
    is_listed = not listed or any(
        (name == wanted if entries.startswith("=") else name.startswith(wanted))
        and (rdma_port is None or not any(rdma_ports[:1]) or rdma_ports[0] == str(rdma_port))
        for wanted, *rdma_ports in listed
    )
    return is_listed != value.startswith("^")


def nccl_sockets(host: Host, variables: Variables) -> list[Interface]:
    """Returns the interfaces that NCCL would use for sockets, in `getifaddrs` order.

    NCCL considers neither speed nor routes.
    """
    versions = {"AF_INET": [4], "AF_INET6": [6]}.get(
        variables.get("NCCL_SOCKET_FAMILY", ""), [4, 6]
    )
    is_old = host.nccl_predates(*MIN_NCCL_CHECKING_CARRIER)
    usable = {
        nic.name: nic
        for version in versions
        for nic in _by_index(host)
        if nic.carrier or is_old
        if any(address.version == version and str(address.ip) != "::1" for address in nic.ips)
    }
    # NCCL's default search order, in the syntax of NCCL_SOCKET_IFNAME. The first match wins.
    groups = ["ib", "^docker,lo" if is_old else "^docker,lo,virbr", "docker", "lo", "virbr"]
    if len(given := variables.get("NCCL_SOCKET_IFNAME", "")) > 1:
        groups = [given]
    matches = (
        [nic for name, nic in usable.items() if nccl_list_matches(group, name)] for group in groups
    )
    return next(filter(None, matches), [])[:MAX_NCCL_INTERFACES]


def nccl_devices(host: Host, variables: Variables) -> list[Interface]:
    """Returns the active RDMA interfaces that `NCCL_IB_HCA` allows, cabled to a peer or not."""
    wanted = variables.get("NCCL_IB_HCA", "")
    return [
        nic
        for nic in host.interfaces
        if nic.rdma and nic.rdma.active and nic.carrier and not nic.internal
        if nccl_list_matches(wanted, nic.rdma.device, nic.rdma.port)
    ]


def nccl(host: Host, variables: Variables) -> Choice:
    """Returns what NCCL would select: RDMA devices, a network plugin or sockets."""
    sockets, network = nccl_sockets(host, variables), variables.get("NCCL_NET", "").lower()
    ifname_setting = socket_setting(host)
    if not sockets:
        return Choice(setting=ifname_setting, fault=PredictedResult.NO_MATCH)
    choice = Choice(sockets, setup=sockets[0], setting=ifname_setting)
    with contextlib.suppress(ValueError):
        root = ipaddress.ip_address(variables.get("NCCL_COMM_ID", "").rpartition(":")[0])
        on_root_subnet = (
            nic for nic in _by_index(host) if any(root in address.network for address in nic.ips)
        )
        choice = replace(choice, setup=next(on_root_subnet, choice.setup))
    has_plugin = host.nccl_plugin and variables.get("NCCL_NET_PLUGIN") != "none"
    if network not in ("", "ib", "socket") and not host.nccl_plugin:
        return replace(
            choice,
            setting=_format_variable(variables, "NCCL_NET"),
            fault=PredictedResult.NO_TRANSPORT,
        )
    is_disabled = variables.get("NCCL_IB_DISABLE", "0").strip() not in ("", "0")
    present = [nic for nic in nccl_devices(host, {}) if not hides_rdma(host, nic)]
    allowed = [nic for nic in nccl_devices(host, variables) if nic in present]
    devices = [] if is_disabled or network == "socket" else allowed
    if devices:
        setting = _format_variable(variables, "NCCL_IB_HCA")
        return replace(
            choice,
            interfaces=_fastest(host, nearest_nics(host, devices)),
            by="rdma",
            setting=setting,
        )
    if network == "ib":
        return replace(
            choice,
            setting=_format_variable(variables, "NCCL_NET"),
            fault=PredictedResult.NO_TRANSPORT,
        )
    if network != "socket" and (network or has_plugin) and not present:
        return replace(choice, interfaces=(), by="plugin")
    if present or has_plugin:
        reason = "NCCL_IB_DISABLE" if is_disabled else "NCCL_NET" if network else "NCCL_IB_HCA"
        return replace(choice, setting=_format_variable(variables, reason))
    return choice


def socket_setting(host: Host) -> str | None:
    """Returns the host's `NCCL_SOCKET_IFNAME=value`, or None if it is not set."""
    return _format_variable(host.job_variables, "NCCL_SOCKET_IFNAME")


def gloo(host: Host, variables: Variables) -> Choice:
    """Returns what Gloo would select: `GLOO_SOCKET_IFNAME`, or else the hostname's interface."""
    if len(variables.get("GLOO_SOCKET_IFNAME", "")) < 2:
        return _by_hostname(host)
    usable = {nic.name: nic for nic in host.interfaces if nic.ips}
    setting = _format_variable(variables, "GLOO_SOCKET_IFNAME")
    names = variables["GLOO_SOCKET_IFNAME"].removesuffix(",").split(",")
    if not all(name in usable for name in names):
        return Choice(setting=setting, fault=PredictedResult.NO_MATCH)
    return Choice([usable[name] for name in dict.fromkeys(names)], setting=setting)


def mpi_variables(host: Host, first: Host) -> Variables:
    """Returns the environment of an MPI rank on `host` when mpirun is started on `first`.

    Open MPI forwards only `OMPI_*` variables, while Hydra (MPICH) forwards all of them.
    """
    is_hydra = bool((mpi := first.launchers.mpi) and not mpi.is_open_mpi)
    given = first.job_variables.items()
    forwarded = {
        name: value
        for name, value in given
        if is_hydra or host is first or name.startswith("OMPI_")
    }
    return host.variables | forwarded


def mpi(host: Host, variables: Variables) -> Choice:
    """Returns what the host's MPI would select. If none is installed, it assumes Open MPI."""
    install = host.launchers.mpi or Mpi("Open MPI", None, layers=("tcp",))
    if "ch3" in install.layers:
        return _by_hostname(host)
    if "ofi" in install.layers:
        return _libfabric(host, variables)
    if not install.is_open_mpi:
        return _ucx(host, variables)
    pml = open_mpi.parameter(host, "pml", variables)
    prefers_ucx = pml == "ucx" or any(map(open_mpi.suits_ucx, host.interfaces))
    if "ucx" in install.layers and open_mpi.allows(pml, "ucx") and prefers_ucx:
        return _ucx(host, variables)
    choice = _open_mpi_tcp(host, variables)
    if "ucx" in install.layers and prefers_ucx and not choice.fault:
        return replace(choice, setting=_format_parameter(host, "pml", variables))
    return choice


def unmatched_settings(host: Host, first: Host) -> Iterator[str]:
    """Yields each setting that matches no interface or device on `host`."""
    job_variables, mpi_env = host.job_variables, mpi_variables(host, first)
    mpi_tcp = _open_mpi_tcp(host, mpi_env)
    choices = nccl(host, job_variables), gloo(host, job_variables), mpi_tcp, _ucx(host, mpi_env)
    for choice in choices:
        if choice.fault == PredictedResult.NO_MATCH and choice.setting:
            yield choice.setting
    # When these two match nothing, the library silently falls back to something else.
    subnets = open_mpi.parameter(host, "btl_tcp_if_include", mpi_env)
    if subnets and not mpi_tcp.fault and not _included_interfaces(host, subnets):
        yield _format_parameter(host, "btl_tcp_if_include", mpi_env) or ""
    has_include_list = job_variables.get("NCCL_IB_HCA", "")[:1] not in ("", "^")
    if has_include_list and not nccl_devices(host, job_variables):
        yield _format_variable(job_variables, "NCCL_IB_HCA") or ""


def _open_mpi_tcp(host: Host, variables: Variables) -> Choice:
    """Returns what Open MPI's TCP transport would select, given its include and exclude lists."""

    def value(name: str) -> str | None:
        return open_mpi.parameter(host, name, variables)

    for kind in open_mpi.INTERFACE_LISTS[:2]:
        both = [
            _format_parameter(host, f"{kind}_{mode}", variables) for mode in ("include", "exclude")
        ]
        if all(both):
            return Choice(setting=" and ".join(map(str, both)), fault=PredictedResult.CONFLICT)
    if not open_mpi.allows(value("btl"), "tcp"):
        return Choice(
            setting=_format_parameter(host, "btl", variables), fault=PredictedResult.NO_TRANSPORT
        )
    usable = [nic for nic in _by_index(host) if nic.up and nic.configured_ips]
    include, exclude = value("btl_tcp_if_include"), value("btl_tcp_if_exclude")
    if include:
        setting = _format_parameter(host, "btl_tcp_if_include", variables)
        names = {entry for entry in include.split(",") if entry[:1].isalpha()}
        if not names <= {nic.name for nic in usable}:
            return Choice(setting=setting, fault=PredictedResult.NO_MATCH)
        if interfaces := _included_interfaces(host, include):
            return Choice(interfaces, setting=setting, skips_unshared=True)
    entries = list(filter(None, ("127.0.0.1/8" if exclude is None else exclude).split(",")))
    interfaces = [
        nic
        for nic in usable
        if not any(open_mpi.matches(entry, nic, as_prefix=True) for entry in entries)
    ]
    setting = _format_parameter(host, "btl_tcp_if_exclude", variables)
    fault = None if interfaces else PredictedResult.NO_TRANSPORT
    return Choice(interfaces, setting=setting, fault=fault, skips_unshared=True)


def _included_interfaces(host: Host, entries: str) -> list[Interface]:
    """Returns the interfaces that are up and match an Open MPI include list."""
    usable = (nic for nic in _by_index(host) if nic.up)
    return [
        nic for nic in usable if any(open_mpi.matches(entry, nic) for entry in entries.split(","))
    ]


def _ucx(host: Host, variables: Variables) -> Choice:
    """Returns what UCX would select, given `UCX_NET_DEVICES` and `UCX_TLS`."""
    wanted, setting = variables.get("UCX_NET_DEVICES") or "all", "UCX_NET_DEVICES"

    def is_listed(name: str) -> bool:
        return wanted == "all" or open_mpi.allows(wanted, name)

    rdma_devices = [
        nic
        for nic in nccl_devices(host, {})
        if nic.rdma and is_listed(f"{nic.rdma.device}:{nic.rdma.port}")
        if not hides_rdma(host, nic)
    ]
    if rdma_devices and ucx_allows(variables, by_rdma=True):
        return Choice(
            _fastest(host, rdma_devices), "rdma", setting=_format_variable(variables, setting)
        )
    if not ucx_allows(variables, by_rdma=False):
        return Choice(
            setting=_format_variable(variables, "UCX_TLS"), fault=PredictedResult.NO_TRANSPORT
        )
    usable = (nic for nic in _by_index(host) if nic.carrier and nic.configured_ips)
    interfaces = [nic for nic in usable if is_listed(nic.name) and nic.kind != "loopback"]
    deciding_setting = _format_variable(variables, "UCX_TLS" if rdma_devices else setting)
    if not interfaces:
        has_match = rdma_devices or wanted in ("all", "lo")
        fault = PredictedResult.NO_TRANSPORT if has_match else PredictedResult.NO_MATCH
        return Choice(setting=deciding_setting, fault=fault)
    return Choice(interfaces, setting=deciding_setting, skips_unshared=True)


def _libfabric(host: Host, variables: Variables) -> Choice:
    """Returns what libfabric would select, which is predictable only with `FI_TCP_IFACE`."""
    name = variables.get("FI_TCP_IFACE")
    if not name or (variables.get("FI_PROVIDER") != "tcp" and nccl_devices(host, {})):
        return Choice(by="plugin")
    interfaces = [nic for nic in host.interfaces if nic.name == name and nic.ips]
    setting = _format_variable(variables, "FI_TCP_IFACE")
    return Choice(
        interfaces, setting=setting, fault=None if interfaces else PredictedResult.NO_TRANSPORT
    )


def _by_hostname(host: Host) -> Choice:
    """Selects the interface with the first local address that the hostname resolves to.

    If there is none, it selects loopback.
    """
    if host.hostname not in host.names:
        return Choice(fault=PredictedResult.UNKNOWN)
    for text in [*host.names[host.hostname], "127.0.0.1"]:
        address = ipaddress.ip_address(text.partition("%")[0])
        for nic in host.interfaces:
            has_address = any(assigned.ip == address for assigned in nic.ips)
            if has_address or (address.is_loopback and nic.kind == "loopback"):
                return Choice([nic])
    return Choice(fault=PredictedResult.UNKNOWN)


def _fastest(host: Host, interfaces: Sequence[Interface]) -> list[Interface]:
    """Returns those with the highest line rate. A VLAN shares the RDMA device of its parent NIC."""
    max_rate = max(line_rate(host, nic) or 0 for nic in interfaces)
    return [nic for nic in interfaces if (line_rate(host, nic) or 0) == max_rate]


def _by_index(host: Host) -> list[Interface]:
    return sorted(host.interfaces, key=lambda nic: nic.index or 0)


def _format_variable(variables: Variables, name: str) -> str | None:
    """Returns `NAME=value`, or None if the variable is not set."""
    return f"{name}={variables[name]}" if name in variables else None


def _format_parameter(host: Host, name: str, variables: Variables) -> str | None:
    """Returns an MCA parameter as written, with its file if it is not set in the environment."""
    mpi = host.job_mpi
    if in_environment := _format_variable(variables, open_mpi.variable(name)):
        return in_environment
    value, file = mpi.parameters.get(name, ("", "")) if mpi else ("", "")
    return f"{name}={value} in {file}" if file else None
