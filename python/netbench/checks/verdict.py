"""The one verdict on a run, which every output and the exit status read.

This module has the logic that all commands share. Each feature adds its own as `Criteria`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from .. import units
from ..grouping import grouped
from ..model.index import IndexedRun
from ..model.run import Finding, Run
from . import gaps, labels, pair_accounting
from .findings.interfaces import link_down, link_missing
from .findings.launch import START_CODES
from .gaps import Gap

# Exit statuses.
GOOD, FAILED, NOT_MEASURED, INTERRUPTED = 0, 1, 3, 130

#: A `measured` run did all that was asked and found no failure, but cannot be called a pass.
Outcome = Literal["pass", "fail", "incomplete", "measured"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    #: What every report opens with: the outcome in capitals, or a more exact name for it.
    word: str
    headline: str
    exit_status: int
    #: Sentences that qualify the headline.
    details: tuple[str, ...] = ()
    #: Whether an outcome that is `ok` comes with something that will slow a job.
    has_warnings: bool = False
    #: Rows without headings that belong directly under the headline, such as where each rank is.
    table: Sequence[Sequence[str]] = ()

    @property
    def ok(self) -> bool:
        """Whether all that was asked for was done, and nothing failed."""
        return self.outcome in ("pass", "measured")

    @property
    def table_lines(self) -> list[str]:
        """The table's rows as text, with their columns aligned."""
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in self.table]

    def __str__(self) -> str:
        return f"{self.word}: {self.headline}"


@dataclass(frozen=True, kw_only=True)
class Criteria:
    """What a command needs for a pass, and how it words one."""

    #: Returns the verdict on a run that has no failure and no gap.
    conclude: Callable[[IndexedRun], Verdict]
    #: Returns the gaps in the results that the run has.
    result_gaps: Callable[[IndexedRun], Iterable[Gap]] = lambda _run: ()
    #: Returns what was never attempted. It is asked only if there is no other gap, since a run
    #: that was cut short lacks the rest as a consequence.
    coverage_gaps: Callable[[IndexedRun], Iterable[Gap]] = lambda _run: ()
    #: Returns a word and a headline for these errors, or None for "FAIL" and a count.
    name_failure: Callable[[IndexedRun, Sequence[Finding]], tuple[str, str] | None] = (
        lambda _run, _errors: None
    )
    #: Returns the table that goes under the headline of a failure.
    failure_table: Callable[[IndexedRun], Sequence[Sequence[str]]] = lambda _run: ()
    #: Whether the command measures links. If so, an unreachable host is a gap, since it says
    #: nothing about that host's links. Otherwise it is a fault in the job's setup.
    measures_links: bool = True
    #: Whether a fast, cabled NIC that was not tested makes the exit status nonzero.
    requires_every_nic: bool = False
    #: Whether a failure makes the exit status `FAILED`.
    failure_fails_command: bool = True


def judge(run: IndexedRun, criteria: Criteria) -> Verdict:
    untested = gaps.untested_interfaces(run)
    missing = [*gaps.unfinished(run, criteria.measures_links), *criteria.result_gaps(run)]
    if not missing and (lost := run.derived(pair_accounting.lost_pairs)):
        missing.append(Gap(lost))
    missing = missing or list(criteria.coverage_gaps(run))
    if untested and "iface" not in run.options:
        missing.append(Gap(untested, criteria.requires_every_nic))
    texts = list(dict.fromkeys(gap.text for gap in missing))
    failure = describe_failure(run, criteria)
    status = NOT_MEASURED if any(gap.fails_command for gap in missing) else GOOD
    if run.status == "interrupted":
        details = [*texts[1:], failure] if failure else texts[1:]
        verdict = Verdict("incomplete", "INCOMPLETE", texts[0], INTERRUPTED, tuple(details))
    elif failure:
        status = FAILED if criteria.failure_fails_command else status
        if status == GOOD:
            texts.append("The command got its figures, so it exits with 0. verify exits with 1.")
        word, headline = criteria.name_failure(run, _errors(run, criteria)) or ("FAIL", failure)
        table = criteria.failure_table(run)
        verdict = Verdict("fail", word, headline, status, tuple(texts), table=table)
    elif missing:
        headline, *rest = texts[0].split("\n", 1)
        verdict = Verdict("incomplete", "INCOMPLETE", headline, status, (*rest, *texts[1:]))
    else:
        verdict = criteria.conclude(run)
    if untested and "iface" in run.options:
        return replace(verdict, details=(*verdict.details, f"{untested} --iface left it out."))
    return verdict


