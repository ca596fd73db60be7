"""Runs `doctor`'s launch commands as printed, on hosts where a job with no settings fails."""

import re
import signal

import pytest

from support import cli, jobs, needs, slurm
from support.findings import doctor

pytestmark = pytest.mark.parallel

FAST_LINK = "cx0/cx1,speed=2500,mtu=9000"
TORCH_JOB, MPI_JOB = jobs.FOLDER / "by_torch.py", jobs.FOLDER / "by_mpi.py"


@pytest.fixture
def make_stock_lab(make_lab):
    """Returns a factory for labs with the default network configuration of a new machine."""

    def make(**options):
        lab = make_lab(FAST_LINK, **options)
        jobs.make_stock(lab)
        return lab

    return make


def assert_works(lab, advice, launcher, program, statuses=frozenset([0])):
    """Runs the launcher's commands, and checks that the job succeeds over the fast link only."""
    lines = advice.run["launch"][launcher]
    assert all(f"\n{line}\n" in advice.stderr for line in lines.values())
    with jobs.bytes_sent(lab["a"]) as from_a, jobs.bytes_sent(lab["b"]) as from_b:
        outcomes = jobs.run_lines(lab, lines, program)
    assert {outcome.returncode for outcome in outcomes} <= statuses, [
        outcome.stderr for outcome in outcomes
    ]
    reported = re.findall(r"sum (\d) by (=cx\d)", "".join(outcome.stdout for outcome in outcomes))
    assert sorted(reported) == [("2", "=cx0"), ("2", "=cx1")]
    assert (list(from_a), list(from_b)) == (["cx0"], ["cx1"])
    assert min(from_a["cx0"], from_b["cx1"]) >= 8


def python(name):
    return needs.python(name)[1]


def in_shell(make_stock_lab, shell, name):
    """Returns a lab, and `doctor`'s output for a user of that shell and Python environment."""
    lab = make_stock_lab(shell=needs.program(shell))
    return lab, doctor(
        lab, "-v", *needs.python(name), wrapper=("env", f"SHELL={needs.program(shell)}")
    )


@pytest.mark.parametrize(("launcher", "shell"), [("torchrun", "fish"), ("torchrun-c10d", "zsh")])
def test_torchrun(make_stock_lab, launcher, shell):
    lab, advice = in_shell(make_stock_lab, shell, "torch")
    assert_works(lab, advice, launcher, TORCH_JOB)
    assert ("mpirun-needs-sh" in advice.text) == (shell == "fish")


@pytest.mark.slow
def test_torch_under_mpirun(make_stock_lab):
    lab = make_stock_lab(user="ordinary")
    advice = doctor(lab, "-v", *needs.python("torch"))
    assert_works(lab, advice, "mpirun", f"{python('torch')} {TORCH_JOB}")


@pytest.mark.parametrize(("name", "shell"), [("system-mpi", "tcsh"), ("openmpi5", "zsh")])
def test_open_mpi(make_stock_lab, name, shell):
    assert_works(*in_shell(make_stock_lab, shell, name), "mpirun", f"{python(name)} {MPI_JOB}")


@pytest.mark.parametrize("name", ["system-mpi", "openmpi5"])
@pytest.mark.slow
def test_a_site_exclude_list_is_extended_by_doctor_and_ignored_by_sweep(make_stock_lab, name):
    lab = make_stock_lab()
    for host in lab.hosts:
        host.sh("""mkdir .openmpi
            printf '%s_tcp_if_exclude = lo,virbr\\n' btl oob > .openmpi/mca-params.conf""")
    advice = doctor(lab, "-v", *needs.python(name))
    line = advice.run["launch"]["mpirun"]["a"]
    assert ("_tcp_if_include" in line, "exclude lo,virbr," in line) == (False, True)
    assert_works(lab, advice, "mpirun", f"{python(name)} {MPI_JOB}")
    flags = ("--iface", "cx*", "--transport", "mpi-tcp,mpi", "--pattern", "stream", *cli.SMALL)
    swept = cli.in_lab(lab, "sweep", "--hosts", "a,b", "--json", *needs.python(name), *flags)
    assert all(series["path_confirmed"] for series in cli.assert_measured(swept, 4)[:2])


