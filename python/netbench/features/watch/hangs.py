"""Decides why a job has stopped sending: a network fault, a hung program, or just a long step."""

import itertools
from collections.abc import Sequence

from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.watch import Connection, TrafficChannel
from . import nccl_counts, socket_hangs, stack_hangs
from .failures import find_failure
from .hang import Hang
from .rank_states import is_silent, is_stopped
from .timeline import Timeline

# After this many retransmissions in a row, TCP has had no answer for more than a second.
MIN_STALL_RETRIES = 3
# Linux's retransmission timeout (RTO) is at least 200 ms, so a shorter pause was not one.
MIN_RTO_PAUSE_SECONDS = 0.15


def down_interfaces(run: IndexedRun) -> list[tuple[Host, Interface]]:
    """Returns the interfaces that the job uses and whose link is down.

    An RDMA interface counts as used only if it had traffic during the watch.
    """
    timeline = run.derived(Timeline)
    used: list[Connection | TrafficChannel] = [*timeline.connections, *stalled_connections(run)]
    used += [flow for flow in timeline.flows if flow.by != "tcp" and flow.samples]
    names = dict.fromkeys((end.host, end.interface) for end in used if end.peer != end.host)
    interfaces = (run.port(host, name) for host, name in names if name)
    return [(host, interface) for host, interface in interfaces if not interface.carrier]


def stalled_connections(run: IndexedRun) -> list[Connection]:
    """Returns the connections whose retransmissions go unanswered.

    A peer that merely does not read still sends ACKs, so the network or the host is at fault.
    Control connections count only if the job is idle and no data connection has stalled.
    """
    timeline = run.derived(Timeline)
    stalled = [end for end in timeline.watch.connections if end.retries >= MIN_STALL_RETRIES]
    with_data = [end for end in stalled if not end.is_control]
    return with_data or (stalled if is_silent(timeline) else [])


def timed_out_rdma_flows(run: IndexedRun) -> list[TrafficChannel]:
    """Returns the RDMA flows of an idle job that timed out waiting for an acknowledgement."""
    timeline = run.derived(Timeline)
    return [flow for flow in timeline.flows if flow.timeouts and is_silent(timeline)]


def common_host(connections: Sequence[Connection]) -> str | None:
    """Returns the only host that is an end of every connection.

    Returns None if they all join the same two hosts, since either could be at fault.
    """
    shared = frozenset.intersection(*{frozenset((end.host, end.peer)) for end in connections})
    return next(iter(shared)) if len(shared) == 1 else None


def retransmission_pauses(timeline: Timeline) -> list[float]:
    """Returns the length of each pause in the traffic that ended with a retransmission."""
    pauses = (
        burst.start - previous.end
        for previous, burst in itertools.pairwise(timeline.bursts)
        if burst.is_retransmission
    )
    return [pause for pause in pauses if pause >= MIN_RTO_PAUSE_SECONDS]


def has_network_fault(run: IndexedRun) -> bool:
    return any(map(run.derived, (down_interfaces, stalled_connections, timed_out_rdma_flows)))


def is_stuck(run: IndexedRun) -> bool:
    return has_network_fault(run) or any(map(run.derived, (find_failure, find_hang)))


def find_hang(run: IndexedRun) -> Hang | None:
    """Returns the evidence that the program is hung, unless the network or a rank has failed."""
    timeline = run.derived(Timeline)
    watch, idle_seconds = timeline.watch, timeline.idle_seconds
    if has_network_fault(run) or run.derived(find_failure):
        return None
    if not watch.is_marked:
        return stack_hangs.find_outlier(run) or socket_hangs.hang_of_unknown_program(run)
    stopped = [rank for rank in watch.processes if rank.host not in watch.lost and is_stopped(rank)]
    if stopped and idle_seconds >= min(1.0, watch.seconds / 2):
        return socket_hangs.stopped_hang(run, stopped)
    if stack_hangs.may_be_idle_server(run) or (watch.nccl and watch.nccl.is_advancing):
        return None
    for find in (stack_hangs.find_outlier, nccl_counts.find_behind, stack_hangs.find_deadlock):
        if hang := find(run):
            return hang
    # The ranks may be waiting for one on a lost host, so idleness alone identifies no rank. And if
    # NCCL answered, its ranks have all launched the same collectives.
    if (
        not is_silent(timeline)
        or watch.lost
        or watch.lags is not None
        or stack_hangs.show_no_wait(run)
    ):
        return None
    return socket_hangs.infer_hang(run)
