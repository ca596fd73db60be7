"""What the shell of a plain ssh command lacks."""

import posixpath
import shlex
from collections.abc import Iterator

from ...model.index import IndexedRun
from .entry import Diagnosis, finding, warning
from .wording import on


@finding("not-on-path", fix="Set `PATH` at the top of `~/.bashrc`, or in `~/.zshenv`")
def not_on_path(run: IndexedRun) -> Iterator[Diagnosis]:
    """conda, torchrun or mpirun is found at a login prompt, and not by a plain ssh command."""
    for host in run.hosts:
        hidden = {
            name: p.at_prompt for name, p in host.programs.items() if p.at_prompt and not p.plain
        }
        if hidden:
            folders = ":".join(dict.fromkeys(posixpath.dirname(path) for path in hidden.values()))
            export = f'export PATH={shlex.quote(folders)}:"$PATH"'
            yield warning(
                evidence=f"On {host.name}, a login prompt finds {', '.join(hidden)} (in "
                f"{folders}), and a plain ssh command does not. That is how mpirun and most "
                "launch scripts start things.",
                fix=on(host, f"echo {shlex.quote(export)} >> ~/.zshenv")
                if host.shell.endswith("zsh")
                else f"On {host.name}, make this the first line of ~/.bashrc, above any test for "
                f"an interactive shell: {export}",
            ).at(host)