@pytest.mark.slow
def test_mpich(make_stock_lab, tmp_path):
    lab = make_stock_lab()
    for host in lab.hosts:
        (host.home / ".bashrc").write_text(f"export {jobs.mpich_variables(host.home)}\n")
    advice = doctor(lab, "-v", *needs.python("system-mpi"), "--shell-init", ". ~/.bashrc")
    # Hydra exits with the signal's number, or with 255 if the other rank's proxy has already
    # exited.
    exit_statuses = {0, signal.SIGALRM, 128 + signal.SIGALRM, 255}
    assert_works(lab, advice, "mpirun", f"{python('system-mpi')} {MPI_JOB}", exit_statuses)


@pytest.mark.parametrize(
    ("launcher", "name", "program"),
    [("srun", "system-mpi", f"{{}} {MPI_JOB}"), ("srun-torchrun", "torch", f"{TORCH_JOB}")],
    ids=["mpi", "torch"],
)
@pytest.mark.slow
def test_srun_whatever_the_order_of_the_hosts(make_stock_lab, launcher, name, program):
    lab = make_stock_lab(user="ordinary")
    slurm.install(lab, "ab")
    advice = cli.in_lab(lab, "doctor", "--hosts", "b,a", "--json", "-v", *needs.python(name))
    assert_works(lab, advice, launcher, program.format(python(name)))


def test_only_what_is_installed_or_asked_for_is_shown(lab):
    def shown(*flags):
        return set(re.findall(r"^# (\S+), on", doctor(lab, *flags).stderr, re.MULTILINE))

    assert (shown(), shown("-v")) == (set(), {"mpirun"})
    assert shown("--for", "vllm,docker") == {"vllm", "docker"}
    refused = doctor(lab, "--for", "deepsped")
    assert (refused.status, "deepspeed" in refused.text) == (2, True)


def trials(outcome):
    """Returns the job trials by library, and by whether they used the recommended settings."""
    return {(trial["library"], trial["advised"]): trial for trial in outcome.run["job_trials"]}


@pytest.mark.slow
def test_try_shows_a_job_that_uses_the_slower_link(make_lab):
    lab = make_lab("qsfp0,speed=2500,mtu=9000")
    for host in lab.hosts:
        host.sh(lab.links[0].shaper("mgmt0", 100))
    outcome = doctor(lab, *needs.python("torch"), "--try")
    recommended, current = (trials(outcome)["gloo", advised] for advised in (True, False))
    assert (recommended["interfaces"]["b"], current["interfaces"]["b"]) == (["qsfp0"], ["mgmt0"])
    assert 0 < current["bus_bits_per_s"] < 100e6
    assert "With the launch line it reached" in outcome.finding("job-on-slower-link")["evidence"]
    cli.assert_nothing_left(lab)


def test_try_shows_a_job_that_fails(make_stock_lab):
    lab = make_stock_lab()
    outcome = doctor(lab, *needs.python("openmpi5"), "--try")
    recommended, current = (trials(outcome)["mpi", advised] for advised in (True, False))
    assert (recommended["interfaces"], recommended["fault"]) == ({"a": ["cx0"], "b": ["cx1"]}, None)
    assert (bool(current["fault"]), outcome.finding("job-fails")["severity"]) == (True, "warning")
    cli.assert_nothing_left(lab)


def test_try_is_incomplete_if_the_port_is_busy_or_no_library_is_installed(lab):
    listen = "import socket; s = socket.create_server(('', 29500)); print(flush=True); input()"
    with cli.start(lab.command([python("nccl"), "-c", listen])) as job:
        job.stdout.readline()
        outcome = doctor(lab, *needs.python("torch"), "--try")
        job.communicate("\n")
    assert (outcome.status, "29500 is in use on a" in outcome.text) == (3, True)
    nothing = doctor(lab, "--try")
    assert (nothing.status, "neither torch nor mpi4py" in nothing.text) == (3, True)
