"""A soak's rate over time."""

from collections.abc import Sequence
from datetime import datetime

import plotly.graph_objects as go

from ...model.run import Link, Run
from .axes import GREY, add_limits, add_line, blank, colour

EVENT_COLOURS = {"stall": "#fb8f44", "flap": "#cf222e", "pause": GREY, "slow": "#eac54f"}


def draw(run: Run, links: Sequence[Link]) -> go.Figure:
    figure = blank("Soak: rate by the second, with stalls and flaps shaded", "Gb/s")
    zone = datetime.fromisoformat(run.started).tzinfo

    def moment(at: float) -> str:
        return datetime.fromtimestamp(at, zone).replace(tzinfo=None).isoformat()

    for number, link in enumerate(links):
        assert link.soak
        timeline = link.soak.timeline
        assert timeline
        step, name = timeline.step_seconds, f"{link.sender} → {link.receiver}"
        times = [moment(timeline.began + (n + 0.5) * step) for n in range(len(timeline.bits_per_s))]
        lines = [(name, timeline.bits_per_s, "solid")]
        if step > 1:
            lines.append((f"{name}, worst second of each {step}", timeline.least_bits_per_s, "dot"))
        for label, rates, dash in lines:
            line = {"color": colour(number), "dash": dash, "width": 1.5}
            add_line(figure, label, times, (rate / 1e9 for rate in rates), mode="lines", line=line)
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "opacity": 0.2, "line_width": 1}
    events = [event for link in links if link.soak for event in link.soak.events]
    spans = ((moment(e.at), moment(e.at + e.seconds), EVENT_COLOURS[e.kind]) for e in events)
    figure.update_layout(shapes=[band | {"x0": a, "x1": b, "fillcolor": c} for a, b, c in spans])
    add_limits(figure, links[0].ceiling, 1e9)
    return figure.update_xaxes(type="date")