def describe_failure(run: Run, criteria: Criteria) -> str | None:
    """Returns a headline that says what failed, or None if nothing did."""
    # Passes are not counted, since their number could be misread beside that of the failures.
    counts = [
        f"{verdicts.count('fail'):,} of {units.count(len(verdicts), noun)} failed"
        for noun, verdicts in (
            ("link direction", [str(link.verdict) for link in run.links]),
            ("scenario", [str(scenario.verdict) for scenario in run.scenarios]),
        )
        if "fail" in verdicts
    ]
    if errors := _errors(run, criteria):
        return f"{'; '.join(counts) or units.count(len(errors), 'error')} ({name_causes(errors)})."
    return f"{'; '.join(counts)}." if counts else None


def _errors(run: Run, criteria: Criteria) -> list[Finding]:
    """Returns the findings that make the run a failure."""
    errors = (finding for finding in run.findings if finding.severity == "error")
    gap_codes = START_CODES if criteria.measures_links else ()
    return [finding for finding in errors if finding.code not in gap_codes]


def name_causes(findings: Sequence[Finding]) -> str:
    """Returns the first finding's code and hosts, such as "link-down on b, and 1 other kind"."""
    (code, same_code), *others = grouped((finding.code, finding) for finding in findings).items()
    hosts = list(dict.fromkeys(finding.host for finding in same_code if finding.host))
    doubt = "suspected " if all(finding.certainty == "suspected" for finding in same_code) else ""
    where = f" on {labels.host_list(hosts)}" if hosts else ""
    more = f", and {units.count(len(others), 'other kind')}" if others else ""
    return f"{doubt}{code}{where}{more}"


def passed(run: Run, meaning: str = "") -> Verdict:
    """Returns a pass. `meaning` says what it shows, and is left out if there are warnings."""
    warnings = [finding for finding in run.findings if finding.severity == "warning"]
    slowed = [scenario.name for scenario in run.scenarios if scenario.verdict == "warn"]
    summary = f"{len(run.links):,} of {units.count(len(run.links), 'link direction')} passed"
    if warnings or slowed:
        cause = name_causes(warnings) if warnings else ", ".join(dict.fromkeys(slowed))
        count = f"{units.count(len(warnings or slowed), 'warning')} ({cause})."
        caveat = "The tested links reach their rate, but jobs may not: see the warnings."
        headline, details = (f"{summary}; {count}", (caveat,)) if run.links else (count, ())
        return Verdict("pass", "PASS WITH WARNINGS", headline, GOOD, details, has_warnings=True)
    if run.scenarios:
        summary += f", and {units.count(len(run.scenarios), 'scenario')}"
    headline = with_unchecked(run, f"{summary}." if run.links else "No check found a fault.")
    return Verdict("pass", "PASS", headline, GOOD, (meaning,) if meaning else ())


def links_passed(run: Run, meaning: str = "") -> Verdict:
    """Returns a pass for the tested links, with a caveat if another link may be missing."""
    if any(finding.code in (link_down.code, link_missing.code) for finding in run.findings):
        meaning = "The tested links reach their rate, but one may be missing: see the notes."
    return passed(run, meaning)


def measured(run: Run) -> Verdict:
    """Returns the verdict on a run that was made for its figures: a pass only if all links pass."""
    if {link.verdict for link in run.links} == {"pass"}:
        return links_passed(run)
    series_count = sum(bool(series.points) for series in run.series)
    unjudged = gaps.unjudged_links(run.links) or "no link was given a pass or fail."
    headline = f"{units.count(series_count, 'test')}; {unjudged}" if series_count else unjudged
    return Verdict("measured", "MEASURED", headline, GOOD)


def with_unchecked(run: Run, headline: str) -> str:
    """Returns the headline, followed by how many checks could not be made, if any."""
    if not run.not_checked:
        return headline
    return f"{headline} {units.count(len(run.not_checked), 'check')} could not be made."
