"""Which of a watched job's ranks were left when the watch ended, and what NCCL said of them."""

from msgspec import Struct

from ..protocol.messages.roll_call import RasState


class Exit(Struct, frozen=True):
    """The end of a rank's process."""

    #: Seconds since the watch began. It may be a few seconds after the watch ended.
    at: float
    #: Its exit code, or minus the number of the signal that ended it. Null if that is unknown.
    code: int | None = None


class RollCall(Struct, kw_only=True):
    """It is taken only if a rank was not found or has exited, or a peer has closed a connection."""

    world_size: int | None = None
    #: The ranks that have no readable process on any watched host.
    absent: list[int] = []
    #: Whether they cannot be running anywhere else either: all the hosts answered, no process is
    #: hidden, and none of the job's open connections leads to an unknown process.
    is_complete: bool = False
    #: Whether the remaining ranks have been connected to all the others, and have not yet destroyed
    #: their process group. Otherwise the job may be starting or finishing.
    has_group: bool = False
    #: Whether torchrun is still running on all of the job's hosts. It exits if a rank fails.
    has_all_launchers: bool = False


class NcclFault(Struct, frozen=True, kw_only=True):
    """A process that NCCL's RAS service cannot reach, or whose communicator has an error."""

    state: RasState
    #: Its rank in the whole job, and the host's name or else its address, as far as they are known.
    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    error: str | None = None


class NcclStatus(Struct, kw_only=True):
    """What two queries of NCCL's RAS service showed. `Watch.lags` has the ranks that are behind."""

    #: The time between the queries, and whether any rank launched a collective in it.
    seconds: float = 0.0
    is_advancing: bool = False
    faults: list[NcclFault] = []
