"""Decides whether the processes that `watch` cannot sample are a job, or part of one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...checks import labels
from ...grouping import grouped
from ...model.run import Run
from ...protocol.messages.watch import Addresses, JobDiscovery, Socket, Unseen
from .job_finder import MIN_DATA_SHARE, RunningJob
from .options import WatchOptions
from .unseen_advice import USE_HOST_NETWORK, Adviser, Entry, describe


@dataclass
class UnseenJobs:
    """What the scans could not read, in relation to `job`, the best job that they could read."""

    run: Run
    options: WatchOptions
    scans: Mapping[str, JobDiscovery]
    job: RunningJob | None

    @cached_property
    def _connections(self) -> dict[str, set[Addresses]]:
        """By host, the connections of every process that may belong to a job."""
        return {
            host: {_addresses(owned["socket"]) for owned in scan["sockets"]}
            | {_as_tuple(ends) for unseen in scan["unseen"] for ends in unseen["connections"]}
            for host, scan in self.scans.items()
        }

    @cached_property
    def _hosts_by_ends(self) -> dict[tuple[object, ...], set[str]]:
        """The hosts that have each connection, both by its addresses and by its ports alone."""
        pairs = (
            (key, host)
            for host, connections in self._connections.items()
            for ends in connections
            for key in (ends, ends[1::2])
        )
        return {key: set(hosts) for key, hosts in grouped(pairs).items()}

    def _is_connected(self, entry: Entry, through_nat: bool = False) -> bool:
        """Returns whether another host has the other end of one of the entry's connections."""
        host, unseen = entry
        remote_ends = (_reversed(ends) for ends in unseen["connections"])
        keys = (ends[1::2] if through_nat else ends for ends in remote_ends)
        return any(self._hosts_by_ends.get(key, set()) - {host} for key in keys)

    @cached_property
    def _entries(self) -> list[Entry]:
        """The unseen processes that look like a job, or are connected to another of the hosts."""
        # On a host, a socket with no process is the kernel's, or has just been closed.
        is_on_host = not (self.options.in_container or self.options.has_custom_launcher)
        entries = ((host, unseen) for host, scan in self.scans.items() for unseen in scan["unseen"])
        return [
            (host, unseen)
            for host, unseen in entries
            if not (unseen["reason"] == "outside" and is_on_host)
            if unseen["is_job"] or self._is_connected((host, unseen), unseen["reason"] == "network")
        ]

    @cached_property
    def _candidates(self) -> list[Entry]:
        """The entries that are most likely the job that the user means."""
        holders = (process for scan in self.scans.values() for process in scan["holders"])
        may_match = any(unseen["matches"] is not False for _, unseen in self._entries) or any(
            process["matches"] or process["ancestor_matches"] for process in holders
        )
        if self.options.match and not may_match:
            return []
        return _likeliest(self._entries)

    @cached_property
    def _other_jobs(self) -> list[Entry]:
        """The entries that look like a job with connections to other hosts."""
        return _likeliest(
            (host, unseen)
            for host, unseen in self._entries
            if unseen["is_job"] and self._is_connected((host, unseen), through_nat=True)
        )

    @property
    def outranks_job(self) -> bool:
        """Whether the unseen processes are a job, and nothing shows that the readable ones are."""
        return bool(self.job and not self.job.is_marked and self._other_jobs)

    @cached_property
    def ranks(self) -> list[Entry]:
        """The entries that hold some of the ranks of `job`."""
        job = self.job
        if not job or job.lacks_ranks is False:
            return []
        busiest = max((end.total_bytes for end in job.endpoints), default=0)
        bytes_to = {_reversed(_addresses(end.socket)): end.total_bytes for end in job.endpoints}

        def has_ranks(unseen: Unseen) -> bool:
            ends = bytes_to.keys() & set(map(_as_tuple, unseen["connections"]))
            if unseen["is_job"]:
                return bool(ends or job.lacks_ranks)
            # Anything else may be a server that the job uses.
            return any(job.lacks_ranks or bytes_to[key] >= MIN_DATA_SHARE * busiest for key in ends)

        return _likeliest(entry for entry in self._entries if has_ranks(entry[1]))

    @cached_property
    def hosts_behind_nat(self) -> list[str]:
        """The hosts that have the other end of a connection of `job`, under another address."""
        ends = self.job.data_ends if self.job else ()
        hosts = (
            host
            for end in ends
            if end.peer not in self.scans
            for host in self._hosts_by_ends.get(_reversed(_addresses(end.socket))[1::2], ())
            if host != end.host
        )
        return sorted(set(hosts))

    def user_to_enter_as(self) -> str | None:
        """Returns the UID:GID of a job that the agents in its containers may not read."""
        entries = self.ranks if self.job and self.job.is_marked else self._candidates
        return next((unseen["user"] for _, unseen in entries if unseen["reason"] == "denied"), None)

    def owners(self) -> list[str]:
        """Returns the users that the messages may name."""
        return [unseen["owner"] for _, unseen in self._entries]

    def container_names(self) -> list[str]:
        """Returns the containers that the messages may name."""
        containers = (unseen["container"] for _, unseen in self._entries)
        return sorted({container["name"] for container in containers if container})

    def instead_of_job(self) -> str | None:
        """Returns why a job may be running although none could be watched, if there is a reason."""
        if entries := self._candidates:
            is_job = any(unseen["is_job"] or unseen["matches"] for _, unseen in entries)
            return self._message("The job" if is_job else "A possible job", entries)
        in_containers = ((host.name, host.container) for host in self.run.hosts)
        if isolated := [host for host, own in in_containers if own and not own.host_network]:
            return (
                "No process in these containers is connected to an address of another of them.\n"
                f"On {labels.host_list(isolated)} the container has a network of its own. If the "
                "job is running, then NAT hides which rank each connection leads to. "
                + USE_HOST_NETWORK
            )
        if hidden := [host for host, scan in self.scans.items() if scan["has_hidepid"]]:
            return (
                f"No job of yours is running, and /proc on {labels.host_list(hidden)} hides other "
                f"users' processes (hidepid).\n{self._advice([])}"
            )
        return None

    def problem(self) -> str | None:
        """Returns why watching `job` does not answer what the user asked, if it does not."""
        if self.ranks:
            return self._message("Part of the job", self.ranks)
        if hosts := self.hosts_behind_nat:
            return (
                f"Part of the job cannot be watched: its ranks on {labels.host_list(hosts)} are "
                f"behind NAT, which hides where their connections lead. {USE_HOST_NETWORK}"
            )
        if matching := [entry for entry in self._other_jobs if entry[1]["matches"]]:
            return self._message("Another job that fits --match", matching)
        return None

    def note(self) -> str | None:
        """Returns the check that could not be made, if there may be another job beside `job`."""
        is_sure = self.job and self.job.is_marked
        unknown = [entry for entry in self._entries if not is_sure or entry[1]["matches"] is None]
        entries = self._other_jobs or [
            entry for entry in unknown if entry[1]["reason"] != "outside"
        ]
        if self.options.match or not entries or (self.options.in_container and is_sure):
            return None
        return f"another possible job: {describe(entries)}. {self._advice(entries)}"

    def _message(self, subject: str, entries: Sequence[Entry]) -> str:
        return f"{subject} cannot be watched: {describe(entries)}.\n{self._advice(entries)}"

    def _advice(self, entries: Sequence[Entry]) -> str:
        adviser = Adviser(self.run, self.options, self.scans)
        if isolated := [entry for entry in entries if entry[1]["reason"] == "network"]:
            return adviser.for_own_network(entries, any(map(self._is_connected, isolated)))
        return adviser.for_missing_rights(entries)


def _likeliest(entries: Iterable[Entry]) -> list[Entry]:
    """Returns the entries of each host that most look like the job that the user means."""

    def likelihood(unseen: Unseen) -> tuple[bool, ...]:
        return unseen["is_job"], bool(unseen["matches"]), bool(unseen["container"])

    by_host = grouped(entries)
    best = {host: max(map(likelihood, group)) for host, group in by_host.items()}
    return [
        (host, unseen)
        for host, group in by_host.items()
        for unseen in group
        if likelihood(unseen) == best[host]
    ]


def _addresses(socket: Socket) -> Addresses:
    return socket["address"], socket["port"], socket["peer_address"], socket["peer_port"]


def _as_tuple(ends: Addresses) -> Addresses:
    """Returns a hashable copy, since JSON delivers a tuple as a list."""
    return ends[0], ends[1], ends[2], ends[3]


def _reversed(ends: Addresses) -> Addresses:
    return ends[2], ends[3], ends[0], ends[1]
