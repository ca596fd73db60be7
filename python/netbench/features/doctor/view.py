"""The host and link checks of `doctor`, as report blocks.

The terminal shows a summary, and any table that has a fault in it. The rest is in `Details`.
"""

from collections.abc import Iterator, Sequence

from ... import units
from ...checks import labels
from ...checks.bursts import failure_summary
from ...checks.ceilings import slowest_line_rate
from ...checks.findings.launch import ssh_failed
from ...grouping import grouped
from ...model.evidence import Reach
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Run
from ...report import blocks
from ...report.blocks import Block, Details, Lines, Text
from ...report.views.run import MAX_ROWS, installed_libraries

#: Rows of text, of which the first is the headings.
Table = list[list[str]]

MAX_NETWORKS = 6
LAUNCH_HINT = (
    "To print a launch line, add --for torchrun (or mpirun, srun, …). To print every check and "
    "the shell settings, add -v."
)


def checks(run: IndexedRun) -> Iterator[Block]:
    """Yields the per-host and per-direction tables, the libraries, and how the hosts differ."""
    hosts, links = _block(host_table(run)), _block(reachability_table(run))
    software = [
        *(Text(f"On {line}") for line in installed_libraries(run)),
        *(Text(f"Differs: {difference}") for difference in differences(run)),
    ]
    if not run.reachability:
        yield from (*hosts, *software)
        return
    yield from hosts if any(_host_has_fault(run, host) for host in run.hosts) else [Details(hosts)]
    if any(_link_has_fault(run, reach) for reach in run.reachability):
        yield from links
    else:
        yield Lines(list(map(Text, _working_networks(run))), MAX_NETWORKS)
        yield Details(links)
    yield Details(software)


def shows_launch_lines(run: Run) -> bool:
    """Returns whether `--for` asks for the launch lines, or the fix for a problem needs them.

    Notes are ignored: nearly every cluster with two networks gets one that mentions launch lines.
    """
    return "for" in run.options or any(
        "below" in finding.fix or ("launch line" in finding.fix and finding.severity != "note")
        for finding in run.findings
    )


def _block(table: Table) -> list[Block]:
    return [blocks.Table(table[0], table[1:], MAX_ROWS)] if table else []


def _ssh_fails(run: Run, host: Host) -> bool:
    return any(f.code == ssh_failed.code and f.host == host.name for f in run.findings)


def _host_has_fault(run: Run, host: Host) -> bool:
    has_problem = any(f.host == host.name and f.severity != "note" for f in run.findings)
    return has_problem or host.cma is False or _ssh_fails(run, host)


def _link_has_fault(run: IndexedRun, reach: Reach) -> bool:
    mtus = {nic.mtu for _, nic in run.ends(reach) if nic.mtu}
    drops_large_packets = reach.largest_packet and reach.largest_packet < min(mtus, default=0)
    has_failed = failure_summary(reach) or reach.rdma_fault or reach.rdma is False
    return bool(has_failed or len(mtus) > 1 or drops_large_packets)


def _speed(run: IndexedRun, reach: Reach) -> str | None:
    rate = slowest_line_rate(run.ends(reach))
    return units.line_rate(rate) if rate else None


def _mtu(run: IndexedRun, reach: Reach) -> str:
    return "/".join(dict.fromkeys(str(nic.mtu) for _, nic in run.ends(reach)))


def _working_networks(run: IndexedRun) -> Iterator[str]:
    """Yields one line for each group of links with the same interfaces, speed, MTU and RDMA."""

    def description(reach: Reach) -> str:
        hosts = sorted((reach.sender, reach.receiver), key=run.positions.__getitem__)
        return (
            f"{labels.interface_names(hosts, reach.interfaces)} "
            f"({_speed(run, reach) or 'speed unknown'}, MTU {_mtu(run, reach)}): "
            + ("TCP and RDMA connect" if reach.rdma else "TCP connects")
        )

    for text, reaches in grouped((description(r), r) for r in run.reachability).items():
        yield f"{text} {_between(run, reaches)}"


