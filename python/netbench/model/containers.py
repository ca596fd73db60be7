"""The container that an agent runs in, as its host describes it."""

from msgspec import Struct


class Container(Struct, kw_only=True):
    #: docker or podman.
    engine: str
    name: str
    #: The image's name, as it was given when the container was created.
    image: str = ""
    #: Whether netbench started it for `--image`, and removed it afterwards.
    temporary: bool = False
    #: The UID:GID with which it was entered, if not as the container's own user.
    user: str | None = None
    #: Whether the engine was run with sudo.
    needs_sudo: bool = False
    #: Whether it shares the host's network namespace.
    host_network: bool = False
    #: Whether the host itself has RDMA device files, and an NVIDIA GPU.
    host_has_rdma: bool = False
    host_has_gpu: bool = False

    def exec_argv(self, *flags: str, as_root: bool = False) -> list[str]:
        """Returns the engine's command, without sudo, that runs the words after it in here."""
        user = "0" if as_root else self.user
        return [self.engine, "exec", *flags, *(["--user", user] if user else []), self.name]
