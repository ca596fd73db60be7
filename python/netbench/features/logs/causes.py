"""Tells the root cause of a job's failure from the secondary errors that it triggers."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from ...grouping import grouped
from . import kinds
from .events import Event, Fatality, Log
from .signatures import context, failures, secondary
from .signatures.signature import Role

#: After one rank fails, the others can still print this many lines of progress.
MAX_PROGRESS_AFTER_FAILURE = 3
#: A job that prints more lines than this after its only, generic error has survived it.
MAX_SHUTDOWN_LINES = 100
#: A secondary error can be printed before its cause, but not by more seconds than this.
MAX_CAUSE_DELAY = 120
#: A doubtful line further than this from a clear error is more likely to be noise.
MAX_LINES_FROM_ERROR = 10
#: The longest that an exception's message and its traceback are expected to be.
MAX_MESSAGE_LINES, MAX_TRACEBACK_LINES = 8, 200


class Timeline:
    """Splits a log's errors into `failures`, in time order, and those the job `survived`."""

    def __init__(self, log: Log) -> None:
        # None is included so that a signature with no `requires` passes the test below.
        present = {event.signature for event in log.events} | {None}
        first_lines = {(event.file, event.signature): event.line for event in reversed(log.events)}
        events = [
            event
            for event in log.events
            if (signature := event.signature).role < Role.HARMLESS and signature.requires in present
            if not signature.unless_after
            or event.line <= first_lines.get((event.file, signature.unless_after), event.line)
        ]
        self._separators = log.matching(context.CHAINED_EXCEPTION)
        wrappers = set(_wrapping_exceptions(events, self._separators))
        events = [event for event in events if event not in wrappers]
        self._progress_after = _progress_after(events)
        self._has_fatal_event = any(map(_is_fatal, events))
        self._clear_errors = grouped(
            (event.file, event) for event in events if _is_clear_error(event)
        )
        self._events = events
        self.survived = [event for event in events if self._is_survived(event)]
        self.failures = _in_time_order([event for event in events if not self._is_survived(event)])

    def root_cause(self) -> Event | None:
        """Returns the failure that best explains the others, or None if the job did not fail."""
        events = self.failures
        if stop := next((event for event in events if event.signature.role is Role.STOPPED), None):
            events = events[: events.index(stop) + 1]
        lost = next((event for event in events if self._priority(event) == Role.PEER_LOST), None)
        if lost:
            # An unrecognised error that comes after a peer was lost may well be a consequence.
            later = events[events.index(lost) :]
            unknown = {event for event in later if event.signature.role is Role.UNKNOWN}
            events = [event for event in events if event not in unknown]
        events = _without_vague_consequences(_without_closes_after_signal(events, self._separators))
        if any(event.signature is failures.PORT_IN_USE for event in self._events):
            # The warning that gives the reason is often followed by an error that does not.
            events = [
                event for event in events if event.signature is not failures.NOT_LISTENING
            ] or events
        best = min(events, key=self._priority, default=None)
        if best and lost and best.time and lost.time and best.time - lost.time > MAX_CAUSE_DELAY:
            return lost if best.signature.role >= Role.STOPPED else best
        return best and (self._reason_above(best) or self._reason_below(best) or best)

    def _reason_below(self, cause: Event) -> Event | None:
        """Returns a later line of an unexplained error's message, if it names a cause."""
        if cause.signature.entry is not kinds.unrecognised_error:
            return None
        is_exception = "exception" in cause.facts
        reasons = (
            event
            for event in self.failures
            if event.file is cause.file and 0 < event.line - cause.line <= MAX_MESSAGE_LINES
            # Only the first line of a message has a log level or an exception's name.
            if event.fatality is Fatality.UNMARKED or (is_exception and event.is_only_logged)
            if event.signature.entry is not kinds.unrecognised_error
        )
        return next(reasons, None)

    def _reason_above(self, cause: Event) -> Event | None:
        """Returns a doubtful line just above an unexplained failure, if it names a cause."""
        is_exception = cause.signature is secondary.EXCEPTION
        if not is_exception and cause.signature.entry is not kinds.unrecognised_error:
            return None
        errors = self._clear_errors.get(cause.file, [])
        starts = [event.line for event in errors if event.signature is secondary.TRACEBACK]
        start = max((line for line in starts if line < cause.line), default=cause.line)
        reasons = (
            event
            for event in self._events
            if event.file is cause.file and start - MAX_LINES_FROM_ERROR <= event.line < start
            if event.signature.entry is not kinds.unrecognised_error
            if not is_exception or event.signature.entry is kinds.master_unreachable
            if not self._progress_after[event]
        )
        return next(reasons, None)

    def _priority(self, event: Event) -> float:
        """Returns the event's role (lowest wins), demoted if the job may have survived it."""
        signature = event.signature
        if event.fatality is Fatality.WARNING_OR_RETRY and not signature.requires:
            # Roles are integers, so adding or subtracting 0.5 ranks an event between two of them.
            return max(signature.role + 0.5, Role.SIGNALLED - 0.5)
        if event.fatality is Fatality.UNMARKED:
            return max(signature.role + 0.5, Role.UNKNOWN + 0.5)
        is_catchable = event.fatality in (Fatality.CATCHABLE, Fatality.LIKELY_FATAL)
        if event.is_only_logged and is_catchable and signature.role is Role.EXCEPTION:
            # Healthy jobs also log missing libraries and denied access, and go on.
            return Role.UNKNOWN - 0.5
        if is_catchable and self._progress_after[event]:
            return max(signature.role, Role.CRASH) + 0.5
        return signature.role

    def _is_survived(self, event: Event) -> bool:
        progress, role = self._progress_after[event], event.signature.role
        if _is_fatal(event):
            return False
        ends_log = event.line >= event.file.ending_line
        if event.fatality is Fatality.UNMARKED:
            lines = range(event.line - MAX_LINES_FROM_ERROR, event.line + MAX_LINES_FROM_ERROR + 1)
            return bool(progress) or not (ends_log or self._has_other_error(event, lines))
        if event.fatality is Fatality.WARNING_OR_RETRY:
            if role is Role.PEER_LOST:
                # Ranks also lose their connections when a successful job shuts down.
                may_be_fatal = self._has_fatal_event or (ends_log and not event.file.has_finished)
            else:
                is_specific = role in (Role.CAUSE, Role.UNREACHABLE, Role.WAITING)
                may_be_fatal = is_specific and (self._has_fatal_event or ends_log)
            return bool(progress) or not may_be_fatal
        is_far_from_end = event.line < event.file.ending_line - MAX_SHUTDOWN_LINES
        if event.is_only_logged and event.fatality is Fatality.CATCHABLE and is_far_from_end:
            following = range(event.line, event.line + MAX_SHUTDOWN_LINES)
            if not self._has_other_error(event, following):
                return True
        # If a rank really could not reach its peers, they would have made no progress at all.
        if self._has_fatal_event and role is not Role.UNREACHABLE:
            return progress > MAX_PROGRESS_AFTER_FAILURE
        if role is Role.POSSIBLE_ERROR and not ends_log:
            return True
        if role is Role.GENERIC_ERROR and is_far_from_end:
            return True
        # A single "done" after an exception may come from the batch script.
        return progress > (1 if role is Role.EXCEPTION else 0)

    def _has_other_error(self, event: Event, lines: range) -> bool:
        """Returns whether the event's file has a clear error of another kind in these lines."""
        errors = self._clear_errors.get(event.file, [])
        start, stop = (bisect_left(errors, line, key=_line) for line in (lines.start, lines.stop))
        return any(error.signature is not event.signature for error in errors[start:stop])


