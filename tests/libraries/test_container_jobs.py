"""Runs real jobs between containers that have no ssh, by the lines that `doctor` prints."""

import contextlib
import re
import signal
import subprocess

import pytest

from support import cli, containers, jobs, needs
from support.lab import DOCKER0

TORCH_JOB, MPI_JOB = jobs.FOLDER / "by_torch.py", jobs.FOLDER / "by_mpi.py"
RUNNING, TEMPORARY = ("--container", "job_*"), ("--image", containers.IMAGE)
# Fails outside a container, and otherwise runs its arguments.
ONLY_INSIDE = """sh -c 'test -e /run/.containerenv && exec "$@"' sh"""
# As while another container runs. The image lacks Debian's settings for Open MPI, which therefore
# prefers libfabric, and that prefers this bridge for its speed.
BUSY_DOCKER_BRIDGE = f"""
    {DOCKER0}
    ip link add veth0 up master docker0 type veth peer veth1; ip link set veth1 up"""
JOB_PROCESS = re.compile(r"mpirun|orted|prte|hydra|torchrun|sleep 77|podman (exec|run)")


@pytest.fixture
def make_cluster(make_lab):
    """Returns a factory for labs with a container named job_HOST on each host."""

    def make(environment, *shared, **options):
        lab = make_lab("cx0/cx1,speed=2500,mtu=9000", **options)
        folder = needs.environment(environment)
        for host in lab.hosts:
            containers.install_podman(host, jobs.FOLDER, *shared, *{folder, folder.resolve()})
            no_ssh = f"-v /dev/null:{needs.program('ssh')}"
            containers.start(host, f"job_{host.name}", f"--network host --ipc host {no_ssh}")
        return lab

    return make


def doctor(lab, environment, *flags, **options):
    hosts = ",".join(host.name for host in lab.hosts)
    flags = "--hosts", hosts, "--json", *needs.python(environment), *flags
    return cli.in_lab(lab, "doctor", *flags, **options)


def lines_of(advice, launcher):
    lines = advice.run["launch"][launcher]
    assert all(f"\n{line}\n" in advice.stderr for line in lines.values())
    return lines


def python(environment):
    return needs.python(environment)[1]


def job_processes(lab):
    commands = (command for host in lab.hosts for command in host.processes().values())
    return [command for command in commands if JOB_PROCESS.search(command)]


def assert_runs_inside(lab, lines, program, statuses=frozenset([0])):
    """Checks that every rank ran in a container, and that the data took only the fast link."""
    with contextlib.ExitStack() as stack:
        sent = [stack.enter_context(jobs.bytes_sent(host)) for host in lab.hosts]
        outcomes = jobs.run_lines(lab, lines, program.format(ONLY_INSIDE))
    output = "".join(outcome.stdout + outcome.stderr for outcome in outcomes)
    assert {outcome.returncode for outcome in outcomes} <= statuses, output
    assert re.findall(r"sum (\d)", output) == [str(len(lab.hosts))] * len(lab.hosts), output
    assert [list(interfaces) for interfaces in sent] == [["cx0"]] + [["cx1"]] * (len(sent) - 1)
    cli.wait_until(lambda: not job_processes(lab))


@pytest.mark.parallel
def test_gloo_and_no_false_alarm_about_ssh(make_cluster):
    lab = make_cluster("torch")
    advice = doctor(lab, "torch", *RUNNING, "--for", "torchrun")
    assert advice.run["ssh_tried"] == ["a", "b"]
    assert "ssh-failed" not in advice.text
    program = f"--no-python {{}} {python('torch')} {TORCH_JOB}"
    assert_runs_inside(lab, lines_of(advice, "torchrun"), program)


