"""The types of option values. Each parses what a flag, a config file or Python gives.

No parser changes anything on disk, so a rejected command leaves nothing behind.
"""

import ipaddress
import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UsageError, suggestion
from ..model.catalogue import DTYPE_NAMES, TRANSPORT_NAMES
from ..model.targets import HOST, SLURM, SSH, Selector
from ..textfile import storable
from . import quantities
from .hosts import parse_hosts, read_hostfile

MAX_STREAMS = 256
_LIST_ITEM = re.compile(r"(?:\[[^][]*\]|[^,])+")


class ValueType(NamedTuple):
    parse: Callable[[Any], Any]
    #: The placeholder in `--help`. It is empty for a flag that takes no value.
    metavar: str
    #: Whether the flag may be repeated.
    repeatable: bool = False
    #: Converts a natural Python value, such as a number of seconds, to what `parse` takes.
    from_python: Callable[[Any], Any] = lambda value: value


def _verbatim(value: object) -> str:
    """Returns the value as stripped text, keeping any bytes of a path that are not UTF-8."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise UsageError(f"expected text or a number, and found {value!r}.")
    if "\0" in str(value):
        raise UsageError("the value is binary.")
    if not str(value).strip():
        raise UsageError("the value is empty.")
    return str(value).strip()


def text(value: object) -> str:
    """Returns the value as text that can be stored in a run."""
    return storable(_verbatim(value))


def texts(value: object) -> list[str]:
    return list(map(text, value)) if isinstance(value, list | tuple | range) else [text(value)]


def items(value: object) -> list[str]:
    """Splits text, or each text of a list, at its commas, except inside `node[1,3]` brackets."""
    pieces = [piece.strip() for part in texts(value) for piece in _LIST_ITEM.findall(part)]
    if not any(pieces):
        raise UsageError("the list is empty.")
    return list(filter(None, pieces))


def words(value: object) -> tuple[str, ...]:
    """Splits text, or each text of a list, into words as a shell would."""
    try:
        return tuple(word for part in texts(value) for word in shlex.split(part))
    except ValueError as error:
        raise UsageError(f"{str(error).lower()}.") from None


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"expected true or false, and found {value!r}.")
    return value


def _choice(what: str, choices: Collection[str], value: object) -> str:
    word = text(value).lower()
    if word not in choices:
        raise UsageError(f"there is no {what} '{value}'. {suggestion(word, choices)}")
    return word


def free_text(metavar: str) -> ValueType:
    return ValueType(text, metavar)


def _container_names(value: object) -> str:
    """Returns the names and globs, joined by commas."""
    names = items(value)
    for name in names:
        if not re.fullmatch(r"[\w*?\[][\w.*?\[\]!-]*", name, re.ASCII):
            raise UsageError(
                f"{name!r} is not a container's name. A name has letters, digits, '_', '.' and "
                "'-', and a glob may also have '*', '?' and '[]'."
            )
    return ",".join(names)


def _image_name(value: object) -> str:
    if not re.fullmatch(r"\w[\w.:/@-]*", name := text(value), re.ASCII):
        raise UsageError(
            f"{name!r} is not an image's name, such as nvcr.io/nvidia/pytorch:25.11-py3."
        )
    return name


def one_of(what: str, choices: Collection[str]) -> ValueType:
    """Returns the type of a single choice. Errors refer to the value as `what`."""
    return ValueType(partial(_choice, what, choices), "|".join(choices))


def some_of(what: str, choices: Mapping[str, object]) -> ValueType:
    """Returns the type of a list of names, which parses to their values in `choices`."""

    def parse(value: object) -> tuple[object, ...]:
        return tuple(dict.fromkeys(choices[_choice(what, choices, item)] for item in items(value)))

    return ValueType(parse, "NAMES", repeatable=True)


def count(maximum: int) -> ValueType:
    return ValueType(lambda value: quantities.count(text(value), maximum), "N")


def seconds(minimum: float, maximum: float, metavar: str) -> ValueType:
    return ValueType(
        lambda value: quantities.seconds(text(value), minimum, maximum),
        metavar,
        from_python=lambda value: f"{_decimal(value)}s" if _is_number(value) else value,
    )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _decimal(number: float) -> str:
    """Formats a number with no exponent and no trailing zeros."""
    return f"{number:.9f}".rstrip("0").rstrip(".")


def _fraction_as_percent(value: Any) -> Any:
    if not _is_number(value):
        return value
    if not 0 < value <= 1:
        guess = f" Did you mean {value / 100:g}?" if 1 < value <= 100 else ""
        raise UsageError(f"{value} is not a fraction above 0 and up to 1.{guess}")
    return f"{_decimal(value * 100)}%"


def _pair_as_range(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return f"{value[0]}-{value[1]}" if is_pair else value


def _streams(value: object) -> int | None:
    word = text(value)
    if not word.lstrip("-")[:1].isdigit():
        _choice("setting", ["auto", "a number"], word)
    return None if word.lower() == "auto" else quantities.count(word, MAX_STREAMS)


def _congestion_control(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9_]{1,15}", name := text(value).lower()):
        raise UsageError(f"'{name}' is not the name of an algorithm, such as cubic or bbr.")
    return name


def _files(value: object) -> tuple[str, ...]:
    """Returns the paths. Text is not split at commas, which can be part of a file name."""
    return tuple(map(FILE.parse, value if isinstance(value, list | tuple) else [value]))


def _launcher(value: object) -> tuple[str, ...]:
    command = words(value)
    if command in (SSH, SLURM) or any(HOST in word for word in command[1:]):
        return command
    if len(command) == 1:
        advice = suggestion(command[0], ["ssh", "slurm", f"'CMD {HOST}'"])
        raise UsageError(f"there is no launcher '{command[0]}'. {advice}")
    raise UsageError(
        f"a command needs {HOST} among its arguments, as in 'kubectl exec -i {HOST} --'."
    )


def _selector(item: str) -> Selector:
    """Parses a subnet, or an interface name or glob with an optional `host:` before it."""
    if "/" in item:
        try:
            return Selector(subnet=ipaddress.ip_network(item, strict=False))
        except ValueError:
            raise UsageError(f"'{item}' is not a subnet. Write it like 10.0.0.0/24.") from None
    host, _, glob = item.rpartition(":")
    return Selector(host or None, glob)


def _expectation(item: str) -> tuple[Selector | None, float]:
    """Parses `200G` or `qsfp0=100G` into the interfaces, if any are named, and their rate."""
    interfaces, _, rate = item.rpartition("=")
    return _selector(interfaces) if interfaces else None, quantities.rate(rate)


SWITCH = ValueType(_switch, "")
FILE = ValueType(lambda value: os.path.expanduser(_verbatim(value)), "FILE")
FILES = ValueType(_files, "FILE", repeatable=True)
PERCENT = ValueType(
    lambda value: quantities.fraction(text(value)), "PERCENT", from_python=_fraction_as_percent
)
DURATION = seconds(1, 30 * 86400, "TIME")
ARGUMENTS = ValueType(words, "ARGS", repeatable=True)
TRANSPORTS = some_of("transport", TRANSPORT_NAMES)
HOSTS = ValueType(lambda value: parse_hosts(items(value)), "A,B", repeatable=True)
HOSTFILE = ValueType(lambda value: read_hostfile(Path(FILE.parse(value))), "FILE")
LAUNCHER = ValueType(_launcher, "ssh|slurm|CMD")
CONTAINER = ValueType(_container_names, "NAME")
IMAGE = ValueType(_image_name, "NAME[:TAG]")
INTERFACES = ValueType(lambda value: tuple(map(_selector, items(value))), "NAMES", repeatable=True)
RATES = ValueType(lambda value: tuple(map(_expectation, items(value))), "RATE", repeatable=True)
LINE_RATES = ValueType(
    lambda value: tuple(dict.fromkeys(map(quantities.offered_rate, items(value)))),
    "RATE",
    repeatable=True,
)
SIZES = ValueType(lambda value: quantities.sizes(items(value)), "8:64M", repeatable=True)
STREAMS = ValueType(_streams, "N|auto")
RATE = ValueType(lambda value: quantities.offered_rate(text(value)), "200M")
DTYPE = ValueType(lambda value: DTYPE_NAMES[_choice("type", DTYPE_NAMES, value)], "TYPE")
PARAMETERS = ValueType(lambda value: quantities.parameters(text(value)), "7B")
CONGESTION_CONTROL = ValueType(_congestion_control, "NAME")
BUFFER = ValueType(lambda value: quantities.buffer(text(value)), "SIZE")
DSCP = ValueType(lambda value: quantities.dscp(text(value)), "N")
PORTS = ValueType(
    lambda value: quantities.ports(text(value)), "FIRST-LAST", from_python=_pair_as_range
)
