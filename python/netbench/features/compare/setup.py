"""Lists the configuration differences between two runs, which usually explain a change."""

from collections.abc import Iterator, Sequence

from ... import units
from ...model.comparison import Difference
from ...model.inventory import Host, Interface
from ...model.run import Link, Run, Series
from ...report.views import containers
from .renaming import Renaming

Facts = dict[str, object]
COMPARED_OPTIONS = ("mode", "streams", "time", "expect", "rate", "congestion", "buffer", "dscp")


def differences(old: Run, new: Run, names: Renaming) -> Iterator[Difference]:
    """Yields each difference in the hosts, the interfaces that were measured, and the options."""
    if old.is_imported or new.is_imported:
        return
    new_hosts = {host.name: host for host in new.hosts}
    for before in old.hosts:
        if not (after := new_hosts.get(names.host(before.name))):
            continue
        # Compare only the libraries and sysctls that both runs checked.
        checked = {*before.libraries, *before.missing} & {*after.libraries, *after.missing}
        checked |= before.sysctls.keys() & after.sysctls.keys()
        yield from _compare(after.name, _host_facts(before, checked), _host_facts(after, checked))
        measured: list[Link | Series] = [*new.links, *new.series]
        used = {name for item in measured for name in item.interfaces.get(after.name, ())}
        used_interfaces = {
            interface.name: interface for interface in after.interfaces if interface.name in used
        }
        for interface in before.interfaces:
            if match := used_interfaces.get(names.interface(before.name, interface.name)):
                yield from _compare(
                    after.name, _interface_facts(interface), _interface_facts(match), match.name
                )
    yield from _compare(None, _run_facts(old), _run_facts(new))


def mixed_containers(side: str, runs: Sequence[Run]) -> list[str]:
    """Returns a note if the runs that are pooled as one side were not made in the same place."""
    places = {
        frozenset(tuple(_container_facts(host).values()) for host in run.hosts)
        for run in runs
        if run.hosts and not run.is_imported
    }
    note = f"The {side} runs were not all made in the same container and image, but are pooled."
    return [note] if len(places) > 1 else []


def _container_facts(host: Host) -> Facts:
    if not (container := host.container):
        return {"container": "unnamed" if host.in_container else None}
    return {
        # The name of a temporary container is random.
        "container": "temporary" if container.temporary else container.name,
        "image": container.image,
        "image ID": containers.image_id(host) or None,
        "container network": "host" if container.host_network else "its own",
    }


def _compare(host: str | None, old: Facts, new: Facts, interface: str = "") -> Iterator[Difference]:
    for name in {**old, **new}:
        before, after = (
            None if facts.get(name) is None else str(facts[name]) for facts in (old, new)
        )
        if before != after:
            yield Difference(host, f"{interface} {name}".lstrip(), before, after)


def _host_facts(host: Host, checked: set[str]) -> Facts:
    return {
        **_container_facts(host),
        "kernel": host.kernel,
        "processor": host.processor,
        "usable cores": len(host.cores),
        **{name: version for name, version in host.libraries.items() if name in checked},
        **{name: value for name, value in host.sysctls.items() if name in checked},
        **host.variables,
    }


def _interface_facts(interface: Interface) -> Facts:
    return {
        "MTU": interface.mtu,
        "speed": interface.bits_per_s and units.line_rate(interface.bits_per_s),
        "driver": interface.driver,
        "firmware": interface.firmware,
        "PCIe": interface.pcie and interface.pcie.trained,
    }


def _run_facts(run: Run) -> Facts:
    return {
        "netbench": run.version,
        **{f"--{name}": run.options.get(name) for name in COMPARED_OPTIONS},
    }
