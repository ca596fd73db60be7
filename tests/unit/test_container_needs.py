"""The rules that compare a container with its host, and how reports name the container."""

import msgspec
import pytest

from netbench.checks import containers
from netbench.cluster import host_resources
from netbench.features import registry
from netbench.features.compare.comparison import compare
from netbench.model.containers import Container, ContainerView, OuterHost, OuterNic
from netbench.model.jobs import Backend
from netbench.model.network import Limits, Network, Route
from netbench.plan.containers import forget_common_packages, mark_private_interfaces
from netbench.report.redaction import redacted
from support import outputs
from support.builders import host, nic
from support.fixes import assert_is_data
from support.gpu_clusters import surveyed, two_sparks
from support.simulation import alarms, rack, verified

GPU = containers.GPU_FILE
IMAGE = "registry.acme.example/team/secretmodel:1"


def contain(machine, name="job", image=IMAGE, image_id="1" * 64, **view):
    """Puts the host's agent in a container that has all that the host has, but for `view`."""
    ports = [interface.rdma.device for interface in machine.interfaces if interface.rdma]
    devices = {f"/dev/infiniband/uverbs{n}": device for n, device in enumerate(ports)}
    outer = OuterHost(ipc_namespace=1, rdma_files=list(devices), has_gpu=machine.has_gpu)
    machine.container = Container(
        engine="docker", name=name, image=image, image_id=image_id, host_network=True, outer=outer
    )
    complete = {
        "as_root": True,
        "ipc_namespace": 1,
        "device_files": dict.fromkeys([*devices, *[GPU] * machine.has_gpu]),
        "rdma_devices": devices,
        "has_libibverbs": True,
        "listed_devices": ports,
    }
    machine.inside, machine.container_view = "docker", ContainerView(**complete | view)
    return machine


def lacks(run):
    found = [f for f in run.findings if f.variant == "container" or f.code == "container-network"]
    for finding in found:
        assert_is_data(finding)
    return found


def snippet(finding, kind):
    return "\n".join(line for part in finding.snippets if part.kind == kind for line in part.lines)


def test_a_complete_container_adds_no_finding(tmp_path):
    bare = surveyed(two_sparks(tmp_path / "bare"))
    contained = surveyed(list(map(contain, two_sparks(tmp_path / "contained"))))
    assert [f.code for f in contained.findings] == [f.code for f in bare.findings]


def test_default_limits_are_no_alarm_without_rdma_or_a_gpu():
    hosts = [contain(machine) for machine in rack(2)]
    for machine in hosts:
        machine.memlock = 64 << 10
    assert surveyed(hosts).findings == surveyed(rack(2)).findings


@pytest.mark.parametrize(("gpus", "severity"), [(1, "note"), (8, "warning")])
def test_a_small_shm_matters_with_several_ranks_on_a_host(tmp_path, gpus, severity):
    hosts = [contain(machine, ipc_namespace=2) for machine in two_sparks(tmp_path)]
    for machine in hosts:
        machine.shm_available, machine.gpus = 64 << 20, machine.gpus * gpus
    found = [f for f in surveyed(hosts).findings if f.code == "shm-small"]
    assert [(f.severity, snippet(f, "flags")) for f in found] == [(severity, "--shm-size 8g")] * 2


