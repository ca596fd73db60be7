"""The series that a sweep will run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .. import units
from ..errors import UsageError
from ..results.inventory import Host
from .catalogue import ELEMENT_BYTES, PATTERNS, TRANSPORTS, Pattern, Transport
from .options import Options
from .paths import Path, spanning

DEFAULT_SIZES = tuple(8 << step for step in range(24))
# nccl-tests rounds each rank's piece down to this.
PIECE_ALIGNMENT = 16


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
        return replace(self, streams=max(1, min(wanted, room)))


def chosen_transports(options: Options) -> list[Transport]:
    named = [TRANSPORTS[name] for name in options.transport]
    return named or [transport for transport in TRANSPORTS.values() if transport.default]


def plan_series(options: Options, hosts: Sequence[Host], paths: Sequence[Path]) -> list[SeriesPlan]:
    """`paths` are the working links, or the one host's loopback."""
    by_name = {host.name: host for host in hosts}
    plans = [
        _plan(options, transport, pattern, tuple(by_name[name] for name in names), path)
        for transport in chosen_transports(options)
        for pattern in (PATTERNS[name] for name in options.pattern)
        for names, path in _places(transport, pattern, list(by_name), paths)
    ]
    # All that runs on one link runs together, and the links come first.
    order = {path: index for index, path in enumerate(paths)}
    plans.sort(key=lambda plan: order.get(plan.path, len(order)) if plan.path else len(order) + 1)
    return [_fit_memory(plan) for plan in plans]


def _places(
    transport: Transport, pattern: Pattern, hosts: list[str], paths: Sequence[Path]
) -> Iterator[tuple[list[str], Path | None]]:
    # On one host, a library that finds its own way there needs no series over loopback as well.
    if transport.over_links and not (transport.within_host and len(hosts) == 1):
        together = spanning(paths, hosts) if pattern.is_collective and len(hosts) > 2 else []
        yield from ((path.hosts, path) for path in together or paths)
    if transport.within_host:
        yield from (([host], None) for host in hosts)


def _plan(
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
        streams=options.streams if transport.tunable and pattern.streaming else 1,
        # A collective sends what it has just computed, which has to be copied.
        mode=options.mode if transport.tunable and not pattern.is_collective else "copy",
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
