"""Signatures for lines that give context, such as where each rank runs and its transport."""

from .signature import GAP, NAME, Role, Signature, below


def _context(*patterns: str) -> Signature:
    return Signature(patterns, role=Role.CONTEXT)


# The interfaces and addresses on which NCCL accepts connections.
NCCL_INTERFACES = _context(
    r"Bootstrap ?: Using (?P<interfaces>.{1,1000})",
    r"NET/Socket : Using (?P<interfaces>.{1,1000})",
    r"; OOB (?P<interfaces>\S{1,300})",
)
RANK_PLACEMENT = _context(
    r" rank (?P<rank>\d{1,7}) n[rR]anks (?P<ranks>\d{1,7}) (?:nNodes (?P<nodes>\d{1,7}))?",
    rf"#  +Rank +(?P<rank>\d{{1,7}}) {GAP}Pid +\d+ on +(?P<host>{NAME})",
)
# An entry in the table of failures that torchrun prints last.
TORCHRUN_SUMMARY = _context(
    rf"host      : (?P<host>{NAME})"
    + below(r"rank +: (?P<rank>\d{1,7}) \(local_rank: (?P<local_rank>\d{1,7})\)")
    + below(r"exitcode +: (?P<status>-?\d+)")
)
TORCHRUN_STOPS_RANK = _context(r"Sending process (?P<pid>\d{1,9}) closing signal")
GLOO_PEERS = _context(r"is connected to (?P<peers>\d{1,7}) peer ranks")
# mlx.launch kills the other ranks when one has exited.
MLX_RANK_EXITED = _context(r"Node with rank (?P<rank>\d{1,7}) exited with code")
PDSH_HOSTS = _context(
    rf"pdsh@{NAME}: (?P<hosts>{NAME}): ", r"Running on the following workers: (?P<hosts>\S{1,2000})"
)
# A shell exits with 127 if it does not find a command.
NOT_FOUND_STATUS = _context(r"exit code:? 127\b", r"status:? 127\b", r"with code 127\b")
VIA_P2P = _context("via P2P/")
VIA_NET = _context("via NET/")
VIA_SOCKETS = _context("via NET/Socket", "Using network Socket")
DATA_VIA_SOCKETS = _context("] via NET/Socket")
HAS_RDMA = _context(r"NET/IB : Using ?\[0\]", "Using network IB")
GPU_DIRECT = _context(r"via NET/\S{1,40}/GDRDMA")
GID_INDEX_SET = _context("NCCL_IB_GID_INDEX set by environment to \\d", r"NCCL_IB_GID_INDEX=\d")
# "egmentation" and "ignal" omit their first letter, to match it in either case.
SEGFAULT = _context("egmentation", "SIGSEGV", r"ignal 11\b", "Invalid permissions")
STORE_CONNECT_FAILED = _context(
    "client socket has timed out", "failed to connect to any network address"
)
MPI_UNREACHABLE = _context("MPI processes are unable to reach each other")
GLOO_MESH_FAILED = _context("connectFullMesh failed")
CHAINED_EXCEPTION = _context(
    "During handling of the above exception", "above exception was the direct cause"
)
# After one of these lines, the launcher kills the remaining ranks.
TERMINATING_JOB = _context(
    "srun: Terminating ",
    "Job step aborted",
    " CANCELLED AT ",
    r"BY SIGNAL: (?!9\b)",
    "called MPI_Abort",
    "Received sigquit from a child",
    r"atchdog timeout \(",
    "Fatal error in (?:P?MPI|internal)_",
)
RDMA_TRANSFER_FAILED = _context("Got completion ")
RANK_FAILED = _context(": Exited with exit code", r"failed \(exitcode: [1-9]")
TIMED_OUT_WORK = _context(
    r"Watchdog caught collective operation timeout: WorkNCCL\((?:SeqNum=(?P<sequence>\d{1,20}), )?"
    r"OpType=(?P<operation>\w+)(?:, NumelIn=(?P<size>\d+))?"
)
# "ast" matches both "Last" and "last".
WORK_COUNTS = _context(
    r"ast enqueued (?:NCCL )?work: (?P<enqueued>-?\d{1,20}),(?: last started work: -?\d+,)? "
    r"last completed (?:NCCL )?work: (?P<completed>-?\d{1,20})"
)

SIGNATURES = (
    NCCL_INTERFACES,
    RANK_PLACEMENT,
    TORCHRUN_SUMMARY,
    TORCHRUN_STOPS_RANK,
    GLOO_PEERS,
    MLX_RANK_EXITED,
    PDSH_HOSTS,
    NOT_FOUND_STATUS,
    VIA_P2P,
    VIA_NET,
    VIA_SOCKETS,
    DATA_VIA_SOCKETS,
    HAS_RDMA,
    GPU_DIRECT,
    GID_INDEX_SET,
    SEGFAULT,
    STORE_CONNECT_FAILED,
    MPI_UNREACHABLE,
    GLOO_MESH_FAILED,
    CHAINED_EXCEPTION,
    TERMINATING_JOB,
    RDMA_TRANSFER_FAILED,
    RANK_FAILED,
    TIMED_OUT_WORK,
    WORK_COUNTS,
)
