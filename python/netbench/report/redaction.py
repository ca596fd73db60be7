"""Makes copies of runs that are safe to publish. Every string in every field is searched."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from ..checks.containers import outer_of
from ..checks.findings.fixes import as_text
from ..checks.stacks import files as source_files
from ..checks.stacks.redaction import redacted_frame
from ..model.evidence import Fault
from ..model.run import Finding, Run
from ..model.stacks import Frame
from .identifiers import HARDWARE, IPV4, IPV6, Identifiers
from .redacted_places import container_names

# Fields that hold keywords or versions, which could be mistaken for a hostname or an IPv4 address.
LITERAL_FIELDS = frozenset(
    "kind status started version verdict transport pattern mode limit severity certainty code "  # noqa: SIM905
    "variant dtype device kernel firmware libraries sysctls system architecture processor by "
    "state library outcome refusal obstacle".split()
)
# These options are removed, because a host range or a file name can hold hostnames in a form that
# the patterns below would miss.
NAMING_OPTIONS = ("hosts", "hostfile", "files", "log")
# Fields that are cleared, with the empty value of each.
CLEARED_FIELDS = {"identity": "", "quotes": (), "port_id": None, "file_name": None, "fabric": None}
# These usernames identify nobody, and also occur as ordinary words in messages and commands.
GENERIC_USERS = frozenset(["root", "admin", "user", "ubuntu", "debian", "nvidia"])
# The same holds for these names of containers and images.
GENERIC_CONTAINERS = GENERIC_USERS | frozenset(
    "app container dev docker host image job main mpi nccl node podman python pytorch ray server "  # noqa: SIM905
    "sglang test torch train vllm worker".split()
)

# _NAME matches a hostname or username. _HOME finds the user in a home directory's path, _LOGIN what
# precedes an "@", and _SERVER the host after "://", "@" or "Did you mean".
_NAME = r"\w(?:[\w.-]{0,251}\w)?"
_HOME = rf"(?:(?<=/home/)|(?<=/Users/)|(?<=/users/)){_NAME}"
_LOGIN = r"(?<=://)[^/\s@]{1,1024}(?=@)|(?<![\w.-])[\w.-]{1,64}(?=@)"
_SERVER = rf"(?:(?<=://)|(?<=@)|(?<=Did\ you\ mean\ ')){_NAME}"
# Any two-letter top-level domain matches, unless it is also a common file extension.
_DOMAIN = (
    r"(?<![\w/-])(?<!\w\.)(?:[a-zA-Z0-9][\w-]{0,62}\.){1,8}"
    r"(?:com|org|net|edu|gov|mil|dev|cloud|local|localdomain|lan|internal|corp|home|arpa|example"
    r"|test|(?!so|sh|py|md|rs|ko|gz|xz|cc|cu|pt)[a-z]{2})(?![\w-]|\.\w)"
)


def redacted(runs: Sequence[Run]) -> list[Run]:
    """Returns redacted copies of the runs. A name gets the same placeholder in all of them."""
    placeholders = _Placeholders(runs)
    replace = functools.cache(placeholders.replace)
    return [_replace_strings(_without_naming_options(run), replace) for run in runs]


def _without_naming_options(run: Run) -> Run:
    options = {name: value for name, value in run.options.items() if name not in NAMING_OPTIONS}
    # The other containers and environments were recorded only so that no suggestion selects one.
    hosts = [
        msgspec.structs.replace(
            host, locations=[each for each in host.locations if each.signs or each.libraries]
        )
        for host in run.hosts
    ]
    return msgspec.structs.replace(run, options=options, hosts=hosts)


def _replace_strings(
    value: Any, replace: Callable[[str, bool], str], is_literal: bool = False
) -> Any:
    """Returns a deep copy of `value` with `replace` applied to every string."""
    if isinstance(value, Frame):
        return redacted_frame(value, replace)
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        # The full message quotes the ranks' output, which can contain anything.
        if isinstance(value, Fault):
            fields["message"] = value.headline
        changed: dict[str, Any] = {
            name: CLEARED_FIELDS[name]
            if name in CLEARED_FIELDS
            else _replace_strings(field_value, replace, name in LITERAL_FIELDS)
            for name, field_value in fields.items()
        }
        # In the text of a command, shell quoting may have split a name that has to be replaced.
        if isinstance(value, Finding) and value.commands:
            changed["fix"] = as_text(
                changed["advice"] or "", changed["commands"], changed["snippets"]
            )
        return msgspec.structs.replace(value, **changed)
    if isinstance(value, dict):
        # "Vendor SN" is a transceiver's serial number.
        items = [item for item in value.items() if "Vendor SN" not in str(item[0])]
        return dict(_replace_strings(items, replace, is_literal))
    if isinstance(value, list | tuple):
        return type(value)(_replace_strings(item, replace, is_literal) for item in value)
    return replace(value, is_literal) if type(value) is str else value


class _Placeholders:
    """Finds the hostnames, usernames and addresses in text, and replaces them."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._identifiers = Identifiers()
        self._hosts: dict[str, str] = {}
        for run in runs:
            self._add_hosts_of(run)
        users = {user for run in runs for user in _users(run) if len(user) > 1} - GENERIC_USERS
        literal = f"(?P<hardware>{HARDWARE})|(?P<ipv6>{IPV6})"
        self._literal = re.compile(literal)
        # A suggested command repeats these options, each as one argument.
        self._arguments = {
            argument: placeholder for run in runs for argument, placeholder in _naming_values(run)
        }
        # An imported file is cited as "PATH, line 3", and its path can hold any name in any form.
        files = {name for run in runs for name in run.options.get("files", "").split(",") if name}
        cited_file = rf"(?<!\S)(?:\S{{0,4096}}/)?(?:{_alternatives(files)})(?=, line \d)"
        self._containers = {
            name: f"{kind}{self._identifiers.number(kind, name)}"
            for run in runs
            for kind, name in container_names(run)
            if len(name) > 1 and name not in GENERIC_CONTAINERS
        }
        paths = {frame.file for run in runs for frame in _frames(run) if frame.file.startswith("/")}
        self._source_path = re.compile(rf"(?<![\w./])(?:{_alternatives(paths)})")
        # One regex, so that a placeholder is never replaced again. The first alternative wins.
        self._anything = re.compile(
            f"(?P<file>{cited_file})|(?P<container>{_any_of(self._containers)})"
            f"|(?P<login>{_LOGIN})|{literal}|(?P<ipv4>{IPV4})|(?P<domain>{_DOMAIN})"
            f"|(?P<server>{_SERVER})|(?P<home>{_HOME})|(?P<known>{_any_of({*self._hosts, *users})})"
        )

    def replace(self, text: str, is_literal: bool) -> str:
        if not is_literal:
            text = self._arguments.get(text, text)
            text = self._source_path.sub(
                lambda path: source_files.without_directories(path[0]), text
            )
        return (self._literal if is_literal else self._anything).sub(self._placeholder_for, text)

    def _add_hosts_of(self, run: Run) -> None:
        hostnames = {host.name: host.hostname for host in run.hosts}
        named = [finding.host for finding in run.findings]
        named += [command.host for finding in run.findings for command in finding.commands]
        named += [rank.host for rank in run.stacks.ranks] if run.stacks else []
        for name in dict.fromkeys([*hostnames, *filter(None, named), *run.ssh_hostnames]):
            # Hosts behind one gateway differ only in the TCP port, which is not redacted.
            address = re.sub(r"^([^:]+):\d+$", r"\1", name)
            if address != name:
                self._add_host([address, run.ssh_hostnames.get(name, "")])
                self._add_host([hostnames.get(name, "")])
            else:
                self._add_host([name, hostnames.get(name, ""), run.ssh_hostnames.get(name, "")])
        for host in run.hosts:
            looked_up = (lookup.query for lookup in host.network.lookups if not lookup.reverse)
            outer = outer_of(host)
            for name in (*host.names, *looked_up, outer.hostname if outer else ""):
                self._add_host([name])

    def _add_host(self, spellings: Sequence[str]) -> None:
        """Assigns one placeholder to all the names of one host."""
        names = [name for name in spellings if _is_identifying(name)]
        if not names:
            return
        placeholder = spellings[0] if len(spellings[0]) == 1 else self._host_placeholder(names[0])
        for name in names:
            for spelling in filter(_is_identifying, (name, name.lower(), name.partition(".")[0])):
                self._hosts.setdefault(spelling, placeholder)

    def _host_placeholder(self, name: str) -> str:
        return self._hosts.get(name) or f"host{self._identifiers.number('host', name.lower())}"

    def _placeholder_for(self, match: re.Match[str]) -> str:
        kind, text = match.lastgroup, match[0]
        if kind == "file":
            return f"file{self._identifiers.number('file', text.rpartition('/')[2])}"
        if kind == "container":
            return self._hosts.get(text) or self._containers[text]
        if kind == "hardware":
            return self._identifiers.hardware(text)
        if kind in ("ipv4", "ipv6"):
            return self._identifiers.address(text)
        if kind in ("login", "home") or (kind == "known" and text not in self._hosts):
            return f"user{self._identifiers.number('user', text)}"
        return self._host_placeholder(text) if _is_identifying(text) else text


