"""Explaining a failed job from its log, one line at a time."""

import re
from collections.abc import Iterable

from ...model.run import Finding
from ..findings import by_severity
from ..findings.entry import Diagnosis, Entry
from ..findings.from_logs import collective_timeout
from .quotes import Quotes
from .signatures import SIGNATURES, Signature
from .watchdog import Watchdog


def explain(lines: Iterable[str]) -> list[Finding]:
    companions = filter(None, (row.together_with for row in SIGNATURES))
    quotes = {row: Quotes() for row in (*SIGNATURES, *companions)}
    watchdog = Watchdog()
    hints = [hint for row in quotes for hint in row.hints]
    any_hint = re.compile("|".join(map(re.escape, [*hints, *Watchdog.HINTS])))
    for number, line in enumerate(lines, 1):
        if any_hint.search(line):
            watchdog.read(number, line)
            for row, seen in quotes.items():
                if not seen.is_full and (at := _position(row, line)) is not None:
                    seen.add(number, line, at)
    found = [row for row in SIGNATURES if quotes[row] and quotes[row.together_with or row]]
    outranked = {entry for row in found for entry in row.outranks}
    findings: dict[Entry, Finding] = {}
    for row in (row for row in found if row.entry not in outranked):
        relied_on = quotes[row.together_with or row] + quotes[row]
        findings.setdefault(row.entry, _finding(row, relied_on))
    # When one rank dies, the others time out waiting for it.
    has_cause = any(finding.severity == "error" for finding in findings.values())
    timeout = watchdog.finding()
    is_echo = has_cause and timeout and timeout.variant == collective_timeout.variant
    return by_severity([*findings.values(), *([timeout] if timeout and not is_echo else [])])


def _position(row: Signature, line: str) -> int | None:
    for hint in row.hints:
        at = line.find(hint)
        # Only the text around the hint, which keeps a huge line from slowing the search.
        if at >= 0 and re.search(row.pattern, line[max(0, at - 300) : at + 300]):
            return at
    return None


def _finding(row: Signature, quotes: Quotes) -> Finding:
    found = Diagnosis(
        severity=row.severity,
        certainty=row.certainty,
        host=quotes.host,
        evidence=row.meaning,
        fix=row.fix,
        quotes=quotes.lines,
    )
    return row.entry.finding(found)
