"""One reading of the options, whether they come from flags, a config file or Python."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UsageError, suggestion
from ..model.catalogue import DEVICES, ELEMENT_BYTES, MODES, PATTERNS, TRANSPORT_NAMES
from ..plan.selection import Selector, parse_expectation, parse_selector
from . import config, launchers, quantities
from .hosts import HostSpec, parse_hosts, read_hostfile

MOST_STREAMS = 256
MOST_RANKS = 256


@dataclass(frozen=True, kw_only=True)
class Options:
    """Named as the flags are. An empty or null value leaves the choice to netbench."""

    hosts: tuple[HostSpec, ...] = ()
    pairs: str | None = None
    iface: tuple[Selector, ...] = ()
    transport: tuple[str, ...] = ()
    pattern: tuple[str, ...] = tuple(name for name, row in PATTERNS.items() if row.default)
    sizes: tuple[int, ...] = ()
    streams: int | None = None
    mode: str = "copy"
    ranks: int | None = None
    dtype: str = "float32"
    device: str | None = None
    mpi_arg: tuple[str, ...] = ()
    expect: tuple[tuple[Selector | None, float], ...] = ()
    min: float = 0.9
    time: float = 0.05
    duration: float | None = None
    log: Path | None = None
    launcher: tuple[str, ...] = launchers.SSH
    python: str | None = None
    shell_init: str | None = None
    name: str | None = None
    out: Path | None = None
    force: bool = False
    #: What the user gave, for the record.
    given: Mapping[str, Any] = field(default_factory=dict)


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise UsageError(f"expected text or a number, and found {value!r}.")
    if not str(value).strip() or "\0" in str(value):
        raise UsageError(
            "the value is empty." if "\0" not in str(value) else "the value is binary."
        )
    # An argument that is not UTF-8 could not be stored.
    return str(value).strip().encode(errors="replace").decode()


def _items(value: object) -> list[str]:
    """A list, or text with commas. Those inside brackets belong to a range of hosts."""
    texts = map(_text, value) if isinstance(value, list | tuple | range) else [_text(value)]
    items = [item.strip() for text in texts for item in re.findall(r"(?:\[[^][]*\]|[^,])+", text)]
    if not any(items):
        raise UsageError("the list is empty.")
    return [item for item in items if item]


def _choice(value: object, what: str, choices: Collection[str]) -> str:
    word = _text(value).lower()
    if word not in choices:
        raise UsageError(f"there is no {what} '{value}'. {suggestion(word, choices)}")
    return word


def _choices(value: object, what: str, choices: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_choice(item, what, choices) for item in _items(value)))


def _transports(value: object) -> tuple[str, ...]:
    names = _choices(value, "transport", TRANSPORT_NAMES)
    return tuple(dict.fromkeys(TRANSPORT_NAMES[name] for name in names))


def _words(value: object) -> tuple[str, ...]:
    """Each text is split as a shell would split it."""
    try:
        texts = value if isinstance(value, list | tuple) else [value]
        return tuple(word for text in texts for word in shlex.split(_text(text)))
    except ValueError as error:
        raise UsageError(f"{str(error).lower()}.") from None


def _streams(value: object) -> int | None:
    text = _text(value)
    if not text.lstrip("-")[:1].isdigit():
        _choice(text, "setting", ["auto", "a number"])
    return None if text.lower() == "auto" else quantities.count(text, MOST_STREAMS)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"expected true or false, and found {value!r}.")
    return value


def _out(value: object) -> Path:
    path = Path(os.path.expanduser(_text(value)))
    if _text(value).endswith("/"):
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot make the folder {path}: {error.strerror}.") from None
    return path


PARSERS: dict[str, Callable[[Any], object]] = {
    "hosts": lambda value: parse_hosts(_items(value)),
    "hostfile": lambda value: read_hostfile(Path(os.path.expanduser(_text(value)))),
    "pairs": lambda value: _choice(value, "choice of pairs", ("all", "ring", "sample")),
    "iface": lambda value: tuple(map(parse_selector, _items(value))),
    "transport": _transports,
    "pattern": lambda value: _choices(value, "pattern", PATTERNS),
    "sizes": lambda value: quantities.sizes(_items(value)),
    "streams": _streams,
    "mode": lambda value: _choice(value, "mode", MODES),
    "ranks": lambda value: quantities.count(_text(value), MOST_RANKS),
    "dtype": lambda value: _choice(value, "type", ELEMENT_BYTES),
    "device": lambda value: _choice(value, "device", DEVICES),
    "mpi_arg": _words,
    "expect": lambda value: tuple(map(parse_expectation, _items(value))),
    "min": lambda value: quantities.fraction(_text(value)),
    "time": lambda value: quantities.seconds(_text(value), 1e-3, 600),
    "duration": lambda value: quantities.seconds(_text(value), 1, 30 * 86400),
    "log": lambda value: Path(os.path.expanduser(_text(value))),
    "launcher": lambda value: launchers.parse_launcher(_words(value)),
    "python": _text,
    "shell_init": _text,
    "name": _text,
    "out": _out,
    "force": _flag,
}
# A command can hold a password, and where the run was written says nothing about it.
_UNRECORDED = ("shell_init", "launcher", "mpi_arg", "out", "force")


def parse_options(flags: Mapping[str, Any]) -> Options:
    """`flags` may name a `config`, whose settings give way to the other flags."""
    given = {key: value for key, value in flags.items() if value is not None}
    origins = {key: f"--{key.replace('_', '-')}" for key in given}
    if "config" in given:
        path = config.locate(str(given.pop("config")))
        names_hosts = given.keys() & {"hosts", "hostfile"}
        for key, value in config.read(path).items():
            if key not in given and not (names_hosts and key in ("hosts", "hostfile")):
                beside_config = key == "hostfile" and isinstance(value, str)
                given[key] = (
                    path.parent / Path(os.path.expanduser(value)) if beside_config else value
                )
                origins[key] = f"{path}: {key}"
    if given.keys() >= {"hosts", "hostfile"}:
        raise UsageError("Give either --hosts or --hostfile, not both.")
    parsed: dict[str, Any] = {}
    for key, value in given.items():
        try:
            if key not in PARSERS:
                raise UsageError(f"there is no such option. {suggestion(key, PARSERS)}")
            parsed["hosts" if key == "hostfile" else key] = PARSERS[key](value)
        except UsageError as error:
            raise UsageError(f"{origins[key]}: {error}") from None
    recorded = {key: _as_text(value) for key, value in given.items() if key not in _UNRECORDED}
    _settle_launcher(parsed)
    if "launcher" in parsed:
        recorded["launcher"] = parsed["launcher"][0]
    return Options(**parsed, given=recorded)


def _settle_launcher(parsed: dict[str, Any]) -> None:
    """Inside a Slurm allocation of several nodes, those are the hosts unless others are named."""
    left_open = not parsed.keys() & {"hosts", "launcher", "log"}
    allocated: tuple[HostSpec, ...] = ()
    if (left_open and not launchers.is_one_of_many_tasks()) or parsed.get(
        "launcher"
    ) == launchers.SLURM:
        try:
            allocated = parse_hosts(_items(nodes)) if (nodes := launchers.allocated_nodes()) else ()
        except UsageError as error:
            if "hosts" not in parsed:
                raise UsageError(f"SLURM_JOB_NODELIST: {error}") from None
        if len(allocated) > 1 or not left_open:
            parsed.update(launcher=launchers.SLURM, hosts=parsed.get("hosts", allocated))
    launchers.check_hosts(parsed.get("launcher", launchers.SSH), parsed.get("hosts", ()), allocated)


def _as_text(value: object) -> str:
    return ",".join(map(_text, value)) if isinstance(value, list | tuple | range) else _text(value)
