"""Faults, staged in the middle of a series. `--every-fault` stages each on every transport.

Most of the time goes in waiting for deadlines, so the stagings run side by side, each in a lab of
its own, and each test collects one of them.
"""

import itertools
import json
import os
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import jsonschema
import pytest

from netbench import store
from support import cli, nccl_double, needs
from support.lab import Lab
from support.staging import Sweep, netbench_processes, sleep_until

# One worker collects them all, since its fixture stages them all.
pytestmark = [pytest.mark.parallel, pytest.mark.xdist_group("faults")]

# By when nothing may remain, after a channel has closed or has fallen silent.
CLOSED, SILENT = 5, 30
# On top of a deadline: writing the report, on a machine that runs dozens of labs.
SUMMARY_SECONDS = 15
SENDING = r"while sending \d+ B messages, "

#: With the environment that each needs.
TRANSPORTS = {
    "torch-gloo": "torch",
    "mpi-tcp": "system-mpi",
    "nccl": None,
    "tcp": None,
    "mpi": "openmpi5",
    "mpi-vader": "openmpi5",
    "mpi-cma": "system-mpi",
    "shm": None,
    "cma": None,
}
NO_DATA_LINK = ("mpi-vader", "mpi-cma", "shm", "cma")


def to_controller(number):
    return lambda sweep: os.kill(sweep.controller, number)


def on_b(name, which):
    def stage(sweep):
        pids = netbench_processes(sweep.lab["b"])[which]
        sweep.lab["b"].sh(f"kill -{name} {' '.join(map(str, pids))}")

    return stage


def cut(port):
    """Behind the switch's port, where no host sees it happen."""
    return lambda sweep: sweep.lab["switch"].sh(f"ip link set {port} nomaster")


def on_each_host(script):
    return lambda sweep: [host.sh(script) for host in sweep.lab.hosts]


@dataclass(frozen=True)
class Fault:
    stage: Callable
    #: What the summary must say.
    message: str = ""
    #: By when its series has been given up, or its host is clean.
    seconds: int = CLOSED
    #: Of a fault that a run survives: its series' status. Of the others: the exit status.
    status: str | int = 3


AGENT, RANK, ALL = slice(1), slice(-1, None), slice(None)
# ssh's own patience ends a moment after the controller's.
UNHEARD = f"pingpong failed: b: {SENDING}(its agent has not answered for 25 s|.*b not responding)"
UNSAVED = r"a: saving the run failed\. Cannot write run\.json: {}\. It is in \S+ instead"
FAULTS = {
    "frozen-rank": Fault(on_b("STOP", RANK), f"b: {SENDING}.* its rank was frozen", 35, "failed"),
    "cut-data-link": Fault(
        cut("l1h2"), f"[ab]: {SENDING}no (data moved for 10|answer in 3\\d) s", 35, "failed"
    ),
    "killed-rank": Fault(
        on_b("KILL", RANK),
        f"b: {SENDING}(the worker process was killed by SIGKILL|MPI rank \\d ended)",
        status="failed",
    ),
    "full-disk": Fault(
        on_each_host("cat /dev/zero > filler 2>/dev/null || true"),
        UNSAVED.format("No space left on device"),
        SILENT,
        "ok",
    ),
    "read-only-home": Fault(
        on_each_host("mount -o remount,ro $PWD"),
        UNSAVED.format("Read-only file system"),
        SILENT,
        "ok",
    ),
    "ctrl-c": Fault(
        to_controller(signal.SIGINT), r"Interrupted at: .*b.* pingpong: round \d", status=130
    ),
    "killed-controller": Fault(to_controller(signal.SIGKILL), status=-signal.SIGKILL),
    "killed-agent": Fault(
        on_b("KILL", AGENT), f"pingpong failed: b: {SENDING}the connection to its agent closed"
    ),
    "frozen-host": Fault(on_b("STOP", ALL), UNHEARD, SILENT),
    "cut-ssh-link": Fault(cut("l0h2"), UNHEARD, SILENT),
}
# A fault that the run survives, and then one that ends it. Those with long waits come first.
SEQUENCES = (
    ("frozen-rank", "ctrl-c"),
    ("cut-data-link", "killed-controller"),
    ("full-disk", "frozen-host"),
    ("read-only-home", "cut-ssh-link"),
    ("killed-rank", "killed-agent"),
)
# Every fault meets a native transport and MPI. The others share most of a driver with one of those,
# and meet only the sequences that begin with these faults.
SAMPLED = {
    "torch-gloo": ("frozen-rank", "full-disk", "killed-rank"),
    "nccl": ("frozen-rank", "cut-data-link", "killed-rank"),
    "mpi": ("cut-data-link", "killed-rank"),
    "mpi-vader": ("full-disk", "killed-rank"),
    "mpi-cma": ("frozen-rank", "read-only-home"),
    "shm": ("frozen-rank", "read-only-home", "killed-rank"),
    "cma": ("frozen-rank", "killed-rank"),
}


