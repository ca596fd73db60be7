"""Explains why a running job took a slower link: its variables, or RDMA devices that it lacks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ... import units
from ...checks import containers, labels
from ...checks.container_names import common_glob
from ...checks.findings.fixes import Fix, command, rerun, sudo
from ...checks.jobs.launch.table import LAUNCHERS
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.watch import Process
from .slower_links import SlowerLink
from .timeline import Timeline
from .wording import capitalised, with_pid

# The environment variables with which each library selects its interface or transport.
SELECTION_VARIABLES = {
    "mlx": (),
    "gloo": ("GLOO_SOCKET_IFNAME",),
    "nccl": ("NCCL_IB_DISABLE", "NCCL_NET", "NCCL_IB_HCA", "NCCL_SOCKET_IFNAME"),
    "mpi": (
        *("OMPI_MCA_pml", "OMPI_MCA_btl", "OMPI_MCA_btl_tcp_if_include"),
        *("OMPI_MCA_btl_tcp_if_exclude", "UCX_NET_DEVICES", "UCX_TLS", "FI_PROVIDER"),
        "FI_TCP_IFACE",
    ),
}
LAUNCHER_OF_LIBRARY = {
    "mpi": "mpirun",
    "mlx": "mlx",
    **dict.fromkeys(("nccl", "gloo", "torch"), "torchrun"),
}
DISABLING_SETTINGS = ("NCCL_IB_DISABLE=1", "NCCL_NET=Socket")
# What follows "has" or "have".
DEVICE_FAULTS = {
    "absent": "no /dev/infiniband",
    "denied": "/dev/infiniband, but no permission to open it",
    "mounted": "/dev/infiniband as a volume, which by itself gives no permission to open it",
}


class Causes(NamedTuple):
    sentences: Sequence[str] = ()
    #: Whether they are known to keep the job from using RDMA.
    disables_rdma: bool = False
    #: What to do, if restarting with a launch line would not be enough.
    fix: Fix | None = None


def explain(run: IndexedRun, slower: SlowerLink, rank: Process) -> Causes:
    """Returns what is known to have chosen the link of `rank`, which sends the most over it."""
    ask_doctor = _ask_doctor_in_containers(run)
    if slower.lacks_rdma and rank.library == "gloo":
        return Causes(["Gloo cannot use RDMA, but NCCL can."], fix=ask_doctor)
    if rank.library == "mlx":
        return Causes(["MLX uses the addresses in its hostfile."], fix=ask_doctor)
    # One rank without RDMA is enough to take it from the whole job.
    rank = next(filter(_disabling_settings, (rank, *run.derived(Timeline).watch.processes)), rank)
    disabling, lacking = _disabling_settings(rank), _ranks_without_devices(run, slower)
    sentences = list(_describe_devices(run, lacking))
    if _settings(rank) or (rank.library and not lacking):
        sentences.append(_describe_settings(rank))
    is_certain = bool(disabling) or any(other.device_fault != "mounted" for other in lacking)
    fix = _fix_devices(run, lacking, disabling) if lacking else ask_doctor
    return Causes(sentences, is_certain, fix)


def launcher_to_restart(run: IndexedRun, slower: SlowerLink) -> str | None:
    """Returns the launcher whose line would move the job to the best link, if any line would."""
    if _ranks_without_devices(run, slower) or _ask_doctor_in_containers(run):
        return None
    return _launcher_of(run.derived(Timeline).watch.processes)


def _launcher_of(ranks: Sequence[Process]) -> str | None:
    for rank in ranks:
        # vLLM, SGLang and Ray put their own name before the :: of a process's title.
        program, is_title, _ = rank.name.lower().partition("::")
        if is_title and program in LAUNCHERS:
            return program
    return next((LAUNCHER_OF_LIBRARY[rank.library] for rank in ranks if rank.library), None)


def _ask_doctor_in_containers(run: IndexedRun) -> Fix | None:
    """Returns the fix for a job in containers that was watched from their hosts.

    A launch line made on the hosts would start the job outside its containers.
    """
    ranks = run.derived(Timeline).watch.processes
    if not (launcher := _launcher_of(ranks)) or not all(rank.engine for rank in ranks):
        return None
    pattern = common_glob([rank.container or "" for rank in ranks])
    doctor = rerun(run, "doctor", container=pattern, **{"for": launcher})
    return Fix("Restart the job with the lines that doctor prints for its containers.", [doctor])


def _ranks_without_devices(run: IndexedRun, slower: SlowerLink) -> list[Process]:
    """Returns the ranks that could have used the hosts' RDMA, but cannot open a device."""
    if slower.recommended.by != "rdma" or slower.flow.by != "tcp":
        return []
    ranks = run.derived(Timeline).watch.processes
    return [rank for rank in ranks if rank.device_fault and rank.library in ("nccl", "mpi")]


