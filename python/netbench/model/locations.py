"""The places on a host where a job's libraries may be, other than the agent's own Python."""

from msgspec import Struct

from ..protocol.messages.libraries import LocationKind


class Location(Struct, kw_only=True):
    """A container, image or Python environment that may hold libraries which the agent lacks."""

    kind: LocationKind
    #: For an environment, the path of its Python. Empty for a container that only /proc shows.
    name: str
    #: That path starting with `~/`, if it is in the home directory.
    from_home: str | None = None
    #: docker or podman.
    engine: str = ""
    #: Whether only root can list and enter the container.
    needs_sudo: bool = False
    #: The container's Python that has the libraries, if it is not the first on the PATH.
    python: str | None = None
    #: Those of torch, nccl and mpi whose files it has. Null if they could not be listed.
    libraries: list[str] | None = None
    #: What suggests that a job runs there, by kind: process, library, variable (only its name),
    #: image, name or device. Empty if nothing does.
    signs: dict[str, str] = {}
