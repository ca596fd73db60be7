"""PyTorch's NCCL watchdog: a time-out that is the program's fault, or perhaps the network's."""

import re
from dataclasses import dataclass

from ...grouping import grouped
from ...model.run import Finding
from ..findings.entry import Diagnosis, error
from ..findings.from_logs import collective_timeout, rank_divergence
from .quotes import Quotes

# `[PG ID 0 PG GUID 0(default_pg) Rank 1]`, `[PG 3 Rank 4]` or `[Rank 1]`, by PyTorch's version.
_SPEAKER = re.compile(r"\[(PG [^][]{0,100}?)? ?Rank (\d{1,7})\]")
_LAUNCHER_RANK = re.compile(r"\[rank(\d{1,7})\]")
_COUNTS = re.compile(
    r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,20}),(?: last started work: -?\d+,)? "
    r"last completed (?:NCCL )?work: (-?\d{1,20})"
)
MOST_REPORTS = 100_000


@dataclass(frozen=True)
class _Report:
    rank: int
    enqueued: int
    completed: int
    quote: Quotes


class Watchdog:
    HINTS = ("ast enqueued", "collective operation timeout")

    def __init__(self) -> None:
        self._timeouts = Quotes()
        # Each process group counts its own collectives.
        self._reports: dict[tuple[str, int], _Report] = {}

    def read(self, number: int, line: str) -> None:
        if (at := line.find(self.HINTS[1])) >= 0:
            self._timeouts.add(number, line, at)
        start = 0
        # Ranks that write at once can share a line.
        for counts in _COUNTS.finditer(line):
            before, start = line[start : counts.start()], counts.end()
            speakers = _SPEAKER.findall(before) or [("", n) for n in _LAUNCHER_RANK.findall(before)]
            if speakers and len(self._reports) < MOST_REPORTS:
                group, rank = speakers[-1]
                quote = Quotes()
                quote.add(number, line, counts.start() - 40)
                report = _Report(int(rank), int(counts[1]), int(counts[2]), quote)
                # The first report counts, since a job that is restarted begins again from 0.
                self._reports.setdefault((group.rpartition("GUID")[2], int(rank)), report)

    def finding(self) -> Finding | None:
        groups = grouped((group, report) for (group, _), report in self._reports.items())
        for reports in groups.values():
            ahead = max(reports, key=lambda report: report.enqueued)
            idle = [r for r in reports if r.completed == r.enqueued < ahead.enqueued]
            if idle:
                return rank_divergence.finding(_divergence(ahead, idle))
        if groups or self._timeouts:
            reports = max(groups.values(), key=len, default=[])
            return collective_timeout.finding(_timeout(reports, self._timeouts))
        return None


def _divergence(ahead: _Report, idle: list[_Report]) -> Diagnosis:
    behind = min(idle, key=lambda report: report.rank)
    others = f" So had {len(idle) - 1} more." if len(idle) > 1 else ""
    return error(
        evidence=f"Rank {behind.rank} stopped calling collectives: it had finished all "
        f"{max(0, behind.enqueued)} of its own, while rank {ahead.rank} had asked for "
        f"{ahead.enqueued}.{others} Look at the program, not the network.",
        fix=f"Find what rank {behind.rank} does differently: fewer batches, code that only it "
        "runs (logging, evaluation, a checkpoint), or an exception. To see where it is: py-spy "
        "dump --pid ITS_PID",
        quotes=(behind.quote + ahead.quote).lines,
    )


def _timeout(reports: list[_Report], timeouts: Quotes) -> Diagnosis:
    if len(reports) > 1:
        meaning = (
            f"The {len(reports)} ranks that reported were all waiting inside a collective, and "
            "none of them had stopped calling. If that is every rank, suspect the network."
        )
    else:
        meaning = (
            "A collective timed out. This log does not give two ranks' counts, so it cannot tell "
            "a rank that stopped calling from a network that stalled. Pass the logs of all the "
            "ranks together."
        )
    quotes = sum((report.quote for report in reports[:3]), Quotes()) or timeouts
    return error(
        certainty="suspected",
        evidence=meaning,
        fix="Load the links for as long as the job had run: netbench verify --hosts A,B "
        "--duration 30m",
        quotes=quotes.lines,
    )
