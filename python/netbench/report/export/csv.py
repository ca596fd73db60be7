"""Exports CSV in base units, with a row for each point, link direction, scenario and flow."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

import msgspec

from ...checks import labels
from ...model.catalogue import LINK
from ...model.run import Link, Run, Scenario, Series
from ...model.scenarios import Spread
from ...textfile import one_line

COLUMNS = [
    "run",
    "started",
    "kind",
    "hosts",
    "interfaces",
    "transport",
    "pattern",
    "streams",
    "mode",
    "ranks",
    "dtype",
    "device",
    "status",
    "bytes",
    "bits_per_s",
    "bus_bits_per_s",
    "reverse_bits_per_s",
    "seconds_p50",
    "seconds_mean",
    "seconds_p99",
    "ceiling_bits_per_s",
    "verdict",
    "reason",
    "in_place",
    "cuda_graph",
    "messages_per_s",
    "lost",
    "jitter_seconds",
    "fairness",
    "loaded_seconds_p50",
    "loaded_seconds_p99",
    "lost_in_network",
    "sender_cpu_seconds_per_gb",
    "receiver_cpu_seconds_per_gb",
    "busy_share",
    "discards",
    "copy",
]
NUMBERS = [name for name in COLUMNS if re.search("_per_s|seconds|lost|fairness", name)]
COUNTS = ["streams", "ranks", "bytes"]


def of_runs(runs: Sequence[Run]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for record in (record for run in runs for record in records(run)):
        writer.writerow({column: _escape_formula(value) for column, value in record.items()})
    return text.getvalue()


def records(run: Run) -> Iterator[dict[str, object]]:
    """Yields the run's rows, each with every column."""
    run_fields = {"run": labels.run_label(run), "started": run.started, "kind": run.kind}
    for row in (
        *_rows(run),
        *(row for scenario in run.scenarios for row in _scenario_rows(scenario)),
    ):
        yield (
            dict.fromkeys(COLUMNS)
            | run_fields
            | {name: value for name, value in row.items() if name in COLUMNS}
        )


def _escape_formula(value: object) -> object:
    """Prefixes a quote to text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _rows(run: Run) -> Iterator[dict[str, object]]:
    """Yields the traffic, link and series rows. They may have fields that are not columns."""
    for traffic in run.traffic:
        hosts = list(filter(None, [traffic.sender, traffic.receiver]))
        names = labels.interface_names(hosts, traffic.interfaces)
        where = {"hosts": " ".join(hosts), "interfaces": names, "transport": traffic.by}
        yield msgspec.structs.asdict(traffic) | where | {"pattern": "traffic"}
    links = [link for primary in run.links for link in (primary, primary.tcp) if link]
    items: list[Link | Series] = [*links, *run.series]
    for item in items:
        shared = msgspec.structs.asdict(item) | {
            "hosts": " ".join(item.hosts),
            "interfaces": labels.interface_names(item.hosts, item.interfaces),
            "ceiling_bits_per_s": item.ceiling and item.ceiling.bits_per_s,
        }
        if isinstance(item, Link):
            yield shared | {"pattern": LINK.name}
            continue
        shared["copy"] = item.copy and str(item.copy)
        if not item.points:
            yield shared
        for point in item.points:
            times = {
                f"seconds_{name}": value
                for name, value in msgspec.structs.asdict(point.seconds).items()
            }
            point_fields = {
                name: value
                for name, value in msgspec.structs.asdict(point).items()
                if value is not None
            }
            if point.datagrams and point.datagrams.lost_in_network is not None:
                point_fields["lost_in_network"] = (
                    point.datagrams.lost_in_network / point.datagrams.sent
                )
            yield shared | point_fields | times


def _scenario_rows(scenario: Scenario) -> Iterator[dict[str, object]]:
    """Yields a row for the whole scenario, and then one for each flow or pair of hosts."""

    def row(hosts: list[str], pattern: str, *spreads: Spread | None) -> dict[str, object]:
        times = {
            f"{prefix}seconds_{name}": getattr(spread, name)
            for prefix, spread in zip(("", "loaded_"), spreads, strict=False)
            for name in ("p50", "p99")
            if spread
        }
        names = labels.interface_names(hosts, scenario.interfaces)
        where = {"hosts": " ".join(hosts), "interfaces": names, "transport": scenario.transport}
        return {**where, "pattern": pattern, **times}

    total = row(scenario.hosts, scenario.name, scenario.idle_seconds, scenario.loaded_seconds)
    ceiling = scenario.ceiling and scenario.ceiling.bits_per_s
    yield msgspec.structs.asdict(scenario) | total | {"ceiling_bits_per_s": ceiling}
    for flow in scenario.flows:
        figures = {"bits_per_s": flow.bits_per_s, "lost": flow.lost}
        verdict = {"verdict": "fail"} if flow.bad else {}
        yield row([flow.sender, flow.receiver], f"{scenario.name} flow") | figures | verdict
    for trips in scenario.round_trips:
        pair_row = row(
            [trips.sender, trips.receiver], f"{scenario.name} pair", trips.idle, trips.loaded
        )
        yield pair_row | {"bits_per_s": trips.load_bits_per_s}
