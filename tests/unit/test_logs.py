"""`doctor --log`. The lines are written for these tests, in the shapes that the libraries print."""

import pytest

from netbench.analysis import logs
from support import cli


def watchdog(rank, enqueued, completed, group="PG ID 0 PG GUID 0(default_pg) "):
    return (
        f"[rank{rank}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:2271] [{group}Rank {rank}]  failure "
        f"detected by watchdog at work sequence id: 7 PG status: last enqueued work: {enqueued}, "
        f"last completed work: {completed}"
    )


IDLE_RANK = (
    "[PG 0 Rank 0] Received a dump signal. Last enqueued NCCL work: 40, last completed NCCL "
    "work: 40."
)
TIMEOUT = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)"
CMA_WARNING = "not available due to restrictive ptrace settings."
SEGFAULT = "[gpu1:42] Signal: Segmentation fault (11)"
PACKING = "[gpu1:42] [ 2] /usr/lib/libopen-pal.so.40(opal_convertor_pack+0x194)[0x7f00]"
CASES = {
    "divergence": ([watchdog(1, 41, 40, "PG 0 "), IDLE_RANK], ["rank-divergence"]),
    "interleaved": ([watchdog(1, 41, 40) + watchdog(0, 40, 40)], ["rank-divergence"]),
    "equal counts": ([watchdog(0, 41, 40), watchdog(1, 41, 40)], ["stall"]),
    "behind but waiting": ([watchdog(0, 45, 40), watchdog(1, 41, 40)], ["stall"]),
    "other groups": ([watchdog(0, 9, 9, "PG ID 2 PG GUID 7 "), watchdog(1, 41, 40)], ["stall"]),
    "bare time-out": ([TIMEOUT], ["stall"]),
    "ptrace": ([CMA_WARNING], ["cma-denied"]),
    "errno 1": (["[a:1] Read -1, expected 4096, errno = 1"], ["cma-denied"]),
    "errno 14": (["[a:1] Read -1, expected 4096, errno = 14"], ["bad-mpi-buffer"]),
    "errno 22": (["[a:1] Read -1, expected 4096, errno = 22"], ["bad-mpi-buffer"]),
    "gpu buffer": ([CMA_WARNING, SEGFAULT, PACKING], ["mpi-not-cuda-aware"]),
    "another crash": ([SEGFAULT, "[gpu1:42] [ 2] train(main+0x1)"], []),
    "fork": (['"fork()" system call to create a child process.'], ["fork-after-mpi"]),
    "bash": (["bash: line 1: conda: command not found"], ["not-on-path"]),
    "zsh": (["zsh:1: command not found: orted"], ["not-on-path"]),
    "tcsh": (["orted: Command not found."], ["not-on-path"]),
    "fish": (["fish: Unknown command: torchrun"], ["not-on-path"]),
    "module": (["ModuleNotFoundError: No module named 'torch'"], ["not-on-path"]),
    "docker0": (["[a:1] received unexpected process identifier [[1,1],0]"], ["duplicate-address"]),
    "hook": (["ERROR: ld.so: object 'libpami_cudahook.so' cannot be preloaded"], ["preload-set"]),
    "sockets": (
        ["a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0"],
        ["nccl-on-sockets"],
    ),
    "shm": (
        ["NCCL WARN Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)"],
        ["shm-small"],
    ),
    "cause before time-out": ([TIMEOUT, "NCCL WARN Call to ibv_reg_mr failed"], ["memlock-low"]),
    "healthy": (
        ["NCCL INFO NET/Socket : Using [0]eth0", "cache in /dev/shm", "checkpoint not found"],
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_sign_is_recognised_through_a_launchers_prefix(case):
    lines, codes = CASES[case]
    findings = logs.explain(f"[1,0]<stderr>: 3: {line}" for line in ["epoch 1", *lines])
    assert [finding.code for finding in findings] == codes
    for finding in findings:
        assert finding.quotes
        assert all(2 <= int(quote.partition(":")[0]) <= len(lines) + 1 for quote in finding.quotes)


def test_the_rank_that_stopped_and_the_host_that_crashed_are_named():
    assert logs.explain(CASES["divergence"][0])[0].evidence.startswith("Rank 0 stopped")
    assert logs.explain([SEGFAULT, PACKING])[0].host == "gpu1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_log_reads_the_same_in_colour_with_crlf(tmp_path, encoding):
    text = f"$ torchrun x\r\n50%\r\x1b[1;31mbash: conda:\x1b[0m command not found\r\n{TIMEOUT}"
    (tmp_path / "job.log").write_bytes(text.encode(encoding))
    outcome = cli.here(tmp_path, "doctor", "--log", "job.log")
    assert outcome.status == 1
    assert "bash: conda: command not found" in outcome.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["job.log"]


def test_standard_input_and_a_log_with_nothing_in_it(tmp_path):
    outcome = cli.here(tmp_path, "doctor", "--log", "-", stdin="all is well\n")
    assert (outcome.status, "Nothing in this log was recognised" in outcome.text) == (0, True)


def test_a_log_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "job.log").open("wb") as sparse:
        sparse.truncate(257 << 20)
    outcome = cli.here(tmp_path, "doctor", "--log", "job.log")
    assert (outcome.status, "256 MiB" in outcome.text) == (2, True)
