"""The launch lines for vLLM, Ray, SGLang and llama.cpp, on simulated clusters."""

import shlex

import pytest

from netbench.checks.jobs.launch.spec import LaunchSpec
from netbench.checks.jobs.launch.table import launch_lines, missing_lines
from netbench.checks.jobs.links import Networks
from netbench.features.doctor import job_view
from netbench.model.containers import Container
from netbench.model.index import indexed
from support import gpu_clusters
from support.builders import host, nic
from support.simulation import verified

ENGINES = ("vllm", "sglang", "llama.cpp")


def ethernet(names="ab", gpus=1, address="10.1.0.{}/24"):
    """Returns hosts without RDMA, whose fastest link is `fast0`."""
    hosts = [host(name) for name in names]
    for number, machine in enumerate(hosts, 1):
        machine.interfaces.append(nic("fast0", address.format(number), gigabits=100))
        gpu_clusters.fitted(machine, number, [gpu_clusters.GB10] * gpus, "NVIDIA GB10")
    return hosts


def job_of(run):
    return LaunchSpec(run.hosts, Networks(indexed(run)).for_job)


def over_tcp(hosts):
    return job_of(verified(hosts, kind="doctor"))


def over_rdma(hosts):
    return job_of(gpu_clusters.surveyed(hosts))


def lines(job, engine):
    return launch_lines(job, [engine])[engine]


def value(line, option):
    words = shlex.split(line)
    assert words.count(option) == 1, line
    return words[words.index(option) + 1]


def variables(line):
    return dict(word.split("=", 1) for word in shlex.split(line) if "=" in word)


def sizes(job, engine):
    """Returns the tensor-parallel and pipeline-parallel sizes, which all hosts must agree on."""
    (found,) = {
        tuple(int(value(line, f"--{kind}-parallel-size")) for kind in ("tensor", "pipeline"))
        for line in lines(job, engine).values()
    }
    return found


def test_two_sparks_run_vllm_without_ray(tmp_path):
    job = over_rdma(gpu_clusters.two_sparks(tmp_path))
    launch = launch_lines(job, ["vllm"])
    first, second = launch["vllm"].values()
    serve = "vllm serve --tensor-parallel-size 2 --pipeline-parallel-size 1 --nnodes 2 --node-rank"
    assert first.endswith(f" {serve} 0 --master-addr {job.master} --host 127.0.0.1")
    assert second.endswith(f" {serve} 1 --master-addr {job.master} --headless")
    assert "ray" not in launch


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_each_spark_gets_torchruns_variables_and_its_own_address(tmp_path, engine):
    job = over_rdma(gpu_clusters.two_sparks(tmp_path))
    for machine in job.hosts:
        found = variables(lines(job, engine)[machine.name])
        address = found.pop(f"{engine.upper()}_HOST_IP")
        assert found == variables(lines(job, "torchrun")[machine.name])
        assert found["NCCL_IB_HCA"].count(",") == 1
        assert address == job.addresses[machine.name]
        assert not address.startswith("10.99.")


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_tensor_parallelism_spans_hosts_over_rdma_if_it_divides_the_heads(tmp_path, engine):
    assert sizes(over_rdma(gpu_clusters.eight_rails(tmp_path / "16")), engine) == (16, 1)
    assert sizes(over_rdma(gpu_clusters.spark_ring(tmp_path / "3")), engine) == (1, 3)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("names", "gpus", "expected"),
    [("ab", 0, (1, 2)), ("ab", 1, (1, 2)), ("abc", 4, (4, 3)), ("ab", 6, (2, 6))],
)
def test_over_tcp_a_pipeline_joins_the_hosts(engine, names, gpus, expected):
    job = over_tcp(ethernet(names, gpus))
    assert sizes(job, engine) == expected
    for rank, line in enumerate(lines(job, engine).values()):
        assert (value(line, "--nnodes"), value(line, "--node-rank")) == (f"{len(names)}", f"{rank}")
        assert variables(line)["GLOO_SOCKET_IFNAME"] == "fast0"


def test_llama_cpp_starts_its_rpc_servers_first_by_the_name_that_each_host_has():
    hosts = ethernet("abc")
    hosts[1].launchers.commands["rpc-server"] = "/opt/old build/rpc-server"
    assert list(lines(over_tcp(hosts), "llama.cpp").values()) == [
        "'/opt/old build/rpc-server' --host 10.1.0.2 --port 50052",
        "ggml-rpc-server --host 10.1.0.3 --port 50052",
        "llama-server --rpc 10.1.0.2:50052,10.1.0.3:50052 --n-gpu-layers 999 "
        "--host 127.0.0.1 --port 8080 --model",
    ]


