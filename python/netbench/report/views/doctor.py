"""What `doctor` saw, as rows of text for the terminal and the page."""

import shlex
from collections.abc import Iterator

from ... import units
from ...analysis.ceilings import slowest_line_rate
from ...analysis.findings.places import ends
from ...model.evidence import Reach
from ...model.index import index_of
from ...model.inventory import Host
from ...model.run import Run
from . import phrases

Table = list[list[str]]


def host_table(run: Run) -> Table:
    failed = {finding.host for finding in run.findings if finding.code == "ssh-failed"}

    def row(host: Host) -> list[str]:
        programs = [name for name, program in host.programs.items() if program.plain]
        return [
            host.name,
            "–" if len(run.hosts) == 1 else "fails" if host.name in failed else "works",
            {True: "works", False: "denied", None: "–"}[host.cma],
            "–" if host.shm_available is None else units.size(host.shm_available),
            "unlimited" if host.memlock is None else units.size(host.memlock),
            (", ".join(programs) or "none") if host.programs else "–",
        ]

    return [
        ["host", "ssh from peers", "CMA", "/dev/shm", "memlock", "ssh finds"],
        *map(row, run.hosts),
    ]


def reachability_table(run: Run) -> Table:
    has_rdma = any(reach.rdma is not None for reach in run.reachability)

    def row(reach: Reach) -> list[str]:
        speed = slowest_line_rate(ends(run, reach))
        resolved = run.host(reach.sender).names
        by_name = resolved.get(reach.receiver) or resolved.get(run.host(reach.receiver).hostname)
        return [
            phrases.direction([reach.sender, reach.receiver], reach.interfaces),
            reach.addresses[reach.receiver],
            (reach.error or "yes").lower(),
            units.line_rate(speed) if speed else "unknown",
            "/".join(dict.fromkeys(str(port.mtu) for _, port in ends(run, reach))),
            str(reach.largest_packet or "–"),
            *[{True: "works", False: "fails", None: "–"}[reach.rdma]] * has_rdma,
            "unknown"
            if not by_name
            else "here"
            if by_name[0] == reach.addresses[reach.receiver]
            else "",
        ]

    heading = [
        "link",
        "address",
        "open",
        "speed",
        "MTU",
        "passes",
        *["RDMA"] * has_rdma,
        "name leads",
    ]
    troubled_first = sorted(run.reachability, key=lambda r: not (r.error or r.rdma_fault))
    return [heading, *map(row, troubled_first)] if run.reachability else []


def libraries(run: Run) -> Iterator[str]:
    """Hosts that have the same ones share a line."""
    hosts_by_list: dict[str, list[str]] = {}
    for host in run.hosts:
        found = [f"{name} {version}" for name, version in host.libraries.items() if name != "mpi"]
        found += [host.mpi.name] if host.mpi else []
        absent = [f"no {name}" for name in host.missing]
        hosts_by_list.setdefault(
            ", ".join([*found, *dict.fromkeys(host.gpus), *absent]), []
        ).append(host.name)
    return (f"{phrases.host_list(hosts)}: {listed}" for listed, hosts in hosts_by_list.items())


def differences(run: Run) -> Iterator[str]:
    """Each fact that is not the same on all the hosts."""
    facts = {host.name: _facts(run, host) for host in run.hosts}
    for name in dict.fromkeys(name for own in facts.values() for name in own):
        hosts_by_value: dict[str, list[str]] = {}
        for host, own in facts.items():
            hosts_by_value.setdefault(own.get(name) or "not set", []).append(host)
        if len(hosts_by_value) > 1:
            values = (
                f"{value} on {hosts[0]}" + (f" and {len(hosts) - 1} more" if len(hosts) > 1 else "")
                for value, hosts in hosts_by_value.items()
            )
            yield f"{name}: {'; '.join(values)}"


def _facts(run: Run, host: Host) -> dict[str, str]:
    linked = {reach.interface_of(host.name) for reach in index_of(run).reaches_from[host.name]}
    cards = [card for name in linked for card in host.cards_under(host.interface(name))]
    return {
        "kernel": f"{host.system} {host.kernel}",
        "processor": f"{host.processor}, {units.count(len(host.cores), 'core')}",
        "drivers": ", ".join(
            sorted({f"{c.driver} {c.firmware or ''}".strip() for c in cards if c.driver})
        ),
        **host.libraries,
        **host.sysctls,
        **host.variables,
    }


def settings_script(run: Run) -> list[str]:
    """Lines to paste into a shell. Hosts with the same settings share them."""
    hosts_by_lines: dict[tuple[str, ...], list[str]] = {}
    for host, variables in run.settings.items():
        # zsh would expand a value that starts with =.
        quoted = {
            k: f"'{v}'" if v[:1] == "=" and shlex.quote(v) == v else shlex.quote(v)
            for k, v in variables.items()
        }
        lines = tuple(f"export {name}={value}" for name, value in quoted.items())
        hosts_by_lines.setdefault(lines, []).append(host)
    return [
        line
        for lines, hosts in hosts_by_lines.items()
        for line in (f"# on {', '.join(hosts)}", *lines)
    ]
