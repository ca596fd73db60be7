"""Scans log files for the signatures.

Matching line by line would be too slow in Python, so each pattern searches a whole block of text. A
signature that has matched often enough is no longer searched for.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

from .ending import find_failure, last_messages
from .events import Event, Fatality, File, Log
from .hits import Hit
from .search import Pattern, Prefilter, Search
from .signatures import SIGNATURES, context, secondary
from .signatures.signature import Role, Signature
from .stack_reader import StackReader

#: The characters kept on each side of a block, so that multi-line messages can match.
OVERLAP = 8 << 10
#: This many characters at the end of a file are searched for every signature, even exhausted ones.
TAIL = 32 << 10
#: The limits for each signature: on events kept, on those kept from a tail, and on matches tried.
MAX_EVENTS, MAX_TAIL_EVENTS = 200, 1000
MAX_MATCHES = 10_000
#: The limit for mere words, which are slow to classify. Clear errors have other signatures too.
MAX_DOUBTFUL_MATCHES = 1000
# Every rank prints these, and any one rank may be the one that differs.
_MAX_PER_RANK_EVENTS = {
    context.TIMED_OUT_WORK: 4096,
    context.WORK_COUNTS: 4096,
    context.NCCL_INTERFACES: 2048,
    context.RANK_PLACEMENT: 2048,
}
# These match lower-case text. The data types are those in a row of nccl-tests' results.
_PROGRESS = re.compile(
    r"\b(?:(?:global_)?step|epoch|iter(?:ation)?|round|loss)\b['\"]?[ :=#\[]{1,12}\d|\dit/s"
    r"|init complete|avg bus bandwidth|startup complete|post \S+ http/[\d.]+\W+200 ok"
    r"|generation throughput: [1-9]| (?:float|half|double|bfloat16) +(?:sum|none|-?\d+) +-?\d"
    r"|completed store-based|tokens[ -]per[ -]sec|decode batch|model loaded|runtime started"
    r"|(?<!not )\b(?:ready|connected|unstuck|(?P<end>done|finished|saved|succeeded|successfully"
    r"|training completed?|train_runtime|total wall time|destroy complete))\b(?![.(]\w)"
)


class _Block(NamedTuple):
    """The part of `text` from `start` to `end`. The rest overlaps the neighbouring blocks."""

    text: str
    start: int
    end: int
    first_line: int


class Scanner:
    """Collects the events of a job's files in `log`."""

    def __init__(self) -> None:
        self.log = Log()
        self._quota = _Quota(MAX_EVENTS)
        self._skipped_templates: set[int] = set()
        self._stacks = StackReader()

    def read(self, name: str, chunks: Iterable[str]) -> None:
        """Scans one file, which is given as consecutive pieces of text."""
        file = File(name)
        events: list[Event] = []
        self.log.files.append(file)
        # Progress is only needed to decide whether the job survived an error.
        needs_progress = False
        for block in _blocks(self._stacks.read(file, chunks)):
            needs_progress |= bool(file.processes)
            for event in self._events(file, block, self._quota):
                events.append(event)
                needs_progress |= event.fatality is not Fatality.FATAL
            if needs_progress:
                is_last = block.end == len(block.text)
                _record_progress(file, block if is_last else _tail(block, OVERLAP))
            if content := block.text[block.start : block.end].rstrip():
                file.line_count = block.first_line + content.count("\n")
        # The end of a log matters most, however many errors the job survived before it.
        if self._quota.exhausted and len(self.log.events) < MAX_MATCHES:
            seen = {(event.line, event.signature) for event in events}
            in_tail = self._events(file, _tail(block, TAIL), _Quota(MAX_TAIL_EVENTS))
            events += [event for event in in_tail if (event.line, event.signature) not in seen]
        if unmatched := list(_read_ending(file, _tail(block, TAIL), events)):
            events += unmatched
            if not needs_progress:
                _record_progress(file, block)
        self.log.events += sorted(events, key=lambda event: event.line)
        self.log.has_unread_stacks = self._stacks.is_cut_short
        self.log.has_dropped_events = any(
            signature.role < Role.POSSIBLE_ERROR
            or (signature.is_trigger and self._quota.is_full(signature))
            for signature in self._quota.exhausted
        )

    def _events(self, file: File, block: _Block, quota: "_Quota") -> Iterator[Event]:
        line, offset = block.first_line, block.start
        for hit in sorted(self._hits(block, quota), key=lambda hit: hit.start):
            line += block.text.count("\n", offset, hit.start)
            offset = max(offset, hit.start)
            yield hit.event(file, line)

    def _hits(self, block: _Block, quota: "_Quota") -> Iterator[Hit]:
        """Yields the block's hits. An error line is claimed by the first signature that matches."""
        search = Search(_prefilter(), block.text, block.start, block.end)
        claimed_lines: set[int] = set()
        skipped: list[Pattern] = []
        for signature, patterns in _patterns().items():
            is_error = signature.role < Role.WARNING
            claims_line = is_error and not signature.requires
            for match in search.matches(patterns) if signature not in quota.exhausted else ():
                hit = Hit(signature, match)
                is_taken = is_error and (
                    hit.start in claimed_lines or self._is_skipped(hit, skipped)
                )
                if not is_taken and hit.is_in_position() and not hit.signature.is_trigger:
                    if claims_line:
                        claimed_lines.add(hit.start)
                    if quota.has_room(hit):
                        quota.count_event(hit)
                        yield hit
                if not quota.count_match(signature):
                    break
            if claims_line and quota.is_full(signature):
                skipped += filter(search.may_match, patterns)

    def _is_skipped(self, hit: Hit, skipped: list[Pattern]) -> bool:
        """Returns whether an earlier, exhausted signature would have claimed the hit's line."""
        if skipped and (template := hit.template_hash) not in self._skipped_templates:
            if not any(hit.line_matches(pattern.regex) for pattern in skipped):
                return False
            self._skipped_templates.add(template)
        return bool(skipped)


