"""The resource limits of a job on this host. `model.network.Limits` describes the fields."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import tempfile
from typing import Any

from .linux import read, read_int

# Only their names are kept, since a proxy's address may hold a password.
PROXIES = ("grpc_proxy", "https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY")
NET = "/proc/sys/net"
# A job's limits on open files, before `allow_open_files` raises this process's own.
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
# macOS refuses a higher soft limit, whatever the hard one is.
MAX_OPEN_FILES = 10240
# The open files that a probe leaves for Python, the agent's channels and reading /proc.
RESERVED_FILES = 24


def allow_open_files() -> None:
    """Raises the open file limit: discovery needs a socket for each pair of interfaces."""
    soft, hard = _OPEN_FILES
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    if soft != resource.RLIM_INFINITY and soft < wanted:
        # If this fails and the sockets do run out, that error is raised.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def socket_allowance() -> int:
    """Returns how many connections a probe may open, while as many arrive on its listeners."""
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    files = MAX_OPEN_FILES if soft == resource.RLIM_INFINITY else min(soft, MAX_OPEN_FILES)
    # Two fifths for each direction leave a fifth for the listeners.
    return max(1, (files - RESERVED_FILES) * 2 // 5)


def local_ports() -> tuple[int, int] | None:
    """Returns the first and the last ephemeral port, if they can be read."""
    ports = (read(f"{NET}/ipv4/ip_local_port_range") or "").split()
    return (int(ports[0]), int(ports[1])) if ports else None


def listen_queue() -> int | None:
    """Returns the kernel's limit on the backlog of a listening socket, if it can be read."""
    return read_int(f"{NET}/core/somaxconn")


def collect() -> dict[str, Any]:
    files = [None if limit == resource.RLIM_INFINITY else limit for limit in _OPEN_FILES]
    tracked_connections = read_int(f"{NET}/netfilter/nf_conntrack_count")
    timeout = read_int(f"{NET}/netfilter/nf_conntrack_tcp_timeout_established")
    no_proxy_values = (os.environ.get(name) for name in ("no_grpc_proxy", "no_proxy", "NO_PROXY"))
    return {
        "processors": os.cpu_count(),
        **_affinity(),
        "open_files": files[0],
        "most_open_files": files[1],
        **_temporary_files(),
        "local_ports": local_ports(),
        "keepalive_seconds": read_int(f"{NET}/ipv4/tcp_keepalive_time"),
        "tracking_seconds": timeout if tracked_connections else None,
        "tracks_midstream": read_int(f"{NET}/netfilter/nf_conntrack_tcp_loose") != 0,
        "proxies": [name for name in PROXIES if os.environ.get(name)],
        "no_proxy": next(filter(None, no_proxy_values), ""),
    }


def _temporary_files() -> dict[str, Any]:
    """Returns why a job cannot write temporary files in the usual place, if it cannot."""
    error = _write_error("/tmp")
    if not error or (os.environ.get("TMPDIR") and not _write_error(os.environ["TMPDIR"])):
        return {}
    return {"tmp_error": error, "has_other_tmp": not _write_error(None)}


def _write_error(directory: str | None) -> str | None:
    """Tries to write a file in the directory, or else in any of those that Python falls back to."""
    try:
        with tempfile.TemporaryFile(buffering=0, dir=directory) as file:
            file.write(b"netbench")
    except OSError as error:
        return error.strerror
    return None


def _affinity() -> dict[str, int]:
    """Returns how many CPUs this process may use now, and how many its cgroup would allow.

    The second is found by briefly setting the affinity to every CPU.
    """
    if sys.platform != "linux":
        return {}
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, range(max(os.cpu_count() or 0, max(allowed) + 1)))
        return {"allowed": len(allowed), "allowable": len(os.sched_getaffinity(0))}
    except OSError:
        return {"allowed": len(allowed), "allowable": len(allowed)}
    finally:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, allowed)
