"""Reports the processes that may be a job, but whose sockets the agent cannot sample.

It uses only what Linux shows to every user: the owner of each socket, and a process's command line,
thread names and network namespace.
"""

from __future__ import annotations

import ipaddress
import os
import pwd
import struct
from collections.abc import Iterable, Iterator, Sequence

from ...protocol.messages.watch import LAUNCHERS, MIN_RANK_PORT, Addresses, Socket, Unseen
from ..linux import read
from . import lineage, processes

# The states of /proc/net/tcp in which a process still has the connection: ESTABLISHED, SYN_SENT and
# CLOSE_WAIT.
OPEN_STATES = ("01", "02", "08")


def are_processes_hidden() -> bool:
    """Returns whether /proc is mounted with hidepid, which hides other users' processes."""
    return read("/proc/1/stat") is None


def find(table: processes.Table, to_peers: Iterable[Socket], match: str | None) -> list[Unseen]:
    by_network: dict[int | None, list[int]] = {}
    for pid in (*table.files, *table.unreadable):
        by_network.setdefault(_network(pid), []).append(pid)
    by_network.pop(None, None)
    local = set(by_network.pop(_network(os.getpid()), ())).intersection(table.unreadable)
    unclaimed = (entry for entry in to_peers if entry["inode"] not in table.sockets)
    found = list(_in_this_network(sorted(local), unclaimed, match))
    for pids in by_network.values():
        if connections := _between_ranks(_connections_in_network_of(pids[0])):
            groups = _job_groups(pids, match) or [pids]
            found += [_describe(group, connections, match, own_network=True) for group in groups]
    return found


def _network(pid: int) -> int | None:
    """Identifies a process's network namespace. /proc/PID/ns/net would need its owner's rights."""
    try:
        return os.stat(f"/proc/{pid}/net/tcp").st_ino
    except OSError:
        return None


def _in_this_network(
    unreadable: Sequence[int], unclaimed: Iterable[Socket], match: str | None
) -> Iterator[Unseen]:
    pids_of: dict[int, list[int]] = {}
    for pid in unreadable:
        pids_of.setdefault(lineage.credentials(pid).uid, []).append(pid)
    sockets_of: dict[int, list[Addresses]] = {}
    for entry in unclaimed:
        addresses = entry["address"], entry["port"], entry["peer_address"], entry["peer_port"]
        sockets_of.setdefault(entry["uid"], []).append(addresses)
    for uid in sorted({*pids_of, *sockets_of}):
        pids, connections = pids_of.get(uid, []), _between_ranks(sockets_of.get(uid, ()))
        groups = _job_groups(pids, match)
        yield from (_describe(group, connections, match, own_network=False) for group in groups)
        if connections and not groups:
            is_denied = bool(pids) or (are_processes_hidden() and uid != os.geteuid())
            yield Unseen(
                reason="denied" if is_denied else "outside",
                owner=_user_name(uid),
                user=f"{uid}:{lineage.credentials(pids[0]).gid}" if pids else None,
                name=None,
                container=None,
                is_job=False,
                matches=False if pids else None,
                connections=connections,
            )


def _job_groups(pids: Iterable[int], match: str | None) -> list[list[int]]:
    """Returns the processes that look like a job's or match, as one list for each container."""
    groups: dict[str | None, list[int]] = {}
    for pid in pids:
        if _is_job(pid) or _matches(pid, match):
            container = lineage.container(pid)
            groups.setdefault(container["name"] if container else None, []).append(pid)
    return list(groups.values())


def _is_job(pid: int) -> bool:
    return _is_rank(pid) or lineage.name(pid) in LAUNCHERS


def _is_rank(pid: int) -> bool:
    return processes.is_worker(lineage.name(pid)) or bool(processes.library(pid, {}))


def _matches(pid: int, match: str | None) -> bool:
    return lineage.has_text(pid, match) or lineage.ancestor_has_text(pid, match)


def _describe(
    pids: Sequence[int], connections: list[Addresses], match: str | None, own_network: bool
) -> Unseen:
    pid = max(pids, key=lambda pid: (_is_rank(pid), pid))
    credentials = lineage.credentials(pid)
    return Unseen(
        reason="network" if own_network else "denied",
        owner=_user_name(credentials.uid),
        user=f"{credentials.uid}:{credentials.gid}",
        name=lineage.name(pid),
        container=lineage.container(pid),
        is_job=any(map(_is_job, pids)),
        matches=any(_matches(pid, match) for pid in pids),
        connections=connections,
    )


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"UID {uid}"


def _between_ranks(connections: Iterable[Addresses]) -> list[Addresses]:
    """Leaves out connections on privileged TCP ports, such as those of ssh and NFS."""
    return [ends for ends in connections if min(ends[1], ends[3]) >= MIN_RANK_PORT]


def _connections_in_network_of(pid: int) -> Iterator[Addresses]:
    """Yields the TCP connections that leave a process's network namespace."""
    for file in ("tcp", "tcp6"):
        for line in (read(f"/proc/{pid}/net/{file}") or "").splitlines()[1:]:
            _, local, remote, state, *_ = line.split()
            (address, port), (peer, peer_port) = _endpoint(local), _endpoint(remote)
            if state in OPEN_STATES and peer != address and not peer.is_loopback:
                yield str(address), port, str(peer), peer_port


def _endpoint(text: str) -> tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]:
    """Parses ADDRESS:PORT in hex. The address is written as 32-bit words in the CPU's order."""
    digits, port = text.split(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return getattr(address, "ipv4_mapped", None) or address, int(port, 16)
