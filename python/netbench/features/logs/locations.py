"""Maps the ranks, hostnames and IP addresses in a log to hosts, using the live hosts if given."""

import contextlib
import ipaddress
import re
from itertools import chain
from typing import NamedTuple

from ...grouping import grouped
from ...model.run import Run
from .events import Event, Log
from .signatures import context, secondary
from .signatures.signature import Role

_INTERFACE_AND_ADDRESS = re.compile(r"([\w.-]{1,32}):([\da-f.:]{3,45})(?:%[\w.-]+)?<\d+>")
_RANK_IN_PATH = re.compile(r"rank[._-]?(\d{1,7})(?!\d)")
# The interfaces of Docker, libvirt and BMCs, which do not lead to other hosts.
_HOST_ONLY_INTERFACE = re.compile(r"docker|br-|veth|virbr|lxcbr|podman|usb|idrac")
# Docker's default network, the host's end of its next two bridges, and that of libvirt's.
_HOST_ONLY_NETWORKS = [
    ipaddress.ip_network(network)
    for network in ("172.17.0.0/16", "172.18.0.1", "172.19.0.1", "192.168.122.1")
]


class HostInterface(NamedTuple):
    host: str
    interface: str


class Process(NamedTuple):
    """The rank that an event is about, as far as it is known."""

    host: str | None = None
    #: Such as "rank 3" or "local rank 1".
    rank: str | None = None

    def __str__(self) -> str:
        return (self.rank or "a rank") + (f" on {self.host}" if self.host else "")


