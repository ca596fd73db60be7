"""The largest packet that crosses a link without being cut up."""

import secrets
from collections.abc import Sequence

from ...cluster.agent import RemoteError
from ...cluster.cluster import QUICK_SECONDS, Cluster, gather
from ...model.topology import Path
from ...plan import pairs
from .. import parallel

SMALL = 128
LARGEST_IP_PACKET = 65535
# How long to wait for a packet during the search, and where the answer decides whether to search.
PATIENCE = 0.1
FULL_PATIENCE = 1.0

# The largest packet that arrived, and the path's MTU as the sender's kernel then had it.
Sizes = tuple[int | None, int | None]


def probe_packets(cluster: Cluster, ways: Sequence[Path]) -> dict[Path, Sizes]:
    def probe(way: Path) -> Sizes:
        try:
            return _search(cluster, way)
        except RemoteError:
            if not any(map(cluster.is_lost, way.hosts)):
                raise
            return None, None

    found: dict[Path, Sizes] = {}
    for own in pairs.in_rounds(ways, lambda way: way.hosts):
        found.update(zip(own, parallel.each(probe, own), strict=True))
    return found


def _search(cluster: Cluster, way: Path) -> Sizes:
    """No size if even a small packet does not arrive, as when a firewall drops UDP."""
    sender, receiver = way.ends
    opening = cluster.survey(
        receiver.host, "open_catcher", interface=receiver.interface, address=receiver.address
    )
    (port,) = gather([opening], QUICK_SECONDS, "opening a port")
    call, step = (sender.interface, sender.address, receiver.address, port), "probing the MTU"

    def passes(size: int, patience: float = PATIENCE) -> bool:
        token = secrets.token_hex(8)
        throwing = cluster.survey(sender.host, "throw", call=call, size=size, token=token)
        gather([throwing], QUICK_SECONDS, step)
        catching = cluster.survey(receiver.host, "catch", token=token, timeout=patience)
        return bool(gather([catching], QUICK_SECONDS, step)[0])

    def largest(good: int, bad: int) -> int | None:
        if passes(bad):
            return bad
        if not passes(good, FULL_PATIENCE):
            return None
        if passes(bad, FULL_PATIENCE):
            return bad
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if passes(middle) else (good, middle)
        return good

    mtus = (card.mtu or 1500 for _, card in way.cards(map(cluster.host, way.hosts)))
    try:
        size = largest(SMALL, min(*mtus, LARGEST_IP_PACKET))
    finally:
        cluster.survey(receiver.host, "close_ports")
    return size, gather([cluster.survey(sender.host, "known_mtu", call=call)], QUICK_SECONDS, step)[
        0
    ]
