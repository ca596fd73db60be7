"""The MPI installations and job launchers found on a host."""

from msgspec import Struct

OPEN_MPI = "Open MPI"


class Program(Struct, frozen=True):
    """A program's path in a non-interactive ssh command, and in a login shell."""

    plain: str | None
    at_prompt: str | None


class Mpi(Struct, frozen=True):
    """An MPI installation: the one that mpi4py uses, or that an `mpirun` belongs to."""

    #: With its version, such as "Open MPI 4.1.4".
    name: str
    launcher: str | None
    #: The MPI that the `mpirun` on the PATH belongs to.
    on_path: str | None = None
    #: Checked only on a host with a GPU.
    cuda_aware: bool | None = None
    #: Open MPI's MCA parameter files, and the value and file of each network parameter that they
    #: set.
    files: tuple[str, ...] = ()
    parameters: dict[str, tuple[str, str]] = {}
    #: The transport layers that it was built with: any of tcp, ucx, ofi and ch3.
    layers: tuple[str, ...] = ()

    @property
    def is_open_mpi(self) -> bool:
        return self.name.startswith(OPEN_MPI)

    @property
    def is_intel_mpi(self) -> bool:
        return self.name.startswith("Intel MPI")

    @property
    def has_prrte(self) -> bool:
        """Whether this is Open MPI 5 or later, whose launcher (PRRTE) has its own parameters."""
        return self.is_open_mpi and int(self.name.split()[2].partition(".")[0]) >= 5


class Launchers(Struct, kw_only=True):
    """The job launchers that are installed on a host."""

    #: For each launcher, the name or path that starts it in any of the user's shells.
    commands: dict[str, str] = {}
    #: The MPI that mpi4py uses, or else the one on the PATH.
    mpi: Mpi | None = None
    #: The values that srun accepts for `--mpi`.
    srun_plugins: list[str] = []
    #: The host's Slurm node name, if Slurm started netbench.
    slurm_node: str | None = None
    as_root: bool = False
    #: Whether the agent was in a container that neither `--container` nor ssh leads to.
    ssh_leaves_container: bool = False