def _naming_values(run: Run) -> Iterator[tuple[str, str]]:
    """Yields the host range and the file names that were given, each with a form to redact."""
    if "[" in (hosts := run.options.get("hosts", "")):
        yield hosts, ",".join(host.name for host in run.hosts)
    for path in (run.options.get("hostfile", ""), *run.options.get("log", "").split(",")):
        if path not in ("", "-"):
            yield path, "FILE"


def _is_identifying(name: str) -> bool:
    """Returns whether `name` is a hostname that needs a placeholder.

    A single letter cannot be told from an ordinary word, and IP addresses are replaced separately.
    """
    is_name = bool(re.search(r"[^\W\d]", name)) and ":" not in name
    return is_name and len(name) > 1 and name != "localhost"


def _users(run: Run) -> list[str]:
    """Returns the run's usernames. Earlier releases had them only in home paths and `--hosts`."""
    homes = re.findall(_HOME, msgspec.json.encode(run.hosts).decode())
    # The job may belong to another user, whose name may also be in the names of its files.
    homes += [name for frame in _frames(run) for name in re.findall(_HOME, frame.file)]
    return [*run.users, *homes, *re.findall(_LOGIN, str(run.options.get("hosts", "")))]


def _frames(run: Run) -> list[Frame]:
    return run.stacks.frames if run.stacks else []


def _any_of(names: Iterable[str]) -> str:
    """Returns a regex that matches any of the names as a whole word."""
    return rf"(?<![^\W_])(?:{_alternatives(names)})(?![^\W_])"


def _alternatives(names: Iterable[str]) -> str:
    """Returns a regex for any of the names, longest first. With no names, it never matches."""
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
