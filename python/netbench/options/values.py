"""Parsers of an option's value, as a flag, a config file or Python gives it. None has an effect."""

import ipaddress
import os
import re
import shlex
from collections.abc import Collection

from ..errors import UsageError, suggestion
from ..model.catalogue import PATTERNS, TRANSPORT_NAMES, Pattern, Transport
from ..model.targets import HOST, SLURM, SSH, Expectations, HostSpec, Selector
from . import quantities
from .hosts import parse_hosts

MOST_STREAMS = MOST_RANKS = 256
MOST_IMPORTED_RANKS = 1 << 20


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise UsageError(f"expected text or a number, and found {value!r}.")
    if "\0" in str(value):
        raise UsageError("the value is binary.")
    if not str(value).strip():
        raise UsageError("the value is empty.")
    # An argument that is not UTF-8 could not be stored.
    return str(value).strip().encode(errors="replace").decode()


def texts(value: object) -> list[str]:
    return list(map(text, value)) if isinstance(value, list | tuple | range) else [text(value)]


def items(value: object) -> list[str]:
    """A list, or text with commas. Those inside brackets belong to a range of hosts."""
    found = [
        item.strip() for one in texts(value) for item in re.findall(r"(?:\[[^][]*\]|[^,])+", one)
    ]
    if not any(found):
        raise UsageError("the list is empty.")
    return list(filter(None, found))


def words(value: object) -> tuple[str, ...]:
    """Each text is split as a shell would split it."""
    try:
        return tuple(word for one in texts(value) for word in shlex.split(one))
    except ValueError as error:
        raise UsageError(f"{str(error).lower()}.") from None


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"expected true or false, and found {value!r}.")
    return value


def path(value: object) -> str:
    return os.path.expanduser(text(value))


def choice(what: str, choices: Collection[str], value: object) -> str:
    word = text(value).lower()
    if word not in choices:
        raise UsageError(f"there is no {what} '{value}'. {suggestion(word, choices)}")
    return word


def transports(value: object) -> tuple[Transport, ...]:
    names = (choice("transport", TRANSPORT_NAMES, item) for item in items(value))
    return tuple(dict.fromkeys(TRANSPORT_NAMES[name] for name in names))


def patterns(value: object) -> tuple[Pattern, ...]:
    return tuple(dict.fromkeys(PATTERNS[choice("pattern", PATTERNS, one)] for one in items(value)))


def streams(value: object) -> int | None:
    word = text(value)
    if not word.lstrip("-")[:1].isdigit():
        choice("setting", ["auto", "a number"], word)
    return None if word.lower() == "auto" else quantities.count(word, MOST_STREAMS)


def percentage(value: object) -> float:
    return quantities.fraction(text(value))


def hosts(value: object) -> tuple[HostSpec, ...]:
    return parse_hosts(items(value))


def launcher(value: object) -> tuple[str, ...]:
    command = words(value)
    if command in (SSH, SLURM) or any(HOST in word for word in command[1:]):
        return command
    if len(command) == 1:
        advice = suggestion(command[0], ["ssh", "slurm", f"'CMD {HOST}'"])
        raise UsageError(f"there is no launcher '{command[0]}'. {advice}")
    raise UsageError(f"a command needs {HOST} among its arguments, as in 'docker exec -i {HOST}'.")


def selector(item: str) -> Selector:
    if "/" in item:
        try:
            return Selector(subnet=ipaddress.ip_network(item, strict=False))
        except ValueError:
            raise UsageError(f"'{item}' is not a subnet. Write it like 10.0.0.0/24.") from None
    host, _, glob = item.rpartition(":")
    return Selector(host or None, glob)


def expectations(value: object) -> Expectations:
    parts = (item.rpartition("=") for item in items(value))
    return tuple((selector(at) if at else None, quantities.rate(rate)) for at, _, rate in parts)
