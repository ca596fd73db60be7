"""Every fault, staged in the middle of a series of every transport.

Most of the time goes in waiting for deadlines, so the stagings run side by side, each in a lab of
its own, and each test collects one of them.
"""

import os
import re
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jsonschema
import msgspec
import pytest

from netbench.results import store
from support import cli, nccl_double, needs
from support.lab import Lab
from support.staging import Sweep, netbench_processes, sleep_until

# By when nothing may remain, after a channel has closed or has fallen silent.
CLOSED, SILENT = 5, 30
# On top of a deadline: writing the report, on a machine that runs dozens of labs.
SUMMARY_SECONDS = 15
SENDING = r"while sending \d+ B messages, "

#: Whether the series runs between the hosts, and the environment that it needs.
TRANSPORTS = {
    "torch-gloo": (True, "torch"),
    "mpi-tcp": (True, "system-mpi"),
    "nccl": (True, None),
    "tcp": (True, None),
    "mpi": (False, "openmpi5"),
    "mpi-vader": (False, "openmpi5"),
    "mpi-cma": (False, "system-mpi"),
    "shm": (False, None),
    "cma": (False, None),
}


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
    message: str | None
    exit_status: int = 3
    #: The status of the series that was struck, if it is stored at all.
    struck: str | None = "failed"
    #: By when the run gives up, and whether b is then to be clean because it lost its channel.
    seconds: int = CLOSED
    loses_channel: bool = False


AGENT, RANK, ALL = slice(1), slice(-1, None), slice(None)
UNHEARD = f"b: {SENDING}its agent has not answered for 25 s"
UNSAVED = r"a: saving the run failed\. Cannot write run\.json: {}\. It is in (\S+) instead"
# Those that take longest to notice come first.
FAULTS = {
    "cut-data-link": Fault(
        cut("l1h2"), f"[ab]: {SENDING}no (data moved for 10|answer in 3\\d) s", seconds=35
    ),
    "frozen-rank": Fault(on_b("STOP", RANK), f"b: {SENDING}.* its rank was frozen", seconds=35),
    "frozen-host": Fault(on_b("STOP", ALL), UNHEARD, seconds=SILENT, loses_channel=True),
    "cut-ssh-link": Fault(cut("l0h2"), UNHEARD, seconds=SILENT, loses_channel=True),
    "ctrl-c": Fault(
        to_controller(signal.SIGINT),
        r"Interrupted at: .*b.* pingpong: round \d",
        exit_status=130,
        struck=None,
        loses_channel=True,
    ),
    "killed-controller": Fault(
        to_controller(signal.SIGKILL), None, exit_status=-9, struck=None, loses_channel=True
    ),
    "killed-agent": Fault(
        on_b("KILL", AGENT), f"b: {SENDING}the connection to its agent closed", loses_channel=True
    ),
    "killed-rank": Fault(
        on_b("KILL", RANK), f"b: {SENDING}(the worker process was killed by SIGKILL|MPI rank \\d)"
    ),
    "full-disk": Fault(
        on_each_host("cat /dev/zero > filler 2>/dev/null || true"),
        UNSAVED.format("No space left on device"),
        struck="ok",
    ),
    "read-only-home": Fault(
        on_each_host("mount -o remount,ro $PWD"),
        UNSAVED.format("Read-only file system"),
        struck="ok",
    ),
}
# The others use no link. mpi uses one only when it has two hosts.
TABLE = [
    (fault, transport)
    for fault in FAULTS
    for transport, (is_between, _) in TRANSPORTS.items()
    if fault != "cut-data-link" or is_between or transport == "mpi"
]


