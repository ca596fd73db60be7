"""Signatures for the RDMA errors that NCCL, UCX and the kernel report."""

from dataclasses import replace

from ....checks.findings import host_limits
from ....checks.findings.fixes import Scope, in_job, sudo
from ....checks.findings.rdma import gid_pinned, rdma_unusable
from ....checks.findings.stability import link_flap
from ..kinds import gpu_direct_broken
from . import context, failures
from .signature import (
    BLAMED_HOST,
    GAP,
    NAME,
    NCCL_PEER,
    TEST_RDMA,
    Blame,
    Role,
    Signature,
    below,
    optional_below,
)

_REGISTRATION_FAILED = r"ibv_reg_(?:dmabuf_)?mr\w*(?:\(.{0,200}\))? failed"
_REMOTE_GID = rf"(?:{GAP}remote GID ::ffff:(?P<peer>[\d.]+))?"


def _completion_error(statuses: str) -> tuple[str, ...]:
    """Returns the patterns for a work completion with one of these `enum ibv_wc_status` values."""
    status = rf"with (?:error |status=(?:\w+\()?)(?:{statuses})\b"
    return (rf"Got completion (?:from peer {NCCL_PEER} )?{status}",)


_GPU_REGISTRATION_FAILED = Signature(
    # NCCL uses DMA-BUF only for a GPU's memory.
    (
        rf"{_REGISTRATION_FAILED}{GAP}Bad address",
        rf"ibv_reg_dmabuf_mr failed{GAP}(?:Invalid argument|not supported)",
    ),
    gpu_direct_broken,
    "The RDMA NIC used by {process} could not register a buffer. The cause is GPU memory without "
    "GPUDirect support, not the locked-memory limit.",
    "Load nvidia-peermem on {host}, or disable GPUDirect with NCCL_NET_GDR_LEVEL=0.",
    commands=(sudo(BLAMED_HOST, "modprobe", "nvidia-peermem"),),
    certainty="suspected",
)
_WRONG_GID = Signature(
    (rf"ibv_modify_qp failed{GAP}local GID (?:::|N/A|0{{4}}(?::0{{4}}){{7}}),",),
    gid_pinned,
    "The GID table entry used by {process} is empty or wrong. NCCL_IB_GID_INDEX selects the same "
    "index on every NIC, but their tables differ.",
    "Unset NCCL_IB_GID_INDEX so that NCCL 2.21 or later picks the entry, and check that each NIC's "
    "interface has an IP address.",
)
_LINK_DOWN = Signature(
    (
        *(
            rf"Got {kind} ?: (?:port error|IBV_EVENT_PORT_ERR)"
            for kind in ("async event", "async error event", "non-fatal async event")
        ),
        r"IB Async event on \S+ port error",
    ),
    link_flap,
    "The link of an RDMA NIC on {host} went down during the job.",
    "Reseat or replace the cable on {host}, and read the switch's log for that switch port.",
    survivable=True,
)
_UNACKNOWLEDGED = Signature(
    # Status 12 is IBV_WC_RETRY_EXC_ERR.
    (*_completion_error("12"), "ransport retry count(?:er)? exceeded", "RETRY EXCEEDED ERROR"),
    rdma_unusable,
    "RDMA packets to {peer} were never acknowledged. If the job had just started, the NICs cannot "
    "reach each other over RDMA, even if TCP works. Otherwise the link or that host failed.",
    "Check the GID, the MTU and UDP port 4791, and the log from {host}. Then test RDMA.",
    Role.UNREACHABLE,
    "suspected",
    Blame.PEER,
    commands=(TEST_RDMA,),
)

