"""Recognises ranks that wait for others by design, as a pipeline's stages or a server do."""

import re
from collections.abc import Sequence

from ...model.watch import Process
from .timeline import RankKey, Timeline
from .wait_shares import RankSamples

# Ranks run the same code if they both spend this share of the time on the same lines.
MIN_COMMON_WORK_SHARE = 0.01
# The pipeline stage in a title such as VLLM::Worker_PP1_TP0.
_STAGE = re.compile(r"::.*_PP(\d+)")


def have_different_roles(
    timeline: Timeline, samples: RankSamples, late: Sequence[Process], others: Sequence[Process]
) -> bool:
    """Returns whether the late ranks have other work to do than the ranks that wait for them."""
    return (
        _stages(late).isdisjoint(_stages(others))
        or _is_server_of(timeline, others, late)
        or all(_receives_from_other_code(samples, rank.key, late[0].key) for rank in others)
    )


def _stages(ranks: Sequence[Process]) -> set[str]:
    return {"".join(_STAGE.findall(rank.name)) for rank in ranks}


def _is_server_of(timeline: Timeline, others: Sequence[Process], late: Sequence[Process]) -> bool:
    """Returns whether one rank waits for several on other hosts, which send only to it."""
    keys = {rank.key for rank in late}
    flows = [flow for flow in timeline.flows if flow.key in keys and flow.sent]
    senders, peers = {flow.host for flow in flows}, {flow.peer for flow in flows}
    return not others[1:] and peers == {others[0].host} and len(senders - peers) > 1


def _receives_from_other_code(samples: RankSamples, waiting: RankKey, late: RankKey) -> bool:
    """Returns whether a rank waits mostly in sends and receives, and shares no work with `late`."""
    if waiting not in samples.locations or late not in samples.locations:
        return False
    direct = samples.share(waiting, lambda at: at.activity == "point-to-point").value
    collective = samples.share(waiting, lambda at: at.activity == "collective").value
    common = sum(
        min(share, samples.locations[late].get(at, 0.0))
        for at, share in samples.locations[waiting].items()
        if not at.communicates
    )
    return direct > collective and common < MIN_COMMON_WORK_SHARE
