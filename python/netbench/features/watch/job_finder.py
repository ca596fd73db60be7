"""Groups the hosts' processes into jobs, and finds the connections that carry each job's data."""

import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...grouping import grouped
from ...model.inventory import Host
from ...model.watch import TrafficChannel
from ...plan.networks import connected_components
from ...plan.selection import is_wired
from ...protocol.messages.watch import (
    LAUNCHERS,
    MIN_RANK_PORT,
    JobDiscovery,
    JobProcess,
    Socket,
    Source,
)

# A connection with less than this share of the busiest one's bytes carries only heartbeats.
MIN_DATA_SHARE = 1e-3
# Processes of no known library may be a job, even while silent, once they have exchanged this much.
MIN_JOB_BYTES = 1 << 20

#: A process's host and pid.
ProcessKey = tuple[str, int]


@dataclass(frozen=True, eq=False)
class Endpoint:
    """One end of a TCP connection."""

    host: str
    pid: int
    socket: Socket
    interface: str
    #: The other end's host name, or its address if it is not a watched host.
    peer: str

    @property
    def key(self) -> ProcessKey:
        return self.host, self.pid

    @property
    def total_bytes(self) -> int:
        return self.socket["sent"] + self.socket["received"]


@dataclass
class RunningJob:
    """A group of processes, on several hosts, that are connected to or started by one another."""

    hosts: Mapping[str, Host]
    processes: dict[ProcessKey, JobProcess]
    #: Maps each endpoint to the other end of its connection, or None if no known process has it.
    endpoints: dict[Endpoint, Endpoint | None]
    #: Whether some of its ranks are on the watched hosts, but cannot be read.
    has_unseen_ranks: bool = False
    #: Whether /proc hides other users' processes on any of the hosts.
    has_hidden_processes: bool = False

    @cached_property
    def ranks(self) -> dict[ProcessKey, JobProcess]:
        """The processes that are ranks, as opposed to launchers."""
        processes = self.processes.items()
        parents = {(host, process["parent"]) for (host, _), process in processes}
        with_backend = {key: process for key, process in processes if _has_backend(process)}
        # Under Slurm a launcher has a rank number too, so a parent also needs a backend to count.
        numbered = {
            key: process
            for key, process in processes
            if process["rank"] is not None and (key in with_backend or key not in parents)
        }
        workers = {key: process for key, process in processes if process["is_worker"]}
        return workers or self._without_helpers(numbered) or with_backend or self.processes

    def _without_helpers(
        self, numbered: Mapping[ProcessKey, JobProcess]
    ) -> dict[ProcessKey, JobProcess]:
        """Leaves out the processes that only inherited a rank's number, such as a loader's worker.

        Such a process may have a connection to a server, but has none to the rest of the job.
        """
        connected = {key for key, process in numbered.items() if process["has_verbs"]} | {
            end.key for end, remote in self.endpoints.items() if remote and remote.key in numbered
        }
        namesakes = grouped(((key[0], process["rank"]), key) for key, process in numbered.items())
        ranks: set[ProcessKey] = set()
        for (host, _), keys in namesakes.items():
            eldest = (key for key in keys if (host, numbered[key]["parent"]) not in keys)
            ranks.update(connected.intersection(keys) or eldest)
        return {key: process for key, process in numbered.items() if key in ranks}

    @property
    def is_marked(self) -> bool:
        """Whether a rank, a library or `--match` identifies this as a distributed job."""
        return any(
            process["rank"] is not None
            or process["is_worker"]
            or process["library"]
            or process["matches"]
            or process["ancestor_matches"]
            for process in self.processes.values()
        )

    @property
    def has_exchanged_data(self) -> bool:
        """Whether a connection between its hosts has carried more than an idle service's would."""
        return any(
            end.total_bytes >= MIN_JOB_BYTES and end.peer != end.host for end in self.data_ends
        )

    @property
    def world_size(self) -> int | None:
        return max(rank["ranks"] or 0 for rank in self.ranks.values()) or None

    @property
    def lacks_ranks(self) -> bool | None:
        """Whether fewer ranks were found than the world size, or None if that is unknown."""
        numbers = {rank["rank"] for rank in self.ranks.values()}
        if self.world_size:
            return len(numbers) < self.world_size
        # A title gives no world size, but a gap in the numbers still shows a missing rank.
        return max(number or 0 for number in numbers) >= len(self.ranks) or None

    @property
    def is_partial(self) -> bool:
        """Whether the job has ranks that are not watched."""
        has_other_hosts = any(end.peer not in self.hosts for end in self.data_ends)
        return bool(self.lacks_ranks) or has_other_hosts or self.has_unseen_ranks

    @property
    def spans_hosts(self) -> bool:
        rdma_hosts = {host for (host, _), process in self.processes.items() if process["has_verbs"]}
        has_remote_peer = any(end.peer != end.host for end in (*self.control_ends, *self.data_ends))
        return has_remote_peer or (self.is_marked and len(rdma_hosts) > 1)

    @property
    def may_have_lost_its_peers(self) -> bool:
        """Whether it has too few ranks, as is left of a job once the other hosts' have exited."""
        has_library = any(rank["library"] for rank in self.ranks.values())
        return has_library and self.world_size is not None and bool(self.lacks_ranks)

    @cached_property
    def data_ends(self) -> list[Endpoint]:
        """The endpoints of connections between ranks, without torch's TCPStore or heartbeats."""
        store_ports = {process["store_port"] for process in self.processes.values()}
        ends = [
            end
            for end in self._internal_ends + self._ends_to_unwatched_hosts
            if end.key in self.ranks and (self.endpoints[end] or end).key in self.ranks
            if self.processes[end.key]["name"] not in LAUNCHERS
            if store_ports.isdisjoint((end.socket["port"], end.socket["peer_port"]))
        ]
        # NCCL's RAS subsystem sends heartbeats between ranks, and an unknown program may do the
        # same. Leave out connections that carry so little.
        if any(rank["has_ras"] or rank["ranks"] is None for rank in self.ranks.values()):
            max_bytes = max((end.total_bytes for end in ends), default=0)
            return [end for end in ends if end.total_bytes >= MIN_DATA_SHARE * max_bytes]
        return ends

    @cached_property
    def control_ends(self) -> list[Endpoint]:
        """The endpoints of the job's other internal connections, such as its launchers'."""
        data_ends = set(self.data_ends)
        return [end for end in self._internal_ends if end not in data_ends]

    @cached_property
    def _internal_ends(self) -> list[Endpoint]:
        """The endpoints whose other end is in this job, or was until the connection broke.

        A healthy connection to any other process leads to a server, and is left out.
        """
        return [
            end
            for end, remote in self.endpoints.items()
            if remote or (end.peer in self.hosts and self.is_marked and _is_broken(end.socket))
        ]

    @cached_property
    def _ends_to_unwatched_hosts(self) -> list[Endpoint]:
        """The endpoints that may lead to this job's ranks on hosts that are not watched."""
        if not self.is_marked or self.lacks_ranks is False:
            return []
        between_hosts = (end for end in self._internal_ends if end.peer != end.host)
        busiest = max(between_hosts, key=lambda end: end.total_bytes, default=None)
        return [
            end
            for end in self.endpoints
            if end.peer not in self.hosts and _may_be_rank(self.hosts[end.host], end)
            if not busiest or _may_be_rank(self.hosts[busiest.host], busiest, end.peer)
        ]

    def flows(self, host: Host) -> Iterator[tuple[TrafficChannel, Source]]:
        """Yields each flow of the job on `host`, with the source that the agent samples for it."""
        local_ends = (end for end in self.data_ends if end.host == host.name)
        for ends in grouped(
            ((end.pid, end.peer, end.interface), end) for end in local_ends
        ).values():
            first, remote = ends[0], self.endpoints[ends[0]]
            flow = TrafficChannel(
                host=host.name,
                pid=first.pid,
                interface=first.interface,
                address=first.socket["address"],
                peer=first.peer,
                peer_interface=remote.interface if remote else None,
            )
            inodes = [end.socket["inode"] for end in ends]
            yield flow, Source(by="tcp", interface=first.interface, inodes=inodes)
        if any(p["has_verbs"] for (name, _), p in self.processes.items() if name == host.name):
            # A VLAN shares the RDMA port of the NIC beneath it, so sample only the NIC.
            by_rdma_port = grouped(
                ((interface.rdma.device, interface.rdma.port), interface.name)
                for interface in sorted(host.interfaces, key=lambda nic: not nic.is_nic)
                if interface.rdma and interface.rdma.is_visible
            )
            for name, *_ in by_rdma_port.values():
                flow = TrafficChannel(host=host.name, by="rdma", interface=name)
                yield flow, Source(by="rdma", interface=name, inodes=[])


