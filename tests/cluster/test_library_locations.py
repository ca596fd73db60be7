"""netbench points to the container, image or environment that has the job's libraries.

Each command that it prints is run as it would be pasted.
"""

import shlex
import sys
from pathlib import Path

import pytest

from support import containers, needs
from support.cli import NETBENCH, NO_PAGE, SMALL, finish, in_lab, start

pytestmark = pytest.mark.parallel

DOCTOR = ("doctor", "--hosts", "a,b", "--iface", "qsfp0")
TORCH_METADATA = "Metadata-Version: 2.1\nName: torch\nVersion: 2.99.0\n"


def pointers(outcome):
    findings = outcome.run["findings"]
    return {f["variant"]: f for f in findings if f["code"] == "libraries-elsewhere"}


def paste(lab, outcome, variant):
    """Runs the finding's first command in a shell, from the line that the terminal showed."""
    argv = pointers(outcome)[variant]["commands"][0]["argv"]
    shown = (line for line in outcome.stderr.splitlines() if line.startswith("    netbench "))
    (line,) = (line for line in shown if shlex.split(line) == argv)
    script = f'PATH="$PATH:{Path(NETBENCH).parent}"; {line} {shlex.join(NO_PAGE)}'
    return finish(start(lab.command(["sh", "-c", script])))


def flags(outcome, variant):
    return pointers(outcome)[variant]["commands"][0]["argv"][len(DOCTOR) + 1 :]


def torch_versions(outcome):
    return [host["libraries"].get("torch") for host in outcome.run["hosts"]]


def make_venv(host, path, with_torch=True, python=sys.executable):
    """Creates a real virtual environment, whose torch is only the package's metadata."""
    host.sh(f"{python} -m venv --without-pip {shlex.quote(str(path))}")
    if with_torch:
        (packages,) = path.glob("lib/python3*/site-packages")
        (packages / "torch-2.99.0.dist-info").mkdir()
        (packages / "torch-2.99.0.dist-info/METADATA").write_text(TORCH_METADATA)


def test_the_jobs_container_is_found_among_services(lab):
    for number, host in enumerate(lab.hosts):
        containers.install_podman(host)
        make_venv(host, host.home / ".hidden/place", python=needs.program("/usr/bin/python3"))
        job = f"--network host --ipc host -v {host.home}/.hidden/place:/srv/env -e HF_TOKEN=hf_x9y8"
        containers.start(host, f"node-{number}71", f"{job} -e NCCL_DEBUG=kept-private")
        containers.start(host, "node-exporter", "--network host")
    first = in_lab(lab, *DOCTOR, *NO_PAGE)
    assert (first.status, "INCOMPLETE: Your job seems to run in the container" in first.text) == (
        0,
        1,
    )
    assert flags(first, "container") == [
        "--container",
        "node-[0-9]*",
        "--python",
        "/srv/env/bin/python",
    ]
    assert "node-exporter" not in first.stderr
    assert not {"hf_x9y8", "kept-private"} & set(first.stdout.replace("=", '"').split('"'))

    second = paste(lab, first, "container")
    assert (torch_versions(second), pointers(second)) == (["2.99.0"] * 2, {})


@pytest.mark.slow
def test_an_image_is_suggested_and_not_started(lab):
    for host in lab.hosts:
        containers.install_podman(host)
        containers.start(host, "postgres", "--network host")
        host.sh("podman commit -q --pause=false -c 'ENV PYTORCH_VERSION=2.9' postgres team/base:1")
    first = in_lab(lab, *DOCTOR, *NO_PAGE)
    assert list(pointers(first)) == ["image"]
    assert flags(first, "image") == ["--image", "localhost/team/base:1"]
    assert [host.sh("podman ps -aq").count("\n") for host in lab.hosts] == [1, 1]
    assert all(host["container"]["temporary"] for host in paste(lab, first, "image").run["hosts"])


@pytest.mark.ordinary
def test_roots_container_is_seen_without_access_to_its_engine(lab):
    for host in lab.hosts:
        containers.install_podman(host)
        worker = "bash -c 'exec -a VLLM::Worker_TP0 sleep infinity'"
        host.sh(f"podman run -d --name private --network host {containers.IMAGE} {worker}")
    outcome = in_lab(lab, *DOCTOR, *NO_PAGE)
    assert "runs vllm, but only root can see its name" in outcome.text
    assert flags(outcome, "container") == ["--container", "*", "--sudo"]
    # Asking Podman would have set it up for this user.
    assert not (lab["a"].home / ".local/share/containers").exists()


@pytest.mark.slow
def test_a_hung_engine_and_a_hung_file_system_are_reported(lab):
    host = lab["b"]
    containers.install_podman(host)
    containers.start(host, flags="--network host -v /dev/null:/dev/nvidiactl")
    (host.folder / "hung").write_text("#!/bin/sh\nexec sleep 600\n")
    host.sh(f"chmod +x {host.folder}/hung; mount --bind {host.folder}/hung $(command -v podman)")
    host.sh("mkdir .conda; mkfifo .conda/environments.txt")
    outcome = in_lab(lab, *DOCTOR, *NO_PAGE)
    unchecked = " ".join(outcome.run["not_checked"])
    assert "podman did not answer" in unchecked
    assert "conda's environments on b" in unchecked
    assert "was given a GPU, but podman did not list it" in outcome.text
    assert "sleep 600" not in host.processes().values()


def test_an_environment_in_each_home(lab):
    for host in lab.hosts:
        make_venv(host, host.home / "my project/.venv")
        make_venv(host, host.home / ".venv", with_torch=False)
    first = in_lab(lab, *DOCTOR, *NO_PAGE)
    assert flags(first, "environment") == ["--python", "~/my project/.venv/bin/python"]
    second = paste(lab, first, "environment")
    assert torch_versions(second) == ["2.99.0"] * 2
    # With the libraries present, nothing is searched.
    assert [host["locations"] for host in second.run["hosts"]] == [[], []]


@pytest.mark.slow
def test_environments_at_different_paths_one_of_them_known_only_by_its_process(lab):
    a, b = lab.hosts
    make_venv(a, a.home / ".virtualenvs/llm")
    make_venv(b, b.folder / "deep/llm")
    sleeper = "deep/llm/bin/python -c 'import time; time.sleep(600)'"
    b.sh(f"cd {b.folder}; {sleeper} >/dev/null 2>&1 &")
    first = in_lab(lab, *DOCTOR, *NO_PAGE)
    assert torch_versions(paste(lab, first, "environment")) == ["2.99.0"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("transport", "name"), [("torch-gloo", "torch"), ("mpi", "openmpi5")])
def test_a_sweep_runs_in_the_environment_that_it_points_to(lab, transport, name):
    for host in lab.hosts:
        listed = "\n".join(map(str, map(needs.environment, ("nccl", name))))
        (host.home / ".conda").mkdir()
        (host.home / ".conda/environments.txt").write_text(f"/gone\n{listed}\n")
    what = ("--transport", transport, "--pattern", "allreduce", *SMALL)
    first = in_lab(lab, "sweep", *DOCTOR[1:], *what, *NO_PAGE)
    assert first.status == 3
    second = paste(lab, first, "environment")
    assert {series["status"] for series in second.run["series"]} == {"ok"}, second.stderr
