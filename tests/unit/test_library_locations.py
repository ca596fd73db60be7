"""Which containers, images and environments are suggested, and with which command."""

import random
import subprocess
from types import SimpleNamespace

import msgspec
import pytest

from netbench.agent.library_search import containers, environments, packages, signs
from netbench.agent.library_search.process_table import Process, RunningContainer
from netbench.checks import locations
from netbench.checks.container_names import selects
from netbench.checks.findings.engine import run_rules
from netbench.checks.findings.locations import LOCATION_RULES, unchecked_container
from netbench.command_options import parse_options
from netbench.model.index import indexed
from netbench.model.inventory import Host
from netbench.model.locations import Location
from netbench.model.run import Run
from netbench.options.values import CONTAINER
from netbench.report.redaction import redacted
from netbench.steps.recording import Recording
from support.fixes import assert_is_data

NOTHING = dict.fromkeys(("torch", "nccl", "mpi"), "not installed")
GPU = {"DeviceRequests": [{"Count": -1, "Capabilities": [["gpu"]]}]}


def job(name, **fields):
    return Location(
        kind="container",
        engine="docker",
        name=name,
        **{"signs": {"variable": "NCCL_VERSION"}, **fields},
    )


def service(name):
    return job(name, signs={})


def image(name):
    return Location(kind="image", engine="docker", name=name, signs={"image": name})


def environment(prefix, *libraries):
    return Location(kind="environment", name=f"{prefix}/bin/python", libraries=list(libraries))


def run_with(*by_host, kind="doctor", missing=NOTHING, **options):
    hosts = [
        Host(name=name, python="/nb/bin/python3", missing=missing, locations=list(found))
        for name, found in zip("abcdef", by_host, strict=False)
    ]
    options = {"hosts": ",".join(host.name for host in hosts), **options}
    run = Run(kind=kind, hosts=hosts, options=options)
    run.findings = run_rules(LOCATION_RULES, run)
    for finding in run.findings:
        assert_is_data(finding)
    return run


def lines(run):
    commands = (command for finding in run.findings for command in finding.commands)
    return [command.line.partition(" --hosts ")[2] for command in commands]


@pytest.mark.parametrize(
    ("on_a", "on_b", "others", "glob"),
    [
        ("vllm_node", "vllm_node", ["vllm_node2"], "vllm_node"),
        ("node-123", "node-1453", [], "'node-*'"),
        ("node-123", "node-45", ["node-exporter"], "'node-[0-9]*'"),
        ("sparkrun_3fa9c1_node_0", "sparkrun_3fa9c1_node_1", ["db"], "'sparkrun_3fa9c1_node_*'"),
        ("ray-head", "ray-worker", ["db"], "'ray-*'"),
        ("head", "worker", [], "head,worker"),
        ("alpha", "beta", ["db"], "alpha,beta"),
        ("ray-head", "ray-worker", ["ray-dashboard"], "ray-head,ray-worker"),
    ],
)
def test_one_glob_selects_the_container_on_every_host(on_a, on_b, others, glob):
    run = run_with(*([job(name), *map(service, others)] for name in (on_a, on_b)))
    assert lines(run) == [f"a,b --container {glob}"]


def test_a_glob_never_selects_another_container():
    chance = random.Random(1)
    for _ in range(300):
        names = [
            list({"n" + "".join(chance.choices("a1-2_", k=chance.randint(0, 3))): 0 for _ in "123"})
            for _ in "abc"
        ]
        run = run_with(*([job(first), *map(service, rest)] for first, *rest in names))
        for command in run.findings[0].commands:
            glob = CONTAINER.parse(command.argv[-1])
            for first, *rest in names:
                assert [name for name in (first, *rest) if selects(glob, name)] == [first]


def test_names_that_no_glob_separates_get_no_command():
    run = run_with([job("x"), service("y")], [job("y"), service("x")])
    assert (lines(run), "docker rename" in run.findings[0].fix) == ([], True)


def test_a_container_on_some_hosts():
    run = run_with([job("j")], [], [job("j")], hosts="me@a,b,c")
    assert lines(run) == ["me@a,c --container j"]
    run = run_with([job("j"), image("vllm:1")], [image("vllm:1")])
    assert run.findings[0].advice.startswith("Start the container on b too.")
    assert lines(run) == ["a,b --container j", "a,b --image vllm:1"]


