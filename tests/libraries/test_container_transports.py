"""The libraries' transports, and `watch`, in containers that have no ssh."""

import pytest

from support import cli, jobs, nccl_double, needs
from support.container_labs import RUNNING, TEMPORARY, assert_nothing_left, with_podman
from support.running_jobs import PROGRAM

FAST_LINK = ("--hosts", "a,b", "--iface", "qsfp0")
BRIEF = ("--pattern", "pingpong,allreduce", "--sizes", "192,600K", "--time", "2ms", *cli.NO_PAGE)


def shared(environment):
    folder = needs.environment(environment)
    return {folder, folder.resolve()}


@pytest.mark.parametrize(
    ("transport", "environment", "place"),
    [
        pytest.param("mpi-tcp", "system-mpi", RUNNING, marks=pytest.mark.parallel),
        ("mpi-tcp", "openmpi5", TEMPORARY),
        ("torch-gloo", "torch", RUNNING),
        ("torch-gloo", "torch", TEMPORARY),
    ],
)
def test_a_library_between_two_containers(lab, transport, environment, place):
    no_ssh = f"--network host --ipc host -v /dev/null:{needs.program('ssh')}"
    with_podman(lab, *shared(environment), flags=no_ssh)
    flags = "--transport", transport, *FAST_LINK, *BRIEF, *needs.python(environment), *place
    all_series = cli.assert_measured(cli.in_lab(lab, "sweep", *flags), 2)
    assert all(series["path_confirmed"] for series in all_series)
    assert_nothing_left(lab)


def test_the_nccl_double_in_a_temporary_container(lab, tmp_path_factory):
    doubles = nccl_double.flags(tmp_path_factory, "DOUBLE_GPUS=1")
    with_podman(lab, tmp_path_factory.getbasetemp() / "doubles")
    flags = "--transport", "nccl", *FAST_LINK, *BRIEF, *doubles, *TEMPORARY
    all_series = cli.in_lab(lab, "sweep", *flags).run["series"]
    # The series within one host are skipped, since it has a single GPU.
    measured = [series for series in all_series if series["status"] != "skipped"]
    assert [(s["status"], s["path_confirmed"]) for s in measured] == [("ok", True)] * 2
    assert_nothing_left(lab)


def test_watch_sees_the_job_in_the_container(lab):
    with_podman(lab, jobs.FOLDER, *shared("torch"))
    variables = "WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29500 GLOO_SOCKET_IFNAME=qsfp0"
    job = f"{variables} {needs.python('torch')[1]} {PROGRAM} gloo > /tmp/log"
    for rank, host in enumerate(lab.hosts):
        host.sh(f"podman exec -d job_{host.name} sh -c 'RANK={rank} {job}'")
    cli.wait_until(lambda: "running" in lab["b"].sh("podman exec job_b cat /tmp/log"), 90)
    outcome = cli.in_lab(lab, "watch", "--hosts", "a,b", "--duration", "2s", "--json", *RUNNING)
    assert {(row["from"], *row["interfaces"][row["from"]]) for row in outcome.run["traffic"]} == {
        ("a", "qsfp0"),
        ("b", "qsfp0"),
    }
