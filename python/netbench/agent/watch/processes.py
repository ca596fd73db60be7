"""Finds a job's candidate processes in /proc. Their command lines never leave the host."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ...protocol.bootstrap import MARKER
from ...protocol.messages.watch import JobProcess, Library, ProcessState
from ..inventory import VARIABLES
from ..linux import read
from . import lineage, mlx, rdma_access

# Each launcher's variables for the rank and the world size, innermost launcher first.
RANK_VARIABLES = (
    ("MLX_RANK", "MLX_WORLD_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
# These have the same values in every process of a job.
JOB_ID_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID")
VERBS_DEVICE_PREFIX = "/dev/infiniband/uverbs"
# The wchan values of a thread that is waiting for another thread or for a socket.
BLOCKING_WAIT_CHANNELS = ("futex", "wait_woken", "sk_wait_data")
# A vLLM or SGLang worker's title ends in its rank in each dimension that has several ranks.
_WORKER_TITLE = re.compile(r"\w+::(?:Worker|scheduler)((?:_[A-Z_]+\d+)*)")
_IO_COUNT = re.compile(r"[rw]char: (\d+)")
# These dimensions only regroup the ranks of the others.
DERIVED_DIMENSIONS = ("EP", "DCP", "ATTN_CP", "MOE_DP")


class Files(NamedTuple):
    """The socket inodes that a process has open, and whether it has an RDMA device open."""

    sockets: set[int]
    has_verbs: bool


class Table(NamedTuple):
    """The host's processes, without ssh and netbench's agents."""

    #: What each process opened itself. Files shared with the parent are left out, since DataLoader
    #: workers inherit the rank's sockets.
    files: dict[int, Files]
    #: The processes whose open files the agent may not list.
    unreadable: list[int]
    #: The sockets of every readable process, ssh included.
    sockets: set[int]


class Environment(NamedTuple):
    variables: dict[str, str]
    #: The process that started with these variables, or None if there is none to read.
    pid: int | None


def read_table() -> Table:
    table, open_files = Table({}, [], set()), {}
    for pid in lineage.all_pids():
        try:
            files = _files(pid)
        except PermissionError:
            # Kernel threads and zombies have no command line.
            if lineage.command(pid) and not _is_agent_or_ssh(pid):
                table.unreadable.append(pid)
        except OSError:
            continue
        else:
            table.sockets.update(files.sockets)
            if any(files) and not _is_agent_or_ssh(pid):
                open_files[pid] = files
    for pid, opened in open_files.items():
        inherited = open_files.get(lineage.parent(pid), Files(set(), False))
        has_own_device = opened.has_verbs and not inherited.has_verbs
        table.files[pid] = Files(opened.sockets - inherited.sockets, has_own_device)
    return table


def _files(pid: int) -> Files:
    targets = []
    for name in os.listdir(f"/proc/{pid}/fd"):
        # Root without CAP_SYS_PTRACE can list this directory, and is denied only here.
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/{pid}/fd/{name}"))
    # A socket's link reads "socket:[inode]".
    sockets = {int(target[8:-1]) for target in targets if target.startswith("socket:[")}
    return Files(sockets, any(target.startswith(VERBS_DEVICE_PREFIX) for target in targets))


def _is_agent_or_ssh(pid: int) -> bool:
    return lineage.name(pid) in lineage.SSH_PROGRAMS or MARKER in lineage.command(pid)


def environment(pid: int) -> Environment:
    """Returns the environment that a process started with, or else its nearest ancestor's."""
    if (variables := _intact_variables(pid)) is not None:
        return Environment(variables, pid)
    for ancestor in lineage.ancestors(pid):
        if (variables := _intact_variables(ancestor)) is not None:
            return Environment(variables, ancestor)
    return Environment({}, None)


def _intact_variables(pid: int) -> dict[str, str] | None:
    """Returns None if the environment is unreadable, or setproctitle has filled it with NULs."""
    text = read(f"/proc/{pid}/environ")
    if text is None or "\0\0" in text or (text and "=" not in text):
        return None
    pairs = (entry.partition("=") for entry in text.split("\0"))
    return {name: value for name, _, value in pairs}


def number(variables: Mapping[str, str], name: str) -> int | None:
    text = variables.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def is_worker(name: str) -> bool:
    return bool(_WORKER_TITLE.fullmatch(name))