def test_a_shm_that_is_shared_with_the_host_is_fixed_on_the_host():
    hosts = [contain(machine) for machine in rack(2)]
    hosts[0].shm_available = 1 << 20
    (finding,) = (f for f in surveyed(hosts).findings if f.code == "shm-small")
    assert [command.argv[0] for command in finding.commands] == ["mount"]
    assert "container" not in finding.fix


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        (lambda view: view.device_files.pop(GPU), "too-few-gpus", "has no GPU"),
        (lambda view: view.device_files.update({GPU: "EPERM"}), "too-few-gpus", "lose its GPUs"),
        (lambda view: setattr(view, "has_libcuda", False), "too-few-gpus", "libcuda.so.1"),
        (lambda view: setattr(view, "has_libibverbs", False), "rdma-unusable", "no libibverbs"),
        (lambda view: view.listed_devices.clear(), "rdma-unusable", "provider"),
        (
            lambda view: view.device_files.pop("/dev/infiniband/uverbs0"),
            "rdma-unusable",
            "only some",
        ),
    ],
)
@pytest.mark.parametrize("was_entered", [True, False])
def test_each_lack_is_named_with_or_without_the_hosts_help(
    tmp_path, change, code, words, was_entered
):
    hosts = list(map(contain, two_sparks(tmp_path)))
    change(hosts[1].container_view)
    for machine in hosts if not was_entered else ():
        machine.container = None
    (finding,) = lacks(surveyed(hosts))
    assert (finding.code, finding.host, finding.severity) == (code, "b", "warning")
    assert words in finding.evidence


@pytest.mark.parametrize(
    ("lacking", "variables", "severity", "words"),
    [
        ("ab", {}, "warning", "fall back to TCP"),
        ("a", {}, "warning", "hangs"),
        ("ab", {"NCCL_NET": "IB"}, "error", "NCCL will fail"),
    ],
)
def test_a_missing_device_is_not_blamed_on_the_jobs_settings(
    tmp_path, lacking, variables, severity, words
):
    hosts = list(map(contain, two_sparks(tmp_path)))
    for machine in hosts:
        machine.variables |= variables
        if machine.name in lacking:
            machine.container_view.device_files = {GPU: None}
    run = surveyed(hosts)
    assert [(f.host, f.severity, words in f.evidence) for f in lacks(run)] == [
        (name, severity, True) for name in lacking
    ]
    assert "settings-conflict" not in {finding.code for finding in run.findings}
    by_nccl = [each for each in run.predictions if each.library == Backend.NCCL]
    assert [each.host for each in by_nccl if each.takes.by == "tcp"] == list(lacking)


def test_verify_gives_the_whole_fix_although_it_reports_only_the_network():
    hosts = [on_veth(name, "172.17.0.2/16", bridge("172.17.0.0/16")) for name in "ab"]
    for machine in hosts:
        machine.shm_available, machine.container_view.ipc_namespace = 64 << 20, 2
    mark_private_interfaces(hosts)
    run = verified(hosts)
    run.cut_off = ["a", "b"]
    run.findings = registry.diagnose(run)
    assert {(f.code, snippet(f, "flags")) for f in run.findings} == {
        ("container-network", "--network host --shm-size 8g")
    }


def test_the_device_of_a_nic_without_a_cable_is_not_needed(tmp_path):
    hosts = list(map(contain, two_sparks(tmp_path)))
    for machine in hosts:
        unplugged = {n.rdma.device for n in machine.interfaces if n.rdma and not n.carrier}
        view = machine.container_view
        assert unplugged
        for path in (path for path, device in view.rdma_devices.items() if device in unplugged):
            del view.device_files[path]
    assert lacks(surveyed(hosts)) == []


@pytest.mark.parametrize(
    ("as_root", "is_rootless", "flags", "commands"),
    [
        (True, False, "--cap-add IPC_LOCK", 0),
        (False, False, "--ulimit memlock=-1", 0),
        (True, True, "--ulimit memlock=-1", 2),
    ],
)
def test_ipc_lock_is_advised_only_where_it_works(tmp_path, as_root, is_rootless, flags, commands):
    hosts = [contain(machine, as_root=as_root) for machine in two_sparks(tmp_path)]
    for machine in hosts:
        machine.memlock, machine.user_namespace = 8 << 20, is_rootless
    found = [f for f in surveyed(hosts).findings if f.code == "memlock-low"]
    assert [(snippet(f, "flags"), len(f.commands)) for f in found] == [(flags, commands)] * 2


