"""Cards, slots and cables that do less than they can."""

from collections.abc import Iterator

from ... import units
from ...agent.faults import FaultKind
from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Link, Severity
from ..ceilings import pcie_bits_per_s
from .entry import Diagnosis, error, finding, link_finding
from .wording import on, word

DAMAGE_COUNTERS = (
    "rx_crc_errors",
    "rx_crc_errors_phy",
    "rx_symbol_err_phy",
    "symbol_error",
    "port_rcv_errors",
)


@finding("under-negotiated", fix="A better cable; `ethtool -s … autoneg on`", explains_port=True)
def under_negotiated(run: IndexedRun) -> Iterator[Diagnosis]:
    """A port runs below `--expect` or its peer (an error), or below what both can (a warning)."""
    for host, port, peer, far in run.linked_ports():
        shortfall = _below(run, host, port, peer, far) if port.bits_per_s else None
        if shortfall and port.bits_per_s:
            severity, wanted, reference = shortfall
            yield Diagnosis(
                severity=severity,
                evidence=f"{host.name}'s {port.name} runs at {units.line_rate(port.bits_per_s)}, "
                f"and {reference} {units.line_rate(wanted)}.",
                fix="Check that the cable and any switch port are rated for "
                f"{units.line_rate(wanted)}. "
                + on(host, f"sudo ethtool -s {word(port)} autoneg on", f"ethtool {word(port)}"),
            ).at(host, port)


def _below(
    run: IndexedRun, host: Host, port: Interface, peer: Host, far: Interface
) -> tuple[Severity, float, str] | None:
    assert port.bits_per_s
    stated = run.expected.get(host.name, {}).get(port.name)
    if stated:
        return ("error", stated, "--expect says") if port.bits_per_s < stated else None
    best = port.best_bits_per_s
    if best and best <= port.bits_per_s:
        return None
    if far.bits_per_s and port.bits_per_s < far.bits_per_s:
        return "error", far.bits_per_s, f"{peer.name}'s {far.name} at"
    # A fast card on a slower switch is common, and may be just what its owner meant.
    both_can = min(best or 0, far.best_bits_per_s or best or 0)
    return ("warning", both_can, "both ends can do") if port.bits_per_s < both_can else None


@finding("pcie-downgraded", fix="Reseat the card; BIOS", explains_port=True)
def pcie_downgraded(run: IndexedRun) -> Iterator[Diagnosis]:
    """PCIe trained below what card and slot can do. An error if that limits the port."""
    for host, port, _, _ in run.linked_ports():
        for card in host.cards_under(port):
            if not card.pcie:
                continue
            trained, capable = map(pcie_bits_per_s, (card.pcie.trained, card.pcie.capable))
            if trained >= capable:
                continue
            trained += sum(pcie_bits_per_s(t.pcie.trained) for t in host.twins_of(card) if t.pcie)
            limits = trained < (card.bits_per_s or 0)
            effect = "less than the port's" if limits else "still enough for the port's"
            yield Diagnosis(
                severity="error" if limits else "warning",
                evidence=f"The PCIe link of {host.name}'s {card.name} trained to "
                f"{card.pcie.trained}, and can do {card.pcie.capable}. That leaves "
                f"{'it and its twin ' if host.twins_of(card) else ''}about "
                f"{units.bit_rate(trained)}, {effect} {units.line_rate(card.bits_per_s or 0)}.",
                fix=f"Power {host.name} off and reseat the card, and check the slot's BIOS "
                f"settings. To see the state, run: sudo lspci -vvs {word(card.pcie.address)} | "
                "grep Lnk",
            ).at(host, port)


@link_finding("cable-errors", fix="Reseat or replace the cable; match FEC")
def cable_errors(run: IndexedRun, link: Link) -> Diagnosis | None:
    """Damaged frames arrived: CRC or symbol counters rose, or the data failed its check."""
    for host, port in reversed(run.ends(link)):
        rises = link.counters.get(host.name, {})
        if damaged := {name: rises[name] for name in DAMAGE_COUNTERS if rises.get(name, 0) > 0}:
            counts = ", ".join(f"{name} by {rise:,}" for name, rise in damaged.items())
            return Diagnosis(
                severity="error" if link.verdict == "fail" else "warning",
                evidence=f"{host.name}'s {port.name} received damaged frames: the test raised "
                f"{counts}." + describe_modules(link),
                fix="Reseat the cable at both ends, and then try another. Both ends must use the "
                f"same error correction. {on(host, f'ethtool --show-fec {word(port)}')}",
            ).at(host, port)
    return _damaged_data(run, link)


def _damaged_data(run: IndexedRun, link: Link) -> Diagnosis | None:
    if not link.fault or link.fault.kind != FaultKind.CORRUPT:
        return None
    host, port = run.ends(link)[1]
    return error(
        certainty="suspected",
        evidence=f"Data from {link.sender} reached {host.name} changed, in a way that the "
        "checksums missed. A card, its driver or the memory of either host damages data.",
        fix="Test again without offloads, and then test the memory. "
        + on(host, f"sudo ethtool -K {word(port)} rx off tx off"),
    ).at(host, port)


def describe_modules(link: Link) -> str:
    """Each module's make and its alarms. The stored run has the rest."""
    sentences = []
    for host, module in sorted(link.modules.items()):
        make = " ".join(filter(None, map(module.get, ("Vendor name", "Vendor PN"))))
        raised = (name for name, value in module.items() if value == "On")
        alarms = ", ".join(name for name in raised if "alarm" in name or "warning" in name)
        sentences.append(f" The module in {host} ({make}) reports {alarms or 'no alarm'}.")
    return "".join(sentences)
