"""After a watch, asks the hosts which ranks are left, and asks NCCL what it knows of them."""

import time

from ...cluster.cluster import Cluster
from ...cluster.replies import gather_outcomes
from ...model.roll_call import Exit, RollCall
from ...model.watch import Watch
from ...protocol.messages.roll_call import Presence, RasReport
from ...protocol.messages.watch import LAUNCHERS, MIN_RANK_PORT, WatchRequests
from ...protocol.roles import WATCHER
from .job_finder import RunningJob
from .nccl_status import ReportReader
from .sampling import Session

# NCCL's counts must stay the same for this long. It is also the time that the other ranks get to
# follow one that has exited, as they do when a job ends.
SETTLE_SECONDS = 3.0
# While a job starts, its ranks send one another less than this.
MAX_HANDSHAKE_BYTES = 1024
TORCHRUN_NAMES = ("torchrun", "pt_elastic")


class RollCaller:
    """Adds `roll_call`, `nccl`, `lags` and the ranks' exits to a watch."""

    def __init__(self, cluster: Cluster, session: Session, job: RunningJob, watch: Watch) -> None:
        self._cluster, self._session, self._job, self._watch = cluster, session, job, watch
        self._hosts = [host.name for host in cluster.hosts if host.name not in watch.lost]

    def record(self, is_silent: bool) -> None:
        watch = self._watch
        has_exits = any(rank.usage[-1].state == "gone" for rank in watch.processes)
        has_closed = any(end.state == "peer-closed" for end in watch.connections)
        may_lack_ranks = has_exits or (is_silent and (has_closed or self._job.lacks_ranks))
        first = self._ask_nccl() if is_silent or may_lack_ranks else None
        began = time.monotonic()
        if first or may_lack_ranks:
            time.sleep(SETTLE_SECONDS)
        if first and (second := self._ask_nccl()):
            reader = ReportReader(watch, self._cluster.hosts, self._job.world_size)
            watch.nccl, watch.lags = reader.compare(first, second, time.monotonic() - began)
        if may_lack_ranks:
            self._record_roll_call()

    def _ask_nccl(self) -> RasReport | None:
        stopped = {rank.host for rank in self._watch.processes if rank.usage[-1].state == "stopped"}
        with_ras = {host for (host, _), rank in self._job.ranks.items() if rank["has_ras"]}
        # Any one host answers for the whole job.
        hosts = [host for host in self._hosts if host in with_ras]
        for host in sorted(hosts, key=lambda host: host in stopped)[:2]:
            reply = self._cluster.agents[host].call(WATCHER, WatchRequests.ask_nccl)
            (answer,) = gather_outcomes([reply], "asking NCCL")
            if isinstance(answer, dict):
                return answer
        return None

    def _record_roll_call(self) -> None:
        job, answers = self._job, self._ask_hosts()
        for rank in self._watch.processes:
            if (answer := answers.get(rank.host)) and rank.pid not in answer["alive"]:
                seen = (
                    Exit(self._session.watch_time(rank.host, at), code)
                    for pid, at, code in answer["exits"]
                    if pid == rank.pid
                )
                gone_at = (usage.at for usage in rank.usage if usage.state == "gone")
                rank.exit = next(seen, None) or Exit(next(gone_at, self._watch.seconds))
        ports = {None, *(rank["store_port"] for rank in job.ranks.values())}
        present = {rank.rank for rank in self._watch.processes if not rank.exit} | {
            number
            for answer in answers.values()
            for number, size, port in answer["ranks"]
            if size in (job.world_size, None) and port in ports
        }
        torchruns = sum(
            job.processes[host, pid]["name"] in TORCHRUN_NAMES and (host, pid) not in job.ranks
            for host, answer in answers.items()
            for pid in answer["alive"]
        )
        expected = max((answer["torchrun_hosts"] or 0 for answer in answers.values()), default=0)
        self._watch.roll_call = RollCall(
            world_size=job.world_size,
            absent=[rank for rank in range(job.world_size or 0) if rank not in present],
            is_complete=len(answers) == len(self._cluster.hosts) and self._sees_all_ranks(),
            has_group=any(answer["has_group"] for answer in answers.values()) or self._has_talked(),
            has_all_launchers=0 < expected <= torchruns,
        )

    def _ask_hosts(self) -> dict[str, Presence]:
        replies = [
            self._cluster.agents[host].call(
                WATCHER,
                WatchRequests.presence,
                [pid for name, pid in self._job.processes if name == host],
            )
            for host in self._hosts
        ]
        answers = zip(self._hosts, gather_outcomes(replies, "counting the ranks"), strict=True)
        return {host: answer for host, answer in answers if isinstance(answer, dict)}

    def _sees_all_ranks(self) -> bool:
        """Returns whether a live rank that was not found would have left some sign."""
        job = self._job
        if self._cluster.unreached or job.has_unseen_ranks or job.has_hidden_processes:
            return False
        # MPI ranks connect only when they need to, so it is their launcher that reaches every host.
        is_mpi = any(rank["library"] == "mpi" for rank in job.ranks.values())
        if is_mpi and not any(process["name"] in LAUNCHERS for process in job.processes.values()):
            return False
        return not any(
            min(end.socket["port"], end.socket["peer_port"]) >= MIN_RANK_PORT
            for end, remote in job.endpoints.items()
            if not remote and end.socket["state"] != "peer-closed"
        )

    def _has_talked(self) -> bool:
        """Returns whether the ranks have exchanged data, and still have connections for it."""
        is_connected = any(not end.is_control for end in self._watch.connections)
        totals = [end.total_bytes for end in self._job.data_ends]
        totals += [flow.sent for flow in self._watch.lanes if flow.by == "tcp"]
        return is_connected and max(totals, default=0) > MAX_HANDSHAKE_BYTES
