"""A soak's rate over time."""

import html
from collections.abc import Sequence
from datetime import datetime

import plotly.graph_objects as go
from plotly.colors import qualitative

from ...model.run import Link, Run
from .axes import GREY, add_limits, blank

EVENT_COLOURS = {"stall": "#fb8f44", "flap": "#cf222e", "pause": GREY, "slow": "#eac54f"}


def draw(run: Run, links: Sequence[Link]) -> go.Figure:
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
    add_limits(figure, links[0].ceiling, 1e9)
    return figure.update_xaxes(type="date")