def test_one_fix_covers_every_host_and_need_and_is_shown_once(tmp_path):
    first, second = two_sparks(tmp_path)
    contain(first, device_files={GPU: None})
    del contain(second).container_view.device_files[GPU]
    first.container.engine = second.container.engine = "podman"
    run = surveyed([first, second])
    gpu, rdma = lacks(run)
    assert gpu.fix == rdma.fix
    assert snippet(gpu, "flags") == "--device /dev/infiniband --device nvidia.com/gpu=all"
    assert snippet(gpu, "compose") == 'devices: ["/dev/infiniband", "nvidia.com/gpu=all"]'
    assert outputs.markdown_text([run]).count(snippet(gpu, "compose")) == 1


def test_a_run_from_inside_one_container_is_not_a_pass():
    hosts = rack(2)
    contain(hosts[0]).container = None
    verdict = registry.verdict_of(surveyed(hosts))
    assert verdict.outcome == "incomplete"
    assert "on the bare host on node0001" in verdict.headline


def on_veth(name, address, outer=None, boot_id=None):
    machine = contain(host(name, nic("eth0", address, gigabits=None, kind="virtual")))
    machine.identity = f"{boot_id or name}/1"
    machine.network = Network(routes=[Route("0.0.0.0/0", "eth0", "172.17.0.1")])
    machine.container_view.veths = ["eth0"]
    machine.container.host_network, machine.container.outer = False, outer
    machine.container = machine.container if outer else None
    return machine


def bridge(subnet, *routed):
    return OuterHost(bridge_subnets=[subnet], routed_subnets=list(routed))


@pytest.mark.parametrize(
    ("ends", "is_private"),
    [
        # A Compose network, which has the same subnet on each host.
        ([(f"172.18.0.{n}/16", bridge("172.18.0.0/16", "172.16.0.0/12")) for n in (2, 3)], True),
        # Bridges that the hosts route to each other.
        (
            [(f"10.1.{n}.2/24", bridge(f"10.1.{n}.0/24", f"10.1.{3 - n}.0/24")) for n in (1, 2)],
            False,
        ),
        # An overlay, whose subnet the hosts do not have.
        ([(f"10.0.1.{n}/24", bridge("172.17.0.0/16")) for n in (2, 3)], False),
        # Without the hosts' help: Docker's default bridge on two machines, and on one.
        ([(f"172.17.0.{n}/16", None) for n in (2, 3)], True),
        ([(f"172.17.0.{n}/16", None, "same") for n in (2, 3)], False),
    ],
)
def test_only_an_address_that_cannot_lead_to_its_container_is_private(ends, is_private):
    hosts = [on_veth(name, *end) for name, end in zip("ab", ends, strict=True)]
    mark_private_interfaces(hosts)
    assert [machine.is_cut_off for machine in hosts] == [is_private] * 2


def test_the_other_hosts_are_judged_without_the_one_that_is_cut_off():
    hosts = [*map(contain, rack(3)), on_veth("z", "172.17.0.2/16", bridge("172.17.0.0/16"))]
    mark_private_interfaces(hosts)
    run = verified(hosts)
    run.cut_off = ["z"]
    run.findings = registry.diagnose(run)
    assert [(f.code, f.host) for f in run.findings] == [("container-network", "z")]
    assert [link.verdict for link in run.links] == ["pass"] * 6


@pytest.mark.parametrize(("has_gpu", "severity"), [(False, "note"), (True, "warning")])
def test_an_overlay_that_works_is_told_only_what_it_costs(has_gpu, severity):
    outer = OuterHost(rdma_files=["/dev/infiniband/uverbs0"], nics=[OuterNic("cx0", 3, 2e11)])
    hosts = [on_veth(name, f"10.0.1.{n}/24", outer) for n, name in enumerate("ab", 2)]
    for machine in hosts:
        machine.has_gpu = has_gpu
    found = lacks(verified(hosts))
    assert [(f.code, f.severity) for f in found] == [("container-network", severity)] * 2
    assert "RoCE cannot work" in found[0].evidence