def _settings(rank: Process) -> list[str]:
    """Returns NAME=value for each variable of the rank that selects an interface or transport."""
    all_names = [name for names in SELECTION_VARIABLES.values() for name in names]
    names = SELECTION_VARIABLES.get(rank.library or "", all_names)
    return [f"{name}={rank.variables[name]}" for name in names if name in rank.variables]


def _disabling_settings(rank: Process) -> list[str]:
    return [setting for setting in _settings(rank) if setting.startswith(DISABLING_SETTINGS)]


def _describe_settings(rank: Process) -> str:
    who, settings = with_pid([rank]), " ".join(_settings(rank))
    if not rank.is_environment_lost:
        variables = settings or "no variable that selects an interface"
        return capitalised(f"{who} was started with {variables}.")
    lost = f"A process title has overwritten the environment of {who}"
    if not (settings and rank.variables_from):
        return f"{lost}, so its variables are unknown."
    name, pid = rank.variables_from
    return f"{lost}, but its ancestor {name} (pid {pid}) was started with {settings}."


def _container_of(run: IndexedRun, rank: Process) -> str | None:
    entered = run.host(rank.host).container
    return entered.name if entered else rank.container


def _with_low_memlock(ranks: Sequence[Process]) -> list[Process]:
    limit = containers.MIN_MEMLOCK_FOR_RDMA
    return [rank for rank in ranks if rank.memlock is not None and rank.memlock < limit]


def _describe_devices(run: IndexedRun, lacking: Sequence[Process]) -> Iterator[str]:
    for fault, ranks in grouped((rank.device_fault or "", rank) for rank in lacking).items():
        names = list(dict.fromkeys(filter(None, (_container_of(run, rank) for rank in ranks))))
        noun = "containers" if names[1:] else "container"
        where = f", in the {noun} {labels.host_list(names)}," if names else ""
        has = "have" if ranks[1:] else "has"
        effect = "." if fault == "mounted" else ", so the job cannot use RDMA."
        yield capitalised(f"{with_pid(ranks)}{where} {has} {DEVICE_FAULTS[fault]}{effect}")
    # With the devices and this limit, a job fails and does not fall back to TCP.
    if low := _with_low_memlock(lacking):
        size = units.size(min(rank.memlock or 0 for rank in low))
        yield f"The job may also lock only {size} of memory (ulimit -l), too little for RDMA."


def _fix_devices(run: IndexedRun, lacking: Sequence[Process], disabling: Sequence[str]) -> Fix:
    hosts = list(dict.fromkeys(rank.host for rank in lacking))
    needs = [containers.RDMA_DEVICES]
    if low := _with_low_memlock(lacking):
        is_root = all(rank.uid == 0 and not run.host(rank.host).user_namespace for rank in low)
        needs.append(containers.IPC_LOCK if is_root else containers.MEMLOCK)
    engine = lacking[0].engine or containers.engine_of(run.host(lacking[0].host))
    flags = " ".join(containers.run_flags(needs, engine))
    if containers.IPC_LOCK in needs:
        flags += f" ({' '.join(containers.MEMLOCK.flags)} can replace the capability)"
    without = f" without {' '.join(disabling)}" if disabling else ""
    if all(_container_of(run, rank) or run.host(rank.host).in_container for rank in lacking):
        return Fix(
            f"Create the container on {labels.host_list(hosts)} again with {flags}, and restart "
            f"the job{without}."
        )
    faults = dict.fromkeys((rank.host, rank.device_fault) for rank in lacking)
    return Fix(
        f"A container needs {flags}. Outside a container, load the kernel module and let the job's "
        f"user open the devices. Then restart the job{without}.",
        [
            sudo(host, "modprobe", "ib_uverbs")
            if fault == "absent"
            else command(host, "ls", "-l", "/dev/infiniband")
            for host, fault in faults
        ],
    )
