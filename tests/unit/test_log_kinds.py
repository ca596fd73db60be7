"""Each kind of failure is recognised, whatever prefixes and unrelated lines surround it."""

import random
import re
import string

import pytest

from netbench import store
from netbench.features import logs
from netbench.features.logs import search
from netbench.features.logs.signatures import SIGNATURES
from netbench.features.logs.signatures.signature import Blame
from netbench.model.run import Run
from netbench.report.redaction import redacted
from netbench.textfile import printable
from support.job_logs import CASES, EXPECTED, alarms, assert_names, case, findings

PREFIXES = [
    "",
    "[default0]:",
    "[1,0]<stderr>:",
    "[prterun-login-7@1,0]<stderr>: ",
    " 0: ",
    "[0] ",
    "(RayTrainWorker pid=77, ip=198.18.99.9) ",
    "[36m(Worker pid=77)[0m ",
    "(EngineCore_0 pid=7) {level} 07-19 10:04:12 [core.py:700] ",
    "gpu-07: ",
    "[pod/train-0/main] ",
    "trainer-1  | ",
    "2026-03-05T03:12:40.123456789Z ",
    "2026-03-05T03:12:40.1+00:00 stderr F ",
    "[2026-03-05 03:12:40,123] ",
    "Mar  5 03:12:40 login python[4242]: ",
]
NOISE = [
    "wandb: Syncing run error-analysis-3",
    "{'mean_squared_error': 0.25, 'timeout': 1800, 'failed_samples': 0}",
    "lib.py:7: FutureWarning: this will raise an error in a later version",
    "INFO: max_errors=0 on_error=skip",
    "",
]


def assert_expected(reported, name):
    expected = EXPECTED[name]
    if expected["code"] == "none":
        assert reported == []
        return
    (finding,) = reported
    assert finding.code in expected["code"].split("|")
    if expected["culprit"] != "-":
        assert_names(finding, expected["culprit"])


@pytest.mark.parametrize("name", EXPECTED)
def test_each_kind_under_every_prefix_and_among_noise(name):
    lines, rng = (CASES / name).read_text().splitlines(), random.Random(name)
    level = "INFO" if name.startswith("ok-") else "ERROR"
    for prefix in (template.format(level=level) for template in PREFIXES):
        noisy = [text for line in lines for text in [*rng.sample(NOISE, rng.randrange(2)), line]]
        text = "".join(f"{prefix}{line}\n" for line in noisy)
        reported = alarms(text)
        assert_expected(reported, name)
        for quote in (quote for finding in reported for quote in finding.quotes):
            number, _, quoted = quote.partition(": ")
            assert quoted.strip("…") in printable(text.split("\n")[int(number) - 1])


SECONDARY_ERRORS = """\
[rank5]: Traceback (most recent call last):
[rank5]:   File "train.py", line 9, in <module>
[rank5]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [198.18.0.9]:7
n9:1:2 [0] misc/socket.cc:49 NCCL WARN socketProgress: Connection closed by remote peer n8<7>
[rank6]:[E ProcessGroupNCCL.cpp:474] [Rank 6] Watchdog caught collective operation timeout: WorkNCCL
"""
SECONDARY_CODES = ("peer-died", "stall", "none")


@pytest.mark.parametrize(
    "name", [name for name, row in EXPECTED.items() if row["code"] not in SECONDARY_CODES]
)
def test_secondary_errors_before_their_cause_do_not_hide_it(name):
    # A real lost peer would rightly outrank these, which end in a timeout or in mere warnings.
    if name in ("p2p-hang.log", "nccl-diag-write-mismatch.log", "ray-head-unreachable.log"):
        secondary = "[rank1]: BrokenPipeError: [Errno 32] Broken pipe\n"
    else:
        secondary = SECONDARY_ERRORS
    text = (CASES / name).read_text()
    assert_expected(alarms(secondary + text), name)
    assert_expected(alarms(secondary, text), name)


@pytest.mark.parametrize("name", ["python-exception", "mpi-no-route", "timeout-rank-behind"])
def test_it_does_not_matter_where_a_block_ends(name):
    rng, text = random.Random(name), case(name)
    for _ in range(4):
        padded = "loading a shard\n" * rng.randrange(4000, 9000) + text + "bye\n" * 30_000
        size = rng.randrange(300, 100_000)
        scanner = logs.Scanner()
        scanner.read(
            "0.log", (padded[start : start + size] for start in range(0, len(padded), size))
        )
        assert logs.diagnose(scanner.log, Run(kind="doctor")) == findings(padded)


