"""The data that is kept from scanning a job's logs."""

from dataclasses import dataclass, field
from enum import Enum, auto

from .formats.flight_recorder import RankDump
from .formats.process import ProcessStacks
from .signatures.signature import Signature


class Fatality(Enum):
    """How sure it is that an event ended the job."""

    FATAL = auto()
    #: An error that a program can catch.
    CATCHABLE = auto()
    #: Catchable, but its traceback starts at a script's top level, where few errors are caught.
    LIKELY_FATAL = auto()
    #: Has no log level, so that it may as well be a remark of a healthy job.
    UNMARKED = auto()
    #: Logged as a warning, or followed by a retry.
    WARNING_OR_RETRY = auto()


@dataclass(eq=False)
class File:
    name: str
    line_count: int = 0
    #: The number of the line at which the last few messages begin.
    ending_line: int = 0
    #: The numbers of a sample of the lines that show the job making progress.
    progress_lines: list[int] = field(default_factory=list)
    #: The progress lines that say more than "done", which batch scripts print after a failure too.
    work_lines: set[int] = field(default_factory=set)
    #: The number of the last line that says "done" or the like.
    last_done_line: int = 0
    processes: list[ProcessStacks] = field(default_factory=list)
    #: What in it was not understood, as a clause that follows its name.
    unread: str = ""

    @property
    def has_finished(self) -> bool:
        return self.progress_lines[-1:] == [self.last_done_line]


@dataclass(slots=True, eq=False)
class Event:
    """A line of a log that matched a signature."""

    signature: Signature
    file: File
    line: int
    fatality: Fatality
    #: The pattern's named groups, and the rank and host from the line's prefix. `subject` is a host
    #: that is named by the message itself, and `label` is a leading `word:` that may be a host.
    facts: dict[str, str]
    #: The text of this line and of any other that supplied a fact, by line number.
    quotes: dict[int, str]
    #: The line's timestamp, in seconds from an arbitrary origin.
    time: int | None = None
    #: Whether the classifier read this from a logged line, rather than from a raised exception.
    is_only_logged: bool = False

    @property
    def host(self) -> str | None:
        return self.facts.get("host")


@dataclass
class Log:
    """The events in all the log files of one job."""

    files: list[File] = field(default_factory=list)
    #: Ordered by file, and then by line.
    events: list[Event] = field(default_factory=list)
    #: Whether an error was repeated so often that some of its lines were dropped.
    has_dropped_events: bool = False
    #: Whether there were too many stacks to read, so that they are not compared.
    has_unread_stacks: bool = False
    #: The Flight Recorder's dumps, one for each rank.
    dumps: list[RankDump] = field(default_factory=list)

    def matching(self, signature: Signature) -> list[Event]:
        return [event for event in self.events if event.signature is signature]
