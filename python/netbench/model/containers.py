"""The container that an agent runs in, as its host describes it and as the agent finds it."""

from msgspec import Struct

#: What `--image` gives a container, and so its launch lines too: for NCCL's NUMA calls, and for
#: cross-memory attach and reading stacks.
JOB_CAPABILITIES = ("SYS_NICE", "SYS_PTRACE")


class OuterNic(Struct, frozen=True):
    """A NIC of the container's host that has a link."""

    name: str
    index: int
    bits_per_s: float


class OuterHost(Struct, kw_only=True):
    """What the host has, outside the container."""

    hostname: str = ""
    ipc_namespace: int | None = None
    #: The RDMA device files, such as /dev/infiniband/uverbs0.
    rdma_files: list[str] = []
    #: Whether it has the device file of NVIDIA's driver.
    has_gpu: bool = False
    nics: list[OuterNic] = []
    #: The IPv4 subnets of its bridges that have only containers on them, such as docker0.
    bridge_subnets: list[str] = []
    #: The IPv4 subnets to which it has a route through a gateway, other than the default route.
    routed_subnets: list[str] = []


class ContainerView(Struct, kw_only=True):
    """What the agent found inside a container, however it got there."""

    as_root: bool = False
    ipc_namespace: int | None = None
    #: The RDMA and GPU device files that exist, each with EPERM or EACCES if it cannot be opened.
    device_files: dict[str, str | None] = {}
    #: By device file, the RDMA devices that sysfs lists. It lists all those of the host.
    rdma_devices: dict[str, str] = {}
    #: Whether each library loads. Null if there is no device that needs it.
    has_libibverbs: bool | None = None
    has_libcuda: bool | None = None
    #: The RDMA devices that libibverbs lists, which needs their file and their provider.
    listed_devices: list[str] | None = None
    #: The interfaces of these kinds. pasta and slirp4netns give a container a TAP interface.
    veths: list[str] = []
    taps: list[str] = []
    #: For each macvlan or ipvlan interface, the ifindex of the host's interface beneath it.
    parents: dict[str, int] = {}
    #: The versions of its Python packages, without those that all the containers have in common.
    packages: dict[str, str] = {}


class Container(Struct, kw_only=True):
    #: docker or podman.
    engine: str
    name: str
    #: The image's name, as it was given when the container was created.
    image: str = ""
    #: It may differ between hosts for one image, which each has built or stores in its own way.
    image_id: str = ""
    #: Whether netbench started it for `--image`, and removed it afterwards.
    temporary: bool = False
    #: The UID:GID with which it was entered, if not as the container's own user.
    user: str | None = None
    #: Whether the engine was run with sudo.
    needs_sudo: bool = False
    #: Whether it shares the host's network namespace.
    host_network: bool = False
    outer: OuterHost | None = None
