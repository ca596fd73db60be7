"""The flags that only control how a result is shown. They are not config keys or API keywords."""

from dataclasses import dataclass
from pathlib import Path

from ..options.fields import Group, Option, option, options_of
from ..options.values import SWITCH, ValueType


@dataclass(frozen=True, kw_only=True)
class Output:
    json: bool = option(False, Group.OUTPUT, SWITCH, "Print only JSON on standard output.")
    junit: Path | None = option(
        None, Group.OUTPUT, ValueType(Path, "FILE"), "Also write the verdicts as JUnit XML."
    )
    no_report: bool = option(False, Group.OUTPUT, SWITCH, "Store the run without its HTML report.")
    by_size: bool = option(
        False, Group.OUTPUT, SWITCH, "Add a table of results by message size, with percentiles."
    )
    format: str | None = option(
        None,
        Group.OUTPUT,
        ValueType(str, "KIND"),
        "{formats}. Default: the format that --out's suffix implies, or else the first of these.",
    )
    redact: bool = option(
        False,
        Group.OUTPUT,
        SWITCH,
        "Replace hostnames, user names and addresses with placeholders.",
    )
    verbose: bool = option(
        False,
        Group.OUTPUT,
        SWITCH,
        "Show more detail, and log launches, steps and the output from each host.",
        letter="v",
    )
    debug: bool = option(
        False, Group.OUTPUT, SWITCH, "Also log every message to and from the agents."
    )


_FLAGS_BY_COMMAND = {
    "setup": ("json", "no_report"),
    "sweep": ("json", "no_report", "by_size"),
    "verify": ("json", "junit", "no_report"),
    "stress": ("json", "junit", "no_report"),
    "doctor": ("json", "no_report"),
    "watch": ("json", "no_report"),
    "import": ("json", "no_report", "by_size"),
    "compare": ("json", "format", "redact"),
    "report": ("by_size", "format", "redact"),
    "runs": ("json",),
    "estimate": ("json",),
}


def output_options(command: str) -> dict[str, Option]:
    """Returns the options of `Output` that the command takes, by name."""
    declared = options_of(Output)
    return {name: declared[name] for name in (*_FLAGS_BY_COMMAND[command], "verbose", "debug")}
