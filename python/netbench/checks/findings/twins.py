"""Rules for the DGX Spark, and for twins: two interfaces that share one physical port."""

from collections.abc import Iterator, Sequence

import msgspec

from ... import units
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Link
from ..buses import bottleneck_links, pcie_bound
from .entry import Diagnosis, Stage, error, finding, link_finding, note
from .fixes import Fix, assign_addresses, sudo
from .wording import of_ceiling

# DGX Spark owners report about 13 Gb/s on each twin, with no other symptom, after plugging a cable
# into a running machine. A rate in this range, in bit/s, suggests that fault.
MIN_STUCK_RATE, MAX_STUCK_RATE = 11e9, 15.5e9


@link_finding(
    "twin-idle",
    fix="`netbench setup --apply`; `ip link set … up`",
    stage=Stage.SLOW_LINK,
    supersedes=("rate-limited",),
)
def twin_idle(run: IndexedRun, link: Link) -> Diagnosis | None:
    """A physical port cannot reach its speed, because one of its
    [two interfaces](rdma.md#twins) is unusable.
    """
    idle = [run.port(host, name) for host, names in link.idle_twins.items() for name in names]
    if not idle or not link.bits_per_s:
        return None
    idle.sort(key=lambda end: run.positions[end[0].name])
    problems = {(host.name, twin.name): why for host, twin in idle if (why := why_unusable(twin))}
    host, twin = run.port(*next(iter(problems))) if problems else idle[0]
    causes = "; ".join(f"{nic} on {name} {why}" for (name, nic), why in problems.items())
    repair = repair_twins(run, idle)
    return error(
        evidence=f"{link.interface_of(host.name)} and {twin.name} on {host.name} share one "
        "physical port, which needs both to reach its speed, but "
        f"{causes or f'{twin.name} reaches nothing on the other host'}. "
        f"Without it, the link carried {of_ceiling(link, link.bits_per_s)}.",
        fix=repair.text
        if problems
        else f"Put {twin.name} and its counterpart on the other host in a subnet of their own, and "
        "open the firewall.",
        commands=repair.commands,
    ).at(host, twin)


def why_unusable(twin: Interface) -> str | None:
    """Returns what is wrong with an idle twin, such as "has no IP address", if that is known."""
    if not twin.up:
        return "is administratively down"
    return None if twin.configured_ips else "has no IP address"


def repair_twins(run: IndexedRun, idle: Sequence[tuple[Host, Interface]]) -> Fix:
    """Returns one fix for all that `why_unusable` finds wrong with these twins."""
    fix = Fix("") if all(twin.configured_ips for _, twin in idle) else assign_addresses(run)
    # setup brings up the interfaces that it gives an address.
    bring_up = [
        sudo(host, "ip", "link", "set", twin.name, "up")
        for host, twin in idle
        if not twin.up and (twin.configured_ips or not fix.commands)
    ]
    return Fix(fix.text, [*bring_up, *fix.commands])


@finding("shared-pcie", fix="None needed", stage=Stage.CONTENTION)
def shared_pcie(run: IndexedRun) -> Iterator[Diagnosis]:
    """Cabled NIC ports share a PCIe link, so together they carry less than the sum of their
    separate results (a note).
    """
    reported = set()
    for host in run.hosts:
        nics = [nic for linked in run.linked_interfaces(host) for nic in host.nics_under(linked)]
        by_pcie_link = grouped((link, nic) for nic in nics for link in bottleneck_links(host, nic))
        for sharing in by_pcie_link.values():
            speeds = {nic.port_id or nic.name: nic.bits_per_s or 0 for nic in sharing}
            bound = pcie_bound(
                [*sharing, *(twin for nic in sharing for twin in host.twins_of(nic))]
            )
            if len(speeds) > 1 and bound < sum(speeds.values()) and bound not in reported:
                reported.add(bound)
                yield note(
                    host=host.name,
                    interface=sharing[0].name,
                    evidence=f"The {len(speeds)} cabled NIC ports on {host.name} share PCIe "
                    "bandwidth. Each was tested alone; together they carry at most "
                    f"{units.bit_rate(bound)}, not {units.line_rate(sum(speeds.values()))}.",
                    fix="Nothing is wrong. A second cable can reach another host, but adds no "
                    "bandwidth to host memory.",
                )


def with_spark_remedy(run: IndexedRun, diagnosis: Diagnosis, links: Sequence[Link]) -> Diagnosis:
    """Replaces the fix with a reboot, if a sender looks like a Spark that is stuck at 13 Gb/s."""

    def is_stuck(link: Link) -> bool:
        host, interface = run.ends(link)[0]
        is_fast = link.ceiling is not None and link.ceiling.bits_per_s > 50e9
        has_stuck_rate = MIN_STUCK_RATE <= (link.bits_per_s or 0) / link.rails <= MAX_STUCK_RATE
        return bool(host.twins_of(interface)) and is_fast and has_stuck_rate

    senders = " and ".join(dict.fromkeys(link.sender for link in links if is_stuck(link)))
    if not senders:
        return diagnosis
    return msgspec.structs.replace(
        diagnosis,
        certainty="suspected",
        evidence=f"{diagnosis.evidence} DGX Spark owners report about 13 Gb/s on each of a port's "
        "two interfaces after plugging a cable into a running machine.",
        fix=f"Reboot {senders} with the cable in. If that does not help, shut down, unplug the "
        "power for a minute, and start again.",
        commands=(),
    )
