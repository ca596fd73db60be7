"""What all the plots share: their frame, axes, colours and lines of limits."""

import colorsys
import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.colors import qualitative

from ... import units
from ...model.run import Ceiling, Series

GREY = "#59636e"


def colour(number: int) -> str:
    """No two are the same. Beyond the palette, each hue is a golden angle from the last."""
    if number < len(qualitative.D3):
        return str(qualitative.D3[number])
    parts = colorsys.hls_to_rgb(number * 0.381966 % 1, (0.3, 0.6)[number % 2], 0.7)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def add_line(
    figure: go.Figure, name: str, x: Iterable[object], y: Iterable[object], **style: Any
) -> None:
    # plotly reads tags in a name, and a host's name is the user's text.
    figure.add_scatter(
        x=list(x), y=list(y), name=html.escape(name), **({"mode": "lines+markers"} | style)
    )


def add_level(figure: go.Figure, level: float, dash: str) -> None:
    line = {"color": GREY, "dash": dash, "width": 1}
    figure.add_shape(type="line", xref="paper", x0=0, x1=1, y0=level, y1=level, line=line)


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


def add_limits(figure: go.Figure, ceiling: Ceiling | None, bits_per_unit: float) -> None:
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
            add_level(figure, level, dash)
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
