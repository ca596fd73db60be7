"""The commands, as Python functions.

Their options are the command's flags, such as `sizes="8:1M"` or `transport=["tcp", "shm"]`. A run
is stored only if `out` is given. Bad options raise `NetbenchError`; what could not be measured is
listed in the run's `problems`.
"""

from collections.abc import Callable, Mapping, Sequence

from .jobs import doctor as doctor_job
from .jobs import sweep as sweep_job
from .jobs import verify as verify_job
from .jobs.recording import Recording
from .plan.options import parse_options
from .progress import Progress
from .results.model import Run
from .results.store import load

__all__ = ["doctor", "load", "sweep", "verify"]

Hosts = str | Sequence[str] | None


def sweep(hosts: Hosts = None, **options: object) -> Run:
    """Measures latency and bandwidth by transport, interface and size."""
    return _run("sweep", sweep_job.run, {"hosts": hosts, **options})


def verify(hosts: Hosts = None, **options: object) -> Run:
    """Judges each direction of every link against its ceiling; see the run's `links`."""
    return _run("verify", verify_job.run, {"hosts": hosts, **options})


def doctor(hosts: Hosts = None, **options: object) -> Run:
    """Looks at the hosts, or at a failed job's `log`; see the run's `findings` and `settings`."""
    return _run("doctor", doctor_job.run, {"hosts": hosts, **options})


def _run(
    kind: str, job: Callable[[Recording, Progress], None], options: Mapping[str, object]
) -> Run:
    with Recording(kind, parse_options(options)) as recording:
        job(recording, Progress())
    return recording.run