class _Quota:
    """Limits the time and memory that any one signature can use."""

    def __init__(self, max_events: int) -> None:
        self._max_events = max_events
        self.exhausted: set[Signature] = set()
        self._matches: Counter[Signature] = Counter()
        # Retries are counted separately, or they would crowd out the failure that follows them.
        self._events: Counter[tuple[Signature, bool]] = Counter()

    def has_room(self, hit: Hit) -> bool:
        return self._events[hit.matched, hit.is_warning_or_retry] < self._limit(hit.matched)

    def count_event(self, hit: Hit) -> None:
        self._events[hit.matched, hit.is_warning_or_retry] += 1

    def is_full(self, signature: Signature) -> bool:
        """Returns whether the signature is exhausted by lines that it would claim."""
        if signature.is_trigger:
            return self._events[signature, False] >= self._limit(signature)
        return signature in self.exhausted

    def count_match(self, signature: Signature) -> bool:
        """Counts a match, and returns whether to keep searching for the signature."""
        self._matches[signature] += 1
        is_full = self._events[signature, False] >= self._limit(signature)
        is_doubtful = signature.role is Role.POSSIBLE_ERROR
        max_matches = MAX_DOUBTFUL_MATCHES if is_doubtful else MAX_MATCHES
        if is_full or self._matches[signature] >= max_matches:
            self.exhausted.add(signature)
        return signature not in self.exhausted

    def _limit(self, signature: Signature) -> int:
        return _MAX_PER_RANK_EVENTS.get(signature, self._max_events)


@cache
def _patterns() -> dict[Signature, list[Pattern]]:
    return {signature: list(map(Pattern, signature.patterns)) for signature in SIGNATURES}


@cache
def _prefilter() -> Prefilter:
    return Prefilter(chain.from_iterable(_patterns().values()))


def _blocks(chunks: Iterable[str]) -> Iterator[_Block]:
    """Regroups the text into one or more blocks. The last contains the file's whole tail."""
    text, start, line = "", 0, 1
    for chunk in filter(None, chunks):
        limit = len(text) - TAIL
        if limit > start + TAIL:
            end = text.rfind("\n", start, limit) + 1 or limit
            yield _Block(text[: end + OVERLAP], start, end, line)
            line += text.count("\n", start, end)
            start = min(end, OVERLAP)
            text = text[end - start :]
        text += chunk
    yield _Block(text, start, len(text), line)


def _tail(block: _Block, length: int) -> _Block:
    """Returns about the last `length` characters of the block, from a line's start if possible."""
    text, start, end, line = block
    cut = max(start, text.rfind("\n", start, max(0, end - length)) + 1, end - 2 * length)
    return _Block(text, cut, end, line + text.count("\n", start, cut))


def _read_ending(file: File, tail: _Block, events: list[Event]) -> Iterator[Event]:
    """Records where the file's last messages begin, and yields the failures that were missed."""
    claimed = {event.line for event in events if event.signature.role is not Role.CONTEXT}
    line = tail.first_line + tail.text.count("\n", tail.start)
    for start, end in last_messages(tail.text, tail.start):
        if line not in claimed and (match := find_failure(tail.text, start, end)):
            hit = Hit(secondary.LAST_WORDS, match)
            if hit.is_in_position():
                yield hit.event(file, line)
        file.ending_line, line = line, line - 1


def _record_progress(file: File, block: _Block) -> None:
    text, line, offset = block.text[block.start : block.end].lower(), block.first_line, 0
    for match in _PROGRESS.finditer(text):
        line += text.count("\n", offset, match.start())
        offset = match.start()
        file.progress_lines.append(line)
        if match["end"]:
            file.last_done_line = line
        # Weights & Biases prints its summary of steps and losses after a failed run too.
        elif "wandb: " not in text[max(0, offset - 60) : offset].rpartition("\n")[2]:
            file.work_lines.add(line)
