"""Queries NCCL's RAS service (2.24 and later), which reports on every rank of the job."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import time
from collections.abc import Collection, Mapping, Sequence

from ...protocol.messages.roll_call import RasReport
from ...protocol.messages.watch import Socket
from . import ras_reports

PORT = 28028
# NCCL waits this long for a rank that does not answer, and may then need as long again.
TIMEOUT_SECONDS = 3
# A JSON report takes about 600 bytes for each rank of each communicator.
MAX_REPORT_BYTES = 1 << 26


def port_of(variables: Mapping[str, str]) -> int:
    port = variables.get("NCCL_RAS_ADDR", "").rpartition(":")[2]
    return int(port) if port.isdecimal() else PORT


def listener(sockets: Sequence[Socket], port: int, inodes: Collection[int]) -> str | None:
    """Returns the loopback address of this job's RAS port, or None if it cannot be used.

    Several jobs can listen on the same port, and then the wrong one might answer.
    """
    listeners = [
        entry for entry in sockets if entry["state"] == "listening" and entry["port"] == port
    ]
    if not listeners or not all(entry["inode"] in inodes for entry in listeners):
        return None
    address = ipaddress.ip_address(listeners[0]["address"])
    if address.is_unspecified:
        return "127.0.0.1" if address.version == 4 else "::1"
    return str(address) if address.is_loopback else None


def ask(address: str, port: int) -> RasReport | None:
    """Returns what RAS reports, or None if it gives no whole report in time."""
    target, deadline = (address, port), time.monotonic() + 4 * TIMEOUT_SECONDS
    with contextlib.suppress(OSError), socket.create_connection(target, TIMEOUT_SECONDS) as server:

        def is_accepted(request: str, reply: bytes = b"OK") -> bool:
            server.sendall(f"{request}\n".encode())
            return server.recv(256).startswith(reply)

        if not is_accepted("CLIENT PROTOCOL 2", b"SERVER PROTOCOL"):
            return None
        if not is_accepted(f"TIMEOUT {TIMEOUT_SECONDS}"):
            return None
        # Before 2.28.7 NCCL refuses this command, and keeps the connection open.
        is_accepted("SET FORMAT json")
        server.sendall(b"VERBOSE STATUS\n")
        report = bytearray()
        while len(report) < MAX_REPORT_BYTES and (left := deadline - time.monotonic()) > 0:
            server.settimeout(left)
            if not (chunk := server.recv(1 << 16)):
                return ras_reports.parse(report.decode(errors="replace"))
            report += chunk
    return None
