"""A suggested command repeats the user's own, with one option changed."""

import msgspec
import pytest

from netbench.checks.findings.fixes import rerun
from netbench.command_options import parse_options
from netbench.model.run import Finding, Run
from netbench.model.watch import Process, Watch
from netbench.report.redaction import redacted


def run_of(kind, **flags):
    return Run(kind=kind, options=dict(parse_options(flags, kind).given))


@pytest.mark.parametrize(
    ("kind", "flags", "line"),
    [
        ("sweep", {}, "sweep"),
        (
            "sweep",
            {"hosts": ["me@a:2222", "n[1-3]"], "transport": "mpi", "in_place": True},
            "sweep --hosts 'me@a:2222,n[1-3]' --transport mpi --in-place",
        ),
        ("sweep", {"in_place": False, "name": "true"}, "sweep --name true"),
        ("doctor", {"try": True, "log": ["x", "y z"]}, "doctor --try --log x --log 'y z'"),
        ("verify", {"hosts": "a", "launcher": "slurm"}, "verify --hosts a --launcher slurm"),
        ("watch", {"hosts": "a", "python": "python3"}, "watch --hosts a"),
    ],
)
def test_the_other_options_are_repeated(kind, flags, line):
    suggested = rerun(run_of(kind, **flags), python="~/env/bin/python")
    assert suggested.line == f"netbench {line} --python '~/env/bin/python'"


def test_options_are_added_and_removed():
    run = run_of("watch", hosts="a,b", python="python3")
    assert rerun(run, python=None, sudo=True).line == "netbench watch --hosts a,b --sudo"


def test_another_subcommand_keeps_only_where_to_run():
    run = run_of("watch", hosts="a,b", python="python3", duration="1m")
    assert rerun(run, "verify").line == "netbench verify --hosts a,b --python python3"


def test_a_host_range_and_a_file_name_are_redacted():
    run = run_of("doctor", hosts="secret[1-2]", log=["secret-job.out"])
    run.findings = [
        Finding(
            code="x",
            severity="info",
            certainty="proved",
            evidence="",
            fix="",
            commands=(rerun(run),),
        )
    ]
    assert "secret" not in redacted([run])[0].findings[0].fix


def test_the_containers_of_a_watch_and_a_glob_for_them_are_redacted():
    run = run_of("watch", hosts="a,b")
    run.watch = Watch(processes=[Process(host="a", pid=1, name="python", container="secret-1")])
    run.problems.append(f"Watch it from inside:\n    {rerun(run, container='secret-*').line}")
    assert b"secret" not in msgspec.json.encode(redacted([run]))
