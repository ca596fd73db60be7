"""Signatures for errors from GPUs and their driver."""

from dataclasses import replace

from ....checks.findings.fixes import Scope, command, in_job, shell
from ....checks.findings.libraries import mpi_not_cuda_aware, preload_set, version_mismatch
from .. import kinds
from . import context, failures
from .signature import BLAMED_HOST, DOCTOR, GAP, Blame, Role, Signature

_TOO_FEW_GPUS = Signature(
    (
        "invalid device ordinal",
        "No CUDA GPUs are available",
        "Found no NVIDIA driver on your system",
        "no CUDA-capable device is detected",
        "is only supported with GPUs, no GPUs found",
        "device >= 0 && device < num_gpus",
        r"local rank \d+ is out of bounds",
        "CUDA_ERROR_INVALID_DEVICE:",
        r"Invalid number of GPUs: \d+ requested",
    ),
    kinds.too_few_gpus,
    "{process} requested a GPU that does not exist on its host or is not visible to it.",
    "Check how many GPUs {host} has, and start at most that many ranks there. Check "
    "CUDA_VISIBLE_DEVICES, and start containers with --gpus all.",
    commands=(in_job(command(BLAMED_HOST, "nvidia-smi", "-L")),),
    rules_out_network=True,
    survivable=True,
)
_DRIVER_TOO_OLD = Signature(
    (
        "CUDA driver version is insufficient",
        "NVIDIA driver on your system is too old",
        "PTX was compiled with an unsupported toolchain",
        "CUDA_ERROR_INSUFFICIENT_DRIVER",
        "cudaErrorInsufficientDriver",
    ),
    kinds.driver_too_old,
    "The GPU driver on {host} is too old for the CUDA version that the program was built with.",
    "Update that driver, or install a build for the CUDA version that nvidia-smi shows there.",
    commands=(command(BLAMED_HOST, "nvidia-smi"),),
    rules_out_network=True,
    survivable=True,
)

OUT_OF_MEMORY = replace(
    failures.GPU_OUT_OF_MEMORY,
    patterns=(
        "CUDA out of memory",
        "HIP out of memory",
        "OOM when allocating tensor",
        "Failed to CUDA [cm]alloc",
        "RESOURCE_EXHAUSTED: Out of memory",
    ),
    certainty="proved",
    rules_out_network=True,
)