def test_a_cause_is_found_among_more_secondary_errors_than_are_kept():
    (finding,) = findings(
        SECONDARY_ERRORS * 500 + case("python-exception") + SECONDARY_ERRORS * 500
    )
    assert finding.evidence.startswith("Rank 2 raised KeyError")
    assert "At least " in finding.evidence


def test_the_final_error_is_found_after_more_caught_exceptions_than_are_kept():
    caught = 'Traceback (most recent call last):\n  File "a.py"\nValueError: x\n' + "step 1\n" * 5
    scanner = logs.Scanner()
    scanner.read("0.log", [caught * 1000] * 3 + [case("python-exception")])
    (finding,) = logs.diagnose(scanner.log, Run(kind="doctor"))
    assert finding.evidence.startswith("Rank 2 raised KeyError")


def test_the_prefilter_never_loses_a_match():
    rng = random.Random(15)
    for _ in range(300):
        text = "".join(rng.choices("abé ", k=rng.randrange(1, 300)))
        start = rng.randrange(len(text))
        phrase = text[start : start + rng.randrange(1, 30)]
        # Literals that overlap or contain each other must not hide one another.
        phrases = [phrase, phrase[:6], phrase[-6:]]
        patterns = list(map(search.Pattern, phrases))
        matches = search.Search(search.Prefilter(patterns), text, 0, len(text)).matches(patterns)
        expected = [match.span() for phrase in phrases for match in re.finditer(phrase, text)]
        assert [match.span() for match in matches] == expected


def test_a_signatures_text_names_only_the_blamed_host():
    allowed = {
        Blame.PROCESS: {"process", "host"},
        Blame.PEER: {"peer", "host"},
        Blame.NOBODY: set(),
    }
    general = {"set_interface", "port_name", "on_port", "exception", "versions"}
    for signature in SIGNATURES:
        template = string.Formatter().parse(signature.evidence + signature.fix)
        used = {name for _, name, _, _ in template if name}
        groups = {name for pattern in signature.patterns for name in re.compile(pattern).groupindex}
        assert used - allowed[signature.blames] <= general | (groups - {"host", "peer"})
        assert "set_interface" not in used or signature.interface_variables


@pytest.mark.parametrize("name", [name for name, row in EXPECTED.items() if row["culprit"] != "-"])
def test_a_redacted_run_keeps_no_name_from_the_log(name):
    (run,) = redacted([Run(kind="doctor", findings=findings((CASES / name).read_text()))])
    culprit = EXPECTED[name]["culprit"]
    assert (culprit in store.encode(run).decode().lower()) == culprit.startswith("rank ")


WORDINGS = (CASES / "wordings.txt").read_text().removeprefix("== ").split("\n== ")


@pytest.mark.parametrize("excerpt", WORDINGS, ids=lambda excerpt: excerpt.split()[0])
def test_other_versions_wordings_and_near_misses(excerpt):
    heading, _, text = excerpt.partition("\n")
    code, _, culprit = heading.partition(" ")
    reported = alarms(text)
    assert [finding.code for finding in reported] == ([] if code == "none" else [code])
    if culprit:
        assert_names(reported[0], culprit)


def test_files_are_ordered_by_timestamp():
    closed = "[E305 03:13:50.1 a.cpp:1] Connection closed by remote peer n1<5>"
    waited = "[E305 03:1{}:40.1 a.cpp:1] [Rank 0] Watchdog caught collective operation timeout"
    assert findings(closed, waited.format(2))[0].code == "stall"
    assert findings(waited.format(4), closed)[0].code == "peer-died"


def test_the_one_rank_that_did_not_time_out_is_named():
    line = "[Rank {}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=X)\n"
    (finding,) = findings("".join(map(line.format, (1, 2, 3))))
    assert "rank 0 reported no timeout" in finding.evidence


def test_an_srun_task_is_not_a_rank_under_torchrun():
    text = "1: RuntimeError: CUDA out of memory.\n1: ChildFailedError: \n"
    assert findings(text)[0].evidence.startswith("A rank ran out")


def test_a_time_of_day_is_not_read_as_a_hostname():
    (finding,) = findings("ERROR 06-01 10:00:00 [core.py:7] RuntimeError: CUDA out of memory.")
    assert finding.host is None