def _line(event: Event) -> int:
    return event.line


def _is_fatal(event: Event) -> bool:
    return event.fatality is Fatality.FATAL


def _is_clear_error(event: Event) -> bool:
    is_marked = event.fatality not in (Fatality.UNMARKED, Fatality.WARNING_OR_RETRY)
    return is_marked and event.signature.role is not Role.POSSIBLE_ERROR


def _without_closes_after_signal(events: list[Event], separators: Sequence[Event]) -> list[Event]:
    """Drops the closed connections that follow a signal such as Ctrl-C, which ends the peers."""
    signals = [event for event in events if event.signature.role is Role.SIGNALLED]
    first_lines = {event.file: event.line for event in reversed(signals)}
    interrupts = grouped(
        (_process(event), event.line)
        for event in signals
        if "KeyboardInterrupt" in event.quotes[event.line]
    )
    # Python raises KeyboardInterrupt only once the collective has returned with its own error.
    for separator in separators:
        above = range(separator.line - MAX_MESSAGE_LINES, separator.line)
        below = range(separator.line, separator.line + MAX_TRACEBACK_LINES)
        if any(line in below for line in interrupts.get(_process(separator), [])):
            first_lines[separator.file] = min(first_lines[separator.file], above.start)
    return [
        event
        for event in events
        if event.signature.entry is not kinds.peer_died
        or event.line <= first_lines.get(event.file, event.line)
    ]