def test_the_verdict_needs_more_than_one_hosts_container_with_torch():
    chat = job("chat", signs={"library": "torch"}, libraries=["torch"])
    assert not unchecked_container(indexed(run_with([chat], [])))
    assert unchecked_container(indexed(run_with([chat], [chat])))
    assert not run_with([service("postgres")], [service("postgres")]).findings


def test_of_several_containers_the_busy_one_is_first_and_the_rest_are_counted():
    found = [*map(job, "vwxy"), job("z", signs={"process": "vllm"}), image("vllm:1")]
    run = run_with(found, found)
    assert lines(run) == [f"a,b --container {name}" for name in "zvw"]
    assert "2 more containers" in run.findings[0].evidence


def test_a_denied_socket_with_several_containers_needs_sudo_to_name_one():
    found = [job("", signs={"process": "vllm"}, needs_sudo=True), service("")]
    run = run_with(found, found)
    assert (lines(run), "docker group" in run.findings[0].fix) == (["a,b --sudo"], True)


def test_a_transport_is_pointed_only_to_what_has_its_library():
    found = [
        job("j", libraries=["torch"]),
        image("pytorch:2"),
        environment("/t", "torch"),
        environment("/m", "mpi"),
    ]
    run = run_with(found, found, kind="sweep", missing={"mpi": ""}, transport="mpi")
    assert lines(run) == ["a,b --transport mpi --python /m/bin/python"]


def test_an_option_that_is_not_stored_is_named():
    flags = {"hosts": "a,b", "shell_init": "export TOKEN=x", "out": None}
    run = Recording("doctor", parse_options(flags, "doctor")).run
    run.hosts = run_with(*[[environment("/t", "torch")]] * 2).hosts
    assert "Add your --shell-init again" in run_rules(LOCATION_RULES, run)[0].fix
    run.hosts = run_with(*[[job("j")]] * 2).hosts
    assert "--shell-init" not in run_rules(LOCATION_RULES, run)[0].fix


@pytest.mark.parametrize(
    ("platform", "projects"), [("linux", ["Documents", "llm"]), ("darwin", ["llm"])]
)
def test_no_folder_is_opened_that_macos_would_ask_about(tmp_path, monkeypatch, platform, projects):
    for project in ("Documents", "llm"):
        (tmp_path / project / ".venv/bin").mkdir(parents=True)
        (tmp_path / project / ".venv/bin/python").symlink_to("/bin/sh")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(environments, "sys", SimpleNamespace(platform=platform))
    found = environments.searches()["the environments in the home directory"]()
    assert {each["from_home"] for each in found} == {f"~/{p}/.venv/bin/python" for p in projects}


def test_a_denied_socket_is_reported_only_if_proc_may_hide_a_container(monkeypatch):
    def denied(*_):
        raise PermissionError("this user may not use docker")

    table = {1: Process(1, 0, "init", 0, 1)}
    monkeypatch.setattr(containers.process_table, "everything", lambda: table)
    monkeypatch.setattr(containers, "_is_in_use", lambda _: True)
    monkeypatch.setattr(containers, "_ask", denied)
    assert list(containers._containers("docker")) == []
    table.clear()
    with pytest.raises(PermissionError):
        list(containers._containers("docker"))


def test_the_places_are_redacted():
    def found(number):
        python = "/srv/secret/bin/python"
        return [
            job(f"secret-{number}", signs={"image": "r.corp/secret/vllm:1"}, python=python),
            service("secretdb"),
            environment(f"/data{number}/secret", "torch"),
            environment("/data/secret2"),
        ]

    for run in (run_with(found(1), found(2)), run_with(*[[image("secret/vllm:1")]] * 2)):
        (copy,) = redacted([run])
        assert len(lines(copy)) == len(lines(run)) > 0
        assert b"secret" not in msgspec.json.encode(copy)


def test_the_environment_that_just_failed_is_not_suggested():
    found = [environment("/nb", "mpi")]
    assert not run_with(found, found).findings


def test_differing_paths_are_ordered_so_that_each_host_finds_its_own():
    on_a, on_b = [environment("/x/llm", "torch")], [environment("/y/llm", "torch")]
    run = run_with(on_a, [*on_b, environment("/x/llm")])
    assert run.findings[0].commands[0].argv[-2:] == (
        "--shell-init",
        "PATH=/y/llm/bin:/x/llm/bin:$PATH",
    )
    assert not lines(run_with([*on_a, environment("/y/llm")], [*on_b, environment("/x/llm")]))


