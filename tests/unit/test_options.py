import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbench.command_options import COMMAND_OPTIONS, HOST_COMMANDS, parse_options
from netbench.errors import UsageError
from netbench.model.catalogue import TCP, TRANSPORTS
from netbench.model.targets import HostSpec
from netbench.options import config
from netbench.options.fields import options_of

# Each option of a command that runs on hosts, with one command that takes it.
COMMAND_BY_OPTION = {
    name: command
    for command in reversed(HOST_COMMANDS)
    for name in options_of(COMMAND_OPTIONS[command])
}


def host_names(**flags):
    return [host.name for host in parse_options(flags).hosts]


@pytest.mark.parametrize(
    ("flags", "field", "expected"),
    [
        ({"sizes": "8:64"}, "sizes", (8, 16, 32, 64)),
        ({"sizes": "1M,8,4k,1.5KiB"}, "sizes", (8, 1536, 4096, 1 << 20)),
        ({"sizes": "1K:3K"}, "sizes", (1024, 2048, 3072)),
        ({"sizes": [8, "1G"]}, "sizes", (8, 1 << 30)),
        ({"expect": "200G"}, "expect", ((None, 200e9),)),
        ({"expect": "2.5 Gb/s"}, "expect", ((None, 2.5e9),)),
        ({"expect": "10GbE"}, "expect", ((None, 10e9),)),
        ({"time": "2m"}, "time", 120),
        ({"min": "85%"}, "min", 0.85),
        ({"streams": "auto"}, "streams", None),
        ({"transport": ["TCP,shm", "tcp"]}, "transport", (TCP, TRANSPORTS["shm"])),
    ],
)
def test_values_are_read_in_base_units(flags, field, expected):
    assert getattr(parse_options(flags), field) == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"transport": "tpc"}, "Did you mean 'tcp'?"),
        ({"pattern": "all-reduce"}, "Did you mean 'allreduce'?"),
        ({"mode": "zero-copy"}, "Did you mean 'zerocopy'?"),
        ({"streams": "atuo"}, "Did you mean 'auto'?"),
        ({"sizes": "4Kbytes"}, "Did you mean '4K'?"),
        ({"sizes": "8-64M"}, "Did you mean '8:64M'?"),
        ({"sizes": "1M:8"}, "Did you mean '8:1M'?"),
        ({"sizes": "0"}, "from 1 up"),
        ({"sizes": list(range(1, 5000))}, "limit of 4,096"),
        ({"expect": "200"}, "Did you mean '200G'?"),
        ({"expect": "25GB/s"}, "'200G'"),
        ({"time": "50"}, "Did you mean '50s'?"),
        ({"min": "0.9"}, "Did you mean '90%'?"),
        ({"streams": "257"}, "limit of 256"),
        ({"hosts": "n[1-1025]"}, "limit of 1,024"),
        ({"hosts": "n[1-99999999999]"}, "limit of 1,024"),
        ({"hosts": "a,a"}, "named twice"),
        ({"hosts": "a:70000"}, "port"),
        ({"hosts": "-oProxyCommand=x"}, "is not a host"),
        ({"hosts": "a;reboot"}, "is not a host"),
        ({"hosts": "$(id)@a"}, "is not a host"),
        ({"hosts": ""}, "empty"),
        ({"iface": "10.0.0/33"}, "is not a subnet"),
        ({"config": "quik"}, "Did you mean 'quick'?"),
    ],
)
def test_bad_values_are_rejected_with_a_hint(flags, words):
    with pytest.raises(UsageError) as error:
        parse_options(flags)
    assert words in str(error.value)
    assert str(error.value).startswith(f"--{next(iter(flags))}")


@settings(derandomize=True, max_examples=1500, database=None, deadline=None)
@given(
    st.sampled_from(sorted(COMMAND_BY_OPTION.keys() - {"hostfile", "config"})),
    st.text("0123456789.,:-=[]/@%KMGsmb eé\n", max_size=12) | st.floats() | st.lists(st.none()),
)
def test_no_value_causes_anything_but_a_usage_error(key, value):
    command = COMMAND_BY_OPTION[key]
    try:
        options = parse_options({key: value}, command)
    except UsageError:
        return
    assert hasattr(options, options_of(type(options))[key].attribute)


