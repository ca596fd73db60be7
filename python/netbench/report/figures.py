"""The plots."""

import html
import itertools
import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import plotly.graph_objects as go
from plotly.colors import hex_to_rgb, qualitative

from .. import units
from ..errors import UsageError
from ..judge import curves
from ..plan.catalogue import TRANSPORTS
from ..results.model import Ceiling, Link, Point, Run, Series
from . import phrases
from .sections import Section

# A transport has the same colour in every plot.
COLOURS: dict[str, str] = dict(zip(TRANSPORTS, itertools.cycle(qualitative.D3)))
GREY = "#59636e"
EVENT_COLOURS = {"stall": "#fb8f44", "flap": "#cf222e", "pause": GREY, "slow": "#eac54f"}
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
    return [*figures, soak(run, soaked)] if soaked else figures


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


def soak(run: Run, links: Sequence[Link]) -> go.Figure:
    figure = blank("Soak: rate by the second, with stalls and flaps shaded", "Gb/s")
    zone = datetime.fromisoformat(run.started).tzinfo

    def moment(at: float) -> str:
        return datetime.fromtimestamp(at, zone).replace(tzinfo=None).isoformat()

    for link, colour in zip(links, qualitative.D3, strict=False):
        assert link.soak
        timeline = link.soak.timeline
        assert timeline
        step, name = timeline.step_seconds, html.escape(f"{link.sender} → {link.receiver}")
        times = [moment(timeline.began + (n + 0.5) * step) for n in range(len(timeline.bits_per_s))]
        lines = [(name, timeline.bits_per_s, "solid")]
        lines += [(f"{name}, worst second of each {step}", timeline.least_bits_per_s, "dot")] * (
            step > 1
        )
        for label, rates, dash in lines:
            line = {"color": colour, "dash": dash, "width": 1.5}
            figure.add_scatter(
                x=times, y=[rate / 1e9 for rate in rates], name=label, mode="lines", line=line
            )
    shading = {
        "type": "rect",
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "opacity": 0.2,
        "line": {"width": 1},
    }
    figure.update_layout(
        shapes=[
            {
                **shading,
                "x0": moment(e.at),
                "x1": moment(e.at + e.seconds),
                "fillcolor": EVENT_COLOURS[e.kind],
            }
            for link in links
            for e in (link.soak.events if link.soak else [])
        ]
    )
    _add_limits(figure, links[0].ceiling, 1e9)
    return figure.update_xaxes(type="date")


def bandwidth(all_series: Sequence[Series], ceiling: Ceiling | None) -> go.Figure:
    figure = by_size("Bandwidth", "Gb/s", all_series)
    for series in all_series:
        for (name, rates), dash in zip(_directions(series), _dashes(series), strict=False):
            _add_curve(figure, series, name, [rate / 1e9 for rate in rates], "Gb/s", dash)
    _add_limits(figure, ceiling, 1e9)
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
    _add_limits(figure, first.ceiling, 8e9)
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


def blank(title: str, unit: str) -> go.Figure:
    axis: dict[str, Any] = {"gridcolor": "#e6e9ed", "zeroline": False, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "title": {"text": html.escape(title), "x": 0, "xref": "paper", "font": {"size": 14}},
            "font": {"family": "system-ui, sans-serif", "color": "#1f2328"},
            "height": 370,
            "margin": {"l": 60, "r": 20, "t": 40, "b": 40},
            "showlegend": True,
            "legend": {"orientation": "h", "y": -0.22, "yanchor": "top"},
            "xaxis": axis,
            "yaxis": {**axis, "title": {"text": unit}, "rangemode": "tozero"},
        }
    )


def by_size(title: str, unit: str, all_series: Sequence[Series]) -> go.Figure:
    sizes = sorted({point.bytes for series in all_series for point in series.points})
    powers = range(int(math.log2(sizes[0])), math.ceil(math.log2(sizes[-1])) + 1)
    ticks = sizes if len(sizes) <= 3 else [1 << power for power in powers[:: 1 + len(powers) // 9]]
    labels = [units.size(tick) for tick in ticks]
    figure = blank(title, unit)
    return figure.update_xaxes(
        title={"text": "message size", "standoff": 4}, type="log", tickvals=ticks, ticktext=labels
    )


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


def _add_limits(figure: go.Figure, ceiling: Ceiling | None, bits_per_unit: float) -> None:
    if not ceiling:
        return
    write = units.bit_rate if bits_per_unit == 1e9 else units.byte_rate
    limits = [
        ("line rate", ceiling.line_bits_per_s, "solid", "bottom"),
        ("ceiling", ceiling.bits_per_s, "dash", "top"),
    ]
    for name, rate, dash, anchor in limits:
        if rate:
            level = rate / bits_per_unit
            line = {"color": GREY, "dash": dash, "width": 1}
            figure.add_shape(type="line", xref="paper", x0=0, x1=1, y0=level, y1=level, line=line)
            figure.add_annotation(
                text=f"{name} {write(rate)}",
                xref="paper",
                x=0,
                y=level,
                xanchor="left",
                yanchor=anchor,
                showarrow=False,
                font={"color": GREY, "size": 11},
            )
