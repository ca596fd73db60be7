"""Plots of several runs together."""

import html
import itertools
from collections.abc import Sequence

import plotly.graph_objects as go
from plotly.colors import qualitative

from ... import units
from ...analysis import comparison
from ...analysis.comparison.matching import LINK, Lineage, Reading
from ...analysis.curves import speed
from ...model.run import Link, Point, Run, Series
from ...store.history import moment
from ..views import phrases
from .axes import GREY, blank, by_size
from .figures import plotted, scale

Group = tuple[str, list[go.Figure]]


def groups(runs: Sequence[Run], with_ratios: bool) -> list[Group]:
    """Headings, each with its plots: the trends, and then every series."""
    lineages = comparison.lineages_of(runs)
    found: list[Group] = [] if with_ratios else [("Trend", _trends(lineages))]
    for lineage in lineages:
        measured = [
            (r, r.item) for r in lineage.readings if isinstance(r.item, Series) and r.item.points
        ]
        if measured:
            ratios = [_ratios(measured)] if with_ratios and len(measured) > 1 else []
            found.append((comparison.title(lineage.key), [_overlay(measured), *ratios]))
    return found


def _value(point: Point, pattern: str) -> float:
    return plotted(point, pattern) / scale(pattern)[1]


def _add_run(figure: go.Figure, reading: Reading, values: dict[int, float]) -> None:
    figure.add_scatter(
        x=list(values),
        y=list(values.values()),
        name=html.escape(phrases.run_label(reading.run)),
        mode="lines+markers",
        marker={"size": 5},
        line={"color": qualitative.D3[reading.index % len(qualitative.D3)]},
    )


def _overlay(measured: Sequence[tuple[Reading, Series]]) -> go.Figure:
    pattern = measured[0][1].pattern
    titles = {"pingpong": "Latency", "bidir": "Bandwidth, the mean of both directions"}
    figure = by_size(
        titles.get(pattern, "Bandwidth"), scale(pattern)[0], [one for _, one in measured]
    )
    for reading, series in measured:
        _add_run(figure, reading, {point.bytes: _value(point, pattern) for point in series.points})
    return (
        figure.update_yaxes(type="log", dtick=1, tickformat=",~g")
        if pattern == "pingpong"
        else figure
    )


def _ratios(measured: Sequence[tuple[Reading, Series]]) -> go.Figure:
    first = {point.bytes: speed(point) for point in measured[0][1].points if point.bits_per_s}
    figure = by_size("Speed against the first run", "ratio", [series for _, series in measured])
    for reading, series in measured[1:]:
        _add_run(
            figure,
            reading,
            {p.bytes: speed(p) / first[p.bytes] for p in series.points if p.bytes in first},
        )
    figure.add_shape(
        type="line",
        xref="paper",
        x0=0,
        x1=1,
        y0=1,
        y1=1,
        line={"color": GREY, "dash": "dash", "width": 1},
    )
    return figure.update_yaxes(rangemode="normal")


def _trends(lineages: Sequence[Lineage]) -> list[go.Figure]:
    """Each series at one size that all its runs have, so that a shorter sweep is not a drop."""
    figures: dict[str, go.Figure] = {}
    for lineage, colour in zip(lineages, itertools.cycle(qualitative.Dark24)):
        pattern = lineage.key.pattern
        readings = sorted(lineage.readings, key=lambda reading: moment(reading.run.started))
        values, size = _headlines(readings, pattern)
        if any(values):
            title = {LINK: "Links", "pingpong": "Latency"}.get(pattern, pattern.capitalize())
            figure = figures.setdefault(pattern, blank(title, scale(pattern)[0]))
            figure.add_scatter(
                x=[moment(reading.run.started).isoformat() for reading in readings],
                y=values,
                name=html.escape(f"{comparison.where(lineage.key)} {lineage.key.transport}{size}"),
                mode="lines+markers",
                line={"color": colour},
            )
    return [figure.update_xaxes(type="date", title="UTC") for figure in figures.values()]


def _headlines(readings: Sequence[Reading], pattern: str) -> tuple[list[float | None], str]:
    items = [reading.item for reading in readings]
    if pattern == LINK:
        return [
            item.bits_per_s / 1e9
            if isinstance(item, Link) and item.bits_per_s is not None
            else None
            for item in items
        ], ""
    points = [{p.bytes: p for p in item.points} for item in items if isinstance(item, Series)]
    shared = set.intersection(*(set(own) for own in points if own)) if any(points) else set()
    if not shared:
        return [], ""
    size = min(shared) if pattern == "pingpong" else max(shared)
    return [
        _value(own[size], pattern) if own else None for own in points
    ], f" at {units.size(size)}"
