"""The options, one row each. Its flag, config key, keyword and line in the manual follow."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

from ..model.catalogue import (
    DEVICES,
    ELEMENT_BYTES,
    MODES,
    PATTERNS,
    TRANSPORTS,
    Pattern,
    Transport,
)
from ..model.targets import SSH, Expectations, HostSpec, Selector
from . import quantities, values
from .hosts import read_hostfile

ON_HOSTS = ("sweep", "verify", "doctor")
MAKING_RUNS = (*ON_HOSTS, "import")
SHOWING_RUNS = ("compare", "report")
ALL = (*MAKING_RUNS, *SHOWING_RUNS, "runs")


@dataclass(frozen=True)
class Option:
    parse: Callable[[Any], Any]
    #: Empty for a flag that takes no value.
    metavar: str
    help: str
    group: str
    commands: tuple[str, ...]
    #: The help for a command in which it means something narrower.
    help_in: Mapping[str, str] = field(default_factory=dict)
    #: Whether the flag may be repeated.
    many: bool = False
    #: Whether it is stored with the run. A command can hold a password.
    recorded: bool = True
    #: Its name, where that is not the field's, and its single letter.
    name: str = ""
    letter: str = ""


def _row(default: object, *args: Any, **settings: Any) -> Any:
    return field(default=default, metadata={"option": Option(*args, **settings)})


_of_hosts = partial(_row, group="Hosts", commands=ON_HOSTS)
_of_links = partial(_row, group="Links", commands=ON_HOSTS)
_of_series = partial(_row, group="Series", commands=("sweep",))
_of_files = partial(_row, group="Runs and files", commands=MAKING_RUNS)
_of_output = partial(_row, group="Output")

_TRANSPORTS = ", ".join(TRANSPORTS)
_OPTIONAL = ", ".join(name for name, row in TRANSPORTS.items() if not row.default)
_PATTERNS = tuple(row for row in PATTERNS.values() if row.default)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a command is to do. An empty or null value leaves the choice to netbench."""

    hosts: tuple[HostSpec, ...] = _of_hosts(
        (),
        values.hosts,
        "A,B",
        "ssh names, addresses, user@host:port or node[01-16].",
        commands=MAKING_RUNS,
        help_in={"import": "The hosts that it ran on."},
        many=True,
    )
    hostfile: tuple[HostSpec, ...] = _of_hosts(
        (),
        lambda v: read_hostfile(Path(values.path(v))),
        "FILE",
        "An Open MPI, MPICH or DGL host file.",
    )
    launcher: tuple[str, ...] = _of_hosts(
        SSH,
        values.launcher,
        "ssh|slurm|CMD",
        "How to reach the hosts: ssh, one srun, or a command such as 'docker exec -i {host}'. "
        "Default: ssh, or with no hosts inside a Slurm allocation, slurm on its nodes.",
    )
    python: str | None = _of_hosts(
        None, values.text, "PATH", "The hosts' Python. Default: this one's path, or else any."
    )
    shell_init: str | None = _of_hosts(
        None,
        values.text,
        "COMMAND",
        "Run on each host first, to activate conda say.",
        recorded=False,
    )

    pairs: str | None = _of_links(
        None,
        partial(values.choice, "choice of pairs", ("all", "ring", "sample")),
        "all|ring|sample",
        "Which pairs of hosts to test. Default: all, or above 32 hosts a sample.",
    )
    iface: tuple[Selector, ...] = _of_links(
        (),
        lambda v: tuple(map(values.selector, values.items(v))),
        "NAMES",
        "Names or globs, a:eth0,b:eth1, a subnet, or fastest. "
        "Default: every wired link that the hosts share.",
        commands=(*ON_HOSTS, "compare"),
        help_in={"compare": "Compare only these interfaces."},
        many=True,
    )
    transport: tuple[Transport, ...] = _of_links(
        (),
        values.transports,
        "NAMES",
        f"{_TRANSPORTS}. Default: all that can run, except {_OPTIONAL}.",
        commands=("sweep", "verify", "compare"),
        help_in={
            "verify": "rdma or tcp. Default: rdma where it works, with tcp beside it.",
            "compare": "Compare only these transports.",
        },
        many=True,
    )
    mode: str = _of_links(
        "copy",
        partial(values.choice, "mode", MODES),
        "copy|zerocopy",
        "Whether TCP's sender copies. Default: copy.",
        commands=("sweep", "verify"),
    )
    expect: Expectations = _of_links(
        (),
        values.expectations,
        "RATE",
        "The line rate that you paid for: 200G, or qsfp0=100G.",
        commands=MAKING_RUNS,
        help_in={"import": "Judge it against this line rate, such as 200G."},
        many=True,
    )
    min: float = _of_links(
        0.9,
        values.percentage,
        "PERCENT",
        "The share of its ceiling at which a link passes. Default: 90%.",
        commands=("sweep", "verify", "import"),
    )
    duration: float | None = _of_links(
        None,
        lambda v: quantities.seconds(values.text(v), 1, 30 * 86400),
        "TIME",
        "Then keep the links loaded for this long, such as 30m.",
        commands=("verify",),
    )

    pattern: tuple[Pattern, ...] = _of_series(
        _PATTERNS,
        values.patterns,
        "NAMES",
        f"{', '.join(PATTERNS)}. Default: {','.join(row.name for row in _PATTERNS)}.",
        many=True,
    )
    sizes: tuple[int, ...] = _of_series(
        (),
        lambda v: quantities.sizes(values.items(v)),
        "8:64M",
        "A range that doubles (8:64M) or a list (8,4K,1M). Default: 8:64M, as far as a message "
        "takes under a quarter of a second.",
        many=True,
    )
    streams: int | None = _of_series(
        None, values.streams, "N|auto", "Parallel connections or queue pairs. Default: auto."
    )
    ranks: int | None = _of_series(
        None,
        lambda v: quantities.count(values.text(v), values.MOST_RANKS),
        "N",
        "Ranks on each host, for collectives. Default: 1, or 2 within a host.",
    )
    dtype: str = _of_series(
        "float32",
        partial(values.choice, "type", ELEMENT_BYTES),
        "TYPE",
        "float32 (the default), float16 or bfloat16.",
    )
    device: str | None = _of_series(
        None,
        partial(values.choice, "device", DEVICES),
        "cpu|cuda",
        "Where the buffers live. Default: cpu, and cuda for NCCL.",
    )
    mpi_arg: tuple[str, ...] = _of_series(
        (), values.words, "ARGS", "For mpirun: '--mca btl_tcp_links 4'.", many=True, recorded=False
    )
    time: float = _of_series(
        0.05,
        lambda v: quantities.seconds(values.text(v), 1e-3, 600),
        "50ms",
        "Measuring time per point. Default: 50ms.",
    )

    log: str | None = _of_files(
        None, values.path, "FILE", "Explain a job's log. - is standard input.", commands=("doctor",)
    )
    collective: str | None = _of_files(
        None,
        values.text,
        "NAME",
        "Which collective it is, if the file does not say.",
        commands=("import",),
        recorded=False,
        name="pattern",
    )
    total_ranks: int | None = _of_files(
        None,
        lambda v: quantities.count(values.text(v), values.MOST_IMPORTED_RANKS),
        "N",
        "How many ranks there were in all, if the file does not say.",
        commands=("import",),
        recorded=False,
        name="ranks",
    )
    threshold: float = _of_files(
        0.05,
        values.percentage,
        "PERCENT",
        "The least change that matters. Default: 5%.",
        commands=("compare",),
    )
    results: Path = _of_files(
        Path("results"),
        Path,
        "FOLDER",
        "Where the stored runs are. Default: results.",
        commands=(*SHOWING_RUNS, "runs"),
    )
    config: str | None = _of_files(
        None,
        str,
        "FILE",
        "Options from a TOML file or a preset (quick, latency, full, qsfp, dgx-spark). Flags win.",
        commands=ON_HOSTS,
    )
    name: str | None = _of_files(None, values.text, "LABEL", "A label for the run.")
    out: str | None = _of_files(
        None,
        values.path,
        "FILE",
        "The file or folder for the run. Default: results/.",
        commands=(*MAKING_RUNS, *SHOWING_RUNS),
        help_in=dict.fromkeys(
            SHOWING_RUNS, "Default: the results' folder for a page, and else standard output."
        ),
        recorded=False,
    )
    force: bool = _of_files(
        False,
        values.switch,
        "",
        "Overwrite what --out names.",
        commands=(*MAKING_RUNS, *SHOWING_RUNS),
        recorded=False,
    )
    #: What the user gave, for the record.
    given: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Output:
    """How the command line shows the outcome. These are neither config keys nor keywords."""

    json: bool = _of_output(
        False,
        bool,
        "",
        "Print only JSON on standard output.",
        commands=(*MAKING_RUNS, "compare", "runs"),
    )
    junit: Path | None = _of_output(
        None, Path, "FILE", "Also write the verdicts as JUnit XML.", commands=("verify",)
    )
    format: str | None = _of_output(
        None, str, "KIND", "{formats}. The first is the default.", commands=SHOWING_RUNS
    )
    redact: bool = _of_output(
        False, bool, "", "Replace host and user names, and addresses.", commands=SHOWING_RUNS
    )
    verbose: bool = _of_output(
        False, bool, "", "Log launches, steps and what agents print.", commands=ALL, letter="v"
    )
    debug: bool = _of_output(
        False, bool, "", "Log every message to and from agents too.", commands=ALL
    )


def rows(table: type[Options] | type[Output], *commands: str) -> dict[str, tuple[str, Option]]:
    """Each option that one of the commands takes, by its name and with its field's."""
    found = ((one.name, one.metadata["option"]) for one in fields(table) if one.metadata)
    return {row.name or key: (key, row) for key, row in found if set(commands) & set(row.commands)}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
