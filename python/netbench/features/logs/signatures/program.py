"""Signatures for bugs in the program and for resource limits on its host."""

from dataclasses import replace

from ....checks.findings import host_limits
from ....checks.findings.fixes import Scope, command, in_job, shell
from ....checks.findings.job_limits import nofile_low
from ....checks.findings.shells import not_on_path
from .. import kinds
from . import context
from .failures import CRASHED, MEMORY_FIX, OUT_OF_MEMORY
from .signature import (
    BLAMED_HOST,
    GAP,
    NAME,
    Blame,
    Position,
    Role,
    Signature,
    below,
    optional_below,
)

MISMATCH_FIX = (
    "Make every rank run the same collectives in the same order, with tensors of the same shape. "
    "TORCH_DISTRIBUTED_DEBUG=DETAIL shows which collective differs."
)


def _killed_by_signal(numbers: str, names: str) -> tuple[str, ...]:
    """Returns the patterns for a launcher's report that its first failed rank died of a signal."""
    return (
        rf"failed \(exitcode: -(?:{numbers})\) local_rank: (?P<local_rank>\d{{1,7}})",
        rf"noticed that process rank (?P<rank>\d{{1,7}}) with PID \d+ on node (?P<host>{NAME})"
        rf"(?s:.{{1,200}}?)signal (?:{numbers})\b",
        rf"process (?P<local_rank>\d{{1,7}}) terminated with signal (?:{names})",
        rf"exits with return code = -(?:{numbers})\b",
        rf"terminated with signal[= ](?:{numbers})\b",
        rf"died with <Signals\.(?:{names})",
        r"Root Cause \(first observed failure\)(?s:.{1,700}?)"
        r"\(local_rank: (?P<local_rank>\d{1,7})\)"
        rf".{{0,9}}\n.{{0,200}}?exitcode +: -(?:{numbers})\b",
    )


_KILLED = Signature(
    (*_killed_by_signal("9", "SIGKILL"), "is killed by signal: Killed"),
    kinds.out_of_memory,
    "{process} was killed by SIGKILL, which usually means that its host ran out of memory.",
    MEMORY_FIX + " To confirm it, read the kernel log on {host}.",
    Role.KILLED,
    "suspected",
    commands=(shell(BLAMED_HOST, 'dmesg -T | grep -i "killed process"', root=True),),
)
_CRASH_SIGNALS = "Segmentation fault|Bus error|Illegal instruction|Floating point exception"