def rank_of(name: str, variables: Mapping[str, str]) -> tuple[int | None, int | None]:
    """Returns the rank and world size in a process's title or own environment, or None for each."""
    title = _WORKER_TITLE.fullmatch(name)
    if title and title[1]:
        # The title wins, since all of a host's workers inherit the variables of Slurm's task. It
        # lacks the dimensions' sizes, and so gives the global rank only if there is one dimension.
        dimensions = re.findall(r"_([A-Z_]+)(\d+)", title[1])
        ranks = [int(rank) for kind, rank in dimensions if kind not in DERIVED_DIMENSIONS]
        return (ranks[0] if len(ranks) == 1 else None), None
    candidates = (
        (number(variables, rank_name), number(variables, size_name))
        for rank_name, size_name in RANK_VARIABLES
    )
    return next((pair for pair in candidates if pair[0] is not None), (None, None))


def is_rank(pid: int, settings: Environment) -> bool:
    name = lineage.name(pid)
    return is_worker(name) or (
        settings.pid == pid and rank_of(name, settings.variables)[0] is not None
    )


def describe(pid: int, files: Files, settings: Environment, match: str | None) -> JobProcess:
    (variables, source), name, uid = settings, lineage.name(pid), lineage.credentials(pid).uid
    # An ancestor's rank is not this process's.
    own_variables = variables if source == pid else {}
    rank, ranks = rank_of(name, own_variables)
    job_id = [variables.get(name) for name in JOB_ID_VARIABLES]
    return JobProcess(
        pid=pid,
        parent=lineage.parent(pid),
        name=name,
        uid=uid,
        needs_sudo=lineage.login_uid() not in (0, uid),
        container=lineage.container(pid),
        is_worker=is_worker(name),
        rank=rank,
        ranks=ranks or mlx.ring_size(pid, own_variables),
        job=hashlib.sha256(repr(job_id).encode()).hexdigest()[:16] if any(job_id) else None,
        store_port=number(variables, "MASTER_PORT"),
        library=library(pid, own_variables),
        has_verbs=files.has_verbs,
        has_ras=False,
        matches=lineage.has_text(pid, match),
        ancestor_matches=lineage.ancestor_has_text(pid, match),
        variables={name: variables[name] for name in VARIABLES if name in variables},
        is_environment_lost=source != pid,
        variables_from=(lineage.name(source), source) if source and source != pid else None,
        device_fault=None if files.has_verbs else rdma_access.device_fault(pid),
        memlock=rdma_access.memlock(pid),
    )


def library(pid: int, variables: Mapping[str, str]) -> Library | None:
    """Returns the communication library that a process uses.

    torch loads all of its backends, so only the thread names show which one is in use.
    """
    threads = lineage.thread_names(pid).values()
    mapped = read(f"/proc/{pid}/maps") or ""
    has_torch, has_mlx = "/libtorch" in mapped, "/libmlx.so" in mapped
    # MLX may also load NCCL and MPI, and the models' libraries may load torch.
    if mlx.is_ring_rank(variables):
        return "mlx"
    if _any_contains(threads, "nccl") or ("/libnccl" in mapped and not has_torch):
        return "nccl"
    # Old torch versions do not name their threads, but without a GPU Gloo is the likely backend.
    has_gpu = "/dev/nvidia" in mapped or "/dev/kfd" in mapped
    if _any_contains(threads, "gloo") or (has_torch and "RANK" in variables and not has_gpu):
        return "gloo"
    if "/libmpi" in mapped:
        return "mpi"
    return "mlx" if has_mlx else "torch" if has_torch else None


def _any_contains(names: Collection[str], word: str) -> bool:
    return any(word in name.lower() for name in names)


def io_bytes(pids: Iterable[int]) -> int:
    """Returns how much these processes have read and written, apart from `send` and `recv`."""
    counts = (_IO_COUNT.findall(read(f"/proc/{pid}/io") or "") for pid in pids)
    return sum(int(count) for pair in counts for count in pair)


def state(pid: int) -> tuple[ProcessState, float, float]:
    """Returns the main thread's state, and the whole process's user and system CPU seconds."""
    fields = lineage.stat(pid)
    # The first field is the state: Z zombie, X dead, S sleeping, T or t stopped.
    if not fields or fields[0] in "ZX":
        return "gone", 0, 0
    # utime and stime, in clock ticks.
    user, system = (int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in fields[11:13])
    if fields[0] != "S":
        return "stopped" if fields[0] in "Tt" else "running", user, system
    wait_channel = read(f"/proc/{pid}/wchan") or "0"
    is_blocked = any(word in wait_channel for word in BLOCKING_WAIT_CHANNELS)
    return "idle" if wait_channel == "0" else "blocked" if is_blocked else "asleep", user, system