def counter_flows(host: Host) -> Iterator[tuple[TrafficChannel, Source]]:
    """Yields a flow for each interface's counters, for when the job's sockets cannot be read."""
    for nic in host.interfaces:
        if nic.carrier and nic.configured_ips and (is_wired(host, nic) or nic.kind == "wifi"):
            flow = TrafficChannel(host=host.name, by="counters", interface=nic.name)
            yield flow, Source(by="counters", interface=nic.name, inodes=[])


def hosts_by_address(hosts: Sequence[Host]) -> dict[str, str]:
    """Maps IP addresses to host names, omitting loopback and shared addresses such as docker0's."""
    names_by_address = grouped(
        (str(address.ip), host.name)
        for host in hosts
        for interface in host.interfaces
        for address in interface.ips
    )
    return {
        address: names[0]
        for address, names in names_by_address.items()
        if len(set(names)) == 1 and not ipaddress.ip_address(address).is_loopback
    }


def find_jobs(
    hosts: Sequence[Host], scans: Mapping[str, JobDiscovery], match: str | None
) -> list[RunningJob]:
    """Returns the jobs in the hosts' process scans, the one with the most traffic first."""
    by_name = {host.name: host for host in hosts}
    # "holders" lists the processes that the scan of each host found.
    processes = {(host, p["pid"]): p for host, scan in scans.items() for p in scan["holders"]}
    endpoints = _pair_endpoints(by_name, scans)
    # Processes are in one job if they are connected, are parent and child, or share a job ID.
    edges = [(key, key) for key in processes]
    edges += [(end.key, remote.key) for end, remote in endpoints.items() if remote]
    for key, process in processes.items():
        if (parent := (key[0], process["parent"])) in processes:
            edges.append((key, parent))
    for keys in grouped((p["job"], key) for key, p in processes.items() if p["job"]).values():
        edges += [(keys[0], key) for key in keys]

    def job_of(keys: set[ProcessKey]) -> RunningJob:
        return RunningJob(
            by_name,
            {key: process for key, process in processes.items() if key in keys},
            {end: remote for end, remote in endpoints.items() if end.key in keys},
            has_hidden_processes=any(s["has_hidepid"] and not s["is_root"] for s in scans.values()),
        )

    groups = [
        job_of({key for edge in group for key in edge})
        for group in connected_components(edges, iter)
    ]
    jobs = [job for job in groups if job.spans_hosts]
    if not any(job.is_marked for job in jobs):
        jobs += [job for job in groups if job.may_have_lost_its_peers]
    if match:
        # An ancestor, such as a script that names both, may have started several jobs.
        jobs = [job for job in jobs if any(p["matches"] for p in job.processes.values())] or [
            job for job in jobs if any(p["ancestor_matches"] for p in job.processes.values())
        ]
    if marked := [job for job in jobs if job.is_marked]:
        return sorted(marked, key=lambda job: -sum(end.total_bytes for end in job.endpoints))
    # Watch the unidentified processes together: only their traffic can show that they are a job.
    return [job_of({key for job in jobs for key in job.processes})] if jobs else []


