"""What an agent reports about which of a watched job's ranks are still there."""

from __future__ import annotations

from typing import Literal, TypedDict

# dead: NCCL has not reached the process for 60 s, and has given up on it. unresponsive: it did not
# answer this query. Neither means that it has exited. error: its communicator has failed.
RasState = Literal["dead", "unresponsive", "error"]


class RasRank(TypedDict):
    """A rank in a report of NCCL's RAS service, which may leave out any of these."""

    #: Its number within one communicator, and that communicator's size.
    rank: int | None
    size: int | None
    address: str | None
    pid: int | None


class RasFault(TypedDict):
    state: RasState
    rank: RasRank
    #: NCCL's name for the error, such as "Remote process error".
    error: str | None


class RasMismatch(TypedDict):
    """A communicator whose ranks have launched different numbers of one type of collective."""

    #: The ranks with the lowest count. A text report omits them if they are half or more.
    behind: list[RasRank]
    lowest: int
    highest: int


class RasReport(TypedDict):
    faults: list[RasFault]
    mismatches: list[RasMismatch]
    #: The sum of the counts that the report shows. It rises while ranks launch collectives.
    launched: int


class Presence(TypedDict):
    """The ranks on one host at the end of a watch."""

    #: The rank, world size and MASTER_PORT of every rank that the agent can read, of any job.
    ranks: list[tuple[int, int | None, int | None]]
    #: Those of the given processes that are still running.
    alive: list[int]
    #: Whether one of them has a process group that all its ranks have joined.
    has_group: bool
    #: On how many hosts torchrun runs the job, if it does.
    torchrun_hosts: int | None
    #: For each watched rank that was seen to exit: its pid, the time by the host's monotonic clock,
    #: and its exit code, or minus its signal, or None if its parent collected that first.
    exits: list[tuple[int, float, int | None]]