def _without_vague_consequences(events: list[Event]) -> list[Event]:
    """Drops the RuntimeErrors with which a server or a launcher reports its workers' failures."""
    kept, has_worker_failed = [], False
    for event in events:
        is_vague = event.facts.get("exception") in ("RuntimeError", "Exception")
        is_report = (
            is_vague and event.signature is secondary.EXCEPTION and "rank" not in event.facts
        )
        if not (is_report and has_worker_failed):
            kept.append(event)
        is_network = Role.UNREACHABLE <= event.signature.role <= Role.PEER_LOST
        has_worker_failed |= is_network and _is_clear_error(event)
    return kept


def _wrapping_exceptions(events: Sequence[Event], separators: Sequence[Event]) -> Iterator[Event]:
    """Yields the exceptions raised while handling a library's error, which are not program bugs.

    `separators` are the lines that Python prints between chained tracebacks.
    """
    by_process = grouped(
        (_process(event), event) for event in events if event.signature.role <= Role.PEER_LOST
    )
    wrapper = None
    for separator in separators:
        errors = by_process.get(_process(separator), [])
        index = bisect_left(errors, separator.line, key=_line)
        if not 0 < index < len(errors):
            continue
        above, below = errors[index - 1 : index + 1]
        if (
            (above.signature.role is not Role.EXCEPTION or above is wrapper)
            and below.signature.role is Role.EXCEPTION
            and separator.line - above.line <= MAX_MESSAGE_LINES
            and below.line - separator.line <= MAX_TRACEBACK_LINES
        ):
            yield (wrapper := below)


def _process(event: Event) -> object:
    """Returns a key that identifies the process that printed the event."""
    return event.file, event.facts.get("rank"), event.facts.get("task")


def _progress_after(events: Sequence[Event]) -> dict[Event, int]:
    """Counts the lines of progress between each event and the next fatal event in its file."""
    counts = {}
    for file, file_events in grouped((event.file, event) for event in events).items():
        progress_lines = sorted(set(file.progress_lines) - {event.line for event in file_events})
        work_lines = [line for line in progress_lines if line in file.work_lines]
        end = file.line_count + 1
        for event in reversed(file_events):
            lines = work_lines if event.fatality is Fatality.LIKELY_FATAL else progress_lines
            counts[event] = max(0, bisect_left(lines, end) - bisect_right(lines, event.line))
            end = event.line if _is_fatal(event) else end
    return counts


def _in_time_order(events: Sequence[Event]) -> list[Event]:
    """Sorts by timestamp. An event without one takes the next timestamp in its file."""
    times: dict[Event, float] = {}
    for file_events in grouped((event.file, event) for event in events).values():
        time = max((event.time for event in file_events if event.time), default=float("inf"))
        for event in reversed(file_events):
            times[event] = time = event.time or time
    return sorted(events, key=times.__getitem__)
