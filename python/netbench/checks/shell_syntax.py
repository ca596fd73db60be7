"""Writes commands and variable assignments for sh, csh and fish."""

import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..model.inventory import Host


def _quote_sh(text: str) -> str:
    # zsh and tcsh would expand a word that starts with =.
    return f"'{text}'" if text.startswith("=") and shlex.quote(text) == text else shlex.quote(text)


def _quote_csh(text: str) -> str:
    # csh expands ! even inside single quotes.
    return _quote_sh(text).replace("!", "\\!")


def _quote_fish(text: str) -> str:
    return _quote_sh(text).replace("\\", "\\\\")


class Syntax(NamedTuple):
    """How one family of shells quotes a word and exports a variable."""

    word: Callable[[str], str]
    template: str
    #: Expands to the words that the command in the braces prints.
    substitution: str

    def export(self, name: str, value: str) -> str:
        return self.template.format(name=name, value=self.word(value))

    def export_argv(self, name: str, value: str) -> list[str]:
        """Returns the export command as a list of unquoted words."""
        return [word.format(name=name, value=value) for word in self.template.split()]

    def command(self, variables: Mapping[str, str], words: Sequence[str]) -> str:
        """Returns a command line with `variables` set for that command only.

        tcsh and older versions of fish have no syntax for this, so they use `env`.
        """
        assignments = [f"{name}={self.word(value)}" for name, value in variables.items()]
        prefix = ["env"] if assignments and self is not SH else []
        return " ".join([*prefix, *assignments, *map(self.word, words)])


SH = Syntax(_quote_sh, "export {name}={value}", "$({})")
CSH = Syntax(_quote_csh, "setenv {name} {value}", "`{}`")
FISH = Syntax(_quote_fish, "set -gx {name} {value}", "({})")


def of(shell: str) -> Syntax:
    """Returns the syntax of the shell at that path. An unknown shell is treated as sh."""
    name = posixpath.basename(shell)
    return CSH if name.endswith("csh") else FISH if name == "fish" else SH


def for_job(host: Host) -> Syntax:
    """Returns the syntax of the shell in which a job's variables are set: bash, in a container."""
    return SH if host.container else of(host.shell)
