"""Finds conda and virtual environments by their files. No Python in them is run."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ...protocol.messages.libraries import Location
from ..linux import read
from . import packages, process_table

# Globs for the directories of environments. The usual ones come first, in case time runs out.
IN_HOME = (
    # conda, mamba and micromamba, and any environment made directly in the home directory.
    "*",
    "*/envs/*",
    ".*/envs/*",
    ".*env*",
    ".conda",
    # uv and venv in a project, and pixi.
    "*/.venv",
    "*/*env*",
    "*/.pixi/envs/*",
    "*envs/*",
    # virtualenvwrapper, pyenv, pipenv, mamba 2, uv's tools and Poetry.
    ".*envs/*",
    ".pyenv/versions/*",
    ".local/share/virtualenvs/*",
    ".local/share/mamba/envs/*",
    ".local/share/uv/tools/*",
    ".cache/pypoetry/virtualenvs/*",
    "*/*/.venv",
    "*/*/venv",
    "*/*/.pixi/envs/*",
)
# macOS asks the user for permission, in a dialog, when a program first looks inside one of these.
PROTECTED_ON_MACOS = ("Desktop", "Documents", "Downloads", "Library", "Movies", "Music", "Pictures")
OUTSIDE_HOME = (
    "/opt/*",
    "/opt/*/envs/*",
    "/opt/*/*env*",
    "/opt/*/.venv",
    "/*env",
    "/.venv",
    "/app/.venv",
    "/workspace/*env*",
    "/workspace/.venv",
)
# Variables that name an environment, and those that name a directory of them.
PREFIX_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX")
PARENT_VARIABLES = ("WORKON_HOME", "CONDA_ENVS_PATH", "CONDA_ENVS_DIRS")


def searches() -> dict[str, Callable[[], Iterable[Location]]]:
    """Returns searches by description. Each may be on a file system that has stopped answering."""
    return {
        "the environments on the PATH": partial(_pythons, _active_prefixes),
        "conda's environments": partial(_pythons, _conda_prefixes),
        "the environments in the home directory": partial(_pythons, _home_prefixes),
        "the environments in /opt": partial(_pythons, lambda: OUTSIDE_HOME),
        "the environments of running programs": partial(
            _pythons, lambda: dict.fromkeys(_running_prefixes()), in_use=True
        ),
    }


def _pythons(prefix_globs: Callable[[], Iterable[str]], in_use: bool = False) -> Iterator[Location]:
    """Yields the Pythons under the prefixes, with their libraries."""
    has_mpirun = bool(shutil.which("mpirun"))
    for prefix in prefix_globs():
        # The system's Python draws on three prefixes.
        related = [prefix]
        if prefix in packages.SYSTEM_PREFIXES:
            related = [*packages.SYSTEM_PREFIXES, glob.escape(os.path.expanduser("~/.local"))]
        files = dict.fromkeys(path for each in related for path in packages.files_under(each))
        for python, libraries in packages.libraries_by_python(files, has_mpirun).items():
            # An environment outlives the Python that it links to.
            if os.access(python, os.X_OK):
                is_system = os.path.dirname(os.path.dirname(python)) in packages.SYSTEM_PREFIXES
                yield Location(
                    kind="environment",
                    name=python,
                    from_home=_from_home(python),
                    libraries=libraries,
                    signs={"process": "Python"} if in_use and not is_system else {},
                )


def _from_home(path: str) -> str | None:
    home = os.path.expanduser("~").rstrip("/")
    return f"~{path[len(home) :]}" if home and path.startswith(f"{home}/") else None


def _home_prefixes() -> Iterator[str]:
    home = glob.escape(os.path.expanduser("~"))
    skipped = PROTECTED_ON_MACOS if sys.platform == "darwin" else ()
    for pattern in IN_HOME:
        first, slash, rest = pattern.partition("/")
        for directory in sorted(glob.glob(f"{home}/{first}")):
            if os.path.basename(directory) not in skipped:
                yield glob.escape(directory) + slash + rest


def _active_prefixes() -> Iterator[str]:
    named = (os.environ.get(name, "") for name in PREFIX_VARIABLES)
    on_path = packages.prefixes_on(os.environ.get("PATH", ""))
    nearby = map(os.path.abspath, (".venv", "venv"))
    yield from map(glob.escape, filter(None, [sys.prefix, "/usr", *named, *on_path, *nearby]))
    for name in PARENT_VARIABLES:
        parents = filter(os.path.isabs, os.environ.get(name, "").split(":"))
        yield from (f"{glob.escape(parent)}/*" for parent in parents)


def _conda_prefixes() -> Iterator[str]:
    listed = read(os.path.expanduser("~/.conda/environments.txt")) or ""
    return map(glob.escape, filter(os.path.isabs, listed.splitlines()))


def _running_prefixes() -> Iterator[str]:
    """Yields the prefixes of the Pythons that this user is running. root gets every user's."""
    for process in process_table.on_host():
        if process.pid in (os.getpid(), os.getppid()) or os.geteuid() not in (0, process.uid):
            continue
        program = process_table.arguments(process.pid)[0]
        with contextlib.suppress(OSError):
            executable = os.readlink(f"/proc/{process.pid}/exe")
            if not re.search(r"/bin/python[\d.]*$", executable):
                continue
            # A virtual environment's Python is a link, so `executable` is only its base.
            if "/" in program:
                program = os.path.join(os.readlink(f"/proc/{process.pid}/cwd"), program)
            else:
                variables = f"\0{read(f'/proc/{process.pid}/environ')}"
                active = re.search("\0VIRTUAL_ENV=([^\0]+)", variables)
                program = f"{active[1]}/bin/python" if active else executable
            yield glob.escape(os.path.normpath(f"{program}/../.."))
