"""What stacks or dumps say about a job, before it is weighed against the errors in its log."""

from collections.abc import Sequence
from dataclasses import dataclass

from ....checks.findings.entry import Entry
from ....checks.stacks.comparison import RankPosition
from ....model.run import Certainty, Command, Severity
from .. import kinds

#: The evidence describes this many groups of ranks.
MAX_DESCRIBED = 3

DUMP_AGAIN = "Dump every rank twice, some seconds apart, to confirm that it is stuck."
USE_RECORDER = "PyTorch's Flight Recorder shows for certain which collectives each rank called."


@dataclass(frozen=True, kw_only=True)
class Explanation:
    entry: Entry
    evidence: str
    fix: str
    certainty: Certainty = "suspected"
    commands: tuple[Command, ...] = ()
    #: Where the ranks are: their numbers, their operation and their line.
    table: Sequence[Sequence[str]] = ()
    quotes: tuple[str, ...] = ()
    ranks: Sequence[RankPosition] = ()
    #: The rank at fault and its host, if they are known.
    rank: int | None = None
    host: str | None = None
    rules_out_network: bool = False

    @property
    def severity(self) -> Severity:
        if self.entry is kinds.collectives_match:
            return "note"
        return "warning" if self.entry is kinds.dumps_inconclusive else "error"

    @property
    def blames_program(self) -> bool:
        return self.entry in (kinds.collective_mismatch, kinds.rank_divergence)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
