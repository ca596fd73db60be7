"""What a job needs of its container, how a lack of it shows, and the flags that provide it."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import units
from ..model.containers import ContainerView, OuterHost
from ..model.inventory import Host, Interface
from . import labels

GPU_FILE = "/dev/nvidiactl"
MIN_FREE_SHM = 256 << 20
MIN_MEMLOCK_FOR_RDMA = 1 << 30
# Linux gives the initial IPC namespace this inode number (PROC_IPC_INIT_INO).
INITIAL_IPC_NAMESPACE = 0xEFFFFFFF


@dataclass(frozen=True, eq=False)
class Need:
    #: Returns how a host's container lacks it, as words to follow "The container", or else None.
    evidence: Callable[[Host], str | None]
    #: The flags for `docker run`, and the same as keys of a Compose service.
    flags: tuple[str, ...] = ()
    compose: Mapping[str, Any] = field(default_factory=dict)
    #: The Debian packages that the image needs.
    packages: tuple[str, ...] = ()
    #: Podman's flags and keys, where they differ.
    podman: "tuple[tuple[str, ...], Mapping[str, Any]] | None" = None

    def is_lacking(self, host: Host) -> bool:
        return host.in_container and bool(self.evidence(host))

    def for_engine(self, engine: str | None) -> tuple[tuple[str, ...], Mapping[str, Any]]:
        return self.podman if engine == "podman" and self.podman else (self.flags, self.compose)


def engine_of(host: Host) -> str | None:
    return host.container.engine if host.container else host.inside


def view_of(host: Host) -> ContainerView:
    return host.container_view or ContainerView()


def outer_of(host: Host) -> OuterHost | None:
    """Returns what the container's host has, if netbench entered the container from there."""
    return host.container.outer if host.container else None


def _no_host_network(host: Host) -> str | None:
    if not host.has_own_network:
        return None
    # The subnet is usually the same on every host, so that the report can say this once.
    nics = (nic for nic in host.interfaces if nic.kind != "loopback")
    has = [f"{nic.name} on {ip.network}" for nic in nics for ip in nic.configured_ips]
    return "does not use its host's network, and has " + (
        f"only {labels.host_list(has)}" if has else "no address of its own"
    )


def wanted_rdma_files(host: Host) -> list[str]:
    """Returns the host's RDMA device files, except those of devices that a job could not use."""
    view, outer = view_of(host), outer_of(host)
    files = outer.rdma_files if outer else [*view.rdma_devices] or [*view.device_files]
    usable = {nic.rdma.device for nic in host.interfaces if nic.rdma and nic.carrier}
    # Without the host's network, the container cannot see which devices have a link.
    is_known = view.rdma_devices and not (host.has_own_network and not usable)
    return [
        path
        for path in files
        if path != GPU_FILE and (not is_known or view.rdma_devices.get(path) in usable)
    ]


def _no_rdma_devices(host: Host) -> str | None:
    view, wanted = view_of(host), wanted_rdma_files(host)
    if not host.container_view:
        return None
    if denied := [path for path in wanted if view.device_files.get(path)]:
        return f"has {labels.host_list(denied)}, but no permission to open it"
    missing = [path for path in wanted if path not in view.device_files]
    if missing and missing != wanted:
        names = [view.rdma_devices.get(path) or path for path in missing]
        return f"has only some of its host's RDMA devices, and lacks {labels.host_list(names)}"
    devices = [nic.rdma.device for nic in host.interfaces if nic.rdma and nic.carrier]
    if missing or (devices and not wanted and not outer_of(host)):
        names = [*dict.fromkeys(devices or (view.rdma_devices.get(path, "") for path in missing))]
        named = f" ({labels.host_list(names)})" if all(names) else ""
        return f"has no /dev/infiniband, although its host has RDMA{named}"
    return None


def _not_in_device_group(host: Host) -> str | None:
    errors = map(view_of(host).device_files.get, wanted_rdma_files(host))
    if engine_of(host) == "podman" and host.user_namespace and "EACCES" in errors:
        return "does not keep its user's groups, which may be what gives access to the RDMA devices"
    return None


def _no_verbs(host: Host) -> str | None:
    view, wanted = view_of(host), wanted_rdma_files(host)
    if wanted and view.has_libibverbs is False:
        return "has no libibverbs"
    opened = (path for path in wanted if view.device_files.get(path, "absent") is None)
    devices = filter(None, map(view.rdma_devices.get, opened))
    if view.listed_devices is not None and (
        unlisted := [name for name in devices if name not in view.listed_devices]
    ):
        return f"has libibverbs, but not its provider (driver) for {labels.host_list(unlisted)}"
    return None


def hides_rdma(host: Host, nic: Interface) -> bool:
    """Returns whether libibverbs in the container cannot use a device that sysfs still shows."""
    if not (nic.rdma and (_no_rdma_devices(host) or _no_verbs(host))):
        return False
    view = view_of(host)
    opened = [view.rdma_devices.get(path) for path, error in view.device_files.items() if not error]
    return nic.rdma.device not in opened or nic.rdma.device not in (view.listed_devices or ())