@pytest.mark.parametrize(
    ("kind", "missing", "options", "wanted"),
    [
        ("doctor", ["mpi", "nccl"], {}, []),
        ("doctor", ["torch", "nccl"], {}, ["torch"]),
        ("doctor", ["torch"], {"python": "p"}, []),
        ("doctor", ["torch", "mpi"], {"container": "j"}, ["mpi", "torch"]),
        ("sweep", ["nccl"], {}, []),
        ("sweep", ["mpi"], {"python": "p"}, []),
        ("sweep", ["nccl"], {"transport": "nccl"}, ["nccl"]),
        ("sweep", ["nccl"], {"transport": "nccl", "nccl": "/typo"}, []),
    ],
)
def test_when_to_search(kind, missing, options, wanted):
    run = run_with([], kind=kind, missing=dict.fromkeys(missing, ""), **options)
    assert sorted(locations.wanted_libraries(run)) == wanted


@pytest.mark.parametrize(
    ("name", "image_name", "settings", "process", "variables", "is_likely"),
    [
        ("vllm_node", "vllm-node", {"NetworkMode": "host"}, "sleep", [], True),
        ("x_node_0", "private", {}, "sleep", [], True),
        ("eager_bose", "nvcr.io/nvidia/pytorch:25.11-py3", GPU, "python3", [], True),
        ("work", "private", GPU, "bash", [], True),
        ("work", "private", GPU, "python3", ["NCCL_VERSION=2.28"], True),
        ("postgres", "postgres:16", {"NetworkMode": "host"}, "postgres", ["PG_VERSION=16"], False),
        ("dcgm", "nvidia/dcgm-exporter", GPU, "dcgm-exporter", [], False),
        ("vllm-proxy", "nginx", {"NetworkMode": "bridge"}, "nginx", [], False),
        ("compiler", "xray", {}, "sleep", [], False),
        ("job-queue", "redis", {"NetworkMode": "host"}, "redis-server", [], False),
    ],
)
def test_signs_of_a_job(name, image_name, settings, process, variables, is_likely):
    config = {"Image": image_name, "Env": variables}
    entry = {"Name": f"/{name}", "Config": config, "HostConfig": settings}
    running = RunningContainer("docker", 0, "", [Process(-1, 1, process, 0, 2)])
    assert bool(containers._describe("docker", entry, running)["signs"]) == is_likely


@pytest.mark.parametrize(
    ("line", "program"),
    [
        ("/usr/bin/python3 /usr/local/bin/vllm serve m", "vllm"),
        ("python3 -u -m sglang.launch_server", "sglang"),
        ("ray::RayWorkerWrapper", "ray"),
        ("nginx -c /etc/vllm.conf", None),
        ("python3 proxy.py vllm", None),
    ],
)
def test_a_jobs_program(line, program):
    assert signs.job_program([line.split()]) == program


def test_packages_are_given_to_the_python_that_imports_them():
    files = [
        "/usr/bin/python3",
        "/usr/local/lib/python3.12/dist-packages/torch-2.9.0a0+nv25.dist-info",
        "/usr/lib/aarch64-linux-gnu/libnccl.so.2",
        "/old/bin/python",
        "/old/lib/python3.8/site-packages/torch-1.13.dist-info",
        "/no-mpi/bin/python",
        "/no-mpi/lib/python3.12/site-packages/mpi4py-4.1.dist-info",
    ]
    assert packages.libraries_by_python(files, has_mpirun=False) == {
        "/usr/bin/python3": ["torch", "nccl"],
        "/old/bin/python": [],
        "/no-mpi/bin/python": [],
    }


def test_a_container_whose_files_are_private_is_listed_through_its_engine(tmp_path, monkeypatch):
    prefix = tmp_path / "it's here"
    (prefix / "lib/python3.12/site-packages/torch-2.9.dist-info").mkdir(parents=True)
    (prefix / "bin").mkdir()
    (prefix / "bin/python").touch()
    monkeypatch.setattr(
        containers, "_ask", lambda *words: subprocess.check_output(words[3:], text=True)
    )
    entry = {"Id": "1", "Config": {}, "Mounts": [{"Destination": str(prefix)}]}
    assert containers._files_inside({"engine": "docker", "signs": {}}, entry, None) is None
    files = containers._files_inside({"engine": "docker", "signs": {"name": "x"}}, entry, None)
    assert packages.libraries_by_python(files, False)[f"{prefix}/bin/python"] == ["torch"]
