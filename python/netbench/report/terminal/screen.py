"""Prints styled, wrapped text. Untrusted text is never treated as markup or escape codes."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from ...textfile import printable
from . import tables
from .wrapping import fill, wrap


class Screen:
    def __init__(self, console: Console, verbose: bool = False) -> None:
        self._console, self.width, self.verbose = console, console.width, verbose

    def say(
        self,
        text: str,
        style: str = "",
        indent: int = 0,
        label: str = "",
        label_style: str = "bold",
    ) -> None:
        """Prints wrapped text, after an optional label that has its own style."""
        lines = wrap(printable(f"{label} {text}" if label else text), self.width, indent)
        shown = Text("\n".join(lines), style)
        # Match the label by its number of words, since wrapping may have changed its spacing.
        shown.highlight_regex(rf"\A\s*(?:\S+\s*){{{len(label.split())}}}", label_style)
        self._console.print(shown, soft_wrap=True)

    def heading(self, title: str, facts: str = "") -> None:
        self.say(f" {facts}", label=title)

    def quote(self, text: str, indent: int) -> None:
        """Prints another program's output. Unlike in `say`, an indented line is not a command."""
        indent += len(text) - len(text.lstrip(" "))
        self.verbatim("\n".join(fill(printable(text), self.width, indent, indent + 2)), "dim")

    def verbatim(self, text: str, style: str = "") -> None:
        """Prints text unwrapped, so that a command or a path is still one line when copied."""
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def script(self, lines: Sequence[str]) -> None:
        """Prints shell commands unwrapped. A long comment is wrapped into several comments."""
        for line in lines:
            if not line.startswith("# "):
                self.verbatim(line)
                continue
            for part in fill(printable(line[2:]), self.width - 2, 0, 2):
                self.verbatim(f"# {part}", "dim")

    def side_by_side(self, items: Sequence[tuple[str, str]], gap: int = 5) -> None:
        """Prints (text, style) items on one line if they fit, and otherwise one per line."""
        line = Text(" " * gap).join(Text(printable(text), style) for text, style in items)
        if line.cell_len <= self.width:
            self._console.print(line, soft_wrap=True)
            return
        for text, style in items:
            self.say(text, style)

    def table(
        self, headings: Sequence[str], rows: tables.Rows, indent: int = 0, right: bool = False
    ) -> None:
        lines = tables.lay_out(headings, rows, self.width, indent, right)
        texts = (Text(line, "dim" if row is None else "") for row, line in lines)
        self._console.print(Text("\n").join(texts), soft_wrap=True)
