"""Inspects the container that the agent runs in, for `model.containers.ContainerView`."""

from __future__ import annotations

import errno
import functools
import importlib.util
import os
import re
import socket
import sys
from typing import Any

from ...protocol.bootstrap import CONTAINER_TAG
from . import ethtool, listing, read, read_int

# The file that each engine creates in its containers.
ENGINE_FILES = (("podman", "/run/.containerenv"), ("docker", "/.dockerenv"))
# The host's process that is a container's parent, by the first 15 characters of its name.
ENGINE_OF_MONITOR = {"conmon": "podman", "containerd-shim": "docker"}
RDMA_FILES, VERBS_CLASS = "/dev/infiniband", "/sys/class/infiniband_verbs"
VIRTUAL_INTERFACES = "/sys/devices/virtual/net"
DISTRIBUTION = re.compile(r"(.+?)-(\d[^-]*)(?:-py.*)?\.(?:dist|egg)-info")


@functools.cache
def is_inside() -> bool:
    """Returns whether a container engine has set up this process's namespaces.

    An engine's marker file proves nothing, since a VM whose disk was made from a container has it
    too. But every engine mounts a file with the container's hostname on /etc/hostname.
    """
    # netbench entered it. With --uts=host, Podman's /etc/hostname would fail the test below.
    if CONTAINER_TAG in os.environ:
        return True
    mounts = (line.split() for line in (read("/proc/self/mountinfo") or "").splitlines())
    if not any(fields[4:5] == ["/etc/hostname"] for fields in mounts):
        return False
    return (read("/etc/hostname") or "").partition(".")[0] == os.uname().nodename.partition(".")[0]


def engine() -> str | None:
    found = (name for name, path in ENGINE_FILES if os.path.exists(path))
    return next(found, None) if is_inside() else None


def describe() -> dict[str, Any] | None:
    if not is_inside():
        return None
    devices = {
        name: read(f"{VERBS_CLASS}/{name}/ibdev") or ""
        for name in listing(VERBS_CLASS)
        if name.startswith("uverbs")
    }
    files = [f"{RDMA_FILES}/{name}" for name in listing(RDMA_FILES) if name.startswith("uverbs")]
    files += ["/dev/nvidiactl"] if os.path.exists("/dev/nvidiactl") else []
    names = [name for _, name in socket.if_nameindex()]
    parents = {name: read_int(f"{VIRTUAL_INTERFACES}/{name}/iflink") for name in names}
    drivers = {name: ethtool.driver(name) for name in names}
    # A Python that was built without libffi has no ctypes.
    can_load = bool(importlib.util.find_spec("_ctypes"))
    has_rdma = bool(devices) or any(path.startswith(RDMA_FILES) for path in files)
    has_gpu = "/dev/nvidiactl" in files
    return {
        "as_root": os.geteuid() == 0,
        "ipc_namespace": os.stat("/proc/self/ns/ipc").st_ino,
        "device_files": {path: _why_denied(path) for path in files},
        "rdma_devices": {f"{RDMA_FILES}/{name}": device for name, device in devices.items()},
        **(_verbs() if has_rdma and can_load else {}),
        "has_libcuda": bool(_load("libcuda.so.1")) if has_gpu and can_load else None,
        "veths": [name for name in names if drivers[name] == "veth"],
        "taps": [name for name in names if drivers[name] == "tun"],
        "parents": {
            name: index
            for name, index in parents.items()
            if index and drivers[name] in ("macvlan", "ipvlan")
        },
        "packages": _python_packages(),
    }


def _why_denied(path: str) -> str | None:
    """Returns EPERM if the device cgroup forbids opening the file, or EACCES if its mode does."""
    try:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    except PermissionError as error:
        return errno.errorcode[error.errno or errno.EPERM]
    except OSError:
        # The request reached the driver, so the container is not what stands in the way.
        return None
    return None


def _load(library: str) -> Any:
    import ctypes

    try:
        return ctypes.CDLL(library)
    except OSError:
        return None


def _verbs() -> dict[str, Any]:
    """Returns whether libibverbs loads, and the devices for which it has a file and a provider."""
    import ctypes

    if not (verbs := _load("libibverbs.so.1")):
        return {"has_libibverbs": False}
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_get_device_name.restype = ctypes.c_char_p
    count = ctypes.c_int()
    if not (devices := verbs.ibv_get_device_list(ctypes.byref(count))):
        return {"has_libibverbs": True}
    pointers = map(ctypes.c_void_p, devices[: count.value])
    names = [os.fsdecode(verbs.ibv_get_device_name(pointer)) for pointer in pointers]
    verbs.ibv_free_device_list(devices)
    return {"has_libibverbs": True, "listed_devices": names}


def _python_packages() -> dict[str, str]:
    """Returns the versions by name. They come from file names, since reading metadata is slow."""
    # The first directory that has a package wins, and an empty entry is the working directory.
    entries = (entry for path in reversed(sys.path) if path for entry in listing(path))
    matches = filter(None, map(DISTRIBUTION.fullmatch, entries))
    return {re.sub(r"[-_.]+", "-", match[1]).lower(): match[2] for match in matches}
