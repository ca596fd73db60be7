"""What `compare` returns, and prints with `--json`."""

from typing import Literal

from msgspec import Struct

from .. import units
from .short_repr import one_line_repr

Outcome = Literal["regression", "improvement", "inconclusive", "same"]
MISSING = "not in the new run"


class Change(Struct, kw_only=True):
    """The comparison of one series over a range of sizes, or of one direction of a link."""

    where: str
    #: The same as data: each host with its interfaces, the sender first.
    interfaces: dict[str, list[str]] = {}
    transport: str
    #: "link" for a link's steady rate. "MTU" or "speed" for a setting that was lowered, which has
    #: no transport.
    pattern: str
    #: What distinguishes it from the plain pattern, such as "in place".
    variant: str | None = None
    #: The smallest and largest size. Null for a link, and for a series that now fails.
    sizes: tuple[int, int] | None = None
    #: The results at the size whose change is most typical: seconds for a ping-pong, otherwise bits
    #: per second.
    old: float | None = None
    new: float | None = None
    #: The change in speed (-0.08 is 8% slower), and its confidence interval.
    change: float | None = None
    interval: tuple[float, float] | None = None
    outcome: Outcome
    #: What failed, or for an inconclusive change what it would take to decide.
    remark: str | None = None
    #: Whether the old runs have a result for it and the new runs have none.
    gone: bool = False

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.where, self.transport, self.pattern, self.variant]))

    def __repr__(self) -> str:
        sizes = "–".join(dict.fromkeys(map(units.size, self.sizes or ())))
        change = self.remark if self.change is None else f"{self.change:+.1%}"
        return one_line_repr(self, self.outcome, self.title, sizes, change)


class Difference(Struct, frozen=True):
    """A setting, version or hardware property that differs between the old and new runs."""

    host: str | None
    what: str
    old: str | None
    new: str | None


class Cause(Struct, kw_only=True):
    """One fault, which stands for all the failures, findings and regressions that it explains."""

    #: The code of a finding, or one of those that `docs/nightly.md` lists.
    code: str
    severity: Literal["error", "warning"]
    #: One host, or the two ends of a link if either may be at fault. Empty if no host stands out.
    hosts: list[str] = []
    #: Empty if it concerns a whole host or the whole run.
    interfaces: list[str] = []
    summary: str

    @property
    def title(self) -> str:
        place = f"{' ↔ '.join(self.hosts)} {', '.join(self.interfaces)}".strip()
        return f"{self.code} on {place}" if place else self.code

    def __repr__(self) -> str:
        return one_line_repr(self, self.severity, self.title)


class Comparison(Struct, kw_only=True):
    """The result of comparing old runs with new runs."""

    old: list[str]
    new: list[str]
    #: The smallest relative change in speed that counts as a regression or an improvement.
    threshold: float
    #: Whether `old` are the last good runs. If so, a result that only they have is a regression.
    last_good: bool = False
    #: The newest run's start time, kind, name, and hosts as the user gave them.
    started: str = ""
    kind: str = ""
    name: str | None = None
    cluster: str = ""
    #: The most severe outcome among the changes. Never `same` if anything is lost or incomplete.
    outcome: Outcome = "inconclusive"
    changes: list[Change] = []
    setup: list[Difference] = []
    #: The titles of the results that only the old runs have, and that only the new runs have.
    only_old: list[str] = []
    only_new: list[str] = []
    #: The hosts and link directions of the old runs that the new runs lack.
    lost: list[str] = []
    #: Why a new run is incomplete, in a sentence for each such run.
    incomplete: list[str] = []
    #: Assumed renamings, and differences in how results were defined or measured.
    notes: list[str] = []
    #: Against the last good runs: the causes of all that is wrong with the newest run.
    causes: list[Cause] = []

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.outcome == "regression"]

    @property
    def gone(self) -> list[str]:
        """Each link, series and scenario that had a result and now has none, with the reason."""
        lost = [f"{change.title}: {change.remark}" for change in self.changes if change.gone]
        return lost if self.last_good else lost + [f"{title}: {MISSING}" for title in self.only_old]

    def __repr__(self) -> str:
        counts = f"{len(self.regressions)} of {units.count(len(self.changes), 'figure')} regressed"
        return one_line_repr(
            self, self.outcome, counts, f"{len(self.gone)} gone" if self.gone else None
        )