def test_the_hosts_routes_are_read_from_their_hexadecimal_form():
    routes = "docker0:000011AC:0000FFFF:00000000 e0:0002010A:00FFFFFF:0200000A e0:00000000:0:01"
    facts = {"ipc": "ipc:[7]", "rdma": "", "gpu": "", "bridges": "docker0", "routes": routes}
    facts |= {"hostname": "a", "nics": "e0:2:1000 e1:3:-1"}
    assert host_resources.describe(facts) == OuterHost(
        hostname="a",
        ipc_namespace=7,
        nics=[OuterNic("e0", 2, 1e9)],
        bridge_subnets=["172.17.0.0/16"],
        routed_subnets=["10.1.2.0/24"],
    )


@pytest.mark.parametrize(
    ("other", "severity", "words"),
    [
        ({}, None, ""),
        ({"image": "mirror/app:2"}, None, ""),
        ({"image": "docker.io/library/app:latest", "image_id": "2"}, "note", "different IDs"),
        ({"image": "app:2", "image_id": "2"}, "warning", "app on node0000 and app:2 on node0001"),
        ({"packages": {"ray": "2.9", "six": "1"}}, "warning", "ray is absent on node0000 and 2.9"),
    ],
)
def test_images_are_compared_by_name_and_contents(other, severity, words):
    same = {"image": "app", "packages": {"six": "1"}}
    hosts = [contain(machine, **same | more) for machine, more in zip(rack(2), ({}, other))]  # noqa: B905
    forget_common_packages(hosts)
    found = [f for f in surveyed(hosts).findings if f.code == "version-mismatch"]
    assert [f.severity for f in found] == [severity] * bool(severity)
    assert all(words in f.evidence and "six" not in f.evidence for f in found)


def test_reports_name_the_container_unless_they_are_redacted():
    run = verified([contain(machine, f"secretjob-{n}") for n, machine in enumerate(rack(2))])
    run.options = {"container": "secretjob-*"}
    run.hosts[0].container.outer.hostname = "secrethost"
    assert alarms(run) == []
    for text in (outputs.markdown_text([run]), outputs.html(run)):
        assert "secretjob-1" in text
        assert IMAGE in text
    text = msgspec.json.encode(redacted([run])).decode()
    assert not any(word in text for word in ("secret", "acme", "team", "1" * 12))


def test_compare_shows_a_change_of_container_or_image():
    bare, old, new = (
        verified([contain(machine, image=image) if image else machine for machine in rack(2)])
        for image in (None, "app:1", "app:2")
    )
    changes = {(d.what, d.old, d.new) for d in compare([old], [new], 0.05).setup}
    assert changes == {("image", "app:1", "app:2")}
    assert "container" in {difference.what for difference in compare([bare], [new], 0.05).setup}
    assert "same container" in compare([bare, old], [old], 0.05).notes[0]


@pytest.mark.parametrize(("has_other", "severity"), [(True, "warning"), (False, "error")])
def test_a_tmp_that_cannot_be_written_is_fixed_where_the_job_runs(has_other, severity):
    def found(hosts):
        hosts[1].limits = Limits(tmp_error="Read-only file system", has_other_tmp=has_other)
        (finding,) = (f for f in surveyed(hosts).findings if f.code == "tmp-unwritable")
        return finding

    inside, bare = found(list(map(contain, rack(2)))), found(rack(2))
    assert inside.severity == bare.severity == severity
    assert snippet(inside, "flags") == "--tmpfs /tmp:exec,mode=1777"
    assert "TMPDIR" in bare.fix
    assert "container" not in bare.fix + bare.evidence


@pytest.mark.parametrize(
    ("source", "place"),
    [("variables", "(set by -e, "), ("prompt_variables", "start-up files in the container")],
)
def test_a_wrong_variable_is_removed_from_the_container_and_not_the_host(source, place):
    hosts = [contain(machine) for machine in rack(2)]
    for machine in hosts:
        setattr(machine, source, {"GLOO_SOCKET_IFNAME": "eth7"})
    (fix,) = {f.fix for f in surveyed(hosts).findings if f.code == "no-such-interface"}
    assert place in fix
