"""Builds the commands that price a faster link for a watched job."""

from ... import units
from ...model.catalogue import ELEMENT_BYTES
from ...model.index import IndexedRun
from ...model.run import Command
from .load import Load, interface_loads
from .timeline import Timeline
from .wording import netbench_on_all

PRICING_ADVICE = (
    " To price a faster link, run these once the job has ended. They model a data-parallel job "
    "that sends as much, so give your own model and parallelism if you know them."
)
COMMON_GIGABITS = (1, 10, 25, 100, 200, 400, 800, 1600)
# A link is worth pricing if it is this many times as fast as the present one's ceiling.
MIN_GAIN = 1.5
# Another host's interface carries the same traffic if it is at least this share as busy.
MIN_SHARED_LOAD = 0.5
MIN_COMPUTE_SECONDS = 0.001


def pricing_commands(run: IndexedRun, load: Load) -> list[Command]:
    """Returns a sweep of the busy link and an estimate from it, or nothing with only one host."""
    hosts = len(run.hosts)
    faster = [speed for speed in COMMON_GIGABITS if speed * 1e9 >= MIN_GAIN * (load.ceiling or 0)]
    if hosts < 2 or not faster:
        return []
    interfaces = dict.fromkeys(
        name
        for other in run.derived(interface_loads)
        if other.bits_per_s >= MIN_SHARED_LOAD * load.bits_per_s
        for name in other.interfaces
    )
    # The gain is the same for any length of step, so a second serves if none was found.
    step = run.derived(Timeline).step_seconds or 1
    # In a ring allreduce, each host sends 2 (n - 1) / n times the size of the gradients.
    gradient_bytes = load.bits_per_s / 8 * step * hosts / (2 * (hosts - 1))
    params = max(1000, round(gradient_bytes / ELEMENT_BYTES["float32"]))
    compute = max(MIN_COMPUTE_SECONDS, step * (1 - load.busy_share))
    estimate = (
        *("netbench", "estimate", "--params", units.short_count(params), "--parallel", "ddp"),
        *("--step", f"{compute:.3f}s", "--expect", ",".join(f"{speed}G" for speed in faster[:2])),
    )
    return [netbench_on_all(run, "sweep", "--iface", ",".join(interfaces)), Command(None, estimate)]