class Locator:
    def __init__(self, log: Log, run: Run) -> None:
        self._run = run
        self._names = {_short_name(host.hostname): host.name for host in run.hosts if host.hostname}
        self._names |= {_short_name(host.name): host.name for host in run.hosts}
        # The interfaces that have each address: on the live hosts, and according to NCCL's log.
        self._live = grouped(
            (str(address.ip), HostInterface(host.name, interface.name))
            for host in run.hosts
            for interface in host.interfaces
            for address in interface.ips
        )
        self._logged = grouped(
            (address, HostInterface(self.host_name(event.host), interface))
            for event in log.matching(context.NCCL_INTERFACES)
            for interface, address in _INTERFACE_AND_ADDRESS.findall(event.facts["interfaces"])
            if event.host
        )
        self._summaries = log.matching(context.TORCHRUN_SUMMARY)
        # Under torchrun, an srun task is a whole host and not a rank.
        self._tasks_are_ranks = not (self._summaries or log.matching(secondary.TORCHRUN_FAILED))
        ranks = {file: ids[-1] for file in log.files if (ids := _RANK_IN_PATH.findall(file.name))}
        # A number that is the same in every path may mean something else, such as a LoRA rank.
        self._rank_by_file = ranks if len(set(ranks.values())) > 1 else {}
        located = [(event, event.host) for event in log.events if event.host]
        listed = (event.facts["hosts"].split(",") for event in log.matching(context.PDSH_HOSTS))
        names = chain(self._names, (host for _, host in located), *listed)
        self._known_hosts = set(map(_short_name, names))
        self._exited_ranks = {
            event.facts["rank"] for event in log.matching(context.MLX_RANK_EXITED)
        }
        placements = dict.fromkeys((self._rank(event), host) for event, host in located)
        self._hosts_by_rank = grouped(placements)
        #: The ranks that a file's name or a line's prefix shows to exist.
        self.known_ranks = {int(rank) for rank in self._rank_by_file.values()} | {
            int(event.facts["rank"]) for event in log.events if "rank" in event.facts
        }
        self._host_by_task = {
            event.facts["task"]: host for event, host in located if "task" in event.facts
        }

    def host_name(self, host: str) -> str:
        """Returns the name given in --hosts for a hostname or address, or else `host` itself."""
        owners = {owner.host for owner in self._live.get(host, [])}
        return owners.pop() if len(owners) == 1 else self._names.get(_short_name(host), host)

    def process(self, event: Event, is_only_failure: bool = False) -> Process:
        """Returns the rank and host that the event is about.

        If no other rank failed (`is_only_failure`), it is the rank that the launcher reports.
        """
        rank, local_rank = self._rank(event), event.facts.get("local_rank")
        host = event.host or self._host_by_task.get(event.facts.get("task", ""))
        if not host and _short_name(event.facts.get("label", "")) in self._known_hosts:
            host = event.facts.get("label")
        if not rank and event.signature.role < Role.PEER_LOST and len(self._exited_ranks) == 1:
            (rank,) = self._exited_ranks
        if not rank and (local_rank or is_only_failure):
            candidates = {
                (summary.facts["rank"], summary.facts["host"])
                for summary in self._summaries
                # Status -15 is SIGTERM, which torchrun sends to the ranks that had not failed.
                if summary.file is event.file and summary.facts["status"] != "-15"
                if local_rank in (None, summary.facts["local_rank"])
                if not host or _short_name(host) == _short_name(summary.facts["host"])
            }
            rank, host = candidates.pop() if len(candidates) == 1 else (None, host)
        # Each communicator numbers its ranks separately, so one number can be on several hosts.
        if rank and not host and len(set(map(_short_name, self._hosts_by_rank.get(rank, [])))) == 1:
            host = self._hosts_by_rank[rank][0]
        label = f"rank {rank}" if rank else f"local rank {local_rank}" if local_rank else None
        return Process(host and self.host_name(host), label)

    def interfaces_with(self, address: str, client: str | None) -> list[HostInterface]:
        """Returns the interfaces with the address, without the client's if there are others."""
        logged = [owner for owner in self._logged.get(address, []) if owner.host != client]
        owners = list(dict.fromkeys(logged or self._live.get(address, [])))
        return [owner for owner in owners if owner.host != client] or owners

    def host_only_address(self, destination: str) -> str | None:
        """Returns a failed connection's destination if it cannot lead to another host.

        NCCL 2.24 to 2.26 do not log the destination. Then every address that NCCL chose is checked.
        """
        hosts = {owner.host for owners in self._logged.values() for owner in owners}
        candidates = [destination] if destination else list(self._logged) if len(hosts) > 1 else []
        return next(filter(self._is_host_only, candidates), None)

    def _is_host_only(self, address: str) -> bool:
        if self.is_reachable(address) is not None:
            return False
        owners = [*self._logged.get(address, []), *self._live.get(address, [])]
        with contextlib.suppress(ValueError):
            ip = ipaddress.ip_address(address)
            if ip.is_loopback:
                return len({owner.host for owner in self._logged.get(address, [])}) > 1
            if ip.is_link_local or any(ip in network for network in _HOST_ONLY_NETWORKS):
                return True
        return any(_HOST_ONLY_INTERFACE.match(owner.interface) for owner in owners)

    def is_reachable(self, address: str) -> bool | None:
        """Returns whether the live hosts could connect to the address, or None if none tried."""
        probes = [
            probe for probe in self._run.reachability if probe.addresses[probe.receiver] == address
        ]
        return not any(probe.error for probe in probes) if probes else None

    def is_unassigned(self, address: str) -> bool:
        """Returns whether live hosts were inspected and none of them has this IP address."""
        return bool(self._live) and _is_address(address) and address not in self._live

    def _rank(self, event: Event) -> str | None:
        facts, rank_in_path = event.facts, self._rank_by_file.get(event.file)
        task = facts.get("task") if self._tasks_are_ranks else None
        rank = facts.get("rank") or facts.get("group_rank") or task or rank_in_path
        return str(int(rank)) if rank else None


def bare_address(text: str) -> str:
    """Returns the address without its IPv6 zone or IPv4-mapped prefix."""
    return text.partition("%")[0].removeprefix("::ffff:")


def _is_address(text: str) -> bool:
    return bool(re.fullmatch(r"[\d.]+|.*:.*:.*", text))


def _short_name(name: str) -> str:
    return name if _is_address(name) else name.partition(".")[0].lower()
