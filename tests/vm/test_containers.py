"""Tests RDMA with real verbs in Podman containers, between two guests with Soft-RoCE."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import cli, containers

# Each test starts several containers and agents on emulated CPUs.
pytestmark = pytest.mark.timeout(600)

HOSTS = ("--hosts", "root@g1,root@g2", "--iface", "qsfp0", *cli.NO_PAGE)
BRIEF_RDMA = ("--transport", "rdma", "--pattern", "stream", "--sizes", "4K", "--time", "2ms")
# libibverbs loads only the providers that this directory names, and the lab's image lacks it.
PROVIDERS = "/etc/libibverbs.d"
WITH_PROVIDERS = "with-providers"
# At 20 Mb/s, each direction's data check would take all the time that it is allowed.
BRIEF_CHECK = cli.patched("measure.load.data_check", "MAX_SECONDS", 0.7)


@pytest.fixture(scope="module")
def both(vm_lab):
    def install(guest):
        containers.install_podman_once(guest)
        guest.sh(f"""
            cd {guest.folder}/image; cp -r {PROVIDERS} etc
            tar -c . | podman import --quiet - {WITH_PROVIDERS}""")

    with ThreadPoolExecutor() as pool:
        list(pool.map(install, vm_lab[1:]))
    return vm_lab[1:]


@pytest.fixture
def start(both):
    def replace(guest, flags, image):
        guest.sh("podman rm -fi -t 0 job")
        containers.start(guest, flags=f"--network host --ipc host {flags}", image=image)

    def start(*each):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda guest, how: replace(guest, *how), both, each))

    yield start
    for guest in both:
        guest.sh("podman rm -fi -t 0 job")


def sweep(lab, *flags):
    outcome = cli.in_lab(lab, "sweep", *HOSTS, *BRIEF_RDMA, *flags, wrapper=BRIEF_CHECK)
    print(outcome.stderr)
    return outcome


def lacks(outcome):
    findings = (item for item in outcome.run["findings"] if item["variant"] == "container")
    return {(item["code"], item["host"]): item for item in findings}


def assert_used_rdma(outcome):
    assert lacks(outcome) == {}
    for series in cli.assert_measured(outcome, 1):
        assert (series["path_confirmed"], series["details"]["device"]) == (True, "rxe0")


def test_rdma_works_once_the_flags_of_the_fix_are_added(lab, start):
    # Only a device cgroup denies a device file that is mounted.
    mounted = "--cgroups enabled -v /dev/infiniband:/dev/infiniband"
    start(("", WITH_PROVIDERS), (mounted, WITH_PROVIDERS))
    found = lacks(sweep(lab, "--container", "job"))
    assert "has no /dev/infiniband" in found["rdma-unusable", "g1"]["evidence"]
    assert "no permission to open it" in found["rdma-unusable", "g2"]["evidence"]
    (flags,) = found["memlock-low", "g1"]["snippets"][0]["lines"]
    start((flags, WITH_PROVIDERS), (f"--cgroups enabled {flags}", WITH_PROVIDERS))
    assert_used_rdma(sweep(lab, "--container", "job"))


@pytest.mark.usefixtures("both")
def test_an_image_needs_only_the_provider(lab):
    outcome = sweep(lab, "--image", containers.IMAGE)
    found = lacks(outcome)
    assert list(found) == [("rdma-unusable", "g1"), ("rdma-unusable", "g2")]
    for finding in found.values():
        assert "not its provider (driver) for rxe0" in finding["evidence"]
        assert "ibverbs-providers" in finding["fix"]
    assert_used_rdma(sweep(lab, "--image", WITH_PROVIDERS))
