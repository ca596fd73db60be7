"""Running one series: its ranks, its rounds over the sizes, and its points."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import units
from ...cluster.agent import RemoteError
from ...cluster.cluster import QUICK_SECONDS, Cluster, gather
from ...model.evidence import Fault
from ...model.run import Point, Seconds, Series
from ...plan.availability import NO_RDMA, TOO_FEW_GPUS, shares_gpu
from ...plan.placement import place_series
from ...plan.port_pairs import PortPair
from ...plan.series import SeriesPlan
from .. import tcp_stats
from ..rank_group import RankGroup
from ..traffic import TrafficCheck

ROUNDS = 5
# A size whose messages alone overrun its time twice over gets no more rounds than this.
FEWEST_ROUNDS = 3
LONGEST_DEFAULT_MESSAGE = 0.25
# What deadlines assume of a path whose rate was not measured, such as one within a host.
ASSUMED_BITS_PER_S = 2e9
# These mean that the series cannot run here, and not that it went wrong.
SKIPS = ("cma-denied", "mpi-not-cuda-aware", "unsupported", "rdma-unusable", NO_RDMA, TOO_FEW_GPUS)

Summary = dict[str, Any]


def unmeasured(plan: SeriesPlan, fault: Fault | None) -> Series:
    return Series(
        transport=plan.transport.name,
        pattern=plan.pattern.name,
        hosts=[host.name for host in plan.hosts],
        interfaces=plan.path.interfaces if plan.path else {},
        addresses=plan.path.addresses if plan.path else {},
        streams=plan.streams or 1,
        mode=plan.mode,
        ranks=plan.ranks,
        dtype=plan.dtype if plan.pattern.is_collective else None,
        device=plan.device,
        status="ok" if not fault else "skipped" if fault.kind in SKIPS else "failed",
        reason=str(fault).partition("\n")[0] if fault else None,
        fault=fault,
    )


def run_series(
    cluster: Cluster, plan: SeriesPlan, link_rate: float | None, report: Callable[[str], None]
) -> Series:
    """A failure is returned as a series with a reason and no figures."""
    series = unmeasured(plan, None)
    try:
        by_rdma = plan.transport.may_use_rdma
        traffic = TrafficCheck(cluster, PortPair((plan.path,)), by_rdma) if plan.path else None
        with RankGroup.connected(
            cluster, plan.transport.role, place_series(plan), bool(plan.transport.library)
        ) as group:
            points = _sweep(group, plan, link_rate or ASSUMED_BITS_PER_S, report)
            evidence = gather(group.ask_all("evidence"), QUICK_SECONDS, "collecting evidence")
        if traffic:
            series.path_confirmed = traffic.confirm(*_least_traffic(plan, points))
    except RemoteError as error:
        return unmeasured(plan, error.fault)
    series.points, series.details = points, _details(plan, evidence)
    if "tcp" in evidence[0]:
        series.tcp = tcp_stats.combine([info for rank in evidence for info in rank["tcp"]])
    return series


def _details(plan: SeriesPlan, evidence: Sequence[dict[str, Any]]) -> dict[str, str]:
    """All that any rank said, with its different answers joined by +."""
    answers: dict[str, set[str]] = {}
    for rank in evidence:
        for key, value in rank.get("details", {}).items():
            answers.setdefault(key, set()).update([value] if key == "library" else value.split("+"))
    details = {key: "+".join(sorted(values - {""})) for key, values in answers.items()}
    if any(shares_gpu(plan, host) for host in plan.hosts):
        details["caveat"] = "the ranks took turns on one GPU, so the times mean nothing"
    return {key: value for key, value in details.items() if value}


def _sweep(
    group: RankGroup, plan: SeriesPlan, link_rate: float, report: Callable[[str], None]
) -> list[Point]:
    """Goes over all the sizes several times, so that drift shows as spread and not as a step."""
    points: dict[int, Point] = {}
    sizes = list(plan.sizes)
    seconds = plan.seconds_per_point / ROUNDS
    for number in range(1, ROUNDS + 1):
        for size in list(sizes):
            known = points.get(size) or (points[max(points)] if points else None)
            expected = _message_seconds(plan, known, size)
            if size not in points and known and plan.elastic and expected > LONGEST_DEFAULT_MESSAGE:
                del sizes[sizes.index(size) :]
                break
            if number > FEWEST_ROUNDS and expected * FEWEST_ROUNDS > 2 * plan.seconds_per_point:
                continue
            report(f"round {number} of {ROUNDS}, {units.size(size)}")
            replies = group.ask_all("round", size=size, seconds=seconds)
            # A small message's rate says little about a far larger one's, so the link's stands in.
            by_link = size * 8 / link_rate * plan.ranks * (plan.streams or 1)
            shown = _message_seconds(plan, known, min(size, 4 * known.bytes) if known else 0)
            deadline = QUICK_SECONDS + 20 * (seconds + max(by_link, shown))
            summaries = gather(replies, deadline, f"sending {units.size(size)} messages")
            points[size] = _point(plan, size, summaries)
    return list(points.values())


def _message_seconds(plan: SeriesPlan, known: Point | None, size: int) -> float:
    """At most about how long one message takes, from a point that is no larger."""
    if known is None:
        return 0
    slowest = min(known.bits_per_s, known.reverse_bits_per_s or known.bits_per_s)
    return size * 8 / slowest * (plan.streams or 1)


def _point(plan: SeriesPlan, size: int, by_rank: Sequence[Summary]) -> Point:
    if plan.pattern.is_collective:
        summary = max(by_rank, key=lambda rank: float(rank["mean"]))
    else:
        # A stream's bytes count once its receiver has them.
        summary = by_rank[1 if plan.pattern.streaming else 0]
    rate = size * 8 / summary["mean"]
    return Point(
        bytes=size,
        seconds=Seconds(**{key: summary[key] for key in Seconds.__struct_fields__}),
        bits_per_s=rate,
        bus_bits_per_s=rate * plan.pattern.bus_factor(plan.ranks)
        if plan.pattern.bus_factor
        else None,
        reverse_bits_per_s=size * 8 / by_rank[0]["mean"] if plan.pattern.name == "bidir" else None,
        rounds=summary["rounds"],
        operations=summary["operations"],
        batched=summary["batched"],
    )


def _least_traffic(
    plan: SeriesPlan, points: list[Point]
) -> tuple[dict[str, float], dict[str, float]]:
    """What each host must at least have sent, and received, over its interface."""
    payload = sum(point.bytes * (point.operations or 0) for point in points)
    names = [host.name for host in plan.hosts]
    if plan.pattern.streaming or plan.pattern.name == "broadcast":
        return {names[0]: payload}, {names[-1]: payload}
    # Half of a ping-pong goes each way, and in a collective no host moves less than that.
    each = dict.fromkeys(names, payload / 2)
    return each, each
