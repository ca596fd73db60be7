"""Signatures for the `NCCL DIAG` lines that NCCL 2.31 prints with `NCCL_RUN_DIAGNOSTICS=1`.

NCCL goes on whatever they say, so none is an error that ended the job. `p2p_check` reads them.
"""

from .signature import Role, Signature

_P2P = r"DIAG \[INFO\] +p2p: "
# NVML numbers the GPUs as nvidia-smi does. CUDA's number can be 0 in every rank.
_PAIR = (
    r" srcRank=(?P<source_rank>\d{1,7}) \S+ srcNvmlDev=(?P<source>\d{1,4})"
    r" dstRank=(?P<target_rank>\d{1,7}) \S+ dstNvmlDev=(?P<target>\d{1,4})"
    r" path=(?P<path>\w{1,8}) handle=(?P<handle>\w{1,24})"
)


def _line(*patterns: str) -> Signature:
    return Signature(patterns, role=Role.HARMLESS)


MISMATCH = _line(rf"{_P2P}(?P<access>write|read) mismatch{_PAIR}")
IMPORT_FAILED = _line(f"{_P2P}peer-memory import failed{_PAIR}")
LAUNCH_FAILED = _line(f"{_P2P}launch/check failed{_PAIR}")
#: The check itself could not be set up, as when a GPU's memory is full.
NOT_RUN = _line(
    f"{_P2P}(?:destination buffer unavailable|(?:local CUDA setup|topology check) failed){_PAIR}",
    f"{_P2P}(?:setup failed|(?:active )?check returned)",
)
SUMMARY = _line(rf"{_P2P}(?:only )?(?P<passed>\d{{1,9}})/(?P<tested>\d{{1,9}}) ")
#: A remark of another check, such as those of ECC errors, NVLinks or the network's bandwidth.
OTHER_CHECK = _line(r"DIAG \[INFO\] +(?!p2p:)(?P<check>[A-Za-z][A-Za-z ]{1,30}):")

SIGNATURES = (
    MISMATCH,
    IMPORT_FAILED,
    LAUNCH_FAILED,
    NOT_RUN,
    SUMMARY,
    OTHER_CHECK,
    _line("NCCL DIAG "),
)
