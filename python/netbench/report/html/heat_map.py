"""Every pair of a network at a glance. A slow host is a row and a column."""

import html

import plotly.graph_objects as go

from ... import units
from ..views import phrases
from ..views.fabric import Fabric
from .axes import blank


def draw(fabric: Fabric, pass_mark: float) -> go.Figure:
    links = [link for link in fabric.links if link.bits_per_s is not None]
    has_ceilings = all(link.ceiling for link in links)
    best = max((link.bits_per_s or 0 for link in links), default=0) or 1
    shares = [
        (k.share_of_ceiling if has_ceilings else (k.bits_per_s or 0) / best) or 0 for k in links
    ]
    reference = "the ceiling" if has_ceilings else f"the best, {units.bit_rate(best)}"
    figure = blank(f"Each direction, as a share of {reference}", "sender")
    # The colour jumps at the pass mark, and blue stays apart from red for every eye.
    mark = min(pass_mark, 0.999)
    figure.add_heatmap(
        x=[html.escape(link.receiver) for link in links],
        y=[html.escape(link.sender) for link in links],
        z=[round(100 * share, 1) for share in shares],
        text=[phrases.link_outcome(link) for link in links],
        hovertemplate="%{y} → %{x}: %{text}<extra></extra>",
        hoverongaps=False,
        zmin=0,
        zmax=100,
        colorscale=[(0, "#82071e"), (mark, "#ffd8b5"), (mark, "#b6e3ff"), (1, "#218bff")],
        colorbar={"ticksuffix": "%", "thickness": 12},
        xgap=1 if len(fabric.hosts) <= 64 else 0,
        ygap=1 if len(fabric.hosts) <= 64 else 0,
    )
    axis = {
        "type": "category",
        "categoryorder": "array",
        "categoryarray": list(map(html.escape, fabric.hosts)),
        "showgrid": False,
    }
    figure.update_xaxes(**axis, title={"text": "receiver"})
    figure.update_yaxes(**axis, autorange="reversed")
    return figure.update_layout(showlegend=False, height=min(720, 240 + 16 * len(fabric.hosts)))
