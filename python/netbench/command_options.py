"""Builds a command's options from flags, a config file or Python keywords, in the same way."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .errors import UsageError, suggestion
from .features.compare.options import CompareOptions
from .features.doctor.options import DoctorOptions
from .features.estimate.options import EstimateOptions
from .features.importers.options import ImportOptions
from .features.runs.options import ReportOptions, RunsOptions
from .features.setup.options import SetupOptions
from .features.stress.options import StressOptions
from .features.sweep.options import SweepOptions
from .features.verify.options import VerifyOptions
from .features.watch.options import WatchOptions
from .options import config, values
from .options.fields import flag, options_of
from .options.shared import Options

COMMAND_OPTIONS: dict[str, type[Options]] = {
    "setup": SetupOptions,
    "sweep": SweepOptions,
    "verify": VerifyOptions,
    "stress": StressOptions,
    "doctor": DoctorOptions,
    "watch": WatchOptions,
    "import": ImportOptions,
    "compare": CompareOptions,
    "report": ReportOptions,
    "runs": RunsOptions,
    "estimate": EstimateOptions,
}
#: The commands that record a run on hosts, which are the ones that take `--config`.
HOST_COMMANDS = [name for name, cls in COMMAND_OPTIONS.items() if "config" in options_of(cls)]
_HOST_SOURCES = {"hosts", "hostfile"}
# A flag also overrides its alternative in a config file.
_ALTERNATIVES = (_HOST_SOURCES, {"container", "image"})


class _Setting(NamedTuple):
    value: Any
    #: Where the user wrote it, for error messages: a flag, or a config file and key.
    origin: str


def parse_options(flags: Mapping[str, Any], command: str = "sweep") -> Any:
    """Returns an instance of the command's options class, or raises `UsageError`.

    `flags` holds values by option name, with `None` for "not given". If it names a `config`, that
    file supplies the options that `flags` does not.
    """
    declared = options_of(COMMAND_OPTIONS[command])
    settings = {
        name: _Setting(value, flag(name)) for name, value in flags.items() if value is not None
    }
    for name in settings:
        if name not in declared:
            raise UsageError(unknown_option_message(name, command, declared))
    if "config" in settings:
        from_file = _read_config(config.locate(str(settings.pop("config").value)))
        overridden = set(settings).union(
            *(names for names in _ALTERNATIVES if names & set(settings))
        )
        wanted = declared.keys() - overridden
        settings |= {name: setting for name, setting in from_file.items() if name in wanted}
    if settings.keys() >= _HOST_SOURCES:
        raise UsageError("Give either --hosts or --hostfile, not both.")

    parsed, recorded = {}, {}
    for name, (value, origin) in settings.items():
        option = declared[name]
        try:
            parsed["hosts" if name == "hostfile" else option.attribute] = option.type.parse(value)
            if option.recorded:
                recorded[name] = _as_text(value)
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
    options = COMMAND_OPTIONS[command](**parsed, given=recorded)
    options.check()
    return dataclasses.replace(options, **options.from_environment())


def unknown_option_message(name: str, subject: str, choices: Iterable[str]) -> str:
    """Says that `subject` has no such option, and which commands do or what was probably meant."""
    commands = [command for command, cls in COMMAND_OPTIONS.items() if name in options_of(cls)]
    advice = f"It is an option of: {', '.join(commands)}." if commands else None
    return f"{name}: {subject} has no such option. {advice or suggestion(name, choices)}"


def _read_config(path: Path) -> dict[str, _Setting]:
    """Returns the file's settings. Several commands can share it, so any of their keys is valid."""
    table = config.read(path)
    names = (name for command in HOST_COMMANDS for name in options_of(COMMAND_OPTIONS[command]))
    valid_keys = [name for name in names if name != "config"]
    for name in table:
        if name not in valid_keys:
            raise UsageError(f"{path}: {unknown_option_message(name, 'a config file', valid_keys)}")
    if isinstance(table.get("hostfile"), str):
        table["hostfile"] = path.parent / os.path.expanduser(table["hostfile"])
    return {name: _Setting(value, f"{path}: {name}") for name, value in table.items()}


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else ",".join(values.texts(value))