def pytest_generate_tests(metafunc):
    if metafunc.function is test_faults_in_mid_series:
        sampled = {} if metafunc.config.getoption("every_fault") else SAMPLED
        table = [
            (None if first == "cut-data-link" and name in NO_DATA_LINK else first, last, name)
            for first, last in SEQUENCES
            for name in TRANSPORTS
            if name not in sampled or first in sampled[name]
        ]
        metafunc.parametrize(("first", "last", "transport"), table)


class Theatre:
    def __init__(self, tmp_path_factory):
        self._cache = tmp_path_factory.mktemp("agents")
        self._tmp_path_factory = tmp_path_factory
        self._validator = jsonschema.Draft202012Validator(json.loads(store.schema()))
        self._cpus = itertools.cycle(os.sched_getaffinity(0))
        # Until its first fault a sweep needs a processor, and the deadlines must not suffer.
        self.turns = threading.Semaphore(len(os.sched_getaffinity(0)))

    def library_flags(self, transport):
        """Skips the test if the library is missing."""
        if transport == "nccl":
            return nccl_double.flags(self._tmp_path_factory, "DOUBLE_GPUS=1")
        return needs.python(TRANSPORTS[transport]) if TRANSPORTS[transport] else ()

    def perform(self, library_flags, first, last, transport):
        """Its turn has been taken for it."""
        survivable, fatal = FAULTS.get(first), FAULTS[last]
        on_disk = first in ("full-disk", "read-only-home")
        # On two hosts, mpi would go on within each of them, so it has two only where it must.
        is_between = transport not in (*NO_DATA_LINK, "mpi") or first == "cut-data-link"
        place = ("--hosts", "a,b", "--iface", "data0") if is_between else ("--hosts", "b")
        flags = (*place, "--transport", transport, *library_flags)
        patterns = ["allgather", *["allreduce" if on_disk else "stream"] * bool(first), "pingpong"]
        with ExitStack() as stack:
            with ExitStack() as turn:
                turn.callback(self.turns.release)
                lab = stack.enter_context(Lab(*["data0,speed=100"] * is_between))
                self._furnish(lab, on_disk, is_between)
                sweep = Sweep(lab, flags, patterns)
                if survivable:
                    self._survive(sweep, survivable, patterns[1], turn)
                sweep.await_middle_of("pingpong")
                fatal.stage(sweep)
                deadline = time.monotonic() + fatal.seconds
            _assert_clean([lab["b"]], deadline)
            outcome = sweep.finish(deadline + SUMMARY_SECONDS - time.monotonic())
            _assert_clean(lab.hosts, time.monotonic() + CLOSED)
            assert outcome.status == fatal.status, outcome.text
            # A killed controller says nothing.
            for fault in filter(None, (survivable, fatal) if fatal.message else ()):
                assert re.search(fault.message, outcome.text), outcome.text
            self._check_files(sweep, survivable, fatal)

    def _furnish(self, lab, with_own_disks, is_between):
        for host in lab.hosts:
            if with_own_disks:
                host.sh("mount -t tmpfs -o size=16m home $PWD; cp -r .ssh $PWD")
            else:
                (host.home / ".cache").symlink_to(self._cache)
        if not is_between:
            # With a core each, the ranks would spin on cores that other labs need.
            lab["b"].sh(f"taskset -pc {next(self._cpus)} $(cat ../sshd.pid)")

    def _survive(self, sweep, fault, pattern, turn):
        sweep.await_middle_of(pattern)
        fault.stage(sweep)
        is_waited_out = fault.status == "failed" and fault.seconds > CLOSED
        with _standing_aside(sweep.lab) if is_waited_out else nullcontext():
            if is_waited_out:
                turn.close()
            series = sweep.await_series(2, fault.seconds)
            if fault is FAULTS["cut-data-link"]:
                sweep.lab["switch"].sh("ip link set l1h2 master br1")
        assert (series["status"], bool(series["points"])) == (fault.status, fault.status == "ok")
        if fault.status == "failed":
            assert re.search(fault.message, series["reason"]), series["reason"]

    def _check_files(self, sweep, survivable, fatal):
        runs = sweep.stored()
        for run in runs:
            self._validator.validate(run)
            assert (run["series"][0]["status"], len(run["series"][0]["points"])) == ("ok", 1)
        is_cut_short = fatal.status != 3
        expected = ["ok", *([survivable.status] if survivable else [])]
        expected += [] if is_cut_short else ["failed"]
        assert [series["status"] for series in runs[-1]["series"][: len(expected)]] == expected
        assert all(bool(one["points"]) == (one["status"] == "ok") for one in runs[-1]["series"])
        assert (runs[-1]["status"] == "interrupted") == is_cut_short