SIGNATURES = (
    OUT_OF_MEMORY,
    Signature(
        (
            r"nvls\.cc:\d+ NCCL WARN Cuda failure (?!2 |'out of)",
            r"Failed to bind NVLink SHARP \(NVLS\)",
        ),
        kinds.nvls_broken,
        "NCCL could not set up NVLink multicast (NVLS) between the GPUs of {host}. Often the "
        "fabric manager is not running, or was restarted without a reset of the GPUs.",
        "Confirm it with NCCL_NVLS_ENABLE=0. Then reboot {host}, or reset its GPUs and restart "
        "nvidia-fabricmanager.",
        certainty="suspected",
    ),
    Signature(
        ("system not yet initialized",),
        kinds.nvls_broken,
        "CUDA cannot start on {host}, because its NVSwitch fabric is not set up.",
        "On {host}, start nvidia-fabricmanager, whose version must equal the driver's.",
        certainty="suspected",
        survivable=True,
    ),
    Signature(
        (
            "uncorrectable ECC error",
            "uncorrectable NVLink error",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            "has fallen off the bus",
            "GPU is lost",
            "Unable to determine the device handle for GPU",
            "Invalid access of peer GPU memory over nvlink or a hardware error",
            # Xids are the driver's error codes. These mean a hardware or firmware fault; most
            # others are caused by the program.
            r"NVRM: Xid \(.{1,40}\): (?:48|64|74|79|94|95|119|120|140),",
            r"NVRM: Xid \(.{1,40}\): 1(?:4[4-9]|50), \S+ +Fatal",
        ),
        kinds.gpu_fault,
        "The GPU used by {process} had a hardware fault.",
        "On {host}, read the ECC counters and the kernel's Xid messages. Then reset or replace "
        "that GPU.",
        commands=(
            command(BLAMED_HOST, "nvidia-smi", "-q", "-d", "ECC"),
            shell(BLAMED_HOST, "dmesg -T | grep Xid", root=True),
        ),
        rules_out_network=True,
    ),
    Signature(
        (
            r"Duplicate GPU detected(?: : rank (?P<rank>\d{1,7}))?",
            "Multiple Ranks are using the same GPU",
        ),
        kinds.duplicate_gpu,
        "{process} uses the same GPU as another rank.",
        "Call torch.cuda.set_device with LOCAL_RANK before the first collective, and start no "
        "more ranks on a host than it has GPUs.",
        rules_out_network=True,
    ),
    _TOO_FEW_GPUS,
    # PyTorch only warns about an old driver, and then fails because it finds no GPU.
    replace(_DRIVER_TOO_OLD, requires=_TOO_FEW_GPUS),
    _DRIVER_TOO_OLD,
    Signature(
        ("Mismatched NCCL version detected", "NCCL version mismatch with remote peer"),
        version_mismatch,
        "The ranks loaded different versions of NCCL.",
        "Install the same NCCL and torch versions on every host. netbench doctor lists them.",
        commands=(DOCTOR,),
        blames=Blame.NOBODY,
        rules_out_network=True,
    ),
    Signature(
        (r"Message truncated : received \d",),
        version_mismatch,
        "NCCL received a truncated message during setup. Different NCCL versions on the ranks can "
        "cause this.",
        "Install the same NCCL and torch versions on every host, and set the same NCCL_ variables.",
        certainty="suspected",
        blames=Blame.NOBODY,
    ),
    Signature(
        (
            "Driver/library version mismatch",
            "unsupported display driver / cuda driver combination",
        ),
        version_mismatch,
        "The GPU driver's kernel module and libraries have different versions on {host}, which "
        "often happens after an update.",
        "Reboot {host}. If the error persists, reinstall the driver.",
        rules_out_network=True,
        survivable=True,
    ),
    Signature(
        ("peer access is not supported between these two devices",),
        kinds.gpu_direct_broken,
        "Two GPUs on {host} do not support peer-to-peer access to each other's memory.",
        "Set NCCL_P2P_DISABLE=1 to run without peer-to-peer access.",
        rules_out_network=True,
    ),
    Signature(
        (r"nvidia \S+ AMD-Vi: Event logged \[IO_PAGE_FAULT",),
        kinds.gpu_direct_broken,
        "The IOMMU on {host} blocked a GPU peer-to-peer transfer, and a collective timed out.",
        "Confirm it with NCCL_P2P_DISABLE=1. Then boot with iommu=pt.",
        certainty="suspected",
        requires=context.TIMED_OUT_WORK,
    ),
    Signature(
        ("opal_convertor_(?:un)?pack", r"mca_btl_(?:vader|sm)(?:\.so|_\w+\+)"),
        mpi_not_cuda_aware,
        "MPI crashed while copying a message. This happens when a GPU buffer is passed to an MPI "
        "that was built without CUDA support.",
        "Copy the tensor to the CPU first (tensor.cpu()), use NCCL, or install a CUDA-aware MPI. "
        "On {host}, ompi_info shows whether yours is CUDA-aware.",
        commands=(
            in_job(
                shell(
                    BLAMED_HOST,
                    "ompi_info --parsable --all | grep mpi_built_with_cuda_support:value",
                )
            ),
        ),
        certainty="suspected",
        requires=context.SEGFAULT,
    ),
    Signature(
        (
            rf"pami_cudahook{GAP}(?i:cannot|fail|error|not )",
            *(
                rf"{word} {GAP}pami_cudahook"
                # The first letter is omitted, to match both "Failed" and "failed", and so on.
                for word in ("ailed to load", "annot load", "nable to load")
            ),
            rf"ERROR: ld\.so: {GAP}pami_cudahook",
        ),
        preload_set,
        "MPI's CUDA hook library failed to load, because another library in LD_PRELOAD replaces "
        "it.",
        "Unset LD_PRELOAD on {host}, in the shell that starts the job.",
        commands=(in_job(command(BLAMED_HOST, "unset", "LD_PRELOAD"), Scope.SHELL),),
    ),
    Signature(
        (
            "an illegal memory access was encountered",
            "device-side assert triggered",
            "CUDA error: misaligned address",
            "no kernel image is available for execution",
        ),
        kinds.program_error,
        "A GPU kernel failed in {process}.",
        "Run with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the call that failed.",
        Role.EXCEPTION,
        rules_out_network=True,
        # NCCL frees its buffers after a failed transfer, while its kernels may still use them.
        unless_after=context.RDMA_TRANSFER_FAILED,
    ),
)
