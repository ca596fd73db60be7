"""Decides why a job has stopped sending: a network fault, a hung program, or just a long step."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.watch import Connection, Process, TrafficChannel, Usage
from .timeline import RankKey, Timeline

# After this many retransmissions in a row, TCP has had no answer for more than a second.
MIN_STALL_RETRIES = 3
# A job is idle after this long without traffic, or after most of a shorter watch.
MIN_IDLE_SECONDS = 5.0
# A wait counts as a hang once it has lasted this many steps.
MIN_HANG_STEPS = 4
# The ranks' last sends of one collective are closer together than this.
MAX_COLLECTIVE_SKEW_SECONDS = 0.05
# A rank is busy if it uses at least this share of a CPU core.
MIN_BUSY_CPU_SHARE = 0.05
# A rank of these libraries keeps a thread polling its sockets for as long as it waits for a peer.
POLLING_LIBRARIES = ("mpi", "mlx")
# Open MPI ranks spend a third of their CPU time in the kernel while they poll TCP. So the kernel's
# share of a rank's CPU time tells computing from polling.
MAX_COMPUTING_KERNEL_SHARE, MIN_POLLING_KERNEL_SHARE = 0.13, 0.2
# Linux's retransmission timeout (RTO) is at least 200 ms, so a shorter pause was not one.
MIN_RTO_PAUSE_SECONDS = 0.15

Activity = Literal["waiting", "computing", "asleep", "stopped", "gone", "unknown"]
#: The evidence for a hang, the strongest first.
Symptom = Literal[
    "stopped",  # A signal or a debugger has stopped a rank.
    "exited",  # A rank has exited.
    "nccl-count",  # NCCL reports that a rank has launched fewer collectives.
    "elsewhere",  # A rank sleeps, computes or leaves data unread while the others wait.
    "stopped-sending-first",  # A Gloo rank stopped sending before the others did.
    "all-waiting",  # Ranks are waiting, and none stands out.
]


class Hang(NamedTuple):
    symptom: Symptom
    #: The ranks that the others wait for and their hosts, as far as they are known.
    ranks: Sequence[Process]
    hosts: Sequence[str]
    #: How long the other ranks have waited.
    waited_seconds: float
    #: How long before that wait began these ranks last sent anything.
    lead_seconds: float = 0.0

    @property
    def may_be_straggler(self) -> bool:
        """Whether a slow rank in a long step would look the same."""
        return self.waited_seconds < MIN_HANG_STEPS * self.lead_seconds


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


def is_silent(timeline: Timeline) -> bool:
    """Returns whether the job has sent nothing for long enough that it may be hung."""
    several_steps = MIN_HANG_STEPS * (timeline.step_seconds or 0)
    return timeline.idle_seconds >= max(_min_idle_seconds(timeline), several_steps)


def _min_idle_seconds(timeline: Timeline) -> float:
    return min(MIN_IDLE_SECONDS, 0.6 * timeline.seconds)


def has_network_fault(run: IndexedRun) -> bool:
    return any(map(run.derived, (down_interfaces, stalled_connections, timed_out_rdma_flows)))


def is_stuck(run: IndexedRun) -> bool:
    return has_network_fault(run) or run.derived(find_hang) is not None


def find_hang(run: IndexedRun) -> Hang | None:
    """Returns the evidence that the program is hung, or None if it is not or the network is."""
    timeline = run.derived(Timeline)
    watch, idle_seconds = timeline.watch, timeline.idle_seconds
    if has_network_fault(run):
        return None
    if not watch.is_marked:
        return _hang_of_unknown_program(timeline)
    stopped = [
        rank for rank in watch.processes if rank.host not in watch.lost and _is_stopped(rank)
    ]
    if stopped and idle_seconds >= min(1.0, watch.seconds / 2):
        return Hang("stopped", stopped, hosts_of(stopped), idle_seconds)
    if not is_silent(timeline):
        return None
    activities = {rank.key: activity(timeline, rank) for rank in watch.processes}
    waiting = [rank for rank in watch.processes if activities[rank.key] in ("waiting", "unknown")]
    exited = [rank for rank in watch.processes if activities[rank.key] == "gone"]
    closed_peers = [end.peer for end in timeline.connections if end.state == "peer-closed"]
    if exited or closed_peers:
        if "waiting" not in activities.values():
            return None
        hosts = hosts_of(exited) or list(dict.fromkeys(closed_peers))
        return Hang("exited", exited, hosts, idle_seconds)
    if watch.lags:
        all_located = all(lag.host for lag in watch.lags)
        hosts = list(dict.fromkeys(lag.host for lag in watch.lags if lag.host and all_located))
        return Hang("nccl-count", [], hosts, idle_seconds)
    # The ranks may be waiting for one on the lost host, so idleness alone identifies no rank.
    if watch.lost:
        return None
    # `lags` is None if NCCL was not asked or did not answer. An empty list means that its ranks
    # have all launched the same collectives, so none is behind.
    if not waiting or not timeline.connections or watch.lags is not None:
        return None
    return _infer_hang(timeline, waiting, activities)


def _hang_of_unknown_program(timeline: Timeline) -> Hang | None:
    """Returns the hang of processes that only their traffic identifies as a job.

    They may be a server and its clients with nothing to do, so waiting is no evidence. One of them
    must be stopped, or leave data unread while the sender does nothing either.
    """
    watch, idle_seconds = timeline.watch, timeline.idle_seconds
    if watch.lost or not is_silent(timeline):
        return None
    connected = {end.key for end in timeline.connections}
    ranks = [rank for rank in watch.processes if rank.key in connected]
    if stopped := list(filter(_is_stopped, ranks)):
        return Hang("stopped", stopped, hosts_of(stopped), idle_seconds)
    unread = [end for end in timeline.connections if end.unread and end.state == "open"]
    readers, senders = {end.key for end in unread}, {end.peer for end in unread}
    awaited = [rank for rank in ranks if rank.key in readers]
    others = (rank for rank in ranks if rank.host in senders and rank.key not in readers)
    # A process that waits in poll or select is "asleep", like one that is in a sleep call.
    if not any(activity(timeline, rank) in ("waiting", "asleep", "unknown") for rank in others):
        return None
    last_sent = _last_send_times(timeline.connections)
    lead = watch.seconds - idle_seconds - max(last_sent[rank.key] for rank in awaited)
    return Hang("elsewhere", awaited, hosts_of(awaited), idle_seconds, max(0.0, lead))


def _infer_hang(
    timeline: Timeline, waiting: Sequence[Process], activities: dict[RankKey, Activity]
) -> Hang | None:
    """Infers which ranks the others wait for, from their states and from when each last sent."""
    watch, last_sent = timeline.watch, _last_send_times(timeline.connections)
    has_unread = {end.key for end in timeline.connections if end.unread}
    not_waiting = [
        rank for rank in watch.processes if rank not in waiting or rank.key in has_unread
    ]
    waiting = [rank for rank in waiting if rank.key not in has_unread]
    is_wait_observed = any(activities[rank.key] == "waiting" for rank in waiting)
    cutoff = min(last_sent.values()) + MAX_COLLECTIVE_SKEW_SECONDS + watch.clock_error_seconds
    earliest = [rank for rank in watch.processes if last_sent.get(rank.key, cutoff) < cutoff]
    # Only Gloo ranks always send something as they enter a collective.
    is_order_evidence = len(earliest) < len(last_sent) and all(
        rank.library == "gloo" for rank in earliest
    )
    if not waiting or not (is_wait_observed or has_unread or is_order_evidence):
        return None
    asleep_at = (usage.at for rank in waiting for usage in rank.usage if usage.state == "asleep")
    wait_began = max(asleep_at, default=-timeline.idle_seconds)
    waited = min(timeline.idle_seconds, watch.seconds - wait_began)
    if waited < _min_idle_seconds(timeline):
        return None
    awaited = not_waiting or (earliest if is_order_evidence else [])
    # The states and the order of sending point to different ranks, so name neither.
    if not_waiting and is_order_evidence and not any(rank in earliest for rank in not_waiting):
        awaited = []
    if not awaited:
        return Hang("all-waiting", [], [], waited) if is_wait_observed else None
    send_times = [last_sent[rank.key] for rank in awaited if rank.key in last_sent]
    lead = max(0.0, watch.seconds - waited - max(send_times)) if send_times else 0.0
    symptom: Symptom = "elsewhere" if not_waiting else "stopped-sending-first"
    return Hang(symptom, awaited, hosts_of(awaited), waited, lead)


def _last_send_times(connections: Sequence[Connection]) -> dict[RankKey, float]:
    return {end.key: end.last_sent for end in sorted(connections, key=lambda end: end.last_sent)}


def hosts_of(ranks: Collection[Process]) -> list[str]:
    return list(dict.fromkeys(rank.host for rank in ranks))


def _usage_while_idle(timeline: Timeline, rank: Process) -> list[Usage]:
    """Returns the rank's samples from the last idle seconds of the watch, and at least two."""
    since = timeline.seconds - min(MIN_IDLE_SECONDS, timeline.idle_seconds)
    return rank.usage[-max(2, sum(usage.at >= since for usage in rank.usage)) :]