def test_hosts_keep_their_order_users_and_ports():
    assert host_names(hosts="z,node[08-10,12],a") == [
        "z",
        "node08",
        "node09",
        "node10",
        "node12",
        "a",
    ]
    assert parse_options({"hosts": "me@b:2222,fe80::1%eth0,me@[fd00::2]:22"}).hosts == (
        HostSpec("b", "me", 2222),
        HostSpec("fe80::1%eth0"),
        HostSpec("fd00::2", "me", 22),
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        "# Open MPI\r\na slots=4 max_slots=8\r\nb slots = 4\r\na\r\n",
        "a:4\n\n  b:4 binding=core  # MPICH",
        "a 30050 1\rb\t30050\r",
        "\x1b[32ma\x1b[0m\nb\n",
    ],
)
def test_host_files_of_each_launcher_give_the_same_hosts(tmp_path, text, encoding):
    (tmp_path / "hosts").write_bytes(text.encode(encoding))
    assert host_names(hostfile=tmp_path / "hosts") == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a\nb c\n", "line 2: 'c' follows 'b'"),
        ("# none\n", "names no host"),
        ("a\n" * 600_000, "1 MiB"),
    ],
    ids=["two on a line", "empty", "too large"],
)
def test_a_bad_host_file_is_refused(tmp_path, content, words):
    (tmp_path / "hosts").write_text(content)
    with pytest.raises(UsageError, match=words):
        host_names(hostfile=tmp_path / "hosts")


def test_flags_override_a_config_and_its_host_file_is_relative_to_it(tmp_path):
    (tmp_path / "hosts").write_text("a\nb\n")
    file = tmp_path / "config.toml"
    file.write_text('hostfile = "hosts"\nstreams = 4\nshell-init = "x"\ntime = "1s"\n')
    options = parse_options({"config": file, "time": "2s"})
    assert (len(options.hosts), options.streams, options.time) == (2, 4, 2)
    assert options.shell_init == "x"
    assert "shell_init" not in options.given
    assert host_names(config=file, hosts="c") == ["c"]


def test_containers_on_the_command_line_override_a_configs_image(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text('image = "vllm:1"\n')
    options = parse_options({"config": file, "container": ["head", "worker, node-*"]})
    assert (options.container, options.image) == ("head,worker,node-*", None)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('size = "8"', "Did you mean 'sizes'"),
        ("\nsizes = 8:64M", "line 2"),
        ("time = true", "time: expected"),
    ],
)
def test_a_bad_config_is_rejected_with_its_name_and_the_cause(tmp_path, content, words):
    (tmp_path / "config.toml").write_text(content)
    with pytest.raises(UsageError, match=f"config.toml.*{words}"):
        parse_options({"config": tmp_path / "config.toml"})


@pytest.mark.parametrize("preset", ["quick", "latency", "full"])
def test_each_preset_is_valid(preset):
    assert (
        parse_options({"config": preset}).given.keys() == config.read(config.locate(preset)).keys()
    )


def test_parsing_creates_no_directory(tmp_path):
    assert parse_options({"out": f"{tmp_path}/new/"}).out == f"{tmp_path}/new/"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["json", "junit", "threshold", "collective"])
def test_output_flags_and_other_commands_options_are_rejected(name):
    with pytest.raises(UsageError, match="no such option"):
        parse_options({name: "1"})


def test_help_imports_only_the_options_of_each_feature():
    code = "import sys, netbench.cli; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    modules = result.stdout.split()
    in_features = [name.split(".") for name in modules if name.startswith("netbench.features.")]
    assert {parts[3] for parts in in_features if parts[3:]} == {"options"}
    assert {"numpy", "rich", "netbench._core"}.isdisjoint(modules)
