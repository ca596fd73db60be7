"""Whether RDMA gets through a link: a brief ping-pong, of messages that take many full packets."""

from ...cluster.agent import RemoteError
from ...cluster.cluster import QUICK_SECONDS, Cluster, gather
from ...model.catalogue import PATTERNS, TRANSPORTS
from ...model.evidence import Fault
from ...model.topology import Path
from ...options.table import Options
from ...plan import pairs
from ...plan.placement import place_series
from ...plan.series import plan_one
from .. import parallel
from ..rank_group import RankGroup

MESSAGE_BYTES = 16 << 10


def probe(cluster: Cluster, links: list[Path]) -> dict[Path, Fault | None]:
    """For each link that has a device at both ends, what went wrong, if anything."""

    def attempt(link: Path) -> Fault | None:
        hosts, options = tuple(map(cluster.host, link.hosts)), Options(sizes=(MESSAGE_BYTES,))
        plan = plan_one(options, TRANSPORTS["rdma"], PATTERNS["pingpong"], hosts, link)
        try:
            with RankGroup.connected(cluster, "rdma", place_series(plan)) as group:
                replies = group.ask_all("round", size=MESSAGE_BYTES, seconds=1e-3)
                gather(replies, QUICK_SECONDS, "trying RDMA")
        except RemoteError as error:
            return error.fault
        return None

    able = [k for k in links if all(port.rdma for _, port in k.cards(map(cluster.host, k.hosts)))]
    outcomes: dict[Path, Fault | None] = {}
    for own in pairs.in_rounds(able, lambda link: link.hosts):
        outcomes.update(zip(own, parallel.each(attempt, own), strict=True))
    return outcomes
