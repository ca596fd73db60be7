"""Detects an RDMA job that uses only one of a physical port's two interfaces, as on a Spark."""

from collections.abc import Iterator

from ... import units
from ...checks import labels, shell_syntax
from ...checks.findings.entry import Diagnosis, Stage, finding, warning
from ...checks.findings.fixes import command
from ...checks.findings.twins import repair_twins, why_unusable
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.run import Command
from .conclusion import MIN_NOTABLE_BUSY_SHARE
from .hangs import is_stuck
from .load import Load, highest_load, interface_loads
from .timeline import Timeline

# An idle twin is worth a restart only if it would raise the ceiling by this factor.
MIN_TWIN_GAIN = 1.2


def loads_with_idle_twin(run: IndexedRun) -> list[Load]:
    """Returns the loads that an idle twin would relieve, if the job's busiest is one of them."""
    loads, busiest = run.derived(interface_loads), run.derived(highest_load)
    if not busiest or busiest.flow.by != "rdma" or not busiest.ceiling or not busiest.idle_twins:
        return []
    # The job gains nothing if another host cannot go faster either.
    by_host = grouped((load.flow.host, load.port_ceiling or 0) for load in loads)
    has_gain = all(
        max(ceilings) >= MIN_TWIN_GAIN * busiest.ceiling for ceilings in by_host.values()
    )
    if not has_gain or busiest.busy_share < MIN_NOTABLE_BUSY_SHARE:
        return []
    return [load for load in loads if load.idle_twins]


@finding(
    "twin-idle",
    "Add the other interface to `NCCL_IB_HCA`",
    variant="watch",
    stage=Stage.RUNNING_JOB,
    rank=5,
)
def job_leaves_twin_idle(run: IndexedRun) -> Iterator[Diagnosis]:
    """A running RDMA job is limited by one of a physical port's [two interfaces](rdma.md#twins),
    and leaves the other idle.
    """
    loads = run.derived(loads_with_idle_twin)
    if not loads or is_stuck(run):
        return
    load = loads[0]
    assert load.ceiling
    assert load.port_ceiling
    hosts = [host.name for host in run.hosts if any(each.flow.host == host.name for each in loads)]
    idle = [run.port(each.flow.host, twin) for each in loads for twin in each.idle_twins]
    problems = (
        f" {twin.name} on {host.name} {why}." for host, twin in idle if (why := why_unusable(twin))
    )
    repair = repair_twins(run, idle)
    is_mpi = any(rank.library == "mpi" for rank in run.derived(Timeline).watch.processes)
    variable = "UCX_NET_DEVICES" if is_mpi else "NCCL_IB_HCA"
    restart = (
        f"Restart the job with both RDMA devices in {variable}. For a job in a container, set it "
        "inside the container. The idle interface was not tested; netbench verify tests it."
    )
    yield warning(
        host=None if hosts[1:] else hosts[0],
        interface=load.idle_twins[0],
        evidence=f"{load.flow.interface} and {load.idle_twins[0]} share one physical port, but on "
        f"{labels.host_list(hosts)} the job uses only one of them. It keeps that one busy for "
        f"{load.busy_share:.0%} of the time. One carries at most {units.bit_rate(load.ceiling)}, "
        f"and both together {units.bit_rate(load.port_ceiling)}." + "".join(problems),
        fix=f"{repair.text} {restart}".lstrip(),
        commands=[*repair.commands, *(_export_devices(run, host, variable) for host in hosts)],
    )


def _export_devices(run: IndexedRun, hostname: str, variable: str) -> Command:
    """Returns the command that sets `variable` to the devices in use and their idle twins."""
    host = run.host(hostname)
    names = {
        name
        for load in run.derived(interface_loads)
        if load.flow.host == hostname
        for name in (*load.interfaces, *load.idle_twins)
    }
    devices = ",".join(
        f"{nic.rdma.device}:{nic.rdma.port}"
        for nic in host.interfaces
        if nic.name in names and nic.rdma
    )
    # Without the =, NCCL treats each name as a prefix.
    value = f"={devices}" if variable == "NCCL_IB_HCA" else devices
    return command(host, *shell_syntax.of(host.shell).export_argv(variable, value))