def test_ipv6_is_in_brackets_only_before_a_port_and_llama_cpp_refuses_it():
    hosts = ethernet(address="fd00::{}/64")
    job = over_tcp(hosts)
    assert value(lines(job, "vllm")["b"], "--master-addr") == "fd00::1"
    assert value(lines(job, "sglang")["b"], "--dist-init-addr") == "[fd00::1]:20000"
    assert value(lines(job, "ray")["b"], "--address") == "[fd00::1]:6379"
    assert variables(lines(job, "vllm")["b"])["VLLM_HOST_IP"] == "fd00::2"
    assert "only IPv4, and fast0" in missing_lines(job, ENGINES)["llama.cpp"]


def test_a_host_without_a_gpu_leaves_only_llama_cpp():
    hosts = ethernet()
    hosts[1].gpus, hosts[1].gpu_devices, hosts[1].has_gpu = [], [], False
    missing = missing_lines(over_tcp(hosts), ENGINES)
    assert missing.keys() == {"vllm", "sglang"}
    assert "none was found on b" in missing["vllm"]


def test_logins_do_not_change_the_lines_since_no_engine_uses_ssh():
    hosts = ethernet()
    network = hosts[1].network
    network.called, network.called_user, network.called_port = "spark-b.lan", "ann", 2222
    for engine in (*ENGINES, "ray"):
        assert lines(over_tcp(hosts), engine) == lines(over_tcp(ethernet()), engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_container_gets_the_same_command_and_its_variables_by_flags(engine):
    hosts = ethernet()
    for machine in hosts:
        machine.container = Container(engine="docker", name=f"job_{machine.name}", image="lab")
    for name, line in lines(over_tcp(hosts), engine).items():
        bare = lines(over_tcp(ethernet()), engine)[name]
        flags, command = line.split(f" job_{name} ")
        assert flags.startswith("docker exec ")
        assert bare.endswith(command)
        assert variables(flags) == variables(bare)


def test_vllm_on_ray_leaves_each_worker_its_own_nccl_interface():
    hosts = ethernet()
    hosts[1].interfaces[-1].name = "fast1"
    launch = launch_lines(over_tcp(hosts), ["ray"])
    (serve,) = launch["vllm"].values()
    assert "fast1" in variables(launch["ray"]["b"])["NCCL_SOCKET_IFNAME"]
    assert "NCCL_SOCKET_IFNAME" not in variables(serve)
    assert " env -u NCCL_SOCKET_IFNAME vllm serve " in serve
    assert value(serve, "--distributed-executor-backend") == "ray"
    assert "--nnodes" not in serve


@pytest.mark.parametrize("address", ["10.1.0.{}/24", "fd00::{}/64"])
@pytest.mark.parametrize("requested", [ENGINES, ["ray"]])
def test_every_server_is_given_one_address_to_listen_on(address, requested):
    job = over_tcp(ethernet("abc", address=address))
    launch = launch_lines(job, requested)
    for engine in launch.keys() & {*ENGINES, "ray"}:
        for name, line in launch[engine].items():
            if "--headless" in line:
                continue
            is_api = engine != "ray" and "rpc-server" not in line
            listens = value(line, "--node-ip-address" if engine == "ray" else "--host")
            assert listens == ("127.0.0.1" if is_api else job.addresses[name])


@pytest.mark.parametrize(
    ("requested", "headings"),
    [
        ("vllm", ["vllm, on a", "vllm, on b"]),
        ("ray", ["ray, on a", "ray, on b", "vllm, on a"]),
        ("llama.cpp", ["llama.cpp, on b", "llama.cpp, on a"]),
    ],
)
def test_the_screen_has_the_lines_in_the_order_to_start_them(requested, headings):
    run = verified(ethernet(), kind="doctor")
    run.options["for"], run.launch = requested, launch_lines(job_of(run), [requested])
    script = list(job_view.launch_script(indexed(run)))
    assert [line[2:].split(":")[0] for line in script if ", on " in line] == headings
    assert sum("The API will be at http://127.0.0.1:" in line for line in script) == 1
    assert any("get-auth-token --generate" in line for line in script) == (requested == "ray")
