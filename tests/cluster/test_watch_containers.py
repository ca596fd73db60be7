"""`watch`, on jobs that run as another user, in Podman containers, or under a process title."""

import shlex
import sys
from pathlib import Path

import pytest

from support import cli, containers, needs
from support.findings import assert_only
from support.jobs import FOLDER
from support.lab import SHOW_RDMA_PORT
from support.running_jobs import LINK, PROGRAM, watch
from support.scenes import QSFP

SHARED = sorted({FOLDER, Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")})
AS_ORDINARY = "setpriv --reuid=4242 --regid=4242 --clear-groups"


def in_containers(lab, flags="--network host"):
    for host in lab.hosts:
        containers.install_podman(host, *SHARED)
        containers.start(host, flags=flags)


def allow_sudo(lab):
    needs.program("sudo")
    for host in lab.hosts:
        host.sh("""
            mount -t tmpfs -o mode=755 sudoers /etc/sudoers.d
            echo 'ordinary ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/lab""")


def start_as_root(lab, commands):
    """Starts one command on each host, and waits until the job is running."""
    logs = [host.folder / "job.log" for host in lab.hosts]
    for host, command, log in zip(lab.hosts, commands, logs, strict=True):
        host.sh(f"setsid --fork {command} > {log} 2>&1")
    cli.wait_until(lambda: all("running" in log.read_text() for log in logs), 60)


def gloo_in_containers(lab, flags, interface, master):
    """Starts a Gloo job whose Python and script are at paths that exist only in the containers."""
    for host in lab.hosts:
        host.sh(f"podman exec job sh -c 'cp {PROGRAM} /script; ln -s /script /tmp/job.py'")
    shared = f"WORLD_SIZE=2 MASTER_ADDR={master} MASTER_PORT=29500 GLOO_SOCKET_IFNAME={interface}"
    job = f"{shared} /opt/torch/bin/python /tmp/job.py gloo {flags}"
    start_as_root(lab, [f"podman exec job env RANK={rank} {job}" for rank in range(2)])


def with_torch(network):
    return f"--network {network} -v {needs.environment('torch').resolve()}:/opt/torch:ro"


def serve(lab, prefixes=("podman exec job",) * 2, flags="", variables=""):
    """Starts the NCCL test double as vLLM's workers, as root, after each host's command prefix."""
    python = f"env RANK=7 {variables} {sys.executable} {FOLDER}/retitled.py"
    commands = (
        f"{prefix} {python} VLLM::Worker_TP{rank} {rank} {FOLDER}/pretend_nccl.py {flags}"
        for rank, prefix in enumerate(prefixes)
    )
    start_as_root(lab, commands)


def follow(lab, outcome, *flags):
    """Runs the command that an outcome's only problem gives, and returns its flags and outcome."""
    (problem,) = outcome.run["problems"]
    assert (outcome.status, "No job was found" in outcome.text) == (3, False)
    (line,) = (line for line in problem.splitlines() if line.startswith("    netbench watch "))
    words = shlex.split(line)[1:]
    return " ".join(words[1:]), cli.in_lab(lab, *words, *flags, *cli.NO_PAGE)


def ranks(outcome):
    return [(p["host"], p["name"], p["rank"]) for p in outcome.run["watch"]["processes"]]


@pytest.mark.parallel
def test_an_ordinary_user_is_led_to_roots_job_in_a_container(make_lab):
    lab = make_lab(LINK, user="ordinary")
    in_containers(lab)
    allow_sudo(lab)
    serve(lab, flags="--send 1000")
    # Only the workers' parents have this in their command lines, and not in capitals.
    match = "--match", "RETITLED"
    refused = watch(lab, *match, seconds=1)
    assert "runs as root in the container job on a, b" in refused.text
    assert ("Add your --match" in refused.text, "RETITLED" in refused.stdout) == (True, False)
    flags, outcome = follow(lab, refused, *match)
    assert flags == "--hosts a,b --duration 1s --sudo"
    assert ranks(outcome) == [("a", "VLLM::Worker_TP0", 0), ("b", "VLLM::Worker_TP1", 1)]
    assert "No job was found" in watch(lab, "--match", "another-program").text


def test_hidepid_and_a_half_readable_job_do_not_read_as_no_job(make_lab):
    lab = make_lab(LINK, user="ordinary")
    allow_sudo(lab)
    serve(lab, (AS_ORDINARY, ""))
    assert "VLLM::Worker_TP1 runs as root on b" in watch(lab).text
    for host in lab.hosts:
        host.sh("mount -o remount,hidepid=2 /proc")
    hidden = watch(lab, "--match", "vllm")
    assert "a process of root on b" in hidden.text
    assert [host for host, *_ in ranks(follow(lab, hidden)[1])] == ["a", "b"]


@pytest.mark.parametrize(
    ("container_user", "job_user"), [("0", "1000:1000"), ("1000", "0")], ids=["user", "root"]
)
def test_the_host_and_the_container_agree_on_another_users_job(make_lab, container_user, job_user):
    lab = make_lab(LINK)
    in_containers(lab, f"--network host --user {container_user}")
    serve(lab, (f"podman exec --user {job_user} job",) * 2)
    for flags in ((), ("--container", "job")):
        pid = max(pid for pid, title in lab["b"].processes().items() if "VLLM::" in title)
        lab["b"].sh(f"kill -STOP {pid}")
        found = assert_only(watch(lab, *flags, seconds=1), "rank-divergence", "b", 1)
        assert "Rank 1 on b" in found["evidence"]
        (resume,) = found["commands"]
        lab["b"].sh(shlex.join(resume["argv"]))
        assert "T" not in lab["b"].sh(f"ps -o stat= {pid}")


@pytest.mark.parallel
def test_missing_rdma_devices_and_an_overwritten_setting_explain_the_use_of_tcp(make_lab):
    lab = make_lab(QSFP)
    for host in lab.hosts:
        host.sh(SHOW_RDMA_PORT)
    in_containers(lab)
    serve(lab, flags="--send 100000", variables="NCCL_IB_DISABLE=1")
    outcome = watch(lab)
    found = outcome.finding("job-on-slower-link")
    assert "in the container job, have no /dev/infiniband" in found["evidence"]
    assert "but its ancestor" in found["evidence"]
    assert "--device /dev/infiniband" in found["fix"]
    assert "without NCCL_IB_DISABLE=1" in found["fix"]
    assert outcome.run["launch"] == {}


def calls_in_script(outcome):
    """Returns the names called by the script's lines, which the agent reads from its source."""
    frames = outcome.run["stacks"]["frames"]
    return {name for file, _, _, calls in frames if file == "/tmp/job.py" for name in calls or ()}


def test_from_the_host_a_container_has_its_stacks_read_and_is_restarted_in_place(make_lab):
    lab = make_lab("cx0,speed=2500")
    in_containers(lab, with_torch("host"))
    gloo_in_containers(lab, "--kib 4096", "mgmt0", "198.18.0.1")
    outcome = watch(lab)
    assert "time.sleep" in calls_in_script(outcome)
    rank = outcome.run["stacks"]["ranks"][1]
    assert "/tmp/job.py" in lab["b"].processes()[rank["pid"]]
    doctor = outcome.finding("job-on-slower-link")["commands"][0]["argv"]
    assert outcome.run["launch"] == {}
    lines = cli.in_lab(lab, *doctor[1:], *cli.NO_PAGE).run["launch"]["torchrun"]
    assert all("podman exec" in line and "IFNAME=cx0" in line for line in lines.values())


def test_a_job_in_a_network_of_its_own_is_watched_from_inside(make_lab):
    lab = make_lab(LINK)
    in_containers(lab, with_torch("none"))
    for number, host in enumerate(lab.hosts, 101):
        host.sh(f"""
            pid=$(podman inspect -f '{{{{.State.Pid}}}}' job)
            ip link add box link cx0 type macvlan mode bridge; ip link set box netns $pid
            nsenter -t $pid -n sh -c 'ip addr add 198.18.1.{number}/24 dev box; ip link set box up'
        """)
    gloo_in_containers(lab, "--stray 1", "box", "198.18.1.101")
    flags, outcome = follow(lab, watch(lab, seconds=6))
    assert flags == "--hosts a,b --duration 6s --container job"
    assert_only(outcome, "rank-divergence", "b", 1)
    assert "time.sleep" in calls_in_script(outcome)
    pid = outcome.run["stacks"]["ranks"][1]["pid"]
    assert "/tmp/job.py" in lab["b"].sh(f"podman exec job cat /proc/{pid}/cmdline")


def test_a_rank_behind_nat_is_reported_from_the_host_and_from_its_container(make_lab):
    lab = make_lab(LINK)
    for host, network in zip(lab.hosts, ("host", "none"), strict=True):
        containers.install_podman(host, *SHARED)
        containers.start(host, flags=f"--network {network}")
    lab["b"].sh("""
        pid=$(podman inspect -f '{{.State.Pid}}' job)
        ip link add v0 up type veth peer name eth0 netns $pid; ip addr add 172.17.0.1/16 dev v0
        nsenter -t $pid -n sh -c 'ip addr add 172.17.0.2/16 dev eth0; ip link set eth0 up
            ip route add default via 172.17.0.1'
        echo 1 > /proc/sys/net/ipv4/ip_forward
        nft add table ip nat
        nft 'add chain ip nat out { type nat hook postrouting priority 100; }'
        nft add rule ip nat out ip saddr 172.17.0.0/16 masquerade""")
    serve(lab, flags="--send 10000")
    for flags in ((), ("--container", "job")):
        outcome = watch(lab, *flags)
        (problem,) = outcome.run["problems"]
        assert ("NAT" in problem, "--network host" in problem) == (True, True)
        assert (outcome.status, outcome.alarms()) == (3, [])