@pytest.mark.parametrize(
    ("environment", "hosts", "shell", "place"),
    [
        pytest.param("system-mpi", 2, "bash", RUNNING, marks=pytest.mark.parallel),
        pytest.param("openmpi5", 3, "fish", RUNNING, marks=pytest.mark.parallel),
        ("system-mpi", 3, "tcsh", TEMPORARY),
        ("openmpi5", 2, "zsh", TEMPORARY),
    ],
)
def test_open_mpi(make_cluster, environment, hosts, shell, place):
    shell = needs.program(shell)
    lab = make_cluster(environment, hosts=hosts, shell=shell)
    for host in lab.hosts:
        host.sh(BUSY_DOCKER_BRIDGE)
    advice = doctor(lab, environment, *place, "--for", "mpirun", wrapper=("env", f"SHELL={shell}"))
    assert "mpirun-needs-sh" not in advice.text
    assert_runs_inside(lab, lines_of(advice, "mpirun"), f"{{}} {python(environment)} {MPI_JOB}")


def test_mpich(make_cluster, tmp_path):
    variables = jobs.mpich_variables(tmp_path)
    lab = make_cluster("system-mpi", tmp_path)
    flags = "--shell-init", f"export {variables}", "--for", "mpirun"
    advice = doctor(lab, "system-mpi", *RUNNING, *flags)
    program = f"{{}} env {variables} {python('system-mpi')} {MPI_JOB}"
    statuses = {0, signal.SIGALRM, 128 + signal.SIGALRM, 255}
    assert_runs_inside(lab, lines_of(advice, "mpirun"), program, statuses)


@pytest.mark.parametrize("place", [RUNNING, TEMPORARY], ids=["container", "image"])
def test_mpirun_passes_on_a_failure_and_ends_on_ctrl_c(make_cluster, place):
    lab = make_cluster("openmpi5")
    lines = lines_of(doctor(lab, "openmpi5", *place, "--for", "mpirun"), "mpirun")
    (failed,) = jobs.run_lines(lab, lines, "sh -c 'exit 7'")
    assert failed.returncode == 7
    interrupt(lab, lines["a"], ranks=2)
    # Without the other container, mpirun would wait for its daemon for ever.
    lab["b"].sh(f"podman rm -f -t 0 job_b; podman rmi -f {containers.IMAGE}")
    (lost,) = jobs.run_lines(lab, {"a": lines["a"].replace(" run ", " run --pull never ")}, "true")
    assert lost.returncode not in (0, 124)
    cli.wait_until(lambda: not job_processes(lab))


def interrupt(lab, line, ranks):
    """Runs a line in a terminal, types Ctrl-C once its ranks run, and checks that they end."""

    def running():
        return [command for command in job_processes(lab) if command == "sleep 77"]

    with cli.start(lab.command(["ssh", "-tt", "a", f"{line} sleep 77"])) as terminal:
        cli.wait_until(lambda: len(running()) == ranks, 60)
        terminal.stdin.write("\x03")
        terminal.stdin.flush()
        cli.wait_until(lambda: not job_processes(lab))
        with contextlib.suppress(subprocess.TimeoutExpired):
            cli.collect(terminal, seconds=5)


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh", "fish"])
def test_mlx_in_each_shell_and_ctrl_c(make_cluster, shell):
    shell = needs.program(shell)
    lab = make_cluster("mlx", shell=shell)
    advice = doctor(lab, "mlx", *RUNNING, "--for", "mlx", wrapper=("env", f"SHELL={shell}"))
    lines = lines_of(advice, "mlx")
    assert_runs_inside(lab, lines, f"{{}} {python('mlx')} {jobs.FOLDER / 'by_mlx.py'}")
    interrupt(lab, lines["a"], ranks=1)


@pytest.mark.parametrize("place", [RUNNING, TEMPORARY], ids=["container", "image"])
@pytest.mark.parametrize(("environment", "library"), [("torch", "gloo"), ("system-mpi", "mpi")])
def test_try(make_cluster, environment, library, place):
    lab = make_cluster(environment)
    outcome = doctor(lab, environment, *place, "--try")
    advised, current = outcome.run["job_trials"]
    assert (advised["library"], current["library"], current["fault"]) == (library, library, None)
    assert advised["interfaces"] == {"a": ["cx0"], "b": ["cx1"]}, outcome.stderr
    cli.wait_until(lambda: not job_processes(lab))
