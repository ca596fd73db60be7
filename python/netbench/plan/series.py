"""The series that a sweep will run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .. import units
from ..errors import UsageError
from ..model.catalogue import ELEMENT_BYTES, PATTERNS, TRANSPORTS, Pattern, Transport
from ..model.inventory import Host
from ..model.topology import Path
from ..options.table import Options
from . import networks

DEFAULT_SIZES = tuple(8 << step for step in range(24))
# nccl-tests rounds each rank's piece down to this.
PIECE_ALIGNMENT = 16
# Up to this many hosts, every pair and every host is swept. Beyond, so many pairs of a network.
MOST_HOSTS_SWEPT_WHOLE, SAMPLED_PAIRS = 3, 2
# What an RDMA connection locks beside its buffers: its slots and queues.
LOCKED_BY_A_CONNECTION = 640 << 10


@dataclass(frozen=True)
class SeriesPlan:
    transport: Transport
    pattern: Pattern
    hosts: tuple[Host, ...]
    path: Path | None
    ranks_per_host: int
    sizes: tuple[int, ...]
    #: Whether the sizes are netbench's own, and so may be cut short.
    elastic: bool
    #: None until the link's test has shown how many it takes.
    streams: int | None
    mode: str
    dtype: str
    device: str
    mpi_args: tuple[str, ...]
    seconds_per_point: float

    @property
    def ranks(self) -> int:
        return self.ranks_per_host * len(self.hosts)

    def buffer_bytes(self, size: int, streams: int) -> int:
        """On each host: every stream of every rank has a source and a sink."""
        return 2 * size * streams * self.ranks_per_host

    def with_streams(self, wanted: int) -> "SeriesPlan":
        """Settles `--streams auto`, on no more than there is memory for."""
        if self.streams:
            return self
        room = min(map(_budget, self.hosts)) // self.buffer_bytes(self.sizes[-1], 1)
        return _fit_memlock(replace(self, streams=max(1, min(wanted, room))))


def chosen_transports(options: Options) -> list[Transport]:
    named = [TRANSPORTS[name] for name in options.transport]
    return named or [transport for transport in TRANSPORTS.values() if transport.default]


def plan_series(options: Options, hosts: Sequence[Host], paths: Sequence[Path]) -> list[SeriesPlan]:
    """`paths` are the working links, or the one host's loopback and RDMA devices."""
    by_name = {host.name: host for host in hosts}
    swept, whole, alone = _places(options, list(by_name), paths)
    plans = [
        plan_one(options, transport, pattern, tuple(by_name[name] for name in names), path)
        for transport in chosen_transports(options)
        for pattern in (PATTERNS[name] for name in options.pattern)
        for names, path in _suited(transport, whole if pattern.is_collective else swept, alone)
    ]
    # All that runs on one link runs together, and the links come first.
    order = {path: index for index, path in enumerate(paths)}
    plans.sort(key=lambda plan: order.get(plan.path, len(order)) if plan.path else len(order) + 1)
    return [_fit_memlock(_fit_memory(plan)) for plan in plans]


def _places(
    options: Options, hosts: list[str], paths: Sequence[Path]
) -> tuple[list[Path], list[Path], list[str]]:
    """Where pairs of ranks run, where collectives do, and the hosts that are swept within."""
    if len(hosts) == 1:
        return list(paths), list(paths), hosts
    groups = networks.by_network(paths)
    whole = [networks.spanning(group, hosts) for group in groups]
    if len(hosts) <= MOST_HOSTS_SWEPT_WHOLE or options.pairs in ("all", "ring"):
        return list(paths), whole, hosts
    return (
        [path for group in groups for path in group[:SAMPLED_PAIRS]],
        whole,
        hosts[:SAMPLED_PAIRS],
    )


def _suited(
    transport: Transport, paths: Sequence[Path], hosts: Sequence[str]
) -> Iterator[tuple[list[str], Path | None]]:
    is_one_host = any(len(path.ends) == 1 for path in paths)
    if transport.name != "rdma":
        paths = [path for path in paths if not path.rdma_only]
    elif is_one_host:
        paths = [path for path in paths if path.rdma_only] or paths
    # On one host, a library that finds its own way there needs no series over loopback as well.
    if transport.over_links and not (transport.within_host and is_one_host):
        yield from ((path.hosts, path) for path in paths)
    if transport.within_host:
        yield from (([host], None) for host in hosts)


def plan_one(
    options: Options,
    transport: Transport,
    pattern: Pattern,
    hosts: tuple[Host, ...],
    path: Path | None,
) -> SeriesPlan:
    fewest = 2 if len(hosts) == 1 else 1
    ranks_per_host = max(fewest, options.ranks or 1) if pattern.is_collective else fewest
    wanted = options.sizes or DEFAULT_SIZES
    step = _size_step(pattern, ranks_per_host * len(hosts), options.dtype)
    sizes = sorted({size - size % step for size in wanted} - {0})
    if not sizes:
        raise UsageError(
            f"--sizes: {pattern.name} on {ranks_per_host * len(hosts)} ranks needs at least "
            f"{step} bytes. Add a larger size, or leave it out of --pattern."
        )
    return SeriesPlan(
        transport=transport,
        pattern=pattern,
        hosts=hosts,
        path=path,
        ranks_per_host=ranks_per_host,
        sizes=tuple(sizes),
        elastic=not options.sizes,
        streams=options.streams if transport.has_streams and pattern.streaming else 1,
        # A collective sends what it has just computed, which has to be copied.
        mode=transport.mode_for("copy" if pattern.is_collective else options.mode),
        dtype=options.dtype,
        device=options.device or transport.devices[0],
        mpi_args=options.mpi_arg,
        seconds_per_point=options.time,
    )


def _size_step(pattern: Pattern, ranks: int, dtype: str) -> int:
    if pattern.in_pieces:
        return PIECE_ALIGNMENT * ranks
    return ELEMENT_BYTES[dtype] if pattern.is_collective else 1


def _budget(host: Host) -> int:
    return host.memory_available // 2


def _fit_memory(plan: SeriesPlan) -> SeriesPlan:
    host = min(plan.hosts, key=_budget)
    streams = plan.streams or 1
    fitting = tuple(s for s in plan.sizes if plan.buffer_bytes(s, streams) <= _budget(host))
    if fitting == plan.sizes or (fitting and plan.elastic):
        return replace(plan, sizes=fitting)
    needed = units.size(plan.buffer_bytes(plan.sizes[-1], streams))
    raise UsageError(
        f"Messages of {units.size(plan.sizes[-1])} need {needed} of buffers on {host.name}, "
        f"and the limit is half of its available memory: {units.size(_budget(host))}. "
        "Choose smaller --sizes, or fewer --streams or --ranks."
    )


def _fit_memlock(plan: SeriesPlan) -> SeriesPlan:
    """netbench's own sizes stop at what a rank may lock. The user's fail, with the cause."""
    limits = [host.memlock for host in plan.hosts if host.memlock is not None]
    if plan.transport.name != "rdma" or not plan.elastic or not limits:
        return plan
    peers = plan.ranks - 1 if plan.pattern.name == "alltoall" else plan.ranks.bit_length() + 2
    room = min(limits) // (plan.streams or 1) - min(peers, plan.ranks - 1) * LOCKED_BY_A_CONNECTION
    return replace(plan, sizes=tuple(s for s in plan.sizes if 2 * s <= room) or plan.sizes[:1])
