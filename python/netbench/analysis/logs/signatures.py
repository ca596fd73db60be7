"""The lines that give a cause away: one row each."""

from dataclasses import dataclass

from ...model.run import Certainty, Severity
from ..findings import host_limits, shells
from ..findings.addressing import duplicate_address
from ..findings.entry import Entry
from ..findings.from_logs import bad_mpi_buffer, fork_after_mpi
from ..findings.libraries import mpi_not_cuda_aware, nccl_on_sockets, preload_set


@dataclass(frozen=True)
class Signature:
    """A line that gives a cause away."""

    entry: Entry
    #: A line has to hold one of these plain texts before `pattern` is tried, which is far slower.
    hints: tuple[str, ...]
    pattern: str
    meaning: str
    fix: str
    severity: Severity = "error"
    certainty: Certainty = "proved"
    #: One that has to be in the log too.
    together_with: "Signature | None" = None
    #: Findings that are only consequences of this one.
    outranks: tuple[Entry, ...] = ()


_LAUNCHERS = r"(?:conda|mamba|torchrun|mpirun|mpiexec|orted|prted|hydra_pmi_proxy)"
_CRASHES = ("egmentation", "SIGSEGV", "ignal 11", "Invalid permissions")
_SEGFAULT = Signature(mpi_not_cuda_aware, _CRASHES, r".", "", "")

SIGNATURES = (
    Signature(
        mpi_not_cuda_aware,
        ("opal_convertor_", "btl_vader", "btl_sm"),
        r"opal_convertor_(?:un)?pack|mca_btl_(?:vader|sm)(?:\.so|_\w+\+)",
        "MPI crashed while it copied a message. That is what an MPI built without CUDA does with "
        "a GPU buffer.",
        "Copy the tensor to the host first (tensor.cpu()), use NCCL, or install a CUDA-aware "
        "MPI. To check yours: ompi_info --parsable --all | grep mpi_built_with_cuda_support:value",
        certainty="suspected",
        together_with=_SEGFAULT,
        outranks=(host_limits.cma_denied, bad_mpi_buffer),
    ),
    Signature(
        bad_mpi_buffer,
        ("errno = ",),
        r"(?:Read|Wrote) -1, expected \d+, errno = (?:14|22)\b",
        "MPI was given memory that it could not read: a buffer that was freed before its Isend "
        "finished, or a wrong length. This is not about permissions.",
        "Keep a reference to every buffer until its request has been waited for, and check the "
        "counts.",
    ),
    Signature(
        host_limits.cma_denied,
        ("ptrace settings", "errno = 1"),
        r"restrictive ptrace settings|(?:Read|Wrote) -1, expected \d+, errno = 1\b",
        "The kernel does not let one MPI process copy from another (CMA).",
        "Start the container with --cap-add SYS_PTRACE, or do without CMA: "
        "export OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_smsc=^cma",
        severity="warning",
    ),
    Signature(
        fork_after_mpi,
        ("fork()",),
        r"\"?fork\(\)\"? system call to create a child",
        "The program forked after MPI had started, which can corrupt MPI's memory. Data loaders "
        "do this.",
        "Give the DataLoader multiprocessing_context='spawn', or num_workers=0.",
        severity="warning",
    ),
    Signature(
        shells.not_on_path,
        ("not found", "No such file", "Unknown command"),
        rf"\b{_LAUNCHERS}: (?:[Cc]ommand not found|not found|No such file)"
        rf"|(?:command not found|Unknown command): {_LAUNCHERS}\b",
        "A shell that was started over ssh did not find a program. Such a shell skips most of "
        "~/.bashrc.",
        "Call the program by its full path. netbench doctor --hosts A,B gives the line that "
        "fixes PATH.",
    ),
    Signature(
        shells.not_on_path,
        ("No module named",),
        r"(?:ModuleNotFoundError|ImportError|/python[\d.]*): No module named",
        "Python did not find a module. Over ssh, that usually means that another Python was "
        "started, because the environment was not activated.",
        "Launch the environment's Python by its full path, as printed by: which python",
        certainty="suspected",
    ),
    Signature(
        duplicate_address,
        ("unexpected process", "accepted a TCP connection"),
        r"unexpected process identifier|accepted a TCP connection from what appears",
        "Open MPI called a peer and reached another process. The hosts share an address, usually "
        "docker0's.",
        "Leave that interface out: export OMPI_MCA_btl_tcp_if_exclude=lo,docker0",
    ),
    Signature(
        preload_set,
        ("pami_cudahook",),
        r"(?i)pami_cudahook.*(?:cannot|fail|error|not )"
        r"|(?:cannot|fail|error|not |unable).*pami_cudahook",
        "MPI's CUDA hook did not load. Something else in LD_PRELOAD displaces it.",
        "Before you launch, run: unset LD_PRELOAD",
    ),
    Signature(
        host_limits.shm_small,
        ("/dev/shm", "shared memory"),
        r"(?i)/dev/shm.*no space|no space.*/dev/shm"
        r"|(?:error while|failed to|cannot) (?:creat|extend)\w* "
        r"(?:shared memory segment )?/dev/shm|insufficient shared memory",
        "/dev/shm is full. Docker gives a container only 64 MB of it.",
        host_limits.SHM_FIX,
    ),
    Signature(
        host_limits.memlock_low,
        ("ibv_reg_mr",),
        # Those two errors are about the buffer, and no limit gives them.
        r"(?i)(?:ibv_reg_mr.*fail|fail.*ibv_reg_mr)(?!.*(?:Bad address|Invalid argument))",
        "Memory could not be registered for RDMA, most often because of the limit on locked "
        "memory. If that is unlimited, and /proc/meminfo has CmaFree above CmaTotal, boot with "
        "kho=off.",
        host_limits.MEMLOCK_FIX,
        certainty="suspected",
    ),
    Signature(
        nccl_on_sockets,
        ("via NET/Socket",),
        r".",
        "NCCL sent its data over TCP. If the hosts have RDMA cards, they were not used, and the "
        "job was several times slower than it could be.",
        "Unset NCCL_IB_DISABLE, install libibverbs, and give a container --device /dev/infiniband. "
        "netbench doctor --hosts A,B gives the settings.",
        severity="warning",
    ),
)