SIGNATURES = (
    Signature(
        (
            rf"/dev/shm{GAP}No space left",
            rf"No space left{GAP}/dev/shm",
            rf"Error while creating shared memory segment"
            rf"(?!{GAP}error: (?!No space|Cannot alloc|Success))",
            "failed to extend /dev/shm",
            r"insufficient shared memory \(shm",
            "workers are out of shared memory",
            "unable to write to file </torch_",
            "posix_fallocate failed : No space left",
            "not enough space for /dev/shm",
            "Please check that /dev/shm or the directory you specified has more",
        ),
        host_limits.shm_small,
        "/dev/shm is full on {host}. Docker limits it to 64 MB by default.",
        "Enlarge /dev/shm on {host}. Start the container with --shm-size=8g. Outside a container, "
        "enlarge /dev/shm.",
        commands=(in_job(host_limits.enlarge_shm(BLAMED_HOST), Scope.BARE_HOST),),
        rules_out_network=True,
    ),
    Signature(
        (
            rf"error: (?P<host>{NAME}): tasks? (?P<task>\d{{1,7}})\S*: Out Of Memory",
            "oom-kill event",
            "oom_kill event",
            r" exceeded (?:\w+ )?memory limit",
            "Exceeded job memory limit",
            # Matches both "Out of memory" and "out of memory".
            r"ut of memory: Kill(?:ed)? process",
            "OOMKilled",
            "TERM_MEMLIMIT",
            "killed due to the node running low on memory"
            + optional_below(rf"on the node \(IP: (?P<host>{NAME})"),
            "killed due to memory pressure",
            "DefaultCPUAllocator: (?:can't allocate|not enough) memory",
        ),
        kinds.out_of_memory,
        "The job ran out of memory or exceeded its memory limit on {host}.",
        MEMORY_FIX,
        rules_out_network=True,
    ),
    replace(OUT_OF_MEMORY, patterns=(r"MemoryError(?<!OutOfMemoryError)(?::|[ \r]*$)",)),
    _KILLED,
    # These launchers also kill the remaining ranks when one has failed.
    replace(
        _KILLED,
        patterns=(
            rf"error: (?P<host>{NAME}): tasks? (?P<task>\d{{1,7}})\S*: Killed",
            rf"RUNNING AT (?P<host>{NAME})(?!{below('BY SIGNAL: [1-8]')})"
            + below(r"(?:EXIT CODE|BY SIGNAL): (?:9|137)\b"),
            r" Killed  +\S",
            # 137 is 128 + SIGKILL, as a shell or a container runtime reports it.
            r"exit code 137\b",
            r"exited with code 137\b",
        ),
        role=Role.CRASH,
        unless_after=context.TERMINATING_JOB,
    ),
    replace(
        _KILLED,
        patterns=(r"Killed[ \r]*$",),
        role=Role.CRASH,
        position=Position.FIRST_WORD,
        unless_after=context.TERMINATING_JOB,
    ),
    Signature(
        ("Too many open files",),
        nofile_low,
        "{process} reached the limit on open files and sockets.",
        "Start containers with --ulimit nofile=65536. Outside a container, raise the limit on "
        "{host}, in the shell that starts the job.",
        commands=(in_job(command(BLAMED_HOST, "ulimit", "-n", 65536), Scope.SHELL),),
        rules_out_network=True,
        survivable=True,
    ),
    Signature(
        (
            "Detected mismatch between collectives",
            r"op\.preamble\.length <= op\.nbytes",
            "collective mismatch error,? local size",
            "Mismatched collective detected",
            "MPI_ERR_TRUNCATE",
            r"Message truncated[;,]",
            r"Message from rank \d+ and tag \d+ truncated",
            "message sizes do not match across processes",
            rf"DDP expects same model across all ranks{GAP}inconsistent [1-9]",
            "appears not to match sizes of the same param in process",
        ),
        kinds.collective_mismatch,
        "The ranks disagree on the type or data size of a collective or message.",
        MISMATCH_FIX,
        blames=Blame.NOBODY,
        rules_out_network=True,
    ),
    Signature(
        ("message truncated : receiving",),
        kinds.collective_mismatch,
        "NCCL received more bytes than it expected. The ranks passed different sizes to a "
        "collective, or have different NCCL_ variables.",
        MISMATCH_FIX,
        certainty="suspected",
        blames=Blame.NOBODY,
    ),
    Signature(
        (r"]: Ranks? (?P<rank>\d{1,7})[\d, ]* failed to pass monitoredBarrier",),
        kinds.rank_divergence,
        "{process} did not reach a barrier in time.",
        "Read that rank's log to find out what it does differently.",
        Role.WAITING,
        "suspected",
    ),
    Signature(
        (
            "are waiting for remainder of ranks for more than"
            + optional_below(r"(?P<rank>\d{1,7})!?: \[\w"),
        ),
        kinds.rank_divergence,
        "{process} did not enter a collective that the other Horovod ranks are waiting in.",
        "Read that rank's log to find out what it does differently.",
        Role.WAITING,
        "suspected",
        survivable=True,
    ),
    Signature(
        # Open MPI's "Read -1, expected N" with EFAULT (14) or EINVAL (22).
        (r" -1, expected \d+, errno = (?:14|22)\b",),
        kinds.bad_mpi_buffer,
        "MPI could not read a buffer: it was freed before its Isend finished, or its length is "
        "wrong. This is not a permissions problem.",
        "Keep a reference to every buffer until its request has been waited for, and check the "
        "counts.",
        Role.EXCEPTION,
    ),
    Signature(
        # errno 1 is EPERM.
        ("restrictive ptrace settings", r" -1, expected \d+, errno = 1\b"),
        host_limits.cma_denied,
        "The kernel does not let MPI processes read each other's memory (cross-memory attach, "
        "CMA).",
        "Start the container with --cap-add SYS_PTRACE, or disable CMA: set "
        "OMPI_MCA_btl_vader_single_copy_mechanism=none and OMPI_MCA_smsc=^cma for mpirun.",
        Role.WARNING,
    ),
    Signature(
        (r'fork\(\)" system call to create a child', r"fork\(\) system call to create a child"),
        kinds.fork_after_mpi,
        "The program forked after MPI was initialised, which can corrupt MPI's memory. DataLoader "
        "workers are a common cause.",
        "Pass multiprocessing_context='spawn' or num_workers=0 to the DataLoader.",
        Role.WARNING,
    ),
    Signature(
        (
            r"environment variable (?P<variable>[A-Z_]{4,20}) expected, but not set",
            r"KeyError: '(?P<variable>(?:LOCAL_)?RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT)'",
        ),
        kinds.program_error,
        "{process} needs the environment variable {variable}, which its launcher did not set.",
        "Start the program with torchrun. With another launcher, set RANK, LOCAL_RANK, WORLD_SIZE, "
        "MASTER_ADDR and MASTER_PORT for each rank.",
        Role.EXCEPTION,
        rules_out_network=True,
        survivable=True,
    ),
    Signature(
        ("Error: No module named", r"python[\d.]*: No module named"),
        not_on_path,
        "{process} could not import a Python module. Either it is not installed there, or a "
        "different Python ran because ssh did not activate the environment.",
        "Run the environment's Python by its full path. To find the path, activate the environment "
        "on {host}.",
        Role.EXCEPTION,
        "suspected",
        commands=(in_job(command(BLAMED_HOST, "which", "python")),),
        position=Position.FIRST_WORD,
        survivable=True,
    ),
    replace(
        CRASHED,
        patterns=(
            *_killed_by_signal("4|7|8|11", "SIGILL|SIGBUS|SIGFPE|SIGSEGV"),
            rf"error: (?P<host>{NAME}): tasks? (?P<task>\d{{1,7}})\S*: (?:{_CRASH_SIGNALS})",
            rf"Signal: (?:{_CRASH_SIGNALS})",
            rf"Caught signal \d+ \((?:{_CRASH_SIGNALS})",
            rf"EXIT STRING: (?:{_CRASH_SIGNALS})",
            rf"RUNNING AT (?P<host>{NAME})\s.{{0,200}}?BY SIGNAL: (?:4|7|8|11)\b",
            r"EXIT CODE: 139\b",
            r"exit code 139\b",
            "Program received signal SIG(?:SEGV|BUS|ILL|FPE)",
            r" received at time(?<=SIGSEGV received at time)",
            r"Segmentation fault(?:: 11| +\(core dumped\)|[ \r]*$)",
        ),
    ),
)
