"""The largest packet that crosses a link without being cut up."""

import secrets

from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan.paths import Path

SMALL = 128
LARGEST_IP_PACKET = 65535
# How long to wait for a packet during the search, and where the answer decides whether to search.
PATIENCE = 0.1
FULL_PATIENCE = 1.0


def largest_packet(cluster: Cluster, way: Path) -> int | None:
    """None if even a small one does not arrive, as when a firewall drops UDP."""
    sender, receiver = way.ends
    opening = cluster.survey(
        receiver.host, "open_catcher", interface=receiver.interface, address=receiver.address
    )
    (port,) = gather([opening], QUICK_SECONDS, "opening a port")
    call = (sender.interface, sender.address, receiver.address, port)

    def passes(size: int, patience: float = PATIENCE) -> bool:
        token, step = secrets.token_hex(8), "probing the MTU"
        gather(
            [cluster.survey(sender.host, "throw", call=call, size=size, token=token)],
            QUICK_SECONDS,
            step,
        )
        catching = cluster.survey(receiver.host, "catch", token=token, timeout=patience)
        return bool(gather([catching], QUICK_SECONDS, step)[0])

    mtus = (cluster.host(end.host).interface(end.interface).mtu or 1500 for end in way.ends)
    good, bad = SMALL, min(*mtus, LARGEST_IP_PACKET)
    try:
        if not passes(good, FULL_PATIENCE):
            return None
        if passes(bad) or passes(bad, FULL_PATIENCE):
            return bad
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if passes(middle) else (good, middle)
        return good
    finally:
        cluster.survey(receiver.host, "close_ports")


def known_mtu(cluster: Cluster, way: Path) -> int | None:
    sender, receiver = way.ends
    asking = cluster.survey(
        sender.host, "known_mtu", call=(sender.interface, sender.address, receiver.address, 9)
    )
    mtu: int | None = gather([asking], QUICK_SECONDS, "probing the MTU")[0]
    return mtu
