"""The commands, as Python functions. Their keywords are the flags of the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import asdict

from .. import store
from ..features.compare import command as compare_command
from ..features.compare.command import Reference, Side
from ..features.estimate import command as estimate_command
from ..features.registry import FEATURES
from ..features.runs import listing
from ..model.run import RunKind
from ..progress import Progress
from ..steps.recording import Recording
from ..store import history, references
from . import keywords
from .keywords import FilePath, Names, Quantity
from .results import Comparison, Estimates, Run


@keywords.command
def sweep(
    hosts: Names | None = None,
    *,
    hostfile: FilePath | None = None,
    launcher: str | Sequence[str] | None = None,
    container: Names | None = None,
    image: str | None = None,
    sudo: bool | None = None,
    python: FilePath | None = None,
    shell_init: str | None = None,
    pairs: str | None = None,
    iface: Names | None = None,
    transport: Names | None = None,
    mode: str | None = None,
    expect: Quantity | Sequence[str] | None = None,
    min: Quantity | None = None,
    rate: Quantity | None = None,
    congestion: str | None = None,
    buffer: int | str | None = None,
    dscp: int | str | None = None,
    ports: int | str | tuple[int, int] | None = None,
    pattern: Names | None = None,
    sizes: int | str | Sequence[int | str] | None = None,
    streams: int | str | None = None,
    ranks: int | str | None = None,
    dtype: str | None = None,
    device: str | None = None,
    in_place: bool | None = None,
    cuda_graph: bool | None = None,
    mpi_arg: str | Sequence[str] | None = None,
    time: Quantity | None = None,
    nccl: FilePath | None = None,
    config: FilePath | None = None,
    name: str | None = None,
    out: FilePath | None = None,
    force: bool | None = None,
) -> Run:
    """Measures latency and bandwidth by transport, interface and message size.

    With no hosts, it measures this machine. The results are in the run's `series`, and each link's
    verdict is in `links`.

        sweep(["a", "b"], transport="tcp", sizes=[8, 1024], time=0.1)
        sweep("node[01-04]", transport="nccl", pattern="allreduce", sizes="1M:1G", dtype="bf16")

    `netbench sweep --help` describes each keyword. The run is stored only if `out` is given. Bad
    options raise `NetbenchError`, and what could not be measured is in the run's `problems`.
    """
    return _run("sweep", locals())


@keywords.command
def verify(
    hosts: Names | None = None,
    *,
    hostfile: FilePath | None = None,
    launcher: str | Sequence[str] | None = None,
    container: Names | None = None,
    image: str | None = None,
    sudo: bool | None = None,
    python: FilePath | None = None,
    shell_init: str | None = None,
    pairs: str | None = None,
    iface: Names | None = None,
    transport: Names | None = None,
    mode: str | None = None,
    expect: Quantity | Sequence[str] | None = None,
    min: Quantity | None = None,
    duration: Quantity | None = None,
    rate: Quantity | None = None,
    congestion: str | None = None,
    buffer: int | str | None = None,
    dscp: int | str | None = None,
    ports: int | str | tuple[int, int] | None = None,
    config: FilePath | None = None,
    name: str | None = None,
    out: FilePath | None = None,
    force: bool | None = None,
) -> Run:
    """Checks that every link between the hosts reaches full bandwidth in each direction.

    A direction passes if it reaches the fraction `min` (default 0.9) of its ceiling. `expect` is
    the line rate in bits per second, and `duration` keeps the links under load for that many more
    seconds. The results are in the run's `links` and `findings`.

        verify(["a", "b"], expect=200e9, min=0.95, duration=60)

    `netbench verify --help` describes each keyword. The run is stored only if `out` is given. Bad
    options raise `NetbenchError`, and what could not be measured is in the run's `problems`.
    """
    return _run("verify", locals())


@keywords.command
def stress(
    hosts: Names | None = None,
    *,
    hostfile: FilePath | None = None,
    launcher: str | Sequence[str] | None = None,
    container: Names | None = None,
    image: str | None = None,
    sudo: bool | None = None,
    python: FilePath | None = None,
    shell_init: str | None = None,
    pairs: str | None = None,
    iface: Names | None = None,
    transport: Names | None = None,
    mode: str | None = None,
    expect: Quantity | Sequence[str] | None = None,
    min: Quantity | None = None,
    scenario: Names | None = None,
    congestion: str | None = None,
    buffer: int | str | None = None,
    dscp: int | str | None = None,
    ports: int | str | tuple[int, int] | None = None,
    config: FilePath | None = None,
    name: str | None = None,
    out: FilePath | None = None,
    force: bool | None = None,
) -> Run:
    """Tests the network under load: queueing delay, incast, oversubscription and bad paths.

    The results are in the run's `scenarios` and `findings`.

        stress(["a", "b", "c"], scenario=["latency", "incast"])

    `netbench stress --help` describes each keyword. The run is stored only if `out` is given. Bad
    options raise `NetbenchError`, and what could not be measured is in the run's `problems`.
    """
    return _run("stress", locals())


@keywords.command
def watch(
    hosts: Names | None = None,
    *,
    hostfile: FilePath | None = None,
    launcher: str | Sequence[str] | None = None,
    container: Names | None = None,
    image: str | None = None,
    sudo: bool | None = None,
    python: FilePath | None = None,
    shell_init: str | None = None,
    expect: Quantity | Sequence[str] | None = None,
    duration: Quantity | None = None,
    match: str | int | None = None,
    config: FilePath | None = None,
    name: str | None = None,
    out: FilePath | None = None,
    force: bool | None = None,
) -> Run:
    """Finds what is slowing a running job: the network, one host, or the program.

    It observes for `duration` seconds (default 10). If several jobs are running, `match` picks one
    by PID or by text in its command line. The results are in the run's `findings` and `traffic`.

        watch(["a", "b"], match="train.py", duration=120)

    `netbench watch --help` describes each keyword. The run is stored only if `out` is given. Bad
    options raise `NetbenchError`, and what could not be measured is in the run's `problems`.
    """
    return _run("watch", locals())


@keywords.command
def doctor(
    hosts: Names | None = None,
    *,
    hostfile: FilePath | None = None,
    launcher: str | Sequence[str] | None = None,
    container: Names | None = None,
    image: str | None = None,
    sudo: bool | None = None,
    python: FilePath | None = None,
    shell_init: str | None = None,
    pairs: str | None = None,
    iface: Names | None = None,
    expect: Quantity | Sequence[str] | None = None,
    ports: int | str | tuple[int, int] | None = None,
    nccl: FilePath | None = None,
    for_: Names | None = None,
    try_: bool | None = None,
    log: FilePath | Sequence[FilePath] | None = None,
    config: FilePath | None = None,
    name: str | None = None,
    out: FilePath | None = None,
    force: bool | None = None,
) -> Run:
    """Finds what will break or slow a distributed job, or explains a failed job's `log`.

    `for_` names the launchers to give commands for, and `try_` runs a small real job. The results
    are in the run's `findings` and `launch`.

        doctor(["a", "b"], for_="torchrun", try_=True)
        doctor(log="slurm-1234.out")

    `netbench doctor --help` describes each keyword. The run is stored only if `out` is given. Bad
    options raise `NetbenchError`, and what could not be measured is in the run's `problems`.
    """
    return _run("doctor", locals())


@keywords.command
def compare(
    old: Side | None = None,
    new: Side | None = None,
    *,
    threshold: Quantity = 0.05,
    iface: Names | None = None,
    transport: Names | None = None,
    results: FilePath = store.DEFAULT_FOLDER,
) -> Comparison:
    """Returns what changed between runs by more than noise and the fraction `threshold`.

    Each side is a `Run`, anything that `load` takes, or a list of those. `old` may also be
    "last-good". By default, it compares the last two runs in `results` on the same hosts.

        assert not compare("before", run, threshold=0.1).regressions
    """
    options = keywords.parse("compare", locals())
    return Comparison(**asdict(compare_command.run(old, new, options).result))


@keywords.command
def estimate(
    run: Reference | None = None,
    *,
    params: Quantity | None = None,
    model: FilePath | None = None,
    parallel: str | None = None,
    step: Quantity | None = None,
    expect: Quantity | Sequence[Quantity] | None = None,
    tokens: int | str | None = None,
    micro_batches: int | str | None = None,
    dtype: str | None = None,
    iface: Names | None = None,
    transport: Names | None = None,
    results: FilePath | None = None,
) -> Estimates:
    """Returns a model's communication time on each link and transport that a sweep measured.

    `run` is a `Run` or anything that `load` takes, and by default the latest sweep in `results`.
    Give `parallel` ("ddp", "fsdp", "tp" or "pp"), and `params` or `model`, the path of a Hugging
    Face config.json, or both. `step` is the compute time of one step or token, in seconds. `expect`
    adds a modelled estimate for each of these line rates, such as "10G,200G".

        estimate(run, params=7e9, parallel="ddp", step=0.8)[0].seconds
    """
    options = keywords.parse("estimate", locals())
    return Estimates(**asdict(estimate_command.run(run, options)))


def load(run: FilePath, *, results: FilePath = store.DEFAULT_FOLDER) -> Run:
    """Returns a stored run, given its path, or its name, "latest" or "previous" in `results`."""
    return Run(**asdict(references.load_one(run, Path(results))))


def runs(results: FilePath = store.DEFAULT_FOLDER) -> list[Run]:
    """Returns the runs that are stored in the directory `results`, oldest first.

    A run whose file is damaged is returned as an incomplete run, with the reason in `problems`.
    """
    entries, _unreadable = history.entries(Path(results))
    return [Run(**asdict(listing.load_with_verdict(entry)[0])) for entry in entries]


def _run(kind: RunKind, arguments: Mapping[str, object]) -> Run:
    feature = FEATURES[kind]
    steps = feature.load_steps()
    with Recording(kind, keywords.parse(kind, arguments), feature.rules) as recording:
        steps(recording, Progress())
    return Run(**asdict(recording.run))
