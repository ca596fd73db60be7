"""The worker processes of one series or trial, taken together."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Any

from ..cluster.agent import RemoteError, Reply
from ..cluster.cluster import ECHOES, QUICK_SECONDS, Cluster, gather
from ..model.evidence import Fault

# A native transport gives up on a peer that moves nothing for this long.
STALL_SECONDS = 10.0
# Importing torch from a cold disk, or NCCL finding its way round many GPUs.
LIBRARY_START_SECONDS = 90.0
KEPT_OUTPUT = 64 << 10
FROZEN = "no data moved: its rank was frozen (by SIGSTOP, or a debugger)"


@dataclass(frozen=True)
class Placement:
    """One rank: its host, `_core`'s setup for it, and its driver's own settings."""

    host: str
    setup: dict[str, Any]
    settings: dict[str, Any]


class RankGroup:
    def __init__(self, cluster: Cluster, placements: Sequence[Placement]) -> None:
        self.cluster, self.placements = cluster, placements
        self.label = secrets.token_hex(4)
        self.workers = [f"{self.label}-{rank}" for rank in range(len(placements))]

    @classmethod
    @contextlib.contextmanager
    def connected(
        cls, cluster: Cluster, role: str, placements: Sequence[Placement], is_library: bool = False
    ) -> Iterator["RankGroup"]:
        """Fresh processes, connected to one another, which are all gone again afterwards.

        On Ctrl-C they are left to the agents, which are about to end and take them along.
        """
        group = cls(cluster, placements)
        try:
            gather(
                group.tell_agents("start", with_folder=is_library),
                QUICK_SECONDS,
                "starting the ranks",
            )
            group.connect(role, LIBRARY_START_SECONDS if is_library else QUICK_SECONDS)
            yield group
        except RemoteError as error:
            raise group.end_after(error) from None
        wait(group.tell_agents("end"), QUICK_SECONDS)

    def end_after(self, error: RemoteError) -> RemoteError:
        """Ends the ranks. The one that complained may only have been waiting for the culprit."""
        fault = error.fault
        if fault.kind in (*ECHOES, "timeout", "connect") and (culprit := self._culprit()):
            step = f"while {error.step}, " if error.step else ""
            fault = Fault(culprit.kind, culprit.host, step + culprit.message)
        said = self._answers("end", 2).items()
        printed = "\n".join(self.cluster.agents[host].conceal(text) for host, text in said)
        message = f"{fault.message}\n{printed[-KEPT_OUTPUT:].strip()}".strip()
        return RemoteError(fault.kind, fault.host, message, error.step)

    def _culprit(self) -> Fault | None:
        # A silent agent is lost within this time, and one on a saturated link will have answered.
        states = self._answers("examine", QUICK_SECONDS)
        for placement in self.placements:
            state = states.get(placement.host)
            if loss := self.cluster.agents[placement.host].loss:
                return loss
            if state and state["crashed"]:
                return Fault("crashed", placement.host, state["crashed"])
            if state and state["frozen"]:
                return Fault("frozen", placement.host, FROZEN)
        return None

    def _answers(self, op: str, seconds: float) -> dict[str, Any]:
        """By host, from the agents that gave one."""
        replies = self.tell_agents(op)
        wait(replies, seconds)
        return {one.host: one.result() for one in replies if one.done() and not one.exception()}

    def ask(self, rank: int, op: str, **args: Any) -> Reply:
        return self.cluster.agents[self.placements[rank].host].call(self.workers[rank], op, **args)

    def ask_all(self, op: str, **args: Any) -> list[Reply]:
        return [self.ask(rank, op, **args) for rank in range(len(self.placements))]

    def tell_agents(self, op: str, **args: Any) -> list[Reply]:
        by_host: dict[str, list[str]] = {}
        for placement, worker in zip(self.placements, self.workers, strict=True):
            by_host.setdefault(placement.host, []).append(worker)
        return [
            self.cluster.agents[host].call(None, op, names=by_host[host], **args)
            for host in by_host
        ]

    def connect(self, role: str, seconds: float) -> None:
        token = secrets.token_hex(16)
        becoming = self.ask_all("become", role=role)
        preparing = [
            self.ask(
                rank,
                "prepare",
                setup={
                    "rank": rank,
                    "ranks": len(self.placements),
                    "stall_seconds": STALL_SECONDS,
                    **placement.setup,
                },
                settings={"token": token, **placement.settings},
            )
            for rank, placement in enumerate(self.placements)
        ]
        endpoints = gather(becoming + preparing, seconds, "preparing")[len(becoming) :]
        gather(self.ask_all("connect", endpoints=endpoints), seconds, "connecting")
        gather(self.ask_all("begin"), seconds, "connecting")