SIGNATURES = (
    # UCX logs this as only a warning.
    replace(_LINK_DOWN, patterns=(r"Async event on \S+ port error",), requires=_UNACKNOWLEDGED),
    _LINK_DOWN,
    # The kernel also logs this for each NIC at boot, so it counts only after 1,000 s of uptime.
    replace(
        _LINK_DOWN,
        patterns=(r"] mlx5_core (?<=\d{4}\.\d{6}] mlx5_core )\S+ \S+ Link down",),
        certainty="suspected",
        requires=_UNACKNOWLEDGED,
    ),
    _GPU_REGISTRATION_FAILED,
    replace(
        _GPU_REGISTRATION_FAILED,
        patterns=(rf"{_REGISTRATION_FAILED}{GAP}Invalid argument",),
        requires=context.GPU_DIRECT,
    ),
    Signature(
        # IBV_WC_LOC_PROT_ERR.
        (*_completion_error("4"), "ocal protection error"),
        gpu_direct_broken,
        "The RDMA NIC used by {process} could not access a buffer. For GPU memory, the cause is "
        "usually PCIe ACS or the IOMMU.",
        "Confirm it with NCCL_NET_GDR_LEVEL=0. Then disable ACS in the BIOS of {host}, or boot "
        "with iommu=pt.",
        certainty="suspected",
    ),
    Signature(
        (
            # The excluded errors are about the buffer itself, and are never caused by a limit.
            rf"{_REGISTRATION_FAILED}(?!{GAP}(?:Bad address|Invalid argument|not supported))",
            rf"ibv_create_(?:cq|qp|srq)\S* failed(?:[ \r]*$|{GAP}Cannot allocate memory)",
            "Please set max locked memory",
            "typically can indicate that the(?s:.{1,120})memlock limits are set too low"
            + optional_below(f"Local host: +(?P<host>{NAME})"),
        ),
        host_limits.memlock_low,
        "{process} could not lock memory for RDMA, usually because the memlock limit is too low. "
        "If it is unlimited and /proc/meminfo shows CmaFree above CmaTotal, boot with kho=off.",
        "Raise the memlock limit on {host}. Start the container with --ulimit memlock=-1. Outside "
        "a container, remove the limit and log in again.",
        commands=(in_job(host_limits.lift_memlock(BLAMED_HOST), Scope.BARE_HOST),),
        certainty="suspected",
    ),
    _WRONG_GID,
    replace(
        _WRONG_GID,
        patterns=(rf"ibv_modify_qp failed{GAP}(?:No data avail|Invalid argument|No such device)",),
        certainty="suspected",
        requires=context.GID_INDEX_SET,
    ),
    Signature(
        (rf"ibv_modify_qp failed{_REMOTE_GID}",),
        rdma_unusable,
        "An RDMA connection to {peer} could not be set up. The NIC that was picked has no route "
        "to it.",
        "Set NCCL_IB_HCA to only the NICs that reach the other hosts. Then test RDMA.",
        Role.UNREACHABLE,
        "suspected",
        Blame.PEER,
        commands=(TEST_RDMA,),
        suggests_launch_command=True,
    ),
    _UNACKNOWLEDGED,
    Signature(
        ("Attempted to connect incompatible devices", "device is incompatible with the local"),
        rdma_unusable,
        "NCCL tried to connect an InfiniBand NIC to an Ethernet (RoCE) NIC.",
        "Set NCCL_IB_HCA to NICs of only one type.",
        suggests_launch_command=True,
    ),
    Signature(
        ("Error: network IB not found", "Failed to initialize any NET plugin"),
        rdma_unusable,
        "NCCL on {host} cannot use the network that NCCL_NET requires. Usually no RDMA device is "
        "active or visible there.",
        "Install libibverbs, check NCCL_IB_HCA, and start containers with --device "
        "/dev/infiniband. To let NCCL use TCP instead, unset NCCL_NET.",
        certainty="suspected",
        commands=(TEST_RDMA,),
    ),
    # MPICH's error stack often has no message, and only the functions' names show what failed.
    # libfabric logs a failed transfer as a mere warning.
    replace(
        failures.FABRIC_FAILED,
        patterns=(
            "Other MPI error, error stack:" + below(r"MPIDI_OFI_\w*init"),
            r"<warn> (?:fi_cq_readerr: )?err: \d",
        ),
        role=Role.WAITING,
    ),
    # IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR and IBV_WC_REM_OP_ERR.
    Signature(_completion_error("5|10|11"), role=Role.JOB_FAILED),
)
