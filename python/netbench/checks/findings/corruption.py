"""The rule for data that was corrupted on its way."""

from collections.abc import Iterator, Sequence

from ...grouping import grouped
from ...model.catalogue import transport_of
from ...model.evidence import Direction, Fault, is_corruption
from ...model.index import IndexedRun
from ...model.run import Command, Scenario, Series
from .entry import Diagnosis, Stage, error, finding
from .fixes import Fix, sudo
from .wording import between, first_interface

CONSEQUENCE = "No checksum caught it, so a job would compute on wrong data without any error."
OFFLOADS_OFF = ("rx", "off", "tx", "off", "tso", "off", "gro", "off")

#: One end of a link: the name of the host, and of its first interface on that link.
End = tuple[str, str]


@finding(
    "data-corrupted",
    fix="Turn off offloads; bypass the switch; test the memory",
    stage=Stage.CORRUPTION,
)
def data_corrupted(run: IndexedRun) -> Iterator[Diagnosis]:
    """The data received differs from the data sent, and no checksum caught it. Names the host that
    several affected links have in common, or else the receiver.
    """
    corrupted: list[Direction] = [link for link in run.links if link.is_damaged]
    # `doctor` measures no links, so it has only the RDMA probe.
    probes = (reach for reach in run.reachability if is_corruption(reach.rdma_fault))
    corrupted += [reach for reach in probes if not run.directions_of(reach)]
    peers = grouped(pair for link in corrupted for pair in (_ends(link), _ends(link)[::-1]))
    peer_counts = {end: len(set(others)) for end, others in peers.items()}
    by_suspects = grouped((_suspects(link, peer_counts), link) for link in corrupted)
    for suspects, links in by_suspects.items():
        yield _on_links(run, suspects, links)
    # Copies between GPUs cross no network, and have rules of their own.
    tests: list[Series | Scenario] = [*(s for s in run.series if not s.copy), *run.scenarios]
    for test in tests:
        is_explained = any(link.is_within(test.interfaces) for link in corrupted)
        if test.fault and is_corruption(test.fault) and not is_explained:
            yield _in_test(run, test, test.fault)


def _ends(link: Direction) -> tuple[End, End]:
    sender, receiver = ((host, link.interface_of(host)) for host in link.hosts)
    return sender, receiver


def _suspects(link: Direction, peer_counts: dict[End, int]) -> frozenset[End]:
    """Returns the end that saw corruption with more peers, or both ends if the counts are equal."""
    highest = max(peer_counts[end] for end in _ends(link))
    return frozenset(end for end in _ends(link) if peer_counts[end] == highest)


def _on_links(run: IndexedRun, suspects: frozenset[End], links: Sequence[Direction]) -> Diagnosis:
    first = links[0]
    host: str | None
    if len(suspects) == 1:
        ((host, interface),) = suspects
        paths = ", ".join(f"from {link.sender} to {link.receiver}" for link in links)
        what = f"Data sent {paths} arrived corrupted, and all of it crossed {interface} on {host}"
    elif len(links) == 1:
        host, interface = _ends(first)[1]
        what = f"Data sent from {first.sender} arrived corrupted at {interface} on {host}"
    else:
        host, interface = None, first_interface(run, first)
        what = f"Data sent between {between(run, first)} arrived corrupted"
    by_rdma = any(is_corruption(reach.rdma_fault) for reach in run.reaches_of(first))
    by_rdma |= any(link.by_rdma for link in run.directions_of(first))
    fix = _fix(run, sorted(suspects), by_rdma)
    return error(
        host=host,
        interface=interface,
        evidence=f"{what}. {CONSEQUENCE}",
        fix=fix.text,
        commands=fix.commands,
    )


def _in_test(run: IndexedRun, test: Series | Scenario, fault: Fault) -> Diagnosis:
    """Diagnoses corruption within one host, or in a test that used several links at once."""
    name = test.pattern if isinstance(test, Series) else test.name
    if len(test.hosts) == 1:
        where = f"Both ranks ran on {test.hosts[0]}, so the cause is in that host or the library."
        fix = Fix("Test the host's memory and any GPU memory, and try another library version.")
        interface = None
    else:
        where = f"It may have crossed any of the links among {', '.join(test.hosts)}."
        ends = [(host, names[0]) for host, names in test.interfaces.items()]
        fix = _fix(run, ends, transport_of(test.transport).verbs)
        interface = next(iter(test.interfaces.get(fault.host or "", ())), None)
    return error(
        host=fault.host,
        interface=interface,
        evidence=f"In {test.transport} {name}, data arrived corrupted ({fault.summary}). {where}",
        fix=fix.text,
        commands=fix.commands,
    )


def _fix(run: IndexedRun, suspects: Sequence[End], by_rdma: bool) -> Fix:
    causes = (
        "Keep jobs off the link until the cause is found: a NIC or its driver, a switch or "
        "firewall that rewrites packets, or a host's memory."
    )
    later = "cable the hosts directly, and then test the memory of each."
    on_linux = [run.port(host, name) for host, name in suspects if not run.host(host).is_mac]
    commands: list[Command]
    if by_rdma:
        first = "Look for PCIe or memory errors in the kernel log. If there are none,"
        commands = [sudo(host, "dmesg", "-T", "--level", "err,warn") for host, _ in on_linux]
    else:
        first = "Turn off the NIC's offloads and test again. If data is still corrupted,"
        commands = [
            sudo(host, "ethtool", "-K", nic.name, *OFFLOADS_OFF)
            for host, interface in on_linux
            for nic in host.nics_under(interface) or [interface]
        ]
    return Fix(f"{causes} {first} {later}", commands)
