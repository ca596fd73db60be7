"""However a run in containers ends, it says why, and leaves nothing behind."""

import os
import signal

import pytest

from support import cli
from support.container_labs import RUNNING, TEMPORARY, assert_nothing_left, names, with_podman
from support.staging import Sweep

PLACES = pytest.mark.parametrize("place", [RUNNING, TEMPORARY], ids=["container", "image"])
QUICK = pytest.mark.parallel


def running_sweep(lab, place):
    flags = "--hosts", "a,b", "--iface", "qsfp0", "--transport", "tcp", *place
    sweep = Sweep(with_podman(lab), flags, ["pingpong"], each="2s")
    sweep.await_middle_of("pingpong")
    return sweep


def pids(host, *prefixes):
    found = [str(pid) for pid, line in host.processes().items() if line.startswith(prefixes)]
    assert found
    return " ".join(found)


@pytest.mark.parametrize(
    ("place", "number", "status"),
    [
        pytest.param(TEMPORARY, signal.SIGKILL, -signal.SIGKILL, marks=QUICK, id="image-kill"),
        pytest.param(TEMPORARY, signal.SIGINT, 130, id="image-ctrl-c"),
        pytest.param(RUNNING, signal.SIGKILL, -signal.SIGKILL, id="container-kill"),
    ],
)
def test_the_controller_ends(lab, place, number, status):
    sweep = running_sweep(lab, place)
    os.kill(sweep.controller, number)
    assert sweep.finish(60).status == status
    assert_nothing_left(lab)


def test_the_controller_is_killed_while_the_container_is_created(lab):
    process = cli.start_in(with_podman(lab), "doctor", "--hosts", "a,b", *TEMPORARY)
    cli.wait_until(lambda: any("podman run" in line for line in lab["b"].processes().values()))
    controller = [pid for pid, line in lab["a"].processes().items() if cli.NETBENCH in line]
    lab["a"].sh(f"kill -KILL {controller[0]}")
    cli.collect(process)
    assert_nothing_left(lab)


@pytest.mark.parametrize(
    "place", [pytest.param(RUNNING, marks=QUICK), TEMPORARY], ids=["container", "image"]
)
def test_the_container_stops(lab, place):
    sweep = running_sweep(lab, place)
    (name,) = ["job_b"] if place is RUNNING else set(names(lab["b"])) - {"job_b"}
    lab["b"].sh(f"podman kill {name}")
    outcome = sweep.finish(60)
    assert outcome.status == 3
    assert f"container {name} stopped" in outcome.text
    assert_nothing_left(lab)


@PLACES
@pytest.mark.parametrize("victim", ["sshd: root@", "podman"], ids=["ssh", "client"])
def test_a_process_between_the_controller_and_the_agent_is_killed(lab, place, victim):
    sweep = running_sweep(lab, place)
    lab["b"].sh(f"kill -KILL {pids(lab['b'], victim)}")
    outcome = sweep.finish(60)
    assert outcome.status == 3
    assert "job_b stopped" not in outcome.text
    assert_nothing_left(lab, seconds=40)


@PLACES
def test_the_ssh_link_is_cut(lab, place):
    sweep = running_sweep(lab, place)
    lab["switch"].sh("ip link set l0h2 nomaster")
    outcome = sweep.finish(60)
    assert outcome.status == 3
    assert_nothing_left(lab)


def test_a_frozen_temporary_container_is_removed(lab):
    sweep = running_sweep(lab, TEMPORARY)
    frozen = [pid for pid, line in lab["b"].processes().items() if "python3 -c" in line[:20]]
    lab["b"].sh(f"kill -STOP {' '.join(map(str, frozen))}")
    outcome = sweep.finish(60)
    assert outcome.status == 3
    assert "its agent has not answered" in outcome.text
    assert_nothing_left(lab)
