"""A hang, as each of the sources of evidence reports it."""

from collections.abc import Sequence
from typing import NamedTuple

from ... import units
from ...checks.findings.entry import Diagnosis, warning
from ...checks.findings.fixes import in_job, rerun, sudo
from ...model.index import IndexedRun
from ...model.run import Command
from ...model.watch import Process
from .rank_states import MIN_HANG_STEPS
from .timeline import Timeline
from .wording import hosts_of, rank_names, sole_host

ADVICE_WITHOUT_STACKS = (
    "Unless it is saving a checkpoint or similar, look for uneven batches, or code that only some "
    "ranks run. A stack trace shows where the rank is."
)


class Hang(NamedTuple):
    #: The sentence that follows "HANG:".
    headline: str
    diagnosis: Diagnosis
    #: How long the other ranks have waited.
    waited_seconds: float
    #: The finding's code.
    code: str = "rank-divergence"
    #: Whether ordinary work, such as an evaluation on one rank, is as likely as a hang.
    may_be_work: bool = False

    @property
    def is_pause(self) -> bool:
        """Whether the awaited ranks may yet join the others."""
        return self.code == "straggler"

    @property
    def word(self) -> str:
        """The word that opens the report."""
        return "WAITING" if self.is_pause else "NO VERDICT" if self.may_be_work else "HANG"


def pause(
    run: IndexedRun,
    ranks: Sequence[Process],
    waited: float,
    evidence: str,
    quotes: tuple[str, ...] = (),
) -> Hang:
    """Returns the warning that the other ranks wait for these, which may yet join them."""
    diagnosis = warning(
        certainty="suspected",
        host=sole_host(run, hosts_of(ranks)),
        evidence=evidence,
        fix="Watch for longer, to see whether it finishes. If the wait can outlast the "
        "collective's timeout, raise that timeout or share the work among the ranks.",
        commands=[watch_longer(run)],
        quotes=quotes,
    )
    headline = f"the other ranks are waiting for {rank_names(ranks)}, which may still finish."
    return Hang(headline, diagnosis, waited, "straggler")


def watch_longer(run: IndexedRun) -> Command:
    minutes = round(MIN_HANG_STEPS * run.derived(Timeline).seconds / 60)
    return rerun(run, duration=f"{min(60, max(2, minutes))}m")


def no_traffic(timeline: Timeline) -> str:
    """Returns the sentence that opens the evidence for a hang."""
    idle = units.duration(timeline.idle_seconds)
    return f"No traffic for {idle}, although the connections are healthy."


def idle_headline(timeline: Timeline, cause: str) -> str:
    return f"no traffic for {units.duration(timeline.idle_seconds)}; {cause}."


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
