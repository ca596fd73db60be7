"""The commands, as Python functions.

Their options are the command's flags, such as `sizes="8:1M"` or `transport=["tcp", "shm"]`. A run
is stored only if `out` is given. Bad options raise `NetbenchError`; what could not be measured is
listed in the run's `problems`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from . import store
from .commands import compare as compare_job
from .commands import doctor as doctor_job
from .commands import sweep as sweep_job
from .commands import verify as verify_job
from .commands.recording import Recording
from .errors import UsageError
from .model.comparison import Comparison
from .model.run import Run
from .options.table import parse_options
from .progress import Progress
from .store import history

if TYPE_CHECKING:
    from typing_extensions import Unpack

Names = str | Sequence[str]
FilePath = str | os.PathLike[str]


class _CommonOptions(TypedDict, total=False):
    hostfile: FilePath
    pairs: str
    iface: Names
    expect: Names
    launcher: str
    python: FilePath
    shell_init: str
    config: FilePath
    name: str
    out: FilePath
    force: bool


class _SweepOptions(_CommonOptions, total=False):
    transport: Names
    pattern: Names
    sizes: str | int | Sequence[str | int]
    streams: int | str
    mode: str
    ranks: int
    dtype: str
    device: str
    mpi_arg: Names
    min: str
    time: str


class _VerifyOptions(_CommonOptions, total=False):
    transport: Names
    min: str
    duration: str
    mode: str


class _DoctorOptions(_CommonOptions, total=False):
    log: FilePath


def sweep(hosts: Names | None = None, **options: Unpack[_SweepOptions]) -> Run:
    """Measures latency and bandwidth by transport, interface and size; see the run's `series`."""
    return _run("sweep", sweep_job.run, {"hosts": hosts, **options})


def verify(hosts: Names | None = None, **options: Unpack[_VerifyOptions]) -> Run:
    """Judges each direction of every link against its ceiling; see the run's `links`."""
    return _run("verify", verify_job.run, {"hosts": hosts, **options})


def doctor(hosts: Names | None = None, **options: Unpack[_DoctorOptions]) -> Run:
    """Looks at the hosts, or at a failed job's `log`; see the run's `findings` and `settings`."""
    return _run("doctor", doctor_job.run, {"hosts": hosts, **options})


def compare(
    old: compare_job.Side | None = None,
    new: compare_job.Side | None = None,
    *,
    threshold: float | str = 0.05,
    iface: Names | None = None,
    transport: Names | None = None,
    results: FilePath = store.DEFAULT_FOLDER,
) -> Comparison:
    """Says what changed beyond noise. Each side is a run, what `load` takes, or a list of those."""
    sides = compare_job.load_sides(old, new, Path(results), iface=iface, transport=transport)
    return compare_job.run(*sides, threshold)


def load(run: FilePath, *, results: FilePath = store.DEFAULT_FOLDER) -> Run:
    """Reads a stored run: by its path, its name, or as `latest` or `previous` in `results`."""
    paths = history.resolve(run, Path(results))
    if len(paths) > 1:
        raise UsageError(f"{len(paths)} runs are called '{run}'. Give a path, such as {paths[-1]}.")
    return store.load(paths[0])


def _run(
    kind: str, job: Callable[[Recording, Progress], None], options: Mapping[str, object]
) -> Run:
    with Recording(kind, parse_options(options)) as recording:
        job(recording, Progress())
    return recording.run
