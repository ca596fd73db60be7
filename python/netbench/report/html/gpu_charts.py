"""Draws the copies within one host: the matrix of their peak rates, and their rates by size."""

from collections.abc import Sequence

import plotly.graph_objects as go

from ...checks.gpu_copies import peak
from ...grouping import grouped
from ...model.catalogue import STREAM
from ...model.gpus import GpuCopy, end_name, end_order
from ...model.run import Series
from ..views.gpus import cell
from .axes import add_line, add_note, blank, by_size, colour

Copies = Sequence[tuple[GpuCopy, Series]]


def draw(all_series: Sequence[Series]) -> list[go.Figure]:
    streams = [
        (each.copy, each) for each in all_series if each.copy and each.pattern == STREAM.name
    ]
    # An imported file may have several methods. The tables show them all.
    copies = [(copy, series) for copy, series in streams if copy.method == streams[0][0].method]
    if not any(series.points for _, series in copies):
        return []
    curves = [(copy, series) for copy, series in copies if series.points[1:]]
    return [_matrix(copies), *([_by_size(curves)] if curves else [])]


def _matrix(copies: Copies) -> go.Figure:
    """Each pair shows its copy with peer access, if it has one."""
    direct_last = sorted(copies, key=lambda item: bool(item[0].peer_access))
    cells = {(copy.source, copy.destination): series for copy, series in direct_last}
    ends = list(map(end_name, sorted({end for key in cells for end in key}, key=end_order)))
    figure = blank("Peak copy rate, GB/s", "from")
    figure.add_heatmap(
        y=[end_name(source) for source, _ in cells],
        x=[end_name(destination) for _, destination in cells],
        z=[peak(series) / 8e9 for series in cells.values()],
        text=[cell(series, with_share=False) for series in cells.values()],
        texttemplate="%{text}",
        hovertemplate="%{y} → %{x}: %{text}<extra></extra>",
        hoverongaps=False,
        zmin=0,
        colorscale=[(0, "rgba(224,138,30,0.8)"), (1, "rgba(47,126,216,0.3)")],
        showscale=False,
        xgap=1,
        ygap=1,
    )
    axis = {"type": "category", "categoryorder": "array", "categoryarray": ends, "showgrid": False}
    figure.update_xaxes(**axis, title={"text": "to", "standoff": 4})
    figure.update_yaxes(**axis, range=[len(ends) - 0.5, -0.5])
    return figure.update_layout(showlegend=False)


def _by_size(copies: Copies) -> go.Figure:
    figure = by_size("Copy rate by size", "GB/s", [series for _, series in copies])
    kinds = grouped(
        ((copy.source is None, copy.destination is None, copy.peer_access), series)
        for copy, series in copies
    )
    for number, alike in enumerate(kinds.values()):
        slowest = min(alike, key=peak)
        rates = [point.bits_per_s / 8e9 for point in slowest.points]
        add_line(
            figure, str(slowest.copy), slowest.sizes.tolist(), rates, line_color=colour(number)
        )
    add_note(figure, "The slowest copy of each kind.")
    return figure
