"""The plots by message size."""

import html
import itertools
from collections.abc import Iterator, Sequence

import plotly.graph_objects as go
from plotly.colors import hex_to_rgb, qualitative

from ... import units
from ...analysis import curves
from ...errors import UsageError
from ...model.catalogue import TRANSPORTS
from ...model.run import Ceiling, Point, Run, Series
from ..views import phrases
from ..views.sections import Section
from . import soak_plot
from .axes import GREY, add_limits, by_size

# A transport has the same colour in every plot.
COLOURS: dict[str, str] = dict(zip(TRANSPORTS, itertools.cycle(qualitative.D3)))
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")


def for_section(run: Run, section: Section) -> list[go.Figure]:
    measured = [series for series in section.series if series.points]
    pairs = [series for series in measured if not phrases.is_collective(series)]
    streaming = [series for series in pairs if series.pattern != "pingpong"]
    pingpongs = [series for series in pairs if series.pattern == "pingpong"]
    figures = [bandwidth(streaming or pingpongs, section.ceiling)] if pairs else []
    figures += [latency(pingpongs)] if pingpongs else []
    alike: dict[object, list[Series]] = {}
    for series in filter(phrases.is_collective, measured):
        alike.setdefault((series.pattern, series.ranks, series.dtype), []).append(series)
    figures += map(collective, alike.values())
    soaked = [link for link in section.links if link.soak]
    return [*figures, soak_plot.draw(run, soaked)] if soaked else figures


def for_pattern(run: Run, pattern: str | None) -> go.Figure:
    measured = list(dict.fromkeys(series.pattern for series in run.series if series.points))
    pattern = pattern or ("stream" if "stream" in measured else next(iter(measured), "stream"))
    if pattern not in measured:
        raise UsageError(
            f"This run has no figures for {pattern}. It has: {', '.join(measured) or 'none'}."
        )
    chosen = [series for series in run.series if series.points and series.pattern == pattern]
    unit, per_unit = scale(pattern)
    figure = by_size(pattern.capitalize(), unit, chosen)
    for series in chosen:
        name = f"{phrases.place(series.hosts, series.interfaces)} {phrases.transport_label(series)}"
        values = [plotted(point, pattern) / per_unit for point in series.points]
        figure.add_scatter(
            x=series.sizes, y=values, name=html.escape(name.strip()), mode="lines+markers"
        )
    return figure.update_yaxes(type="log") if pattern == "pingpong" else figure


def scale(pattern: str) -> tuple[str, float]:
    """The unit that a pattern is plotted in, and how many base units that is."""
    if pattern == "pingpong":
        return "µs, one way", 1e-6
    return ("Gb/s", 1e9) if pattern in ("link", "stream", "bidir") else ("bus bandwidth, GB/s", 8e9)


def plotted(point: Point, pattern: str) -> float:
    return curves.typical_seconds(point) if pattern == "pingpong" else curves.speed(point)


def bandwidth(all_series: Sequence[Series], ceiling: Ceiling | None) -> go.Figure:
    figure = by_size("Bandwidth", "Gb/s", all_series)
    for series in all_series:
        for (name, rates), dash in zip(_directions(series), _dashes(series), strict=False):
            _add_curve(figure, series, name, [rate / 1e9 for rate in rates], "Gb/s", dash)
    add_limits(figure, ceiling, 1e9)
    return figure


def collective(all_series: Sequence[Series]) -> go.Figure:
    first = all_series[0]
    title = f"{first.pattern.capitalize()} on {first.ranks} ranks" + f", {first.dtype}" * bool(
        first.dtype
    )
    figure = by_size(title, "bus bandwidth, GB/s", all_series)
    for series in all_series:
        rates = [curves.rate_of(point) / 8e9 for point in series.points]
        _add_curve(figure, series, phrases.transport_label(series), rates, "GB/s")
    add_limits(figure, first.ceiling, 8e9)
    return figure


def latency(all_series: Sequence[Series]) -> go.Figure:
    figure = by_size(
        "Latency: median, shaded from least to 99th percentile",
        "µs, one way",
        all_series,
    )
    figure.update_yaxes(type="log", dtick=1, tickformat=",~g", rangemode="normal")
    for series in all_series:
        _add_spread(figure, series)
        medians = [curves.typical_seconds(point) * 1e6 for point in series.points]
        _add_curve(figure, series, phrases.transport_label(series), medians, "µs")
        if fit := curves.fit(series.points):
            sizes = [point.bytes for point in series.points]
            figure.add_scatter(
                x=sizes,
                y=[fit.seconds(size) * 1e6 for size in sizes],
                name=html.escape(f"{series.transport}, fitted"),
                mode="lines",
                line={"color": _colour(series), "dash": "dot", "width": 1},
                hoverinfo="skip",
            )
    return figure


def _directions(series: Series) -> Iterator[tuple[str, list[float]]]:
    name = f"{phrases.transport_label(series)} {series.pattern}"
    ends = series.hosts if len(series.hosts) == 2 else ["rank 0", "rank 1"]
    has_reverse = series.points[0].reverse_bits_per_s is not None
    is_directed = has_reverse or (series.pattern == "stream" and ends is series.hosts)
    yield name + f" {ends[0]} → {ends[1]}" * is_directed, [p.bits_per_s for p in series.points]
    if has_reverse:
        yield f"{name} {ends[1]} → {ends[0]}", [p.reverse_bits_per_s or 0 for p in series.points]


def _dashes(series: Series) -> Sequence[str]:
    return DASHES[1:] if series.pattern == "bidir" else DASHES


def _colour(series: Series) -> str:
    return COLOURS.get(series.transport, GREY)


def _add_curve(
    figure: go.Figure,
    series: Series,
    name: str,
    values: list[float],
    unit: str,
    dash: str = "solid",
) -> None:
    figure.add_scatter(
        x=[point.bytes for point in series.points],
        y=values,
        text=[units.size(point.bytes) for point in series.points],
        # plotly reads tags in a name, and a host's name is the user's text.
        name=html.escape(name),
        mode="lines+markers",
        marker={"size": 5},
        line={"color": _colour(series), "dash": dash},
        hovertemplate=f"%{{text}}: %{{y:.4~r}} {unit}",
    )


def _add_spread(figure: go.Figure, series: Series) -> None:
    def edge(point: Point, seconds: float | None) -> tuple[int, float]:
        return point.bytes, (seconds or curves.typical_seconds(point)) * 1e6

    outline = [edge(point, point.seconds.p99) for point in series.points]
    outline += [edge(point, point.seconds.min) for point in reversed(series.points)]
    red, green, blue = hex_to_rgb(_colour(series))
    figure.add_scatter(
        x=[size for size, _ in outline],
        y=[time for _, time in outline],
        mode="none",
        fill="toself",
        fillcolor=f"rgba({red},{green},{blue},0.15)",
        hoverinfo="skip",
        showlegend=False,
    )
