"""Declares an option as a dataclass field.

The option's flag, config key, help text and row in the manual all follow from that one field.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from .values import ValueType


class Group(Enum):
    """The headings under which `--help` and the manual list the options, in order."""

    HOSTS = "Hosts"
    LINKS = "Links"
    CHANGES = "Changing the hosts"
    CONTROLS = "Traffic controls"
    SERIES = "Measurements"
    JOBS = "Jobs"
    IMPORTING = "Importing"
    ESTIMATING = "Estimating"
    FILES = "Runs and files"
    OUTPUT = "Output"


@dataclass(frozen=True)
class Option:
    group: Group
    type: ValueType
    help: str
    #: Whether the value is stored in `run.options`. A shell command, for one, can hold a password.
    recorded: bool = True
    #: The config key, from which the flag follows. It defaults to the field's name.
    name: str = ""
    #: The letter of its short flag, if it has one.
    letter: str = ""
    #: The name of the field that holds the parsed value. `options_of` fills it in.
    attribute: str = ""

    @property
    def flag(self) -> str:
        return flag(self.name)


def option(default: Any, group: Group, type: ValueType, help: str, **details: Any) -> Any:
    """Returns a dataclass field that the user can set. `details` are more fields of `Option`."""
    return field(default=default, metadata={"option": Option(group, type, help, **details)})


def with_help(base: type[Any], attribute: str, help: str) -> Any:
    """Returns a copy of a base class's option, for a command in which it needs other help text."""
    inherited = base.__dataclass_fields__[attribute]
    reworded = replace(inherited.metadata["option"], help=help)
    return field(default=inherited.default, metadata={"option": reworded})


def options_of(options_class: type[Any]) -> dict[str, Option]:
    """Returns the class's options by name, in the order in which `--help` lists them."""
    fields = options_class.__dataclass_fields__
    # A subclass withdraws an inherited option by declaring its field as a plain one.
    by_name = {
        declared.name: declared
        for declared in _declarations(options_class)
        if fields[declared.attribute].metadata
    }
    return {
        name: by_name[name] for group in Group for name in by_name if by_name[name].group is group
    }


def _declarations(options_class: type[Any]) -> Iterator[Option]:
    """Yields the options of each base class and then of the class itself, so that the last wins."""
    for base in reversed(options_class.__mro__):
        for attribute, member in vars(base).get("__dataclass_fields__", {}).items():
            if declared := member.metadata.get("option"):
                yield replace(declared, name=declared.name or attribute, attribute=attribute)


def flag(name: str) -> str:
    """Returns an option's command-line spelling, such as `--shell-init` for `shell_init`."""
    return f"--{name.replace('_', '-')}"
