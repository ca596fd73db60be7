"""The mpirun command, for Open MPI and for Hydra (MPICH and Intel MPI)."""

import re

from ....model.software import Mpi
from ....plan.steering import Variables
from .pytorch import torch_store_variables
from .spec import (
    MPI_PREFIXES,
    TORCH_PREFIXES,
    LaunchSpec,
    Lines,
    command_line,
    on_each_host,
)

# The variable that passes arguments to ssh. Intel MPI's Hydra ignores MPICH's.
MPICH_SSH_ARGS = "HYDRA_LAUNCHER_EXTRA_ARGS"
INTEL_SSH_ARGS = "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"
# Assumed when no MPI is installed.
DEFAULT_MPI = Mpi("Open MPI 4", "mpirun")


def mpirun(job: LaunchSpec) -> Lines:
    mpi = job.first.launchers.mpi or DEFAULT_MPI
    common, specific = job.split_variables(*TORCH_PREFIXES, *MPI_PREFIXES)
    common |= torch_store_variables(job)
    flags = _open_mpi_flags(job, mpi, common) if mpi.is_open_mpi else _hydra_flags(job, mpi)
    if not mpi.is_open_mpi and (port := _ssh_port(job)):
        common[INTEL_SSH_ARGS if mpi.is_intel_mpi else MPICH_SSH_ARGS] = f"-p {port}"
    words = "-n", job.per_host * len(job.hosts), *flags, *on_each_host(job.hosts, specific)
    return {job.first.name: command_line(job.first, common, "mpirun", *words)}


def _logins(job: LaunchSpec) -> list[str]:
    """Returns the hosts by the names that ssh knows.

    Given a link's IP address instead, ssh would prompt about an unknown host key, and hang.
    """
    others = (
        (host.network.called_user, host.network.called or host.name) for host in job.hosts[1:]
    )
    return ["localhost", *(f"{user}@{name}" if user else name for user, name in others)]


def _ssh_port(job: LaunchSpec) -> int | None:
    return job.hosts[1].network.called_port


def _open_mpi_flags(job: LaunchSpec, mpi: Mpi, variables: Variables) -> list[object]:
    logins = _logins(job)
    flags: list[object] = ["--host", ",".join(f"{login}:{job.per_host}" for login in logins)]
    flags += [
        "--bind-to",
        "none",
        *(["--allow-run-as-root"] if job.first.launchers.as_root else []),
    ]
    # Open MPI 5 replaced the ORTE runtime with PRRTE, which names its parameters differently.
    option, runtime, launcher = (
        ("--prtemca", "prte", "ssh") if mpi.has_prrte else ("--mca", "orte", "rsh")
    )
    # Otherwise Open MPI strips the domain, and connects to spark-b when given spark-b.local.
    if any(re.search(r"\.[^\d.]", login) for login in logins):
        flags += [option, f"{runtime}_keep_fqdn_hostnames", 1]
    if port := _ssh_port(job):
        flags += [option, f"plm_{launcher}_args", f"-p {port}"]
    for name, value in job.variables(job.first, "OMPI_MCA_", "PRTE_MCA_").items():
        parameter = name.partition("_MCA_")[2]
        if not parameter.startswith("oob_" if mpi.has_prrte else "prte_"):
            flags += ["--prtemca" if name.startswith("PRTE") else "--mca", parameter, value]
    paths = ["PATH", *job.first.job_variables.keys() & {"LD_LIBRARY_PATH"}]
    return flags + [word for name in (*variables, *paths) for word in ("-x", name)]


def _hydra_flags(job: LaunchSpec, mpi: Mpi) -> list[object]:
    if not job.links:
        return ["-ppn", job.per_host, "-hosts", ",".join(job.addresses.values())]
    # MPICH's ch3 device sends data to the addresses in this list.
    hosts = job.addresses.values() if "ch3" in mpi.layers else _logins(job)
    flags: list[object] = ["-ppn", job.per_host, "-hosts", ",".join(hosts)]
    # These set the address that the other hosts connect back to. Intel MPI ignores -localhost.
    if mpi.is_intel_mpi:
        return [*flags, "-iface", job.links.sockets[0].ends[0].interface]
    return [*flags, "-localhost", job.master]