def _is_stopped(rank: Process) -> bool:
    # Several samples are needed, because a profiler also stops a process for a moment.
    return all(usage.state == "stopped" for usage in rank.usage[-3:])


def activity(timeline: Timeline, rank: Process) -> Activity:
    """Returns what the rank was doing at the end of the watch."""
    if rank.host in timeline.watch.lost:
        return "unknown"
    recent = _usage_while_idle(timeline, rank)
    first, last = recent[0], recent[-1]
    if last.state in ("gone", "stopped"):
        return last.state
    # Here the GPU or the NIC does the waiting, which the state of the CPU threads does not show.
    if timeline.uses_rdma or rank.library in ("nccl", "torch"):
        return "unknown"
    kernel_seconds = last.system_seconds - first.system_seconds
    cpu_seconds = last.user_seconds - first.user_seconds + kernel_seconds
    state = Counter(usage.state for usage in recent).most_common(1)[0][0]
    polls = rank.library in POLLING_LIBRARIES
    if state == "running" or cpu_seconds >= MIN_BUSY_CPU_SHARE * (last.at - first.at):
        if not polls or kernel_seconds < MAX_COMPUTING_KERNEL_SHARE * cpu_seconds:
            return "computing"
        return "waiting" if kernel_seconds > MIN_POLLING_KERNEL_SHARE * cpu_seconds else "unknown"
    if state == "blocked":
        return "asleep" if polls else "waiting"
    return "asleep" if state == "asleep" else "unknown"
