"""What a container lacks, with real Podman. Each fix is applied, and must cure its fault."""

import pytest

from support import cli, containers
from support.findings import assert_only, doctor
from support.lab import SHOW_RDMA_PORT

pytestmark = pytest.mark.parallel

IN_JOB = ("--container", "job", "--no-report")
# Gives the host a /dev of its own, in which an RDMA device file is a copy of /dev/null.
RDMA_DEVICE_FILE = """
    mkdir dev; mount -t tmpfs dev dev; mkdir dev/{infiniband,net,pts,shm}
    cp -a /dev/{fd,full,null,ptmx,random,tty,urandom,zero} dev
    cp -a /dev/null dev/infiniband/uverbs0
    for name in pts shm; do mount --rbind /dev/$name dev/$name; done
    mount --rbind dev /dev"""
# One --ulimit replaces all the defaults, which the lab has set to what this machine may grant.
LOW_MEMLOCK = "--ulimit memlock=65536 --ulimit nofile=4096 --ulimit nproc=4096"


@pytest.fixture
def lab(make_lab):
    lab = make_lab("qsfp0,speed=100")
    for host in lab.hosts:
        containers.install_podman(host)
    return lab


def start_all(lab, flags):
    for host in lab.hosts:
        host.sh("podman rm -fi -t 0 job")
        containers.start(host, flags=flags)


def flags_of(finding):
    (flags,) = (part["lines"][0] for part in finding["snippets"] if part["kind"] == "flags")
    return flags


def test_one_fix_gives_a_default_container_all_that_it_lacks(lab):
    # With --uts host, nothing in /etc/hostname shows that this is a container.
    start_all(lab, "--uts host")
    before = doctor(lab, *IN_JOB)
    assert before.status == 1
    assert before.alarms() == [
        (code, host) for code in ("container-network", "shm-small") for host in "ab"
    ]
    flags = flags_of(before.finding("container-network"))
    assert flags == "--network host --shm-size 8g"
    assert before.stderr.count("error container-network") == 1
    assert before.text.count(flags) == 1 + before.stdout.count(flags)
    assert "Tested inside the Podman container job (localhost/lab:latest) on a, b." in before.text
    start_all(lab, f"--uts host {flags}")
    after = doctor(lab, *IN_JOB)
    assert (after.alarms(), after.status) == ([], 0), after.stderr


def test_a_read_only_container_needs_a_directory_for_temporary_files(lab):
    read_only = "--network host --ipc host --user 1234 --read-only --read-only-tmpfs=false"
    containers.start(lab["a"], "head", f"{read_only} -e TMPDIR=/dev/shm")
    containers.start(lab["b"], "worker", read_only)
    # The first name and the glob select the same container.
    in_both = "--container", "head,h*,worker", "--no-report"
    before = doctor(lab, *in_both)
    assert (before.alarms(), before.status) == ([("tmp-unwritable", "b")], 1), before.stderr
    lab["b"].sh("podman rm -f -t 0 worker")
    flags = flags_of(before.finding("tmp-unwritable"))
    containers.start(lab["b"], "worker", f"{read_only} {flags}")
    after = doctor(lab, *in_both)
    assert (after.alarms(), after.status) == ([], 0), after.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_a", "on_b", "arguments", "blamed", "status"),
    [
        ("--ip 10.88.0.2", "--ip 10.88.0.3", ("verify",), "ab", 1),
        ("--network host", "", ("stress", "--iface", "qsfp0"), "b", 1),
        ("--network none", "", ("sweep", "--transport", "tcp"), "ab", 3),
    ],
)
def test_a_network_of_its_own_is_the_only_cause(lab, on_a, on_b, arguments, blamed, status):
    containers.start(lab["a"], flags=on_a)
    containers.start(lab["b"], flags=on_b)
    outcome = cli.in_lab(lab, *arguments, "--hosts", "a,b", "--json", *IN_JOB)
    found = [(finding["code"], finding["host"]) for finding in outcome.run["findings"]]
    assert found == [("container-network", host) for host in blamed], outcome.stderr
    assert outcome.status == status
    # On a, 10.88.0.3 would be some other container.
    assert outcome.run["reachability"] == []


@pytest.mark.slow
def test_containers_on_a_macvlan_are_measured_and_told_of_a_faster_nic(lab):
    for number, host in enumerate(lab.hosts, 1):
        host.sh("podman network create -d macvlan -o parent=qsfp0 --subnet 198.18.1.0/24 lan")
        containers.start(host, flags=f"--network lan --ip 198.18.1.5{number} --dns none")
    outcome = cli.in_lab(lab, "verify", "--hosts", "a,b", "--json", *IN_JOB)
    assert [bool(link["bits_per_s"]) for link in outcome.run["links"]] == [True, True]
    finding = outcome.finding("container-network")
    assert finding["severity"] == "warning"
    assert "100 Mb/s, while its host has mgmt0 (1 Gb/s)" in finding["evidence"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mount", "words"),
    [("", "has no /dev/infiniband"), ("-v /dev/infiniband:/dev/infiniband:nodev", "no permission")],
)
def test_the_rdma_device_and_locked_memory_are_added_together(lab, mount, words):
    for host in lab.hosts:
        host.sh(f"{SHOW_RDMA_PORT}\n{RDMA_DEVICE_FILE}")
    flags = f"--network host --ipc host {LOW_MEMLOCK} -e NCCL_IB_HCA=mlx5_0"
    start_all(lab, f"{flags} {mount}")
    before = doctor(lab, *IN_JOB)
    finding = before.finding("rdma-unusable")
    assert words in finding["evidence"]
    assert flags_of(finding) == "--device /dev/infiniband --cap-add IPC_LOCK"
    # The line would keep the job on TCP in the new container too.
    assert "NCCL_IB_DISABLE" not in before.run["launch"]["torchrun"]["a"]
    assert before.finding("memlock-low")["fix"] == finding["fix"]
    start_all(lab, f"{flags} {flags_of(finding)}")
    # The stand-in for the device still carries no traffic, which is not the container's fault.
    after = doctor(lab, *IN_JOB).run["findings"]
    assert [finding for finding in after if finding["variant"] == "container"] == []


@pytest.mark.slow
def test_a_hostname_given_to_the_containers_is_not_fixed_on_the_hosts(lab):
    start_all(lab, "--network host --ipc host --hostname node")
    outcome = doctor(lab, *IN_JOB)
    finding = assert_only(outcome, "duplicate-hostname", "b", 0)
    assert ("without --hostname" in finding["fix"], finding["commands"]) == (True, [])


@pytest.mark.slow
def test_images_of_one_name_with_different_packages(lab):
    lab["b"].sh(f"""
        cd {lab["b"].folder}/image
        mkdir -p root/.local/lib/$(basename $(realpath /usr/bin/python3))/site-packages
        mkdir $(echo root/.local/lib/*/site-packages)/ray-2.9.dist-info
        tar -c . | podman import --quiet - {containers.IMAGE}""")
    outcome = doctor(lab, "--no-report", "--image", containers.IMAGE)
    finding = assert_only(outcome, "version-mismatch", None, 0)
    assert "ray is absent on a and 2.9 on b" in finding["evidence"]


@pytest.mark.slow
def test_a_launcher_that_enters_the_containers_gets_the_same_advice(lab):
    start_all(lab, "")
    outcome = doctor(lab, "--no-report", "--launcher", "ssh {host} podman exec -i job")
    assert {code for code, _ in outcome.alarms()} == {"container-network", "shm-small"}
    assert flags_of(outcome.finding("container-network")) == "--network host --shm-size 8g"
