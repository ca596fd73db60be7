"""Ports that show as two interfaces, and the DGX Spark's own troubles."""

from collections.abc import Iterator, Sequence

import msgspec

from ... import units
from ...model.index import index_of
from ...model.inventory import Host, Interface
from ...model.run import Finding, Link, Run
from ...plan.selection import configured_addresses, lacks_its_card
from ..ceilings import pcie_bound
from .ports import free_address
from .wording import of_ceiling, on, word

# What each twin of a stuck Spark carries.
STUCK_RATES = (11e9, 15.5e9)


def twin_idle(run: Run, link: Link) -> Finding | None:
    idle = [
        (run.host(h), run.host(h).interface(n)) for h, own in link.idle_twins.items() for n in own
    ]
    if not idle or not link.bits_per_s:
        return None
    idle.sort(key=lambda end: index_of(run).positions[end[0].name])
    troubles = [(*end, *trouble) for end in idle if (trouble := _trouble(run, *end))]
    host, twin = troubles[0][:2] if troubles else idle[0]
    causes = "; ".join(f"{h.name}'s {port.name} {cause}" for h, port, cause, _ in troubles)
    return Finding(
        code="twin-idle",
        severity="error",
        certainty="proved",
        host=host.name,
        interface=twin.name,
        evidence=f"{host.name}'s {link.interface_of(host.name)} and {twin.name} are one port, "
        "which "
        f"needs both for its rate, and {causes or 'the second reaches nothing on the other host'}. "
        f"Without it, the link carried {of_ceiling(link, link.bits_per_s)}.",
        fix=" ".join(fix for *_, fix in troubles)
        or f"Put {twin.name} and its counterpart in one subnet of their own, and open the "
        "firewall.",
    )


def _trouble(run: Run, host: Host, twin: Interface) -> tuple[str, str] | None:
    """What is wrong with it, and the remedy."""
    if not twin.up:
        return "is switched off", on(host, f"sudo ip link set {word(twin)} up")
    if not configured_addresses(twin):
        address = free_address(run, host, twin)
        return "has no address", on(host, f"sudo ip addr add {address} dev {word(twin)}")
    return None


def shared_pcie(run: Run) -> Iterator[Finding]:
    """Each port is tested alone, so two passes could be taken for twice the rate."""
    reported = set()
    for host in run.hosts:
        names = {reach.interface_of(host.name) for reach in index_of(run).reaches_from[host.name]}
        cards = [
            c for name in sorted(names) for c in host.cards_under(host.interface(name)) if c.pcie
        ]
        for link in {card.pcie.link for card in cards if card.pcie}:
            own = [card for card in cards if card.pcie and card.pcie.link == link]
            rates = {card.port_id or card.name: card.bits_per_s or 0 for card in own}
            bound = pcie_bound(
                host, [*own, *(twin for card in own for twin in host.twins_of(card))]
            )
            if len(rates) > 1 and bound < sum(rates.values()) and bound not in reported:
                reported.add(bound)
                yield Finding(
                    code="shared-pcie",
                    severity="note",
                    certainty="proved",
                    host=host.name,
                    interface=own[0].name,
                    evidence=f"{host.name}'s {len(rates)} cabled ports share their PCIe links. "
                    "Each "
                    f"was tested alone; together they carry at most {units.bit_rate(bound)}, and "
                    f"not {units.line_rate(sum(rates.values()))}.",
                    fix="Nothing is wrong. A second cable is for reaching another host, not for "
                    "speed.",
                )


def spark_without_cable(run: Run) -> Iterator[Finding]:
    bare = list(filter(lacks_its_card, run.hosts)) if len(run.hosts) > 1 else []
    for host in bare:
        yield Finding(
            code="link-down",
            severity="error" if len(bare) < len(run.hosts) and _has_twins(run) else "note",
            certainty="suspected",
            host=host.name,
            evidence=f"{host.name} shows no QSFP port. A DGX Spark hides its ConnectX card until "
            "a cable is in, so no driver is missing.",
            fix=f"Plug in the cable at {host.name}, and at its other end.",
        )


def _has_twins(run: Run) -> bool:
    return any(host.twins_of(port) for host in run.hosts for port in host.interfaces)


def with_spark_remedy(run: Run, finding: Finding, ways: Sequence[Link]) -> Finding:
    """Owners report about 13 Gb/s a twin, with all else normal, after cabling a running Spark."""

    def is_stuck(link: Link) -> bool:
        host = run.host(link.sender)
        is_twin = bool(host.twins_of(host.interface(link.interface_of(host.name))))
        is_fast = link.ceiling is not None and link.ceiling.bits_per_s > 50e9
        each = (link.bits_per_s or 0) / link.rails
        return is_twin and is_fast and STUCK_RATES[0] <= each <= STUCK_RATES[1]

    senders = " and ".join(dict.fromkeys(link.sender for link in ways if is_stuck(link)))
    if not senders:
        return finding
    return msgspec.structs.replace(
        finding,
        certainty="suspected",
        evidence=f"{finding.evidence} About 13 Gb/s on each twin is what owners of a DGX Spark "
        "report after plugging a cable into a running machine.",
        fix=f"Reboot {senders} with the cable in. If that does not help, shut down, unplug the "
        "power for a minute, and start again.",
    )
