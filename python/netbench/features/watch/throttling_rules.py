"""The finding of `watch` about a GPU whose clock is held down."""

from collections.abc import Iterator

from ... import units
from ...checks import labels
from ...checks.findings.entry import Diagnosis, Stage, finding
from ...checks.findings.fixes import command, in_job
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.run import Finding
from ...protocol.messages.gpu_clocks import ThrottleReason
from .stragglers import find_stragglers
from .throttling import Throttled, find_throttled
from .wording import rank_names

# Each completes "It was slowed by ...".
CAUSES: dict[ThrottleReason, str] = {
    "thermal": "its temperature",
    "power-brake": "the power brake signal",
    "hardware": "a hardware slowdown",
    "power-cap": "its power cap",
    "setting": "a clock setting",
}
ADVICE: dict[ThrottleReason, str] = {
    "thermal": "Check that GPU's fans, airflow and heat sink, and the air's temperature.",
    "power-brake": "Check that host's power supplies and cables, and its BMC's event log.",
    "hardware": "Check that GPU's cooling, and its host's power supplies and cables.",
    "power-cap": "Give it the same power limit (nvidia-smi -pl) as the other GPUs. If it has "
    "that already, check its cooling and power supply, and whether its rank has more work.",
    "setting": "Unless that is intended, reset its clocks (nvidia-smi -rgc and -rac).",
}


@finding(
    "gpu-throttled",
    "Check its cooling, power supply, power limit or clock settings",
    stage=Stage.RUNNING_JOB,
    rank=4,
    supersedes=("straggler",),
)
def gpu_throttled(run: IndexedRun) -> Iterator[Diagnosis]:
    """A rank's GPU runs at 80% or less of the clock of the other ranks' GPUs, and NVML gives a
    reason. A warning if that explains a straggler, and a note if the ranks' waits cannot be seen.
    """
    is_late = bool(run.derived(find_stragglers))
    by_cause = grouped(((slow.gpu.host, slow.reason), slow) for slow in run.derived(find_throttled))
    for (host, reason), throttled in by_cause.items():
        effect = (
            "That can explain why the other ranks wait."
            if is_late
            else "If the ranks have equal work, the others wait for it in every step."
        )
        indices = ",".join(map(str, sorted(slow.gpu.index for slow in throttled)))
        query = command(
            host, "nvidia-smi", "-i", indices, "-q", "-d", "PERFORMANCE,TEMPERATURE,POWER"
        )
        yield Diagnosis(
            severity="warning" if is_late else "note",
            certainty="suspected",
            host=host,
            evidence=" ".join([*_evidence(throttled), effect]),
            fix=ADVICE[reason],
            commands=[in_job(query)],
        )


def _evidence(throttled: list[Throttled]) -> Iterator[str]:
    slow, *more = throttled
    yield (
        f"GPU {slow.gpu.index}, used by {rank_names(slow.ranks)}, ran at {slow.megahertz:,.0f} "
        f"MHz, against {slow.usual_megahertz:,.0f} MHz for the other ranks' GPUs. It was slowed "
        f"by {CAUSES[slow.reason]} in {slow.share:.0%} of the samples in which it was not idle."
    )
    if slow.usual_watts:
        watts = slow.gpu.power_limit_watts
        yield f"Its power limit is {watts:.0f} W, against {slow.usual_watts:.0f} W."
    if more:
        yield f"The same slows {units.count(len(more), 'more GPU')} on that host."


def headline(run: IndexedRun, finding: Finding) -> str | None:
    if not (throttled := run.derived(find_throttled)):
        return None
    slow, *more = throttled
    if more:
        hosts = labels.host_list(list(dict.fromkeys(other.gpu.host for other in throttled)))
        subject = f"{len(throttled)} GPUs on {hosts}"
        return f"{subject} have clocks up to {slow.slowdown:.0%} below the others'."
    return (
        f"The GPU of {rank_names(slow.ranks)} has a clock {slow.slowdown:.0%} below the others', "
        f"because of {CAUSES[slow.reason]}."
    )
