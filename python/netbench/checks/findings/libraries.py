"""Rules for how MPI, NCCL and PyTorch are installed and configured."""

import re
from collections.abc import Iterator

from ...grouping import grouped
from ...model.catalogue import Library
from ...model.index import IndexedRun
from ...model.inventory import Host
from ...model.run import Command, Severity
from ...protocol.faults import FaultKind
from .. import labels
from ..jobs.prediction import predict
from .entry import Diagnosis, Stage, error, finding, warning
from .fixes import Fix, Scope, command, in_job, shell, sudo

FORCE_SOCKETS = (("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "Socket"))
# The software whose version should be the same on every host, and what happens if it is not.
MUST_MATCH: dict[str, tuple[Severity, str]] = {
    "nccl": ("error", "NCCL refuses to connect ranks with different versions."),
    "torch": ("warning", "Their collectives may not match."),
    "gpu driver": ("warning", "A job may run on one host and fail on another."),
}


def _differing_versions(run: IndexedRun, library: str) -> str | None:
    """Returns a list such as "2.1 on a; 2.2 on b", or None if all hosts have the same version."""
    installed = (host for host in run.hosts if library in host.libraries)
    hosts_by_version = grouped((host.libraries[library], host.name) for host in installed)
    listed = (
        f"{version} on {labels.host_list(hosts)}" for version, hosts in hosts_by_version.items()
    )
    return "; ".join(listed) if len(hosts_by_version) > 1 else None


@finding(
    "mpi-mismatch", fix="Install the same MPI everywhere, and use its `mpirun`", stage=Stage.LIBRARY
)
def mpi_mismatch(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """The hosts use different MPI libraries (an error), or `mpirun` belongs to a different MPI than
    mpi4py uses.
    """
    if versions := _differing_versions(run, Library.MPI):
        yield error(
            evidence=f"mpi4py uses different MPI libraries: {versions}. They cannot be mixed in "
            "one job.",
            fix="Install the same one on every host. An MPI installed with pip overrides the "
            "system's, so check for one.",
            commands=[
                in_job(shell(host, "pip list | grep -i mpi")) for host in run.hosts if host.mpi
            ],
        )
    for host in run.hosts if preflight else []:
        if host.mpi and host.mpi.on_path not in (None, host.mpi.name):
            yield warning(
                evidence=f"On {host.name}, mpirun belongs to {host.mpi.on_path}, but mpi4py uses "
                f"{host.mpi.name}. A job started with it fails, or runs as separate jobs of one "
                "rank each.",
                fix=f"Launch with the mpirun that matches mpi4py, which is {host.mpi.launcher}"
                if host.mpi.launcher
                else f"Install the mpirun of {host.mpi.name}.",
            ).at(host)


@finding(
    "mpi-not-cuda-aware", fix="Copy tensors to the CPU, or use NCCL", stage=Stage.LIBRARY, rank=2
)
def mpi_not_cuda_aware(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """`MPIX_Query_cuda_support` says that MPI is not CUDA-aware, so a GPU buffer would crash it."""
    faults = filter(None, (series.fault for series in run.series))
    failed = {fault.host for fault in faults if fault.kind == FaultKind.MPI_NOT_CUDA_AWARE}
    for host in run.hosts:
        if host.mpi and (host.name in failed or (preflight and host.mpi.cuda_aware is False)):
            yield warning(
                evidence=f"{host.name} has a GPU, but its {host.mpi.name} is not CUDA-aware. "
                "Passing it a GPU buffer would segfault.",
                fix="Copy tensors to host memory first (tensor.cpu()), use NCCL, or install an MPI "
                "that was built with CUDA.",
            ).at(host)


@finding(
    "version-mismatch", fix="Install the same version on every host", stage=Stage.LIBRARY, rank=1
)
def version_mismatch(run: IndexedRun) -> Iterator[Diagnosis]:
    """The version of NCCL (an error), PyTorch or the GPU driver differs between hosts."""
    for library, (severity, consequence) in MUST_MATCH.items():
        if versions := _differing_versions(run, library):
            yield Diagnosis(
                severity=severity,
                evidence=f"The hosts have different versions of {library}: {versions}. "
                f"{consequence}",
                fix="Install the same version on every host, such as the newest of these.",
                commands=_upgrade_commands(run, library),
            )


def _upgrade_commands(run: IndexedRun, library: str) -> list[Command]:
    """Returns the commands that bring each host to the newest version that any of them has."""
    hosts = [host for host in run.hosts if library in host.libraries]
    versions = (host.libraries[library] for host in hosts)
    newest = max(versions, key=lambda version: list(map(int, re.findall(r"[0-9]+", version))))
    behind = [host for host in hosts if host.libraries[library] != newest]
    if library == "gpu driver":
        return [sudo(host, "apt", "upgrade") for host in behind]
    packages = ((host, host.nccl_package if library == "nccl" else library) for host in behind)
    return [
        in_job(command(host, "pip", "install", f"{package}=={newest}"), Scope.IMAGE)
        for host, package in packages
    ]


def _setting_that_forces_sockets(host: Host) -> str | None:
    settings = ("=".join(pair) for pair in host.job_variables.items() if pair in FORCE_SOCKETS)
    return next(settings, None)


@finding(
    "nccl-on-sockets",
    fix="Unset `NCCL_IB_DISABLE`; install libibverbs",
    scope=Scope.SHELL,
    stage=Stage.LIBRARY,
    rank=3,
)
def nccl_on_sockets(run: IndexedRun, *, preflight: bool = False) -> Iterator[Diagnosis]:
    """A NIC supports RDMA, but NCCL's log or settings show that NCCL uses TCP sockets."""
    # An "RDMA" detail says why RDMA does not work. That has its own finding, and sockets are right.
    on_sockets = [
        series
        for series in run.series
        if "NET/Socket" in series.details.get("via", "") and "RDMA" not in series.details
    ]
    rdma_works = preflight and any(each.best.by == "rdma" for each in run.derived(predict))
    # The launch lines themselves force sockets if RDMA does not work between all the hosts.
    is_intended = (
        run.launch and not rdma_works and all(map(_setting_that_forces_sockets, run.hosts))
    )
    for host in run.hosts:
        names = (name for series in on_sockets for name in series.interfaces.get(host.name, []))
        used = [host.interface(name) for name in names]
        setting = _setting_that_forces_sockets(host)
        candidates = used or (host.interfaces if setting and preflight else [])
        interface = next((interface for interface in candidates if interface.rdma), None)
        if not interface or not interface.rdma:
            continue
        if setting:
            fix = Fix(
                f"On {host.name}, remove {setting} from the environment, ~/.nccl.conf and "
                "/etc/nccl.conf."
            )
        else:
            fix = Fix(
                "Check that the device opens. It needs /dev/infiniband, libibverbs1 and "
                "ibverbs-providers.",
                [in_job(command(host, "ibv_devinfo", "-d", interface.rdma.device))],
            )
        what = "NCCL's log shows that it used" if used else "NCCL will use"
        yield Diagnosis(
            severity="note" if is_intended else "warning",
            evidence=f"{interface.name} on {host.name} supports RDMA ({interface.rdma.device}), "
            f"but {what} TCP sockets" + (f", because {setting} is set." if setting else "."),
            fix=fix.text,
            commands=fix.commands,
        ).at(host, interface)


@finding("preload-set", fix="`unset LD_PRELOAD`", stage=Stage.LIBRARY, rank=4)
def preload_set(run: IndexedRun) -> Iterator[Diagnosis]:
    """`LD_PRELOAD` is set, which can override the hooks that MPI uses to detect GPU memory."""
    for host in run.hosts:
        if preloaded := host.variables.get("LD_PRELOAD"):
            yield warning(
                certainty="suspected",
                evidence=f"{host.name} sets LD_PRELOAD to {preloaded}. That can override the "
                "hooks that MPI uses to detect GPU memory.",
                fix="If an MPI job crashes on GPU buffers, unset it in the shell that starts "
                "the job.",
                commands=[in_job(command(host, "unset", "LD_PRELOAD"), Scope.SHELL)],
            ).at(host)
