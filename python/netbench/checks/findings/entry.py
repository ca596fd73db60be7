"""How a kind of finding is declared: once, by a decorator on the rule that detects it."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from enum import IntEnum, auto
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from ...model.index import IndexedRun
from ...model.inventory import Host, Interface
from ...model.run import Certainty, Command, Finding, Lead, Link, Severity, Snippet
from ..host_differences import Unexplained
from .fixes import Scope, as_text


class Diagnosis(Struct, frozen=True, kw_only=True):
    """What a rule found. `Entry.finding` adds the code, which makes it a `Finding`."""

    severity: Severity
    certainty: Certainty = "proved"
    host: str | None = None
    interface: str | None = None
    evidence: str
    #: Whole sentences with no command in them, which read well above the commands.
    fix: str = ""
    #: What to run, in order, built with `fixes.py`. A command that changes a host must not be an
    #: alternative to another one in the list.
    commands: Sequence[Command] = ()
    snippets: tuple[Snippet, ...] = ()
    quotes: tuple[str, ...] = ()
    #: Set it if the cause is not known. The fault's hosts are then compared, which fills `leads`.
    unexplained: Unexplained | None = None
    leads: tuple[Lead, ...] = ()

    def at(self, host: Host, interface: Interface | None = None) -> "Diagnosis":
        """Returns a copy that names the host, and the interface if one is given."""
        return replace(self, host=host.name, interface=interface.name if interface else None)


error = partial(Diagnosis, severity="error")
warning = partial(Diagnosis, severity="warning")
note = partial(Diagnosis, severity="note")

Rule = Callable[[IndexedRun], Iterable[Diagnosis]]
LinkRule = Callable[[IndexedRun, Link], Diagnosis | None]


class Stage(IntEnum):
    """Where a fault lies. A fault at one stage causes symptoms at later ones, so it comes first."""

    STARTUP = auto()
    CONTAINER = auto()
    CORRUPTION = auto()
    INTERFACE = auto()
    CABLE = auto()
    CONNECTION = auto()
    MTU = auto()
    LINE_RATE = auto()
    RDMA = auto()
    ROUTING = auto()
    HOSTNAME = auto()
    JOB_SETTINGS = auto()
    JOB_ENVIRONMENT = auto()
    LIBRARY = auto()
    MEMORY = auto()
    JOB_RESULT = auto()
    CONTENTION = auto()
    SLOW_LINK = auto()
    RUNNING_JOB = auto()


@dataclasses.dataclass(frozen=True)
class Entry:
    """A kind of finding: its code, its row in the manual, its rules and its precedence."""

    code: str
    #: `meaning` and `fix` are for the table in docs/findings.md.
    meaning: str
    fix: str
    #: The rules that look at the whole run, whether or not anything was measured.
    rules: tuple[Rule, ...] = ()
    #: The rule that explains the result of one direction of a link.
    on_link: LinkRule | None = None
    #: Whether, as an error, it explains every result measured on its interface.
    explains_port: bool = False
    #: Returns the (host, interface name) pairs on which this fault makes any probe or measurement
    #: a matter of chance. The other rules about links do not see those results.
    invalidates: Callable[[IndexedRun], Set[tuple[str, str]]] | None = None
    #: Returns the hosts that this fault keeps off the network altogether. The rules about
    #: interfaces, links and names do not see those hosts.
    isolates: Callable[[IndexedRun], Collection[str]] | None = None
    #: Distinguishes the meanings of a code that has several. Scripts rely on the codes, so a code
    #: is not split in two.
    variant: str | None = None
    #: What the text of its fixes concerns, if a container changes that. Commands have their own.
    scope: Scope | None = None
    stage: Stage = Stage.RUNNING_JOB
    #: The order within a stage, lowest first.
    rank: int = 0
    #: The findings that this one takes precedence over, and through them all that they supersede.
    #: If several apply to a direction of a link, only the first in that order is reported.
    supersedes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.code}/{self.variant}" if self.variant else self.code

    def finding(self, diagnosis: Diagnosis) -> Finding:
        fields: dict[str, Any] = asdict(diagnosis) | {
            "fix": as_text(diagnosis.fix, diagnosis.commands, diagnosis.snippets),
            "advice": diagnosis.fix if diagnosis.commands or diagnosis.snippets else None,
            "commands": tuple(diagnosis.commands),
        }
        del fields["unexplained"]
        return Finding(code=self.code, variant=self.variant, **fields)

    def as_preflight(self) -> "Entry":
        """Returns a copy whose decorated rule is called with `preflight=True`.

        The rule then also reports what would hurt a future job, though it hurt no measurement.
        """
        decorated: Callable[..., Iterable[Diagnosis]] = self.rules[0]
        preflight: Rule = partial(decorated, preflight=True)
        return dataclasses.replace(self, rules=(preflight, *self.rules[1:]))


def finding(code: str, fix: str, *more_rules: Rule, **fields: Any) -> Callable[[Rule], Entry]:
    """Declares a finding about the whole run. The rule's docstring is its meaning in the manual."""
    return lambda rule: Entry(code, rule.__doc__ or "", fix, (rule, *more_rules), **fields)


def link_finding(code: str, fix: str, **fields: Any) -> Callable[[LinkRule], Entry]:
    """Declares a finding about one direction of a link, in the same way as `finding`."""
    return lambda rule: Entry(code, rule.__doc__ or "", fix, on_link=rule, **fields)