def can_use_ipc_lock(host: Host) -> bool:
    """Returns whether IPC_LOCK would work: only root gets it, and not in a user namespace."""
    return view_of(host).as_root and not host.user_namespace


def _limited_memlock(host: Host) -> str | None:
    if host.memlock is None:
        return None
    return f"may lock only {units.size(host.memlock)} of memory (ulimit -l)"


def _has_own_shm(host: Host) -> bool:
    """Returns whether the host's agent ran in a container with a /dev/shm of its own."""
    outer = outer_of(host)
    shared = None, outer and outer.ipc_namespace, INITIAL_IPC_NAMESPACE
    return view_of(host).ipc_namespace not in shared


def _small_shm(host: Host) -> str | None:
    if not _has_own_shm(host) or host.shm_available is None or host.shm_available >= MIN_FREE_SHM:
        return None
    return f"has only {units.size(host.shm_available)} free in /dev/shm"


def unwritable_tmp(host: Host) -> str | None:
    error = host.limits and host.limits.tmp_error
    return f"cannot write to /tmp ({error})" if error else None


def _no_gpu(host: Host) -> str | None:
    view, outer = view_of(host), outer_of(host)
    # The driver's list of GPUs in /proc shows in every container.
    if not host.container_view or not (outer.has_gpu if outer else host.has_gpu):
        return None
    if GPU_FILE not in view.device_files:
        return f"has no GPU, although its host has one: there is no {GPU_FILE}"
    if view.device_files[GPU_FILE]:
        return (
            f"has {GPU_FILE}, but no permission to open it. A running container can lose its GPUs "
            "in this way when systemd reloads its configuration"
        )
    if view.has_libcuda is False:
        return "has the GPU's device files, but not its driver library (libcuda.so.1)"
    return None


def _cma_filtered(host: Host) -> str | None:
    # From scope 2, Yama denies it whatever the filter allows.
    if host.cma is False and host.seccomp and (host.ptrace_scope or 0) < 2:
        return "has a seccomp filter that denies cross-memory attach (CMA) between processes"
    return None


NETWORK = Need(_no_host_network, ("--network", "host"), {"network_mode": "host"})
GPU = Need(
    _no_gpu,
    ("--gpus", "all"),
    {
        "deploy": {
            "resources": {
                "reservations": {
                    "devices": [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]
                }
            }
        }
    },
    podman=(("--device", "nvidia.com/gpu=all"), {"devices": ["nvidia.com/gpu=all"]}),
)
RDMA_DEVICES = Need(
    _no_rdma_devices, ("--device", "/dev/infiniband"), {"devices": ["/dev/infiniband"]}
)
DEVICE_GROUP = Need(
    _not_in_device_group, ("--group-add", "keep-groups"), {"group_add": ["keep-groups"]}
)
VERBS = Need(_no_verbs, packages=("libibverbs1", "ibverbs-providers"))
# Either of these lifts the limit. The capability also works where the engine cannot raise limits.
IPC_LOCK = Need(
    lambda host: _limited_memlock(host) if can_use_ipc_lock(host) else None,
    ("--cap-add", "IPC_LOCK"),
    {"cap_add": ["IPC_LOCK"]},
)
MEMLOCK = Need(
    lambda host: None if can_use_ipc_lock(host) else _limited_memlock(host),
    ("--ulimit", "memlock=-1"),
    {"ulimits": {"memlock": -1}},
)
SHM = Need(_small_shm, ("--shm-size", "8g"), {"shm_size": "8g"})
# Docker mounts a tmpfs with noexec by default, and compilers such as Triton load code from /tmp.
_TMPFS = "/tmp:exec,mode=1777"
TMP = Need(unwritable_tmp, ("--tmpfs", _TMPFS), {"tmpfs": [_TMPFS]})
PTRACE = Need(_cma_filtered, ("--cap-add", "SYS_PTRACE"), {"cap_add": ["SYS_PTRACE"]})


def run_flags(needs: Iterable[Need], engine: str | None) -> list[str]:
    """Returns the words to add to `docker run` or `podman run`."""
    return [word for need in dict.fromkeys(needs) for word in need.for_engine(engine)[0]]


def compose_lines(needs: Iterable[Need], engine: str | None) -> list[str]:
    """Returns the YAML to add to a service in a Compose file, with one key on each line."""
    keys: dict[str, Any] = {}
    for need in dict.fromkeys(needs):
        for key, value in need.for_engine(engine)[1].items():
            keys[key] = keys[key] + value if key in keys else value
    return [line for key, value in keys.items() for line in _yaml(key, value)]


def _yaml(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield f"{key}:"
        yield from (f"  {line}" for item in value.items() for line in _yaml(*item))
    else:
        # Lists in JSON's syntax are YAML too, and survive being pasted at any indentation.
        yield f"{key}: {json.dumps(value) if isinstance(value, list) else value}"
