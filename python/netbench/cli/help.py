"""Formats `--help`, with examples and with the options in groups.

typer's plain help has no groups and breaks option names at their hyphens. Its rich help is slow
to import, and truncates option names in a narrow terminal.
"""

import inspect
import shutil
import textwrap
from collections.abc import Iterator
from typing import Any

from typer.core import TyperCommand, TyperGroup

from ..command_options import COMMAND_OPTIONS
from ..grouping import grouped
from ..options.shared import HostOptions

# Longer lines are hard to read, however wide the terminal is.
MAX_WIDTH = 100
# A longer term, such as `--launcher ssh|slurm|CMD`, has its description on the next line.
MAX_TERM_WIDTH = 20
# If less room than this is left beside the terms, every description goes below its term.
MIN_DESCRIPTION_WIDTH = 30
#: For each heading, its terms (commands, arguments or flags) and their descriptions.
Sections = dict[str, list[tuple[str, str]]]


def width() -> int:
    """Returns the width to wrap help, progress and error messages to."""
    return min(shutil.get_terminal_size().columns, MAX_WIDTH)


class CommandWithHelp(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (param for param in self.params if param.param_type_name == "argument")
        names = (f"{arg.metavar}" if arg.required else f"[{arg.metavar}]" for arg in arguments)
        return ["[OPTIONS]", *names]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write("\n".join(_help_lines(self, ctx, {}, "Output")))


class GroupWithHelp(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        commands = grouped(
            (
                "On hosts"
                if issubclass(COMMAND_OPTIONS[name], HostOptions)
                else "On stored runs and files",
                (name, command.get_short_help_str(limit=200)),
            )
            for name, command in self.commands.items()
        )
        formatter.write("\n".join(_help_lines(self, ctx, commands, "Options")))


def _help_lines(command: Any, ctx: Any, commands: Sections, default_heading: str) -> Iterator[str]:
    description, marker, examples = inspect.cleandoc(command.help).partition("Examples:")
    yield _fill(" ".join(["Usage:", ctx.command_path, *command.collect_usage_pieces(ctx)]), "", 2)
    for paragraph in description.strip().split("\n\n"):
        yield f"\n{_fill(paragraph)}"
    if examples:
        yield f"\n{marker}{examples}"
    sections = commands | grouped(_entry(p, default_heading) for p in command.get_params(ctx))
    longest_term = max(len(term) for entries in sections.values() for term, _ in entries)
    margin = 4 + min(longest_term, MAX_TERM_WIDTH)
    if width() - margin < MIN_DESCRIPTION_WIDTH:
        margin = 6
    for heading, entries in sections.items():
        yield f"\n{heading}:"
        for term, text in entries:
            if len(term) + 4 <= margin:
                yield _fill(text, f"  {term}".ljust(margin), margin)
            else:
                yield f"  {term}\n{_fill(text, ' ' * margin, margin)}"


def _entry(parameter: Any, default_heading: str) -> tuple[str, tuple[str, str]]:
    """Returns the heading to list the parameter under, and its term and description."""
    if parameter.param_type_name == "argument":
        return "Arguments", (parameter.metavar, parameter.help)
    term = f"{', '.join(sorted(parameter.opts, key=len))} {parameter.metavar or ''}".strip()
    return getattr(parameter, "rich_help_panel", None) or default_heading, (term, parameter.help)


def _fill(text: str, prefix: str = "", margin: int = 0) -> str:
    """Wraps the text between words, after `prefix` on its first line and `margin` on the rest."""
    return textwrap.fill(
        text,
        max(width(), 1),
        initial_indent=prefix,
        subsequent_indent=" " * margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
