"""The known log messages. An error line counts for the first signature that it matches."""

from . import (
    context,
    engines,
    failures,
    gpus,
    harmless,
    launchers,
    nccl_diagnostics,
    program,
    rdma,
    secondary,
    slurm,
    sockets,
    vocabulary,
)

SIGNATURES = (
    *context.SIGNATURES,
    *nccl_diagnostics.SIGNATURES,
    *gpus.SIGNATURES,
    *rdma.SIGNATURES,
    *sockets.SIGNATURES,
    *harmless.SIGNATURES,
    *launchers.SIGNATURES,
    *slurm.SIGNATURES,
    *program.SIGNATURES,
    *engines.SIGNATURES,
    *secondary.SPECIFIC,
    *vocabulary.TRIGGERS,
    *secondary.GENERIC,
    *failures.SIGNATURES,
)
