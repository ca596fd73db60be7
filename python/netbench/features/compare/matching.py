"""Matches each series and link of a run with the same measurement in other runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ... import units
from ...checks import labels
from ...model.catalogue import LINK, Library, pattern_of, transport_of
from ...model.codes import RDMA_DEVICE
from ...model.comparison import Change
from ...model.gpus import GpuCopy
from ...model.run import Link, Run, Series
from .renaming import Renaming


@dataclass(frozen=True)
class Key:
    """Identifies a measurement. Two results are comparable only if their keys are equal."""

    transport: str
    pattern: str
    #: Each host with its interfaces. The order matters only for a pattern that has a direction.
    ends: tuple[tuple[str, tuple[str, ...]], ...]
    #: The total over all hosts.
    ranks: int = 2
    dtype: str | None = None
    device: str = "cpu"
    operator: str | None = None
    in_place: bool = False
    cuda_graph: bool = False
    copy: GpuCopy | None = None
    #: The value of `--rate`. It determines the result, so different rates are not comparable.
    offered: float | None = None
    #: Set only for an imported run with tests on several devices.
    rdma_device: str = ""

    @property
    def where(self) -> str:
        """The hosts and interfaces as text, such as "a → b eth0"."""
        hosts = [host for host, _ in self.ends]
        interfaces = {host: names for host, names in self.ends if names}
        is_directed = pattern_of(self.pattern).is_directed and len(hosts) == 2
        return (labels.direction if is_directed else labels.place)(hosts, interfaces).strip()

    @property
    def title(self) -> str:
        detail = f" ({self.ranks} ranks, {self.dtype})" if self.dtype else ""
        return f"{self.where} {self.transport} {self.pattern}{self.variant}{detail}".strip()

    @property
    def variant(self) -> str:
        """The text that follows the pattern's name, with a leading space, or an empty string."""
        pairs = f" on {labels.pairs(self.ranks)}" if pattern_of(self.pattern).many_pairs else ""
        paced = f" at {units.line_rate(self.offered)}" if self.offered else ""
        device = f" on {self.rdma_device}" if self.rdma_device else ""
        return device + pairs + labels.variant(self.in_place, self.cuda_graph, self.copy) + paced

    def change(self, **fields: Any) -> Change:
        """Returns a `Change` for this measurement with the given fields."""
        values = {"transport": self.transport, "pattern": self.pattern, **fields}
        values["interfaces"] = {host: list(names) for host, names in self.ends}
        return Change(where=self.where, variant=self.variant.strip() or None, **values)

    @property
    def is_link(self) -> bool:
        return pattern_of(self.pattern) is LINK

    @property
    def is_mpi(self) -> bool:
        return transport_of(self.transport).library == Library.MPI

    @property
    def imported_fields(self) -> tuple[object, ...]:
        """The part of the key that an imported file states. That omits the MPI transport."""
        transport = Library.MPI if self.is_mpi else self.transport
        variant = self.in_place, self.cuda_graph, self.copy
        return transport, self.pattern, self.ranks, self.device, *variant


@dataclass(frozen=True)
class Reading:
    """One run's result for a series or link."""

    #: The position of `run` among the runs being compared.
    index: int
    run: Run
    item: Series | Link


@dataclass
class Lineage:
    """One series or link, with its result in every run that has it."""

    key: Key
    readings: list[Reading] = field(default_factory=list)

    @property
    def runs(self) -> set[int]:
        return {reading.index for reading in self.readings}

    @property
    def is_imported(self) -> bool:
        return all(reading.run.is_imported for reading in self.readings)


def match_across_runs(runs: Sequence[Run], renamings: Sequence[Renaming]) -> list[Lineage]:
    """Groups the results of all runs by measurement, after applying each run's renaming."""
    lineages: dict[Key, Lineage] = {}
    for index, (run, names) in enumerate(zip(runs, renamings, strict=True)):
        # An imported link whose trial has no duration only repeats a series' peak. Including it
        # would count that series twice.
        links = [
            link
            for link in run.links
            if not run.is_imported or any(trial.seconds for trial in link.trials)
        ]
        items: list[Series | Link] = [
            *links,
            *(series for series in run.series if series.status != "skipped"),
        ]
        # Imported tests name no interface, so only their RDMA devices tell them apart.
        has_devices = len({item.details.get(RDMA_DEVICE) for item in items}) > 1
        for item in items:
            key = _key(item, names)
            if run.is_imported and has_devices and (device := item.details.get(RDMA_DEVICE)):
                key = replace(key, rdma_device=device)
            lineages.setdefault(key, Lineage(key)).readings.append(Reading(index, run, item))
    return _merge_imports(list(lineages.values()))


def _key(item: Series | Link, names: Renaming) -> Key:
    ends = tuple(
        (
            names.host(host),
            tuple(names.interface(host, name) for name in item.interfaces.get(host, ())),
        )
        for host in item.hosts
    )
    if isinstance(item, Link):
        return Key(item.transport, LINK.name, ends, offered=item.offered_bits_per_s)
    ends = ends if pattern_of(item.pattern).streaming else tuple(sorted(ends))
    operator = item.details.get("operator")
    # A run that does not record `in_place` used the transport's default.
    always_in_place = pattern_of(item.pattern) in transport_of(item.transport).always_in_place
    variant = item.dtype, item.device, operator, item.in_place or always_in_place, item.cuda_graph
    return Key(
        item.transport, item.pattern, ends, item.ranks, *variant, item.copy, item.offered_bits_per_s
    )


def _merge_imports(lineages: list[Lineage]) -> list[Lineage]:
    """Merges each imported lineage into the one measurement that it can match, if there is one.

    An imported file names no interfaces, so it cannot be matched by its key.
    """
    for imported in [lineage for lineage in lineages if lineage.is_imported]:
        similar = [
            other for other in lineages if other.key.imported_fields == imported.key.imported_fields
        ]
        candidates = [other for other in similar if not other.runs & imported.runs]
        is_unique_in_its_runs = len(similar) - len(candidates) == 1
        # Narrow the candidates by each test in turn, skipping a test that none of them passes.
        for agrees in (_same_addresses, _same_hosts, _same_host_count, _same_dtype):
            candidates = [other for other in candidates if agrees(imported, other)] or candidates
        if len(candidates) != 1 or not _are_compatible(imported.key, (match := candidates[0]).key):
            continue
        if is_unique_in_its_runs or _same_addresses(imported, match):
            readings = match.readings + imported.readings
            match.readings = sorted(readings, key=lambda reading: reading.index)
            lineages.remove(imported)
    return lineages


def _are_compatible(imported: Key, candidate: Key) -> bool:
    both_name_hosts = imported.ends and candidate.ends
    return imported.operator == candidate.operator and not (
        both_name_hosts and len(imported.ends) != len(candidate.ends)
    )


def _addresses(lineage: Lineage) -> list[str | None]:
    item = lineage.readings[-1].item
    return list(map(item.addresses.get, item.hosts))


def _same_addresses(imported: Lineage, candidate: Lineage) -> bool:
    return any(_addresses(imported)) and _addresses(imported) == _addresses(candidate)


def _same_hosts(imported: Lineage, candidate: Lineage) -> bool:
    return [host for host, _ in imported.key.ends] == [host for host, _ in candidate.key.ends]


def _same_host_count(imported: Lineage, candidate: Lineage) -> bool:
    return len(imported.key.ends) == len(candidate.key.ends)


def _same_dtype(imported: Lineage, candidate: Lineage) -> bool:
    return imported.key.dtype == candidate.key.dtype
