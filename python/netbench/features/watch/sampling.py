"""Samples a running job on all its hosts, and converts the samples to the controller's clock."""

import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import NamedTuple

from ...cluster.agent import Args, Method, Reply, Result
from ...cluster.cluster import Cluster
from ...cluster.replies import DEFAULT_TIMEOUT_SECONDS, gather_outcomes
from ...model.evidence import Fault
from ...model.inventory import Host
from ...model.watch import Connection, Process, Sample, TrafficChannel, Usage, Watch
from ...protocol.messages.agent import AgentRequests
from ...protocol.messages.watch import FinalState, JobDiscovery, Source, Update, WatchRequests
from ...protocol.roles import WATCHER
from . import job_finder
from .job_finder import RunningJob

# An agent samples the traffic once per tick, and sends its samples once per update.
TICK_SECONDS, UPDATE_SECONDS = 0.004, 0.5
# A long watch takes its samples further apart, to keep the stored run small.
MAX_TICKS, MAX_UPDATES = 10_000, 600
CLOCK_READINGS = 8
# How long one slow host may delay the next update of the others.
UPDATE_TIMEOUT_SECONDS = 1.0


class ClockReading(NamedTuple):
    """One instant on a host's clock and on the controller's. Sorts by accuracy, the best first."""

    max_error: float
    host_time: float
    controller_time: float


@dataclass
class WatchedHost:
    """What is sampled on one host, and the samples that it has sent so far."""

    host: Host
    processes: list[Process]
    flows: list[TrafficChannel]
    sources: list[Source]
    updates: list[Update] = field(default_factory=list)
    #: Requests whose replies are not yet in `updates` and `last`. They survive Ctrl-C.
    pending_updates: list[Reply[Update]] = field(default_factory=list)
    pending_last: Reply[FinalState] | None = None
    last: FinalState | None = None
    #: One from before the watch, and one from after it if the host still answered.
    clock_readings: list[ClockReading] = field(default_factory=list)
    #: Why the host is no longer sampled.
    fault: Fault | None = None


def scan_processes(cluster: Cluster, match: str | None) -> dict[str, JobDiscovery | Fault | None]:
    """Returns each host's connected processes and sockets, or its fault, or None on macOS."""
    host_of, replies = job_finder.hosts_by_address(cluster.hosts), []
    for host in cluster.hosts:
        agent = cluster.agents[host.name]
        peers = [address for address, owner in host_of.items() if owner != host.name]
        agent.call(None, AgentRequests.start, [WATCHER], WATCHER)
        replies.append(agent.call(WATCHER, WatchRequests.find, peers, match))
    answers = gather_outcomes(replies, "looking for the job")
    return {host.name: answer for host, answer in zip(cluster.hosts, answers, strict=True)}


