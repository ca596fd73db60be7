"""`doctor --try`: runs a small job on each backend, with and without the recommended settings."""

import shlex
from pathlib import Path

import msgspec

from ...checks.bursts import STORE_PORT
from ...checks.jobs.launch.mpi import mpirun, mpirun_obstacle
from ...checks.jobs.launch.pytorch import torchrun
from ...checks.jobs.launch.spec import LaunchSpec, Lines, on_each_host
from ...cluster.agent import RemoteError
from ...cluster.cluster import Cluster
from ...model.catalogue import Library
from ...model.inventory import Host
from ...model.jobs import Backend, JobTrial
from ...model.targets import SSH
from ...model.topology import JobLinks
from ...progress import Progress
from ...steps.recording import Recording
from . import trial_job, trial_runner

# How long torchrun waits for the other hosts, which may be loading torch from a cold disk.
RENDEZVOUS_CONF = "timeout=45"


def run(recording: Recording, cluster: Cluster, links: JobLinks, progress: Progress) -> None:
    """Tries every installed backend, and adds the results to `job_trials`."""
    installed = [
        backend for backend in Backend if any(_has_backend(host, backend) for host in cluster.hosts)
    ]
    for backend in installed:
        hosts = [_for_trial(host, backend) for host in cluster.hosts]
        try:
            if reason := _why_not_runnable(cluster, backend):
                recording.problem(f"No {backend.label} job was tried: {reason}.")
                continue
            # First with the recommended links, and then with the hosts' current settings.
            for job in (LaunchSpec(hosts, links), LaunchSpec(hosts, None)):
                trial = JobTrial(library=backend, advised=bool(job.links))
                how = "with its launch line" if trial.advised else "with the current settings"
                progress.begin(f"trying a small {backend.label} job {how}")
                ranks = job.per_host * len(hosts)
                if bad_exit := trial_runner.run(cluster, trial, _commands(job, backend), ranks):
                    recording.run.not_checked.append(
                        f"a clean exit of the {backend.label} job {how}: it printed its result, "
                        f"and then {bad_exit}"
                    )
                recording.run.job_trials.append(trial)
                recording.save()
        except RemoteError as error:
            recording.problem(
                f"The {backend.label} job was not judged, because netbench lost its own "
                f"connection or process on {error.fault.host}: {error.fault.cause}"
            )
    if not installed:
        recording.problem(
            "No job was tried: the hosts' Python has neither torch nor mpi4py. "
            "Give your job's Python with --python, or its container with --container."
        )


def _for_trial(host: Host, backend: Backend) -> Host:
    """Returns the host as the trial's line must see it.

    sh runs the line, whatever the login shell is. An agent starts torchrun, and is in the container
    already. mpirun needs the host's ssh, so it is started from outside, in the agent's container.
    """
    container = host.container if backend == Backend.MPI else None
    container = container and msgspec.structs.replace(container, temporary=False)
    return msgspec.structs.replace(host, shell="", container=container)


def _has_backend(host: Host, backend: Backend) -> bool:
    has_torch = Library.TORCH in host.libraries
    has_nccl = bool(host.gpus) and (has_torch or Library.NCCL in host.libraries)
    return {Backend.NCCL: has_nccl, Backend.GLOO: has_torch, Backend.MPI: bool(host.mpi)}[backend]


def _why_not_runnable(cluster: Cluster, backend: Backend) -> str | None:
    """Returns why no job on this backend can be started, or None if one can."""
    first = cluster.hosts[0]
    if lacking := [host.name for host in cluster.hosts if not _has_backend(host, backend)]:
        return f"it cannot run on {', '.join(lacking[:4])}"
    if backend == Backend.MPI:
        if cluster.launcher != SSH:
            return "mpirun needs ssh between the hosts, and they are not reached by ssh"
        if not first.launchers.mpi:
            return f"{first.name} has no mpirun"
        obstacle = mpirun_obstacle(LaunchSpec(cluster.hosts, None))
        return obstacle and f"there is no mpirun line, because {obstacle.removesuffix('.')}"
    for host in cluster.hosts:
        if Library.TORCH not in host.libraries or "torchrun" not in host.launchers.commands:
            return f"it needs torch and torchrun on {host.name}"
    # The other hosts would join whatever job is listening there.
    if not trial_runner.is_port_free(cluster, first.name, STORE_PORT):
        return f"port {STORE_PORT} is in use on {first.name}, perhaps by a running job"
    return None


def _commands(job: LaunchSpec, backend: Backend) -> Lines:
    """Returns the launch lines, by host, completed with the trial job's program."""
    source, pythons = Path(trial_job.__file__).read_text(), {h.name: h.python for h in job.hosts}
    if backend != Backend.MPI:
        program = ["--rdzv-conf", RENDEZVOUS_CONF, "--no-python"]
        return {
            host: f"{line} {shlex.join([*program, pythons[host], '-c', source, backend.value])}"
            for host, line in torchrun(job).items()
        }
    variables = {host: {"PYTHON": python} for host, python in pythons.items()}
    set_python = on_each_host(job.hosts, variables)
    program = [*set_python, "sh", "-c", 'exec "$PYTHON" -c "$0" mpi', source]
    return {host: f"{line} {shlex.join(program)}" for host, line in mpirun(job).items()}
