"""Links that both ends are ready for, and that do not carry every packet."""

from collections.abc import Iterator

from ...model.evidence import Reach
from ...model.inventory import Host, Interface
from ...model.run import Finding, Link, Run
from .places import cut_off_host, directions_of, ends, linked_ports, reaches_of
from .wording import between, first_interface, on, word

# A switch at the standard MTU lets a few more bytes through, for tags.
STANDARD_MTU, TAGS = 1500, 26


def is_blocked(run: Run, reach: Reach) -> bool:
    """A link that carried traffic later was only down for a moment."""
    same = directions_of(run, reach) if reach.error else []
    return bool(reach.error) and not any(k.bits_per_s for k in same if k.sender == reach.sender)


def refused_later(run: Run, link: Link) -> Finding | None:
    if not link.fault or link.fault.kind != "connect":
        return None
    receiver, port = ends(run, link)[1]
    return Finding(
        code="blocked",
        severity="error",
        certainty="suspected",
        host=receiver.name,
        interface=port.name,
        evidence=f"{link.sender} reached {receiver.name} over {port.name} at first, and then "
        f"could not ({link.fault.message.splitlines()[0]}).",
        fix=f"Look for a limit on new connections. {on(receiver, 'sudo nft list ruleset')}",
    )


def blocked(run: Run) -> Iterator[Finding]:
    for reach in (reach for reach in run.reachability if is_blocked(run, reach)):
        refused = [other for other in reaches_of(run, reach) if is_blocked(run, other)]
        both = len(refused) == 2
        (sender, near), (receiver, far) = ends(run, reach)
        rules = "; ".join(
            f"on {host.name}, run: sudo ufw allow in on {word(port)}"
            for host, port in sorted(ends(run, reach)[not both :], key=lambda end: end[0].name)
        )
        culprit = cut_off_host(run, reach, lambda one: bool(one.error)) if both else receiver.name
        if both:
            errors = sorted({str(r.error).lower() for r in refused})
            evidence = (
                f"{between(run, reach)} share a subnet, and neither can call the other "
                f"({', '.join(errors)}), though both were listening."
                + f" No other host reaches {culprit} either."
                * bool(culprit)
            )
        else:
            evidence = (
                f"{sender.name} cannot call {receiver.name} at {reach.addresses[receiver.name]} "
                f"over {near.name} ({str(reach.error).lower()}), though {receiver.name} was "
                "listening. The other way works."
            )
        yield Finding(
            code="blocked",
            severity="error",
            certainty="proved",
            host=culprit,
            interface=reach.interface_of(culprit) if culprit else first_interface(run, reach),
            evidence=evidence,
            fix="Look for a firewall (sudo nft list ruleset)"
            + (", and check that the cable joins these two ports" if both else "")
            + f". If it is ufw, {rules}"
            + _arp_advice(receiver, far),
        )


def _arp_advice(host: Host, port: Interface) -> str:
    """Twins hear each other's ARP requests, and by default the wrong one may answer."""
    if not host.twins_of(port) or not host.answers_arp_on_any_card:
        return ""
    return ". Twins also need this, on every host: sudo sysctl net.ipv4.conf.all.arp_ignore=1"


def is_blackhole(run: Run, reach: Reach) -> bool:
    """A router that refuses a large packet and says so does no harm."""
    sent = min(_mtu(run, reach), reach.known_mtu or 1 << 16)
    return reach.largest_packet is not None and reach.largest_packet < sent


def mtu_blackhole(run: Run) -> Iterator[Finding]:
    for reach in run.reachability:
        if is_blackhole(run, reach):
            largest = min(r.largest_packet or 1 << 16 for r in reaches_of(run, reach))
            safe = STANDARD_MTU if 0 <= largest - STANDARD_MTU <= TAGS else largest
            lower = "; ".join(
                f"on {host.name}, run: sudo ip link set {word(port)} mtu {safe}"
                for host, port in sorted(ends(run, reach), key=lambda end: end[0].name)
            )
            yield Finding(
                code="mtu-blackhole",
                severity="error",
                certainty="proved",
                interface=first_interface(run, reach),
                evidence=f"{between(run, reach)} send packets of {_mtu(run, reach)} bytes, and "
                f"something between them drops those over {largest}. Small messages work, and "
                "large ones hang.",
                fix=f"Turn on jumbo frames in the switch. Or else, {lower}",
            )


def mtu_mismatch(run: Run) -> Iterator[Finding]:
    for host, port, peer, far in linked_ports(run):
        if port.mtu and far.mtu and port.mtu < far.mtu:
            yield Finding(
                code="mtu-mismatch",
                severity="warning",
                certainty="proved",
                host=host.name,
                interface=port.name,
                evidence=f"{host.name}'s {port.name} has MTU {port.mtu}, and {peer.name}'s "
                f"{far.name} has {far.mtu}. TCP settles on the smaller; RDMA and UDP may lose the "
                "larger packets.",
                fix=on(host, f"sudo ip link set {word(port)} mtu {far.mtu}"),
            )


def _mtu(run: Run, reach: Reach) -> int:
    return min(min(port.mtu or STANDARD_MTU for _, port in ends(run, reach)), 65535)
