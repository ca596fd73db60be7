"""The step that `sweep` and `doctor` share: copying between the idle GPUs of a host."""

from collections.abc import Callable

from .. import units
from ..cluster.agent import RemoteError
from ..cluster.cluster import Cluster
from ..measure.gpu_copies import Copier, Schedule, unmeasured
from ..model.evidence import Fault
from ..model.inventory import Host
from ..model.run import Run, Series
from ..protocol.faults import FaultKind


def copy_between_gpus(
    run: Run,
    cluster: Cluster,
    host: Host,
    schedule: Schedule,
    report: Callable[[Series], None],
    needs_proof_of_idle: bool,
) -> None:
    """Reports a series for each copy, or for what was left out."""

    def leave_out(reason: str) -> None:
        report(unmeasured(host, None, Fault(FaultKind.UNSUPPORTED, host.name, reason)))

    if not host.gpus:
        leave_out("there is no NVIDIA GPU with a working driver (see nvidia-smi)")
        return
    # Both ends of a copy are in the host's memory if the GPU has none of its own.
    needed = schedule.sizes[-1] * (2 if any(gpu.integrated for gpu in host.gpu_devices) else 1)
    if needed > (limit := host.memory_available // 2):
        leave_out(
            f"the buffers need {units.size(needed)}, and the limit is half of the host's available "
            f"memory: {units.size(limit)}"
        )
        return
    with Copier.start(cluster, host) as copier:
        try:
            in_use = copier.in_use()
            if None in in_use and needs_proof_of_idle:
                leave_out("NVML cannot tell whether a job is using the GPUs (see nvidia-smi)")
                return
            if None in in_use:
                run.not_checked.append(
                    f"whether a job was using the GPUs of {host.name}: NVML cannot tell"
                )
            if busy := [str(gpu) for gpu, is_used in enumerate(in_use) if is_used]:
                leave_out(f"another program is using GPU {', '.join(busy)}, which was left alone")
            idle = [gpu for gpu, is_used in enumerate(in_use) if not is_used]
            copies = copier.copies(idle)
        except RemoteError as error:
            report(unmeasured(host, None, error.fault))
            return
        copier.measure_all(copies, schedule, report)
        run.gpu_links.extend(copier.links.values())
