"""CSV with one row for each point, and one for each direction of a link. Units are base units."""

import csv
import io
from collections.abc import Iterator, Sequence

from ...model.run import Link, Run, Series
from ...textfile import printable
from ..views import phrases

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
]


def render(runs: Sequence[Run]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for run in runs:
        own = {"run": phrases.run_label(run), "started": run.started, "kind": run.kind}
        for row in _rows(run):
            writer.writerow({column: _inert(value) for column, value in {**own, **row}.items()})
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    if not isinstance(value, str):
        return value
    text = " ".join(printable(value).split())
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _common(item: Series | Link, hosts: Sequence[str]) -> dict[str, object]:
    return {
        "hosts": " ".join(hosts),
        "interfaces": phrases.interface_names(hosts, item.interfaces),
        "ceiling_bits_per_s": item.ceiling and item.ceiling.bits_per_s,
        **{name: getattr(item, name) for name in ("transport", "streams", "mode", "reason")},
    }


def _rows(run: Run) -> Iterator[dict[str, object]]:
    for link in (one for judged in run.links for one in (judged, judged.tcp) if one):
        own = {"pattern": "link", "bits_per_s": link.bits_per_s, "verdict": link.verdict}
        yield {**_common(link, [link.sender, link.receiver]), **own}
    for series in run.series:
        shared = _common(series, series.hosts)
        shared.update(
            {
                name: getattr(series, name)
                for name in ("pattern", "ranks", "dtype", "device", "status")
            }
        )
        if not series.points:
            yield shared
        for point in series.points:
            rates = ("bytes", "bits_per_s", "bus_bits_per_s", "reverse_bits_per_s")
            times = {
                f"seconds_{name}": getattr(point.seconds, name) for name in ("p50", "mean", "p99")
            }
            yield {**shared, **{name: getattr(point, name) for name in rates}, **times}
