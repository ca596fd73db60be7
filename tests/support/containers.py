"""Gives a lab host its own Podman, with an image that borrows this machine's /usr."""

import shlex

from . import needs

IMAGE = "lab"
# Podman has no option for some of these, so each host gets a private tmpfs on them.
STATE_DIRECTORIES = (
    "/etc/cni/net.d",
    "/etc/containers",
    "/run/containers",
    "/run/crun",
    "/run/libpod",
    "/run/netns",
    "/var/lib/cni",
    "/var/lib/containers",
)
# The kernel cannot stack overlayfs on every file system, and a lab host has no cgroups of its own.
CONFIG_FILES = {
    "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
    "storage.conf": """
        [storage]
        driver = "vfs"
        graphroot = "/var/lib/containers"
        runroot = "/run/containers"
    """,
    "containers.conf": """
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "none"
        runtime = "crun"
        [containers]
        cgroups = "disabled"
        default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
        volumes = VOLUMES
    """,
}


def install_podman(host, *shared):
    """Sets up Podman and `IMAGE`. Every container also gets the `shared` paths, read-only."""
    needs.program("podman")
    needs.program("crun")
    # The lab's NICs are directories under the host's folder, which /sys/class/net links to. A
    # volume's path cannot hold their colon, and the whole folder would expose the host's home.
    nics = host.folder / "nics"
    for directory in (*host.folder.glob("pci*"), host.folder / "drivers"):
        host.sh(
            f"mkdir -p {nics / directory.name}; mount --bind {directory} {nics / directory.name}"
        )
    paths = ["/usr", "/sys/class/net", *shared]
    volumes = repr([f"{nics}:{host.folder}:ro", *(f"{path}:{path}:ro" for path in paths)])
    for directory in STATE_DIRECTORIES:
        host.sh(f"mkdir -p {directory}; mount -t tmpfs podman {directory}")
    for name, text in CONFIG_FILES.items():
        host.sh(f"echo {shlex.quote(text.replace('VOLUMES', volumes))} > /etc/containers/{name}")
    host.sh(f"""
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        mkdir -p {host.folder}/image/{{etc,root,tmp,usr}}; cd {host.folder}/image; chmod 1777 tmp
        ln -s usr/bin usr/sbin usr/lib usr/lib64 .
        cp -r /etc/{{alternatives,group,ld.so.cache,passwd}} etc
        sed -i 's|{host.home}|/root|' etc/passwd
        tar -c . | podman import --quiet - {IMAGE}""")


def install_podman_once(guest):
    """Several test modules share the virtual machines, and only the guest sees its own files."""
    if not guest.sh(f"[ ! -d {guest.folder}/image ] || echo installed"):
        guest.sh(f"mkdir -p {guest.folder}/drivers")
        install_podman(guest)


def start(host, name="job", flags="--network host --ipc host", image=IMAGE):
    """Starts an idle container, as the recipes do that run their job with `exec`."""
    host.sh(f"podman run -d --name {name} {flags} {image} sleep infinity")
