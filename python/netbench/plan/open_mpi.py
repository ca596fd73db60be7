"""Reads and chooses Open MPI's MCA parameters.

mpirun forwards its parameters to every host, so each value must be valid on all of them.
"""

import contextlib
import ipaddress
from collections.abc import Mapping, Sequence

from ..model.inventory import Host, Interface
from ..model.topology import JobLinks, Path

# The prefixes of the *_include and *_exclude interface lists: for MPI messages, for the launcher of
# Open MPI 4, and for that of Open MPI 5.
INTERFACE_LISTS = ("btl_tcp_if", "oob_tcp_if", "prte_if")


def variable(parameter: str) -> str:
    """Returns the environment variable that sets an MCA parameter."""
    return f"{'PRTE' if parameter.startswith('prte') else 'OMPI'}_MCA_{parameter}"


def parameter(host: Host, name: str, variables: Mapping[str, str] | None = None) -> str | None:
    """Returns a parameter from the environment, or else a file. An empty value counts as set."""
    mpi = host.job_mpi
    in_file = mpi.parameters[name][0] if mpi and name in mpi.parameters else None
    return (host.job_variables if variables is None else variables).get(variable(name), in_file)


def allows(components: str | None, name: str) -> bool:
    """Returns whether a component list allows `name`. A leading `^` makes it an exclude list."""
    return not components or (name in components.lstrip("^").split(",")) != (components[0] == "^")


def suits_ucx(interface: Interface) -> bool:
    """Returns whether Open MPI would use UCX on this NIC by default, which needs an mlx driver."""
    return bool(
        interface.rdma and interface.rdma.active and (interface.driver or "").startswith("mlx")
    )


def matches(entry: str, interface: Interface, as_prefix: bool = False) -> bool:
    """Returns whether an entry of an include or exclude list matches the interface.

    An entry is an interface name if it starts with a letter, and otherwise an IPv4 subnet.
    """
    if entry[:1].isalpha():
        return interface.name.startswith(entry) if as_prefix else interface.name == entry
    with contextlib.suppress(ValueError):
        subnet = ipaddress.IPv4Network(entry, strict=False)
        return "/" in entry and any(address.ip in subnet for address in interface.ips)
    return False


def variables(links: JobLinks, hosts: Sequence[Host]) -> dict[str, str]:
    """Returns the MCA variables that restrict Open MPI to `links`.

    Setting both an include and an exclude list disables TCP, so an existing exclude list is
    extended.
    """
    chosen = {}
    for kind in INTERFACE_LISTS:
        paths = links.sockets if kind == INTERFACE_LISTS[0] else links.sockets[:1]
        existing = [
            value for host in hosts if (value := parameter(host, f"{kind}_exclude")) is not None
        ]
        included = _include_list(paths, hosts)
        if existing or not included:
            chosen[f"{kind}_exclude"] = _exclude_list(paths, hosts, ",".join(existing).split(","))
        else:
            chosen[f"{kind}_include"] = included
    if uses_ucx(links, hosts) and not all(allows(parameter(host, "pml"), "ucx") for host in hosts):
        chosen["pml"] = "ucx"
    elif not all(allows(parameter(host, "btl"), "tcp") for host in hosts):
        chosen["btl"] = "^openib,ofi,uct"
    if _must_force_ob1(hosts):
        chosen["pml"] = "ob1"
    return {variable(name): value for name, value in chosen.items()}


def _must_force_ob1(hosts: Sequence[Host]) -> bool:
    """Returns whether to choose ob1, the only PML that obeys the TCP interface lists.

    Open MPI prefers libfabric where it can, which may then pick any interface, such as docker0.
    With RDMA, or if the user has chosen another PML, that preference may be wanted.
    """
    has_rdma = any(interface.rdma for host in hosts for interface in host.interfaces)
    settings = [parameter(host, "pml") or "" for host in hosts]
    return not has_rdma and all(allows(pml, "ob1") and allows(pml, "cm") for pml in settings)


def conflicting_files(host: Host) -> list[str]:
    """Returns the host's parameter files if any sets an exclude list, which a rank must ignore."""
    has_exclude_list = host.mpi and any(name.endswith("_exclude") for name in host.mpi.parameters)
    return list(host.mpi.files) if host.mpi and has_exclude_list else []


def uses_ucx(links: JobLinks, hosts: Sequence[Host]) -> bool:
    """Returns whether Open MPI can use UCX over the RDMA links on every host."""
    installs = (host.job_mpi for host in hosts)
    has_ucx = all(mpi and mpi.is_open_mpi and "ucx" in mpi.layers for mpi in installs)
    nics = [nic for rail in links.rdma for _, nic in rail.nics(hosts)]
    return has_ucx and bool(nics) and not links.is_ring and all(map(suits_ucx, nics))


def _include_list(paths: Sequence[Path], hosts: Sequence[Host]) -> str:
    """Returns an include list for the paths, or "" if neither names nor subnets can express it.

    A name is used only if all hosts share it, since it is an error on a host that lacks it.
    """
    entries: list[str] = []
    for path in paths:
        names = {end.interface for end in path.ends}
        if len(names) == 1 and min(names)[0].isalpha():
            entries += names
        elif path.is_ipv6:
            return ""
        else:
            entries += path.subnets(hosts)
    return ",".join(dict.fromkeys(entries))


def _exclude_list(paths: Sequence[Path], hosts: Sequence[Host], existing: Sequence[str]) -> str:
    """Returns an exclude list that extends `existing` and leaves only the paths' interfaces.

    Names in this list are prefixes. It replaces the default list, so it must cover loopback too.
    """
    wanted = {end.port for path in paths for end in path.ends}
    kept = [nic for path in paths for _, nic in path.nics(hosts)]
    others = [
        interface
        for host in hosts
        for interface in host.interfaces
        if (host.name, interface.name) not in wanted
    ]
    # Whether each entry is safe to exclude, meaning that it matches none of the paths' interfaces.
    entries: dict[str, bool] = {}

    def add(entry: str) -> bool:
        if entry not in entries:
            entries[entry] = bool(entry) and not any(matches(entry, nic, True) for nic in kept)
        return entries[entry]

    for entry in existing:
        add(entry)
    for interface in (other for other in others if other.configured_ips):
        if not add(interface.name):
            for address in (ip for ip in interface.ips if ip.version == 4):
                add(str(address.network))
    return ",".join(entry for entry, is_safe in entries.items() if is_safe)
