"""The mpirun command, for Open MPI and for Hydra (MPICH and Intel MPI)."""

import re
import shlex

from ....model.inventory import Host
from ....model.software import Mpi
from ....plan.steering import Variables
from .mpi_relay import relayed
from .pytorch import torch_store_variables
from .spec import (
    MPI_PREFIXES,
    TORCH_PREFIXES,
    LaunchSpec,
    Lines,
    command_line,
    on_each_host,
    program_path,
    ssh_obstacle,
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
    words = "-n", job.per_host * len(job.hosts), *flags, *on_each_host(job.hosts, specific)
    if job.first.container:
        argv = [program_path(job.first, "mpirun"), *map(str, words)]
        return {job.first.name: relayed(job.first, common, argv, _daemon_patterns(job, mpi))}
    if not mpi.is_open_mpi and (port := _ssh_port(job)):
        common[INTEL_SSH_ARGS if mpi.is_intel_mpi else MPICH_SSH_ARGS] = f"-p {port}"
    return {job.first.name: command_line(job.first, common, "mpirun", *words)}


def mpirun_obstacle(job: LaunchSpec) -> str | None:
    if job.first.container and (job.first.launchers.mpi or DEFAULT_MPI).is_intel_mpi:
        return "netbench can start Open MPI and MPICH between containers, but not Intel MPI."
    return ssh_obstacle(job)


def _daemon_patterns(job: LaunchSpec, mpi: Mpi) -> dict[str, Host]:
    """Returns the hosts, keyed by a shell pattern for the daemon's command that mpirun prints."""
    if not mpi.is_open_mpi:
        return {f'*" --proxy-id {index}"': host for index, host in enumerate(job.hosts)}
    patterns = (f'{shlex.quote(label)}" "*' for label in _labels(job)[1:])
    return dict(zip(patterns, job.hosts[1:], strict=True))


def _labels(job: LaunchSpec) -> list[str]:
    """Returns mpirun's names for hosts that it does not log in to itself.

    An address needs no lookup in the container, but mpirun would split an IPv6 address at a colon.
    """
    others = enumerate((job.addresses[host.name] for host in job.hosts[1:]), 1)
    return ["localhost", *(f"host{index}" if ":" in name else name for index, name in others)]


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
    logins = _labels(job) if job.first.container else _logins(job)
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
    if job.first.container:
        # echo prints each daemon's command. The daemons must neither detach nor start each other.
        flags += [option, f"plm_{launcher}_agent", "echo"]
        flags += [option, f"plm_{launcher}_no_tree_spawn", 1, "--leave-session-attached"]
    elif port := _ssh_port(job):
        flags += [option, f"plm_{launcher}_args", f"-p {port}"]
    for name, value in job.variables(job.first, "OMPI_MCA_", "PRTE_MCA_").items():
        parameter = name.partition("_MCA_")[2]
        if not parameter.startswith("oob_" if mpi.has_prrte else "prte_"):
            flags += ["--prtemca" if name.startswith("PRTE") else "--mca", parameter, value]
    paths = ["PATH", *job.first.job_variables.keys() & {"LD_LIBRARY_PATH"}]
    return flags + [word for name in (*variables, *paths) for word in ("-x", name)]


def _hydra_flags(job: LaunchSpec, mpi: Mpi) -> list[object]:
    # The manual launcher prints each daemon's command.
    flags: list[object] = ["-launcher", "manual"] if job.first.container else []
    flags += ["-ppn", job.per_host, "-hosts"]
    if not job.links:
        return [*flags, ",".join(job.addresses.values())]
    # MPICH's ch3 device sends data to the addresses in this list.
    names = _labels(job) if job.first.container else _logins(job)
    flags.append(",".join(job.addresses.values() if "ch3" in mpi.layers else names))
    # These set the address that the other hosts connect back to. Intel MPI ignores -localhost.
    if mpi.is_intel_mpi:
        return [*flags, "-iface", job.links.sockets[0].ends[0].interface]
    return [*flags, "-localhost", job.master]
