"""The commands, as Python functions."""

from collections.abc import Sequence

from .jobs import sweep as sweep_job
from .jobs.recording import Recording
from .plan.options import parse_options
from .progress import Progress
from .results.model import Run
from .results.store import load

__all__ = ["load", "sweep"]


def sweep(hosts: str | Sequence[str] | None = None, **options: object) -> Run:
    """Measures latency and bandwidth by transport, interface and size.

    The options are the command's flags, such as `sizes="8:1M"` or `transport=["tcp", "shm"]`.
    The run is stored only if `out` is given. Bad options raise `NetbenchError`; what could not be
    measured is listed in the run's `problems`.
    """
    with Recording("sweep", parse_options({"hosts": hosts, **options})) as recording:
        sweep_job.run(recording, Progress())
    return recording.run
