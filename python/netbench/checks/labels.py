"""Formats the names of hosts, paths and runs for display."""

import re
from collections.abc import Mapping, Sequence

from .. import units
from ..grouping import grouped
from ..model.catalogue import pattern_of
from ..model.gpus import GpuCopy
from ..model.inventory import Host
from ..model.jobs import InterfaceSelection, JobTrial
from ..model.run import Run
from ..protocol.faults import FaultKind
from .ceilings import line_rate

MAX_LISTED_PAIRS = 6


def interface_names(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    names = ["+".join(interfaces[host]) for host in hosts if host in interfaces]
    return "/".join(names if len(hosts) == 2 and len(set(names)) > 1 else dict.fromkeys(names))


def host_names(hosts: Sequence[str]) -> str:
    return " ↔ ".join(hosts) if len(hosts) <= 2 else host_list(hosts)


def host_list(hosts: Sequence[str]) -> str:
    return ", ".join(hosts) if len(hosts) <= 4 else f"{hosts[0]} and {len(hosts) - 1} more"


def between_pairs(host_pairs: Sequence[Sequence[str]]) -> str:
    """Lists pairs of hosts, as in "between a and c, or between b and d". The rest are counted."""
    parts = [f"between {' and '.join(pair)}" for pair in host_pairs[:MAX_LISTED_PAIRS]]
    if more := len(host_pairs[MAX_LISTED_PAIRS:]):
        parts.append(f"for {units.count(more, 'more pair')}")
    return ", or ".join(parts)


def all_host_names(hosts: Sequence[str]) -> str:
    """Lists all hosts. Long lists are folded into ranges that `--hosts` accepts: node[01-16]."""
    if len(hosts) <= 4 or not all(re.fullmatch(r"[\w.-]+", host, re.ASCII) for host in hosts):
        return ", ".join(hosts)
    # Imported lazily, because the import takes 0.1 s.
    from ClusterShell.NodeSet import NodeSet

    return ", ".join(map(str, NodeSet.fromlist(hosts).contiguous()))


def run_label(run: Run) -> str:
    return " ".join(filter(None, [run.name, run.started[:19].replace("T", " ")]))


def cluster(run: Run) -> str:
    """Returns the hosts as the user specified them, including any that are unreachable."""
    requested = run.options.get("hosts") or run.options.get("hostfile")
    return str(requested or host_list([host.name for host in run.hosts]))


def place(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    return f"{host_names(hosts)} {interface_names(hosts, interfaces)}".strip()


def direction(hosts: Sequence[str], interfaces: Mapping[str, Sequence[str]]) -> str:
    return f"{' → '.join(hosts)} {interface_names(hosts, interfaces)}"


def variant(in_place: bool | None, cuda_graph: bool, copy: GpuCopy | None = None) -> str:
    """Returns a suffix for a transport's or pattern's name, such as " in place"."""
    ends = f" {copy}" if copy else ""
    return " in place" * bool(in_place) + " as a CUDA graph" * cuda_graph + ends


def pairs(ranks: int) -> str:
    return units.count(ranks // 2, "pair")


def message_rate(per_second: float, what: str = "messages") -> str:
    return f"{float(f'{per_second:.3g}'):,.{0 if per_second >= 100 else 2}f} {what}/s"


def figure(pattern: str, value: float) -> str:
    """Formats a result in the customary unit of its pattern."""
    row = pattern_of(pattern)
    if row.fixed_size and row.streaming:
        return message_rate(value / (8 * row.fixed_size), "operations")
    format_rate = units.byte_rate if row.is_collective else units.bit_rate
    return units.duration(value) if row.is_latency else format_rate(value)


def way(host: Host, selection: InterfaceSelection) -> str:
    """Describes a selection, such as "eth0 (1 Gb/s)" or "ib0, ib1 by RDMA (400 Gb/s each)"."""
    if selection.by == "plugin":
        return "its plugin's choice"
    rates = {name: line_rate(host, host.interface(name)) for name in selection.interfaces}
    by = " by RDMA" if selection.by == "rdma" else ""
    groups = []
    for rate, names in grouped((rate, name) for name, rate in rates.items()).items():
        each = " each" if names[1:] else ""
        groups.append(host_list(names) + by + (f" ({units.line_rate(rate)}{each})" if rate else ""))
    return ", ".join(groups)


def trial(job: JobTrial) -> str:
    """Describes the outcome of a trial job: its bus bandwidth and interfaces, or its failure."""
    if job.bus_bits_per_s is None:
        return "hangs" if job.fault and job.fault.kind == FaultKind.TIMEOUT else "fails"
    names = dict.fromkeys("+".join(used) for used in job.interfaces.values() if used)
    return units.byte_rate(job.bus_bits_per_s) + (f" over {'/'.join(names)}" if names else "")
