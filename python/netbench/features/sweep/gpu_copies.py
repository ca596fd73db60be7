"""`sweep --transport cuda`: copies between each host's GPUs, and to and from its memory."""

from ... import units
from ...checks.gpu_copies import peak
from ...cluster.cluster import Cluster
from ...measure.gpu_copies import Schedule
from ...model.run import Series
from ...progress import Progress
from ...steps import discovery
from ...steps.gpu_copies import copy_between_gpus
from ...steps.recording import Recording
from .options import SweepOptions

# Eight GPUs make 128 series, so the sizes grow by a factor of four: 64 B to 64 MiB.
DEFAULT_SIZES = tuple(64 << step for step in range(0, 21, 2))
ROUNDS = 3


def run(recording: Recording[SweepOptions], cluster: Cluster, progress: Progress) -> None:
    options = recording.options
    schedule = Schedule(options.sizes or DEFAULT_SIZES, ROUNDS, options.time / ROUNDS)

    if options.expect:
        recording.run.not_checked.append(
            "the cuda transport against --expect, which is the speed of a network link"
        )

    def report(series: Series) -> None:
        recording.run.series.append(series)
        if series.copy:
            recording.save()
            outcome = units.byte_rate(peak(series)) if series.points else series.status
            progress.waiting(f"{series.copy}: {outcome}")

    for host in discovery.remaining(cluster):
        progress.begin(f"cuda on {host.name}")
        copy_between_gpus(recording.run, cluster, host, schedule, report, needs_proof_of_idle=False)
