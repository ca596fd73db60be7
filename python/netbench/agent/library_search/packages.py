"""Tells from file names alone which Pythons have torch, NCCL and mpi4py."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterable

_PACKAGES = "lib*/python3*/*-packages"
# Globs under an installation prefix, such as /usr or an environment's directory.
LIBRARY_FILES = {
    "torch": (f"{_PACKAGES}/torch-[0-9]*-info",),
    "nccl": (
        f"{_PACKAGES}/nvidia/nccl/lib/libnccl.so.2",
        "lib*/libnccl.so.2",
        "lib/*-linux-gnu/libnccl.so.2",
    ),
    "mpi": (f"{_PACKAGES}/mpi4py-[0-9]*-info",),
}
PATTERNS = (
    "bin/python",
    "bin/python3",
    "bin/mpirun",
    *(pattern for patterns in LIBRARY_FILES.values() for pattern in patterns),
)
SYSTEM_PREFIXES = ("/usr", "/usr/local")
_TOO_OLD = re.compile(r"/python3\.[0-8]/")


def prefixes_on(path: str) -> list[str]:
    """Returns the prefixes whose bin directories are on a PATH, in order."""
    directories = map(os.path.normpath, path.split(":"))
    return [name[: -len("/bin")] for name in directories if re.fullmatch("/.+/bin", name)]


def files_under(prefix_glob: str, root: str = "") -> list[str]:
    """Returns the files that match `PATTERNS`, as a process whose root is `root` names them."""
    directories = glob.glob(root + prefix_glob)
    return [
        path[len(root) :]
        for directory in sorted(directories)
        if os.path.isdir(f"{directory}/lib") or os.path.isdir(f"{directory}/bin")
        for pattern in PATTERNS
        for path in glob.glob(f"{glob.escape(directory)}/{pattern}")
    ]


def libraries_by_python(files: Collection[str], has_mpirun: bool) -> dict[str, list[str]]:
    """Returns each Python among the files, with its libraries.

    mpi4py counts only with an MPI to use, which is beside it or, with `has_mpirun`, on the PATH.
    """
    found: dict[str, list[str]] = {}
    for path in files:
        if path.endswith(("/bin/python", "/bin/python3")):
            found.setdefault(_python_of(path.rpartition("/bin/")[0], files) or path, [])
    for library, prefix in _installed(files):
        can_run = library != "mpi" or has_mpirun or f"{prefix}/bin/mpirun" in files
        python = _python_of(prefix, files)
        if python and can_run and library not in found.setdefault(python, []):
            found[python].append(library)
    return found


def _installed(files: Collection[str]) -> Iterable[tuple[str, str]]:
    """Yields each library among the files, with its prefix."""
    for library, patterns in LIBRARY_FILES.items():
        for pattern in patterns:
            for path in fnmatch.filter(files, f"*/{pattern}"):
                prefix, *rest = path.rsplit("/", pattern.count("/") + 1)
                if fnmatch.fnmatch("/".join(rest), pattern) and not _TOO_OLD.search(path):
                    yield library, prefix


def _python_of(prefix: str, files: Collection[str]) -> str | None:
    """Returns the Python that imports the packages under a prefix."""
    if prefix in SYSTEM_PREFIXES or prefix.endswith("/.local"):
        # pip installs the system Python's packages in /usr/local, or with --user in ~/.local.
        pythons = [f"{prefix}/bin/python3", "/usr/bin/python3"]
    else:
        pythons = [f"{prefix}/bin/python", f"{prefix}/bin/python3"]
    return next((python for python in pythons if python in files), None)
