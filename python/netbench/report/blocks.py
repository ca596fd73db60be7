"""The blocks that a report is made of. `views` builds them, and each format renders them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ..checks import labels
from ..checks.verdict import Verdict
from ..model.comparison import Change
from ..model.run import Finding

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Tone = Literal["plain", "quiet", "pass", "warn", "fail", "unknown"]
MARKS = {"pass": "✓", "warn": "!", "fail": "✗", "unknown": "?"}


@dataclass(frozen=True)
class Text:
    """A paragraph. A line in it that is indented by four spaces is a command."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Status:
    """One line about a checked item, shown after the symbol for its verdict."""

    verdict: Literal["pass", "warn", "fail", "unknown"]
    text: str

    def __str__(self) -> str:
        return f"{MARKS[self.verdict]} {self.text}"


@dataclass(frozen=True)
class Lines:
    """A list. Beyond `limit` lines, the terminal prints a count and the HTML report folds them."""

    lines: Sequence[Text | Status]
    limit: int


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The number of rows to show, like `Lines.limit`.
    limit: int | None = None
    align_right: bool = False
    #: For each row, the rates by message size. The terminal draws them as sparklines.
    curves: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Verdicts:
    """The verdict on each link direction: `statuses` on the terminal, `table` in documents."""

    statuses: Sequence[Status]
    table: Table


@dataclass(frozen=True)
class Script:
    """Lines to paste into a shell, which are never wrapped or left out. `# ` starts a comment."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Commands:
    """Commands to run on each of `hosts`, or on the local machine if `hosts` is empty."""

    hosts: Sequence[str]
    lines: Sequence[str]
    #: The heading of lines that are to be added somewhere, and not run.
    title: str = ""

    @property
    def heading(self) -> str:
        if self.title:
            return self.title
        return f"On {labels.all_host_names(self.hosts)}, run:" if self.hosts else "Run:"


@dataclass(frozen=True)
class FindingCard:
    """A finding, or several of one kind, with all the advice and commands that fix them."""

    DIFFERENCES_HEADING = (
        "All differences, likeliest cause first, and how to remove each on its host:"
    )

    finding: Finding
    #: Further findings of the same kind, which are folded away, and their hosts.
    others: Sequence[Finding]
    other_hosts: Sequence[str]
    advice: Sequence[str]
    commands: Sequence[Commands]
    #: Every way in which the hosts differ, with the commands that would remove the difference.
    differences: Sequence[tuple[str, Sequence[str]]] = ()

    @property
    def label(self) -> str:
        doubt = " (suspected)" if self.finding.certainty == "suspected" else ""
        return f"{self.finding.severity} {self.finding.code}{doubt}"


@dataclass(frozen=True)
class StackLine:
    text: str
    #: Whether the frame is in the user's own code, and not in a library.
    is_own: bool


@dataclass(frozen=True)
class Trace:
    """A whole stack, outermost frame first."""

    title: str
    lines: Sequence[StackLine]


@dataclass(frozen=True)
class StackPlace:
    """A place in the program: what is done there, its line, and the stacks that lead to it."""

    what: str
    where: str
    traces: Sequence[Trace]
    #: The share of the samples that were here, for a job that is running.
    share: float | None = None

    @property
    def summary(self) -> str:
        share = "" if self.share is None else f"{self.share:.0%}  "
        return f"{share}{self.what}  {self.where}"


@dataclass(frozen=True)
class StackGroup:
    ranks: str
    #: Whether these are the ranks that the others wait for.
    is_odd: bool
    places: Sequence[StackPlace]

    @property
    def heading(self) -> str:
        return f"{self.ranks} (odd one out)" if self.is_odd else self.ranks


@dataclass(frozen=True)
class StackGroups:
    """Ranks grouped by their Python stacks. Documents fold the whole stacks away."""

    groups: Sequence[StackGroup]


@dataclass(frozen=True)
class Changes:
    """The rows of a comparison, with the clearest changes first."""

    changes: Sequence[Change]


@dataclass(frozen=True)
class Details:
    """Blocks that documents always include, and the terminal prints only with `-v`."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    facts: str = ""
    #: Whether the terminal shows the title too.
    needs_title: bool = True
    #: The data that the HTML report draws the section's charts from.
    subject: object = None
    #: Draws a feature's own charts. Only the HTML page calls it, so it can import plotly then.
    charts: "Callable[[], list[Figure]] | None" = None
    #: The HTML id of those charts.
    anchor: str = ""


Block = (
    Verdict
    | Section
    | Text
    | Status
    | Lines
    | Table
    | Verdicts
    | Script
    | FindingCard
    | StackGroups
    | Changes
    | Details
)


def tone_of(verdict: Verdict) -> Literal["pass", "warn", "fail", "unknown"]:
    """Returns the colour class of a verdict. Only a pass without warnings is green."""
    if verdict.outcome in ("pass", "fail") and not verdict.has_warnings:
        return verdict.outcome
    return "unknown" if verdict.outcome == "measured" and not verdict.has_warnings else "warn"