class Theatre:
    def __init__(self, tmp_path_factory):
        self._cache = tmp_path_factory.mktemp("agents")
        self._flags = {
            name: needs.python(environment) if environment else ()
            for name, (_, environment) in TRANSPORTS.items()
        }
        self._flags["nccl"] = nccl_double.flags(tmp_path_factory, "DOUBLE_GPUS=1")
        self._validator = jsonschema.Draft202012Validator(msgspec.json.decode(store.schema()))
        # Starting a sweep is what takes a processor, and the deadlines must not suffer from it.
        self.turns = threading.Semaphore(2 * len(os.sched_getaffinity(0)))

    def perform(self, name, transport):
        """Its turn has been taken for it."""
        fault = FAULTS[name]
        is_between = TRANSPORTS[transport][0] or name == "cut-data-link"
        place = ("--hosts", "a,b", "--iface", "data0") if is_between else ("--hosts", "b")
        flags = (*place, "--transport", transport, *self._flags[transport])
        with Lab(*["data0,speed=100"] * is_between) as lab:
            try:
                self._furnish(lab, with_own_disks=fault.struck == "ok")
                sweep = Sweep(lab, flags, sizes=12 if fault.struck == "ok" else 32)
                sweep.await_second_series()
                fault.stage(sweep)
                staged = time.monotonic()
                if fault.seconds > CLOSED:
                    _stand_aside(lab)
            finally:
                self.turns.release()
            if fault.loses_channel:
                _assert_clean([lab["b"]], staged + fault.seconds)
            outcome = sweep.finish(staged + fault.seconds + SUMMARY_SECONDS - time.monotonic())
            _assert_clean(lab.hosts, time.monotonic() + CLOSED)
            self._check(fault, sweep, outcome)

    def _furnish(self, lab, with_own_disks):
        for host in lab.hosts:
            if with_own_disks:
                host.sh("mount -t tmpfs -o size=16m home $PWD; cp -r .ssh $PWD")
            else:
                (host.home / ".cache").symlink_to(self._cache)

    def _check(self, fault, sweep, outcome):
        assert outcome.status == fault.exit_status, outcome.text
        said = re.search(fault.message or "", outcome.text)
        assert said, outcome.text
        runs = [sweep.stored(), *([sweep.stored(said[1])] if fault.struck == "ok" else [])]
        for run in runs:
            self._validator.validate(run)
            assert (run["series"][0]["status"], len(run["series"][0]["points"])) == ("ok", 1)
        struck = [(one["status"], bool(one["points"])) for one in runs[-1]["series"][1:2]]
        assert struck == ([(fault.struck, fault.struck == "ok")] if fault.struck else [])
        assert (runs[-1]["status"] == "interrupted") == (not fault.struck)


def _stand_aside(lab):
    """An MPI rank spins for as long as it waits."""
    for host in lab.hosts:
        if ranks := netbench_processes(host)[2:]:
            host.sh(f"for pid in {' '.join(map(str, ranks))}; do chrt -aip 0 $pid || true; done")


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
            lab["switch"].sh(f"tc qdisc add dev {port} root tbf rate 20mbit burst 32k latency 1s")
        load = ("--pattern", "bidir", "--streams", "32", "--sizes", "16K", "--time", "35s")
        flags = ("--hosts", "a,b", "--transport", "tcp", "--expect", "20M", *load, "--json")
        return cli.in_lab(lab, "sweep", *flags, on="c")


@pytest.fixture(scope="module")
def performances(request, tmp_path_factory):
    """Starts what the selected tests need, in their order, and gives each one's future."""
    needs.namespaces()
    needs.program("mpirun.openmpi")
    theatre = Theatre(tmp_path_factory)
    tests = [item for item in request.session.items if item.module is request.module]
    with ThreadPoolExecutor(len(tests)) as pool, ThreadPoolExecutor(1) as usher:

        def admit(item):
            if item.function is not test_a_fault_in_mid_series:
                return pool.submit(saturate_the_management_link)
            theatre.turns.acquire()
            return pool.submit(theatre.perform, *item.callspec.params.values())

        yield {item.name: usher.submit(admit, item) for item in tests}
        usher.shutdown(cancel_futures=True)


@pytest.fixture
def performance(request, performances):
    return performances[request.node.name].result()


def test_a_saturated_management_link_is_not_taken_for_a_dead_host(performance):
    (series,) = cli.assert_measured(performance.result(), 1)
    (point,) = series["points"]
    assert min(point["bits_per_s"], point["reverse_bits_per_s"]) > 10e6


@pytest.mark.parametrize(("fault", "transport"), TABLE)
def test_a_fault_in_mid_series(performance, fault, transport):
    """Raises whatever `Theatre.perform` found wrong."""
    performance.result()
