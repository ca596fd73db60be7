"""A hang, as each of the sources of evidence reports it."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import units
from ...checks.findings.entry import Diagnosis
from ...checks.findings.fixes import in_job, sudo
from ...model.run import Command
from ...model.watch import Process
from .rank_states import MIN_HANG_STEPS
from .timeline import Timeline


class Hang(NamedTuple):
    #: The sentence that follows "HANG:".
    headline: str
    diagnosis: Diagnosis
    #: The ranks that the others wait for and their hosts, as far as they are known.
    ranks: Sequence[Process] = ()
    hosts: Sequence[str] = ()
    #: How long the other ranks have waited.
    waited_seconds: float = 0.0
    #: How long before that wait began these ranks last sent anything.
    lead_seconds: float = 0.0
    #: The finding's code, and the word that opens the report.
    code: str = "rank-divergence"
    word: str = "HANG"

    @property
    def may_be_straggler(self) -> bool:
        """Whether a slow rank in a long step would look the same."""
        return self.waited_seconds < MIN_HANG_STEPS * self.lead_seconds


def no_traffic(timeline: Timeline) -> str:
    """Returns the sentence that opens the evidence for a hang."""
    idle = units.duration(timeline.idle_seconds)
    return f"No traffic for {idle}, although the connections are healthy."


def dump_stack(rank: Process) -> Command:
    """Returns the command that prints the rank's stack."""
    # vLLM, SGLang and Ray give their Python processes titles such as VLLM::Worker_TP0.
    is_python = (
        rank.name.startswith(("python", "pt_"))
        or "::" in rank.name
        or rank.library in ("gloo", "torch", "mlx")
    )
    argv = ("py-spy", "dump", "--pid") if is_python else ("gdb", "-batch", "-ex", "bt", "-p")
    return in_job(sudo(rank.host, *argv, rank.pid))
