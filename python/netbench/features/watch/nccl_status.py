"""Turns two reports of NCCL's RAS service into what a run records of them."""

from collections.abc import Iterable, Sequence

from ...model.inventory import Host
from ...model.roll_call import NcclFault, NcclStatus
from ...model.watch import Lag, Watch
from ...protocol.messages.roll_call import RasRank, RasReport
from .job_finder import hosts_by_address

UNLISTED = RasRank(rank=None, size=None, address=None, pid=None)


class ReportReader:
    """Names the ranks and hosts of a report as the watch does."""

    def __init__(self, watch: Watch, hosts: Sequence[Host], world_size: int | None) -> None:
        self._host_of = hosts_by_address(hosts)
        self._world_size = world_size or len(watch.processes)
        # In a container, NCCL knows a process by another pid than the host does.
        self._ranks = {rank.key: rank.rank for rank in watch.processes if not rank.container}

    def compare(
        self, first: RasReport, second: RasReport, seconds: float
    ) -> tuple[NcclStatus, list[Lag]]:
        """Returns the faults and the lags that lasted. Counts differ in a healthy job too."""
        missed_first = [fault["rank"] for fault in first["faults"]]
        faults = (
            NcclFault(
                state=fault["state"],
                rank=self._job_rank(fault["rank"]),
                host=self._host(fault["rank"]),
                pid=fault["rank"]["pid"],
                error=fault["error"],
            )
            for fault in second["faults"]
            # A busy process can miss one query.
            if fault["state"] != "unresponsive" or fault["rank"] in missed_first
        )
        is_advancing = second["launched"] != first["launched"]
        lags = (
            Lag(
                self._job_rank(rank),
                self._host(rank),
                mismatch["lowest"],
                mismatch["highest"],
            )
            for mismatch in second["mismatches"]
            if mismatch in first["mismatches"] and not is_advancing
            for rank in mismatch["behind"] or [UNLISTED]
        )
        status = NcclStatus(seconds=seconds, is_advancing=is_advancing, faults=_once_each(faults))
        return status, list(dict.fromkeys(lags))

    def _host(self, rank: RasRank) -> str | None:
        return self._host_of.get(rank["address"] or "", rank["address"])

    def _job_rank(self, rank: RasRank) -> int | None:
        """Returns the rank in the whole job, which differs from that in a smaller communicator."""
        if (watched := self._ranks.get((self._host(rank) or "", rank["pid"]))) is not None:
            return watched
        return rank["rank"] if rank["size"] is None or rank["size"] >= self._world_size else None


def _once_each(faults: Iterable[NcclFault]) -> list[NcclFault]:
    """Returns one fault for each process and state, though it is in several communicators."""
    unique: dict[object, NcclFault] = {}
    for fault in sorted(faults, key=lambda fault: fault.rank is None):
        unique.setdefault((fault.state, fault.error, fault.host, fault.pid or fault.rank), fault)
    return list(unique.values())
