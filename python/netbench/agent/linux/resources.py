"""Reads the CPUs and memory that this process may use, including a container's limits."""

from __future__ import annotations

import os
import resource
import sys
from collections.abc import Iterator
from typing import Any

from . import cpu_list, listing, read, read_int, read_table

CPUS, NODES = "/sys/devices/system/cpu", "/sys/devices/system/node"
HYPERVISORS = ("QEMU", "KVM", "Virtual", "VMware", "Amazon EC2", "Google Compute")
CGROUPS = "/sys/fs/cgroup"
CAP_IPC_LOCK = 14
TCP_SETTINGS = (
    "net.ipv4.conf.all.arp_ignore",
    "net.ipv4.tcp_congestion_control",
    "net.ipv4.tcp_moderate_rcvbuf",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_window_scaling",
    "net.ipv4.tcp_wmem",
)


def identity() -> str | None:
    """Returns an ID that two agents share only if they are in the same network namespace."""
    try:
        return f"{read('/proc/sys/kernel/random/boot_id')}/{os.stat('/proc/self/ns/net').st_ino}"
    except OSError:
        return None


def processor_name() -> str:
    return read_table("/proc/cpuinfo", ":").get("model name") or os.uname().machine


def is_virtual() -> bool:
    """Returns whether this is a VM, from x86's CPU flag or, as Arm has none, the DMI name."""
    flags = read_table("/proc/cpuinfo", ":").get("flags", "").split()
    product = f"{read('/sys/class/dmi/id/sys_vendor')} {read('/sys/class/dmi/id/product_name')}"
    return "hypervisor" in flags or any(word in product for word in HYPERVISORS)


def cores() -> list[dict[str, Any]]:
    """Returns one usable logical CPU for each physical core."""
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
    else:
        allowed = set(range(os.cpu_count() or 1))
    nodes = _numa_nodes()
    by_core: dict[str, dict[str, Any]] = {}
    for cpu in sorted(allowed):
        directory = f"{CPUS}/cpu{cpu}"
        speed = (
            read_int(f"{directory}/cpu_capacity"),
            read_int(f"{directory}/cpufreq/cpuinfo_max_freq"),
        )
        by_core.setdefault(
            read(f"{directory}/topology/thread_siblings_list") or str(cpu),
            {"cpu": cpu, "node": nodes.get(cpu), "capacity": speed[0], "khz": speed[1]},
        )
    return list(by_core.values())


def _numa_nodes() -> dict[int, int]:
    """Returns the NUMA node of each CPU."""
    nodes = (int(name[4:]) for name in listing(NODES) if name[4:].isdecimal())
    return {
        cpu: node for node in nodes for cpu in cpu_list(read(f"{NODES}/node{node}/cpulist") or "")
    }


def cpu_quota() -> float | None:
    """Returns the cgroup's CPU quota in cores, or None if there is none."""
    # Each limit is [quota, period]. Without a quota, cgroup v2 reads "max" and v1 reads "-1".
    limits = [(read(f"{group}/cpu.max") or "max").split() for group in _cgroup_directories("")]
    limits += [
        [read(f"{group}/cpu.cfs_quota_us") or "-1", read(f"{group}/cpu.cfs_period_us") or "1"]
        for group in _cgroup_directories("cpu")
    ]
    quotas = [int(limit[0]) / int(limit[1]) for limit in limits if limit[0].isdigit()]
    return min(quotas, default=None)


def memory_available() -> int:
    """Returns the bytes of memory available within the host's and every cgroup's limit."""
    kibibytes = read_table("/proc/meminfo", ":").get("MemAvailable", "").partition(" ")[0]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    amounts = [int(kibibytes) << 10 if kibibytes else installed]
    # For cgroup v2 and v1: (controller, limit file, usage file, key of the reclaimable cache).
    versions = [
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ]
    for controller, limit_file, usage_file, cache_key in versions:
        for group in _cgroup_directories(controller):
            if limit := read_int(f"{group}/{limit_file}"):
                reclaimable = int(read_table(f"{group}/memory.stat", " ").get(cache_key, 0))
                amounts.append(limit - (read_int(f"{group}/{usage_file}") or 0) + reclaimable)
    return max(0, min(amounts))


def shm_available() -> int | None:
    try:
        space = os.statvfs("/dev/shm")
    except OSError:
        return None
    # A tmpfs with no limit reports no blocks at all.
    return space.f_bavail * space.f_frsize if space.f_blocks else None


def memlock() -> int | None:
    """Returns the locked memory limit in bytes, or None if this process has none."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    capabilities = int(read_table("/proc/self/status", ":").get("CapEff", "0"), 16)
    is_exempt = capabilities >> CAP_IPC_LOCK & 1 and not in_user_namespace()
    return None if limit == resource.RLIM_INFINITY or is_exempt else limit


def in_user_namespace(pid: int | str = "self") -> bool:
    # The initial user namespace maps all 2^32 - 1 UIDs to themselves.
    identity_map = ["0", "0", "4294967295"]
    return (read(f"/proc/{pid}/uid_map") or " ".join(identity_map)).split() != identity_map


def tcp_settings() -> dict[str, str]:
    values = {name: read("/proc/sys/" + name.replace(".", "/")) for name in TCP_SETTINGS}
    return {name: " ".join(value.split()) for name, value in values.items() if value}


def _cgroup_directories(controller: str) -> Iterator[str]:
    """Yields this process's cgroup and its ancestors. For cgroup v2, `controller` is ""."""
    for line in (read("/proc/self/cgroup") or "").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts), 0, -1):
                yield f"{CGROUPS}/{controller}{'/'.join(parts[:depth])}"
