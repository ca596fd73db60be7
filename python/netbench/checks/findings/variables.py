"""Rules for environment variables that would break a job's networking."""

import ipaddress
from collections.abc import Iterator

from ...model.index import IndexedRun
from ..jobs import choices
from .entry import Diagnosis, Stage, finding, note
from .fixes import Scope
from .wording import setting_advice


@finding(
    "no-such-interface",
    fix="Remove the setting, or use a launch line",
    scope=Scope.SHELL,
    stage=Stage.JOB_SETTINGS,
)
def no_such_interface(run: IndexedRun) -> Iterator[Diagnosis]:
    """A setting of NCCL, Gloo, Open MPI or UCX names an interface or RDMA device that does not
    exist on the host, or that has no IP address.
    """
    for host in run.hosts:
        launch_host = run.hosts[0]
        for setting in choices.unmatched_settings(host, launch_host):
            name, _, value = setting.partition("=")
            # A lower-case name is an Open MPI parameter from a file on the host.
            is_local = name in host.job_variables or name.islower()
            is_local = is_local and host.job_variables.get(name, value) == value
            origin = "" if is_local else f" mpirun forwards that setting from {launch_host.name}."
            # On a host with no RDMA device, NCCL loses nothing by it.
            is_harmless = name == "NCCL_IB_HCA" and not any(nic.rdma for nic in host.interfaces)
            yield Diagnosis(
                severity="note" if is_harmless else "error",
                evidence=f"On {host.name}, {name} is {value}, but no usable interface or device "
                f"there matches it.{origin}",
                fix=setting_advice(run, host if is_local else launch_host, setting),
            ).at(host)


@finding(
    "proxy-set",
    fix="Add the hosts to `no_proxy`",
    scope=Scope.SHELL,
    stage=Stage.JOB_SETTINGS,
    rank=5,
)
def proxy_set(run: IndexedRun) -> Iterator[Diagnosis]:
    """An HTTP proxy is set, and `no_proxy` does not list the other hosts (a note)."""
    for host in run.hosts:
        if not (host.limits and host.limits.proxies):
            continue
        exceptions = [entry.strip() for entry in host.limits.no_proxy.split(",")]
        probes = run.reaches_from[host.name]
        working = (reach for reach in probes if not (reach.error or reach.rdma_only))
        proxied = [
            peer
            for peer in dict.fromkeys(reach.addresses[reach.receiver] for reach in working)
            if not peer.startswith("fe80:")
            and not any(_covers(entry, peer) for entry in exceptions)
        ]
        if proxied:
            yield note(
                evidence=f"{host.name} sets {host.limits.proxies[0]} with no exception for "
                f"{proxied[0]}, so gRPC, which Ray and JAX use, connects to it through the proxy.",
                fix=f"On {host.name}, add to no_proxy: {','.join(proxied)}",
            ).at(host)


def _covers(entry: str, address: str) -> bool:
    """Returns whether an entry of `no_proxy` covers an IP address."""
    try:
        return entry == "*" or ipaddress.ip_address(address) in ipaddress.ip_network(entry, False)
    except ValueError:
        return False