class Session:
    """Samples `job` on every host, or only the interface counters if `job` is None.

    A host that fails is dropped, and sampling continues on the others.
    """

    def __init__(self, cluster: Cluster, job: RunningJob | None) -> None:
        self._cluster, self._job = cluster, job
        self._hosts = [self._prepare(host) for host in cluster.hosts]
        self._began = time.monotonic()

    def _prepare(self, host: Host) -> WatchedHost:
        pairs = list(self._job.flows(host) if self._job else job_finder.counter_flows(host))
        processes = [
            Process(
                host=name,
                pid=pid,
                name=rank["name"],
                rank=rank["rank"],
                library=rank["library"],
                variables=rank["variables"],
                is_environment_lost=rank["is_environment_lost"],
                variables_from=rank["variables_from"],
                uid=rank["uid"],
                needs_sudo=rank["needs_sudo"],
                container=rank["container"]["name"] if rank["container"] else None,
                engine=rank["container"]["engine"] if rank["container"] else None,
                device_fault=rank["device_fault"],
                memlock=rank["memlock"],
            )
            for (name, pid), rank in (self._job.ranks.items() if self._job else ())
            if name == host.name
        ]
        flows, sources = [flow for flow, _ in pairs], [source for _, source in pairs]
        return WatchedHost(host, processes, flows, sources)

    @property
    def faults(self) -> list[Fault]:
        """The fault of each host that could not be sampled until the end."""
        return [watched.fault for watched in self._hosts if watched.fault and not watched.last]

    @property
    def _live(self) -> list[WatchedHost]:
        return [watched for watched in self._hosts if not watched.fault]

    def _request(
        self,
        watched: WatchedHost,
        method: Method[Args, Result],
        *args: Args.args,
        **kwargs: Args.kwargs,
    ) -> Reply[Result]:
        return self._cluster.agents[watched.host.name].call(WATCHER, method, *args, **kwargs)

    def _receive(
        self, watched: WatchedHost, reply: Reply[Result], step: str, deadline: float
    ) -> Result | None:
        """Returns the reply's result, or gives up on the host and returns None."""
        wait([reply], deadline - time.monotonic())
        (outcome,) = gather_outcomes([reply], step, 0)
        if not isinstance(outcome, Fault):
            return outcome
        if not reply.done():
            outcome = Fault(outcome.kind, outcome.host, "it stopped answering").during(step)
        watched.fault = outcome
        return None

    def begin(self, seconds: float) -> None:
        """Starts the agents' samplers, at an interval that suits a watch of `seconds`."""
        self._read_clocks(DEFAULT_TIMEOUT_SECONDS)
        tick = max(TICK_SECONDS, seconds / MAX_TICKS) if self._job else None
        hosts, deadline = self._live, time.monotonic() + DEFAULT_TIMEOUT_SECONDS
        replies = [
            self._request(
                watched,
                WatchRequests.begin,
                [rank.pid for rank in watched.processes],
                watched.sources,
                tick,
            )
            for watched in hosts
        ]
        for watched, reply in zip(hosts, replies, strict=True):
            self._receive(watched, reply, "starting to sample", deadline)
        self._began = time.monotonic()

    def sample(self, seconds: float, observe: Callable[[Sequence[WatchedHost]], None]) -> None:
        """Collects updates for `seconds`, and calls `observe` after each round of them."""
        interval = min(max(UPDATE_SECONDS, seconds / MAX_UPDATES), seconds / 8)
        while self._live:
            remaining = self._began + seconds - time.monotonic()
            self._update()
            observe([watched for watched in self._live if watched.updates])
            if remaining <= 0:
                return
            # Jitter, so that a rank's state is not always sampled at the same point of its step.
            time.sleep(min(remaining, interval * random.uniform(0.7, 1.3)))

    def _update(self) -> None:
        """Requests an update from each host that has answered the previous request."""
        ready = [watched for watched in self._live if not watched.pending_updates]
        for watched in ready:
            watched.pending_updates.append(self._request(watched, WatchRequests.update))
        wait([watched.pending_updates[0] for watched in ready], UPDATE_TIMEOUT_SECONDS)
        for watched in self._live:
            if watched.pending_updates[0].done():
                self._collect_updates(watched, time.monotonic())

    def _collect_updates(self, watched: WatchedHost, deadline: float) -> None:
        while watched.pending_updates and not watched.fault:
            update = self._receive(watched, watched.pending_updates[0], "sampling", deadline)
            del watched.pending_updates[0]
            watched.updates += [update] if update else []

    def stop(self, seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        """Collects the hosts' last samples. After an interruption it can be called again."""
        deadline = time.monotonic() + seconds
        for watched in self._live:
            if not watched.pending_last:
                watched.pending_updates.append(self._request(watched, WatchRequests.update))
                watched.pending_last = self._request(watched, WatchRequests.finish)
        for watched in self._live:
            self._collect_updates(watched, deadline)
            if watched.pending_last and not watched.fault:
                watched.last = self._receive(
                    watched, watched.pending_last, "ending the watch", deadline
                )
        self._read_clocks(seconds)

    def result(self) -> Watch | None:
        """Returns everything that was sampled, or None if no host sent a sample."""
        sampled = [
            (watched, self._time_converter(watched.clock_readings))
            for watched in self._hosts
            if watched.updates
        ]
        ends = {watched.host.name: clock(watched.updates[-1]["at"]) for watched, clock in sampled}
        cut_short = [watched.host.name for watched in self._hosts if not watched.last]
        # A host that was slow to answer went on sampling after the others had stopped.
        on_time = min((ends[host] for host in ends if host not in cut_short), default=math.inf)
        seconds = max(
            (end for end in ends.values() if end <= on_time + UPDATE_TIMEOUT_SECONDS), default=0
        )
        if seconds <= 0:
            return None
        watch = Watch(seconds=seconds)
        if self._job:
            watch.is_marked, watch.is_partial = self._job.is_marked, self._job.is_partial
        watch.lost = {host: min(max(0.0, ends.get(host, 0.0)), seconds) for host in cut_short}
        for watched, clock in sampled:
            self._record(watch, watched, clock)
            # Comparing two hosts' times can add both of their errors.
            error = 2 * max(reading.max_error for reading in watched.clock_readings)
            watch.clock_error_seconds = max(watch.clock_error_seconds, error)
        return watch

    def watch_time(self, host: str, host_time: float) -> float:
        """Converts a time on the host's clock to seconds since the watch began."""
        (watched,) = (watched for watched in self._hosts if watched.host.name == host)
        return self._time_converter(watched.clock_readings)(host_time)

    def _read_clocks(self, seconds: float) -> None:
        """Reads each host's clock several times, and keeps the reading with the shortest RTT."""
        for watched in self._live:
            readings: list[ClockReading] = []
            while len(readings) < CLOCK_READINGS and not watched.fault:
                requested_at = time.monotonic()
                reply = self._request(watched, WatchRequests.clock)
                host_time = self._receive(
                    watched, reply, "reading its clock", requested_at + seconds
                )
                half_rtt = (time.monotonic() - requested_at) / 2
                if host_time is not None:
                    readings.append(ClockReading(half_rtt, host_time, requested_at + half_rtt))
            watched.clock_readings += [min(readings)] if readings else []

    def _time_converter(self, readings: Sequence[ClockReading]) -> Callable[[float], float]:
        """Returns a function from a host's clock time to seconds since the watch began.

        Clocks drift by some milliseconds a minute, so the offset is interpolated between readings.
        """
        first, final = readings[0], readings[-1]
        first_offset, final_offset = (r.host_time - r.controller_time for r in (first, final))
        span = final.host_time - first.host_time

        def convert(host_time: float) -> float:
            share = min(1, max(0, (host_time - first.host_time) / span)) if span else 0
            offset = (1 - share) * first_offset + share * final_offset
            return round(host_time - offset - self._began, 4)

        return convert

    def _record(self, watch: Watch, watched: WatchedHost, clock: Callable[[float], float]) -> None:
        """Adds one host's samples to `watch`."""
        for index, flow in enumerate(watched.flows):
            batches = [update["lanes"][index] for update in watched.updates]
            samples = (sample for batch in batches for sample in batch["samples"])
            # The hosts start one after another, so keep only the time that they all cover.
            timed = (Sample(clock(at), *counts) for at, *counts in samples)
            flow.samples = [sample for sample in timed if 0 <= sample.at <= watch.seconds]
            flow.backlog_seconds = math.fsum(batch["backlog_seconds"] for batch in batches)
            flow.unread_seconds = math.fsum(batch["unread_seconds"] for batch in batches)
        for index, process in enumerate(watched.processes):
            states = [(clock(update["at"]), *update["states"][index]) for update in watched.updates]
            process.usage = [Usage(*state[:-1]) for state in states]
            process.io_bytes = [state[-1] for state in states]
        ticks = max(1, sum(update["ticks"] for update in watched.updates))
        seconds = watch.lost.get(watched.host.name, watch.seconds)
        watch.tick_seconds = max(watch.tick_seconds, seconds / ticks)
        watch.cpu_seconds[watched.host.name] = watched.updates[-1]["cpu_seconds"]
        watch.processes += watched.processes
        watch.lanes += watched.flows
        if last := watched.last:
            for flow in watched.flows:
                flow.timeouts = last["rdma_timeouts"].get(flow.interface, 0) * (flow.by == "rdma")
            for nic in watched.host.interfaces:
                nic.up, nic.carrier = last["ports"].get(nic.name, (False, False))
            watch.connections += self._connections(watched.host.name, last, clock)

    def _connections(
        self, host: str, last: FinalState, clock: Callable[[float], float]
    ) -> Iterable[Connection]:
        """Returns the final state of the job's connections on `host`."""
        sockets = {socket["inode"]: socket for socket in last["sockets"]}
        kinds = ((self._job.data_ends, False), (self._job.control_ends, True)) if self._job else ()
        return [
            Connection(
                host=host,
                pid=end.pid,
                interface=end.interface,
                peer=end.peer,
                is_control=is_control,
                state=socket["state"],
                last_sent=clock(last["at"] - socket["silent_seconds"]),
                queued=socket["queued"],
                unread=socket["unread"],
                retries=socket["retries"],
                # The kernel's counter has 32 bits, and may have wrapped around.
                segments_in=(socket["segments_in"] - end.socket["segments_in"]) % (1 << 32),
            )
            for ends, is_control in kinds
            for end in ends
            if end.host == host and (socket := sockets.get(end.socket["inode"]))
            if socket["state"] != "listening"
        ]
