"""What differs in the set-up, which is usually the cause of a change."""

from collections.abc import Iterator

from ... import units
from ...model.comparison import Difference
from ...model.inventory import Host, Interface
from ...model.run import Link, Run, Series
from .renaming import Renaming

COMPARED_OPTIONS = ("mode", "streams", "time", "expect")


def differences(old: Run, new: Run, names: Renaming) -> Iterator[Difference]:
    if "import" in (old.kind, new.kind):
        return
    later = {host.name: host for host in new.hosts}
    for before in old.hosts:
        if not (after := later.get(names.host(before.name))):
            continue
        # A library that one run did not look for has not changed.
        asked = [set(host.libraries) | set(host.missing) for host in (before, after)]
        yield from _compare(
            after.name, "", *(_host_facts(h, asked[0] & asked[1]) for h in (before, after))
        )
        measured: list[Link | Series] = [*new.links, *new.series]
        used = {name for item in measured for name in item.interfaces.get(after.name, ())}
        ports = {port.name: port for port in after.interfaces if port.name in used}
        for port in before.interfaces:
            if same := ports.get(names.interface(before.name, port.name)):
                yield from _compare(
                    after.name, f"{same.name} ", _port_facts(port), _port_facts(same)
                )
    yield from _compare(None, "", _run_facts(old), _run_facts(new))


def _compare(
    host: str | None, prefix: str, old: dict[str, object], new: dict[str, object]
) -> Iterator[Difference]:
    for what in {**old, **new}:
        before, after = (
            None if facts.get(what) is None else str(facts[what]) for facts in (old, new)
        )
        if before != after:
            yield Difference(host, prefix + what, before, after)


def _host_facts(host: Host, libraries: set[str]) -> dict[str, object]:
    return {
        "kernel": host.kernel,
        "processor": host.processor,
        "usable cores": len(host.cores),
        **{name: version for name, version in host.libraries.items() if name in libraries},
        **host.sysctls,
        **host.variables,
    }


def _port_facts(port: Interface) -> dict[str, object]:
    return {
        "MTU": port.mtu,
        "speed": port.bits_per_s and units.line_rate(port.bits_per_s),
        "driver": port.driver,
        "firmware": port.firmware,
        "PCIe": port.pcie and port.pcie.trained,
    }


def _run_facts(run: Run) -> dict[str, object]:
    return {
        "netbench": run.version,
        **{f"--{name}": run.options.get(name) for name in COMPARED_OPTIONS},
    }