def _between(run: IndexedRun, reaches: Sequence[Reach]) -> str:
    hosts = sorted(
        {r.sender for r in reaches} | {r.receiver for r in reaches}, key=run.positions.__getitem__
    )
    if len(hosts) == len(reaches) == 2:
        return f"between {hosts[0]} and {hosts[1]}"
    return f"in {units.count(len(reaches), 'tested direction')} among {labels.host_list(hosts)}"


def host_table(run: IndexedRun) -> Table:
    """Returns a row for each host, those with a fault first."""

    def ssh_result(host: Host) -> str:
        was_tried = len(run.hosts) > 1 if run.ssh_tried is None else host.name in run.ssh_tried
        if _ssh_fails(run, host):
            return "fails"
        if (burst := host.network.login_burst) and burst.refusal:
            return "limited"
        return "works" if was_tried else "–"

    def row(host: Host) -> list[str]:
        programs = [name for name, program in host.programs.items() if program.plain]
        return [
            host.name,
            ssh_result(host),
            {True: "works", False: "denied", None: "–"}[host.cma],
            "–" if host.shm_available is None else units.size(host.shm_available),
            "unlimited" if host.memlock is None else units.size(host.memlock),
            (", ".join(programs) or "none") if host.programs else "–",
        ]

    return [
        [
            "Host",
            "ssh from peers",
            "Cross-memory attach",
            "/dev/shm free",
            "memlock limit",
            "On the container's PATH" if run.hosts[0].container else "On the PATH over ssh",
        ],
        *map(row, sorted(run.hosts, key=lambda host: not _host_has_fault(run, host))),
    ]


def reachability_table(run: IndexedRun) -> Table:
    """Returns a row for each direction of each link, those with a fault first."""
    has_rdma = any(reach.rdma is not None for reach in run.reachability)

    def cells(reach: Reach) -> dict[str, str]:
        address, names = reach.addresses[reach.receiver], run.host(reach.sender).names
        resolved = names.get(reach.receiver) or names.get(run.host(reach.receiver).hostname)
        resolves_here = ("yes" if resolved[0] == address else "no") if resolved else "unknown"
        rdma = {"RDMA": {True: "works", False: "fails", None: "–"}[reach.rdma]} if has_rdma else {}
        return {
            "Link": labels.direction([reach.sender, reach.receiver], reach.interfaces),
            "IP address": address,
            "TCP connects": failure_summary(reach) or "yes",
            "Speed": _speed(run, reach) or "unknown",
            "MTU": _mtu(run, reach),
            "Largest packet": str(reach.largest_packet or "–"),
            **rdma,
            "Hostname resolves to this IP": resolves_here,
        }

    faults_first = sorted(
        run.reachability,
        key=lambda reach: (
            not (failure_summary(reach) or reach.rdma_fault),
            not _link_has_fault(run, reach),
        ),
    )
    rows = list(map(cells, faults_first))
    return [list(rows[0]), *(list(row.values()) for row in rows)] if rows else []


def differences(run: IndexedRun) -> Iterator[str]:
    """Yields a line for each property whose value is not the same on all hosts."""
    by_host = {host.name: _properties(run, host) for host in run.hosts}
    for name in dict.fromkeys(name for properties in by_host.values() for name in properties):
        hosts_by_value = grouped(
            (properties.get(name) or "not set", host) for host, properties in by_host.items()
        )
        if len(hosts_by_value) > 1:
            values = (
                f"{value} on {hosts[0]}" + (f" and {len(hosts) - 1} more" if len(hosts) > 1 else "")
                for value, hosts in hosts_by_value.items()
            )
            yield f"{name}: {'; '.join(values)}"


def _properties(run: IndexedRun, host: Host) -> dict[str, str]:
    nics = [nic for interface in run.linked_interfaces(host) for nic in host.nics_under(interface)]
    drivers = {f"{nic.driver} {nic.firmware or ''}".strip() for nic in nics if nic.driver}
    return {
        "kernel": f"{host.system} {host.kernel}",
        "CPU": f"{host.processor}, {units.count(len(host.cores), 'core')}",
        "drivers": ", ".join(sorted(drivers)),
        **host.libraries,
        **host.sysctls,
        **host.job_variables,
    }
