"""Builds the Docker or Podman command that runs a program where a host's agent ran."""

from collections.abc import Sequence

from ..model.containers import JOB_CAPABILITIES
from ..model.inventory import Host
from . import containers


def engine_argv(
    host: Host, command: Sequence[str], *flags: str, as_root: bool = False
) -> list[str]:
    """Returns what runs `command` in the host's container, or in a new one of the same image.

    The caller adds sudo if the container needs it.
    """
    container = host.container
    assert container
    user = "0" if as_root else container.user
    flags = (*flags, "--user", user) if user else flags
    if not container.temporary:
        return [container.engine, "exec", *flags, container.name, *command]
    # A program that is PID 1 ignores most signals. Podman's init is a package that is often absent.
    init = ["--init"] if container.engine == "docker" else []
    run = container.engine, "run", "--rm", *init, *job_flags(host), *flags
    return [*run, "--entrypoint", command[0], container.image, *command[1:]]


def job_flags(host: Host, uses_rdma: bool = False) -> list[str]:
    """Returns the flags of `docker run` that give a job what it needs of the host.

    If a container was tested, they give whatever its host has, which it may have lacked.
    """
    outer = containers.outer_of(host)
    has_gpu = host.gpus or host.has_gpu or (outer and outer.has_gpu)
    needs = [*([containers.GPU] if has_gpu else []), containers.NETWORK]
    engine = host.container.engine if host.container else "docker"
    if uses_rdma or (outer and outer.rdma_files):
        needs.append(containers.RDMA_DEVICES)
        needs += [containers.DEVICE_GROUP] if engine == "podman" and host.user_namespace else []
    if host.container and containers.can_use_ipc_lock(host):
        needs.append(containers.IPC_LOCK)
    elif not host.container or containers.RDMA_DEVICES in needs:
        needs.append(containers.MEMLOCK)
    flags = [*containers.run_flags(needs, engine), "--ipc", "host"]
    if host.container and host.container.temporary:
        flags += [word for name in JOB_CAPABILITIES for word in ("--cap-add", name)]
    return flags