@contextmanager
def _standing_aside(lab):
    """An MPI rank spins while it waits. Linux may share processors out by session first."""

    def set_niceness(niceness):
        for host in lab.hosts:
            ranks = " ".join(map(str, netbench_processes(host)[2:])) if niceness else ""
            agent = " ".join(map(str, netbench_processes(host)[:1]))
            host.sh(f"""exec 2>/dev/null; set +e
                for pid in {ranks}; do chrt --all-tasks --idle --pid 0 $pid; done
                for pid in {agent}; do echo {niceness} > /proc/$pid/autogroup; done; true""")

    set_niceness(19)
    yield
    set_niceness(0)


def _assert_clean(hosts, deadline):
    # Looking costs a few processes each time.
    sleep_until(deadline - CLOSED)
    while left := cli.leftovers(hosts):
        assert time.monotonic() < deadline, left
        time.sleep(0.25)


def saturate_the_management_link():
    """For longer than a silent host is waited for, in both directions, through a full queue."""
    with Lab(hosts=3) as lab:
        for port in ("l0h1", "l0h2"):
            lab["switch"].sh(f"tc qdisc add dev {port} root tbf rate 20mbit burst 32k latency .5s")
        load = ("--pattern", "bidir", "--streams", "16", "--sizes", "16K", "--time", "35s")
        flags = ("--hosts", "a,b", "--transport", "tcp", "--expect", "20M", *load, "--json")
        return cli.in_lab(lab, "sweep", *flags, on="c")


@pytest.fixture(scope="module")
def performances(request, namespaces, tmp_path_factory):
    """Starts what the selected tests need, in their order, and gives each one's future."""
    theatre = Theatre(tmp_path_factory)
    tests = [item for item in request.session.items if item.module is request.module]
    with ThreadPoolExecutor(len(tests)) as pool, ThreadPoolExecutor(1) as usher:

        def admit(item):
            if item.function is not test_faults_in_mid_series:
                return pool.submit(saturate_the_management_link)
            flags = theatre.library_flags(item.callspec.params["transport"])
            theatre.turns.acquire()
            return pool.submit(theatre.perform, flags, **item.callspec.params)

        yield {item.name: usher.submit(admit, item) for item in tests}
        usher.shutdown(cancel_futures=True)


@pytest.fixture
def performance(request, performances):
    return performances[request.node.name].result()


def test_a_saturated_management_link_is_not_taken_for_a_dead_host(performance):
    (series,) = cli.assert_measured(performance.result(), 1)
    (point,) = series["points"]
    assert min(point["bits_per_s"], point["reverse_bits_per_s"]) > 5e6


def test_faults_in_mid_series(performance, first, last, transport):
    """Raises whatever `Theatre.perform` found wrong."""
    performance.result()
