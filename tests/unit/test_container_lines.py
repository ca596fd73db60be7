"""The launch lines and fix commands of a run that tested containers."""

import shlex

import pytest

from netbench.checks.findings.entry import Entry, warning
from netbench.checks.findings.fixes import Scope, command, in_job, netbench, sudo
from netbench.checks.findings.placement import placed
from netbench.checks.jobs.launch.spec import LaunchSpec
from netbench.checks.jobs.launch.table import LAUNCHERS, launch_lines, missing_lines
from netbench.checks.jobs.links import Networks
from netbench.features.doctor import job_view
from netbench.features.estimate import next_sweep
from netbench.model.containers import Container, OuterHost
from netbench.model.index import indexed
from netbench.model.run import Command
from support import fixes, simulation

FIRST, SECOND = "node0000", "node0001"


def run_in(**container):
    hosts = simulation.rack(2)
    for number, host in enumerate(hosts):
        fields = {"engine": "docker", "name": f"job_{number}", "image": "repo/torch:1", **container}
        host.container = Container(**fields)
    return simulation.verified(hosts, kind="doctor")


def job_of(run):
    return LaunchSpec(run.hosts, Networks(indexed(run)).for_job)


def test_every_line_enters_its_own_hosts_container():
    run = run_in(needs_sudo=True, user="1000:1000")
    assert LAUNCHERS.keys() - run.launch.keys() == {"srun", "srun-torchrun"}
    for name, lines in run.launch.items():
        for number, line in ((int(host[-1]), line) for host, line in lines.items()):
            if name == "docker":
                assert line.startswith("sudo docker run ")
                continue
            assert line.startswith("sh -c " if name == "mpirun" else "sudo docker exec "), line
            assert f" --user 1000:1000 job_{number} " in line


def test_a_daemon_gets_no_terminal_and_the_variables_of_bashrc_are_passed():
    run = run_in()
    run.hosts[0].prompt_variables = {"LD_LIBRARY_PATH": "/opt/lib", "GLOO_SOCKET_IFNAME": "old0"}
    lines = launch_lines(job_of(run), ["ray"])
    assert "-it" in lines["torchrun"][FIRST]
    assert "-it" not in lines["ray"][FIRST]
    assert "-e LD_LIBRARY_PATH=/opt/lib" in lines["torchrun"][FIRST]
    assert "old0" not in lines["torchrun"][FIRST]


def test_an_image_gets_what_its_host_has_and_no_line_for_ray():
    outer = OuterHost(rdma_files=["/dev/infiniband/uverbs0"], has_gpu=True)
    run = run_in(engine="podman", temporary=True, outer=outer)
    line = run.launch["torchrun"][SECOND]
    assert line.startswith("podman run --rm --device nvidia.com/gpu=all --network host ")
    assert "--device /dev/infiniband" in line
    assert "--cap-add SYS_NICE --cap-add SYS_PTRACE" in line
    assert " --entrypoint torchrun repo/torch:1 --nnodes 2 " in line
    assert missing_lines(job_of(run), ["ray"]).keys() == {"srun", "srun-torchrun", "ray", "vllm"}


def test_the_screen_says_where_things_go_and_why_a_line_is_missing():
    run = run_in()
    run.hosts[0].shell, run.hosts[0].launchers.commands = "/bin/tcsh", {"srun": "srun"}
    run.no_launch = missing_lines(job_of(run), [])
    assert "no launch line for srun: " in "\n".join(job_view.launch_script(indexed(run)))
    heading, first, *_ = job_view.settings_script(run)
    assert heading.startswith("# in the container on ")
    assert first.startswith("export ")


def place(run, *commands):
    diagnosis = warning(evidence="Something.", fix="Do this.", commands=commands)
    finding = placed(run, Entry("code", "", "").finding(diagnosis), None)
    fixes.assert_is_data(finding)
    assert all(type(step) is Command for step in finding.commands)
    return finding


INSTALL = in_job(sudo(FIRST, "apt", "install", "ibverbs-providers"), Scope.IMAGE)
SET_MTU = sudo(FIRST, "ip", "link", "set", "eth0", "mtu", 9000)


def test_a_package_is_installed_in_the_container_and_the_mtu_is_set_on_the_host():
    finding = place(run_in(), INSTALL, SET_MTU)
    install, set_mtu = finding.commands
    assert install.line == (
        "docker exec --user 0 job_0 sh -c 'apt-get update && apt-get install -y ibverbs-providers'"
    )
    assert (set_mtu, "its image" in finding.advice) == (SET_MTU, True)


def test_on_a_bare_host_a_scope_changes_nothing():
    finding = place(simulation.verified(simulation.rack(2)), INSTALL)
    assert finding.fix == f"Do this. On {FIRST}, run: sudo apt install ibverbs-providers"


def test_with_an_image_a_package_is_built_into_a_new_one_and_names_are_the_hosts():
    add_name = sudo(FIRST, "sh", "-c", "echo 10.0.0.1 a >> /etc/hosts")
    unset = in_job(command(FIRST, "unset", "LD_PRELOAD"), Scope.SHELL)
    finding = place(run_in(temporary=True), INSTALL, in_job(add_name, Scope.NAMES), unset)
    build, names = finding.commands
    assert "docker build -t torch-fixed -" in build.line
    assert ("FROM repo/torch:1" in build.argv, names) == (True, add_name)


@pytest.mark.parametrize(
    "options", [{"container": "job_*", "sudo": "true"}, {"image": "lab", "python": "/opt/bin/py"}]
)
def test_a_follow_up_command_tests_the_same_place(options):
    run = run_in()
    run.options = {"hosts": "a,b", **options}
    (follow_up,) = place(run, netbench("verify", ["a", "b"], "--duration", "10m")).commands
    expected = [word for name, value in options.items() for word in (f"--{name}", value)]
    expected = [word for word in expected if word != "true"]
    assert list(follow_up.argv[6:]) == expected
    assert (
        shlex.split(next_sweep.command(run, ["allreduce"], ["tcp"], {}))[-len(expected) :]
        == expected
    )