def _pair_endpoints(
    hosts: Mapping[str, Host], scans: Mapping[str, JobDiscovery]
) -> dict[Endpoint, Endpoint | None]:
    """Maps every scanned socket to the socket at its other end, or to None."""
    # An interface that is set down loses its IPv6 addresses, but its sockets keep them.
    bound = {s["socket"]["address"]: host for host, scan in scans.items() for s in scan["sockets"]}
    host_of = bound | hosts_by_address(list(hosts.values()))
    by_addresses = {}
    for name, host in hosts.items():
        nic_of = {str(address.ip): nic for nic in host.interfaces for address in nic.ips}
        nic_names = {nic.name for nic in host.interfaces}
        for entry in scans[name]["sockets"]:
            socket, routed = entry["socket"], entry["routed_by"]
            nic, peer = nic_of.get(socket["address"]), socket["peer_address"]
            # The routing table picks the interface, unless the peer is link-local or the link down.
            is_routed = nic and nic.carrier and not peer.startswith("fe80:") and routed in nic_names
            interface = (routed if is_routed else nic and nic.name) or ""
            addresses = (socket["address"], socket["port"]), (peer, socket["peer_port"])
            by_addresses[addresses] = Endpoint(
                name, entry["pid"], socket, interface, host_of.get(peer, peer)
            )
    return {end: by_addresses.get((remote, local)) for (local, remote), end in by_addresses.items()}


def _has_backend(process: JobProcess) -> bool:
    return process["library"] in ("nccl", "gloo", "mpi", "mlx")


def _is_broken(socket: Socket) -> bool:
    """Returns whether the peer may be a rank, and has closed the socket or does not answer."""
    is_unprivileged = socket["peer_port"] >= MIN_RANK_PORT
    return is_unprivileged and (socket["state"] == "peer-closed" or socket["retries"] > 0)


def _may_be_rank(host: Host, end: Endpoint, address: str | None = None) -> bool:
    """Returns whether `end` has unprivileged ports and its peer (or `address`) on its subnet."""
    peer = ipaddress.ip_address(address or end.socket["peer_address"])
    local = (a for nic in host.interfaces for a in nic.ips if str(a.ip) == end.socket["address"])
    is_unprivileged = min(end.socket["port"], end.socket["peer_port"]) >= MIN_RANK_PORT
    return is_unprivileged and any(peer in local_address.network for local_address in local)
