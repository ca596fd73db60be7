"""Lining up the series and links of several runs, like with like."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...model.run import Link, Run, Series
from .renaming import Renaming

LINK = "link"


@dataclass(frozen=True)
class Key:
    """What has to be the same for two figures to be comparable."""

    transport: str
    pattern: str
    #: Hosts with their interfaces. The order counts only where there is a direction.
    ends: tuple[tuple[str, tuple[str, ...]], ...]
    ranks: int = 2
    dtype: str | None = None
    device: str = "cpu"
    operator: str | None = None

    @property
    def kin(self) -> tuple[object, ...]:
        """As much as an imported file says. Which MPI path it took is not among that."""
        family = "mpi" if self.transport.startswith("mpi") else self.transport
        return family, self.pattern, self.ranks, self.device


@dataclass(frozen=True)
class Reading:
    #: Which of the runs it is from.
    index: int
    run: Run
    item: Series | Link


@dataclass
class Lineage:
    """One series or link, through all the runs that have it."""

    key: Key
    readings: list[Reading] = field(default_factory=list)

    @property
    def runs(self) -> set[int]:
        return {reading.index for reading in self.readings}

    @property
    def is_imported(self) -> bool:
        return all(reading.run.kind == "import" for reading in self.readings)


def line_up(runs: Sequence[Run], renamings: Sequence[Renaming]) -> list[Lineage]:
    lineages: dict[Key, Lineage] = {}
    for index, (run, names) in enumerate(zip(runs, renamings, strict=True)):
        # An imported link that only repeats a series' peak would count that series twice.
        links = [link for link in run.links if run.kind != "import" or link.transport == "tcp"]
        items: list[Series | Link] = [*links, *(s for s in run.series if s.status != "skipped")]
        for item in items:
            key = _key(item, names)
            lineages.setdefault(key, Lineage(key)).readings.append(Reading(index, run, item))
    return _adopt_imports(list(lineages.values()))


def _key(item: Series | Link, names: Renaming) -> Key:
    hosts = item.hosts if isinstance(item, Series) else [item.sender, item.receiver]
    ends = [
        (
            names.host(host),
            tuple(names.interface(host, port) for port in item.interfaces.get(host, ())),
        )
        for host in hosts
    ]
    if isinstance(item, Link):
        return Key(item.transport, LINK, tuple(ends))
    key = Key(
        item.transport,
        item.pattern,
        tuple(ends),
        item.ranks,
        item.dtype,
        item.device,
        item.details.get("operator"),
    )
    return key if item.pattern in ("stream", "bidir") else replace(key, ends=tuple(sorted(ends)))


def _adopt_imports(lineages: list[Lineage]) -> list[Lineage]:
    """An imported file names no interface, so it joins the only measurement that it could be of."""
    for orphan in [lineage for lineage in lineages if lineage.is_imported]:
        kin = [o for o in lineages if o.key.kin == orphan.key.kin and not o.runs & orphan.runs]
        for test in (_same_addresses, _same_hosts, _same_spread, _same_type):
            kin = [other for other in kin if test(orphan, other)] or kin
        rivals = [o for o in lineages if o.key.kin == orphan.key.kin and o.runs & orphan.runs]
        is_clear = len(rivals) == 1 or (kin and _same_addresses(orphan, kin[0]))
        if len(kin) == 1 and is_clear and _could_be(orphan.key, kin[0].key):
            kin[0].readings = sorted(
                kin[0].readings + orphan.readings, key=lambda reading: reading.index
            )
            lineages.remove(orphan)
    return lineages


def _could_be(ours: Key, theirs: Key) -> bool:
    known = ours.ends and theirs.ends
    return ours.operator == theirs.operator and not (known and len(ours.ends) != len(theirs.ends))


def _route(lineage: Lineage) -> list[str | None]:
    item = lineage.readings[-1].item
    return [
        item.addresses.get(host)
        for host in (item.hosts if isinstance(item, Series) else (item.sender, item.receiver))
    ]


def _same_addresses(ours: Lineage, theirs: Lineage) -> bool:
    return any(_route(ours)) and _route(ours) == _route(theirs)


def _same_hosts(ours: Lineage, theirs: Lineage) -> bool:
    return [host for host, _ in ours.key.ends] == [host for host, _ in theirs.key.ends]


def _same_spread(ours: Lineage, theirs: Lineage) -> bool:
    return len(ours.key.ends) == len(theirs.key.ends)


def _same_type(ours: Lineage, theirs: Lineage) -> bool:
    return ours.key.dtype == theirs.key.dtype
