"""Advice on a container that cannot be entered. Docker 20.10 and kubectl 1.34 printed these."""

from types import SimpleNamespace

import msgspec
import pytest

from netbench.checks.findings.launch import unreachable_host_finding
from netbench.cluster.install_advice import how_to_install
from netbench.command_options import parse_options
from netbench.model.targets import HostSpec, Unreached
from netbench.protocol.faults import FaultKind
from netbench.report.redaction import redacted
from netbench.steps.discovery import record_hosts
from netbench.steps.recording import Recording

DAEMON = "Error response from daemon: Container"


@pytest.mark.parametrize(
    ("printed", "advice"),
    [
        ("Error: No such container: left", "Use a name that"),
        ('Error from server (NotFound): pods "left" not found', "Use a name that"),
        (f"{DAEMON} 4ecce743140d is not running", "Start left"),
        (f"{DAEMON} left is paused, unpause the container before exec", "Start left"),
        ("Error from server (BadRequest): pod left does not have a host assigned", "Start left"),
        ('exec: "sh": executable file not found in $PATH: unknown', "an image that has sh"),
        ("permission denied while trying to connect to the Docker daemon socket", "docker group"),
        (
            "Cannot connect to the Docker daemon at unix:///run/none.sock.",
            "Run: sudo systemctl start docker",
        ),
        ("The connection to the server 127.0.0.1:1 was refused", "Run: kubectl get pods"),
        ("error: You must be logged in to the server (Unauthorized)", "Run: kubectl get pods"),
        ("the input device is not a TTY", "with no terminal"),
        ("", "pass stdin to it"),
    ],
)
def test_the_advice_fits_what_was_printed(printed, advice):
    host = Unreached(HostSpec("left"), FaultKind.LOST, "", printed, ("docker", "exec", "{host}"))
    found = unreachable_host_finding(host, [], how_to_install("left", {}))
    assert advice in found.fix
    assert printed.rstrip(".") in found.evidence


@pytest.mark.parametrize(
    ("place", "kind", "detail", "facts"),
    [
        ("container", FaultKind.NO_CONTAINER, "", {"docker.answered": "/secret-db=running"}),
        ("container", FaultKind.NO_CONTAINER, "", {"docker.answered": "/job-secret=exited"}),
        ("container", FaultKind.SEVERAL_CONTAINERS, "job-secret1 job-secret2", {"shell": "sh"}),
        ("container", FaultKind.NO_PYTHON, "", {"engine": "docker", "name": "job-secret"}),
        ("container", FaultKind.NO_CONTAINER, "", {"roots_containers": "job-secret"}),
        ("image", FaultKind.NO_IMAGE, "", {"podman.answered": "localhost/secret/llm:1 other:2"}),
    ],
)
def test_the_names_that_a_failure_quotes_are_redacted(place, kind, detail, facts):
    given = {place: "job*" if place == "container" else "secre/llm:1"}
    host = Unreached(HostSpec("left"), kind, detail, "", facts=facts, **given)
    recording = Recording("doctor", parse_options({"hosts": "left", **given}, "doctor"))
    record_hosts(recording, SimpleNamespace(unreached=[host], hosts=[], users=[], ssh_hostnames={}))
    run = recording.run
    run.findings = recording.observed
    assert "secret" in run.findings[0].evidence + run.findings[0].fix
    assert b"other:2" not in msgspec.json.encode(run)
    assert b"secret" not in msgspec.json.encode(redacted([run]))
